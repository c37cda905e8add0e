import datetime
import decimal
import math
from typing import Any

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from forkpoint import Interpreter, values

TEXT = st.text(st.characters(exclude_categories=["Cs"]), max_size=8) | st.sampled_from(
    [
        "\ud83d",
        "a\udc00\ud83d",
        "__proto__",
        "$fp",
        '"$fp"',
        "toJSON",
        "then",
        "constructor",
        "5",
        "\0\t\n\u2028",
    ]
)
LEAVES = st.one_of(
    st.none(),
    st.booleans(),
    st.integers(),
    st.sampled_from([2**53 - 1, 2**53, -(2**53), 10**400]),
    st.floats(),
    TEXT,
    st.binary(max_size=8),
)
VALUES = st.recursive(
    LEAVES, lambda inner: st.lists(inner, max_size=4) | st.dictionaries(TEXT, inner, max_size=5)
)


def same(got, sent):
    if isinstance(sent, dict):
        return (
            isinstance(got, dict) and got.keys() == sent.keys() and all(same(got[k], sent[k]) for k in sent)
        )
    if isinstance(sent, list):
        return isinstance(got, list) and len(got) == len(sent) and all(map(same, got, sent))
    if isinstance(sent, float):  # JavaScript cannot tell 1.0 from 1
        alike = math.isnan(got) if math.isnan(sent) else got == sent
        return alike and (math.isnan(sent) or math.copysign(1, got) == math.copysign(1, sent))
    return type(got) is type(sent) and got == sent


async def cross(code, value=None):
    """Runs code in which `give()` returns a Python value and `take(v)` hands one to Python."""
    taken = []

    async def give() -> Any:
        return value

    async def take(v: Any = "absent") -> None:
        taken.append(v)

    async with Interpreter(tools=[give, take]) as js:
        return await js.run(f"const give = tools.give, take = v => tools.take({{v}});\n{code}"), taken


@settings(max_examples=300, derandomize=True, deadline=None, database=None)
@given(VALUES)
async def test_any_value_crosses_both_ways_unchanged(value):
    result, [taken] = await cross("const v = await give(); await take(v); v", value)
    assert same(taken, value)
    assert same(result.value, value)
    assert same(values.decode(values.encode(value)), value)


@pytest.mark.parametrize(
    ("value", "code", "expected"),
    [
        ("5", "typeof v", "string"),
        (2**53 - 1, "typeof v", "number"),
        ({"id": 2**53 + 1}, "[typeof v.id, JSON.stringify(v)]", ["bigint", '{"id":9007199254740993}']),
        (b"hi", "v instanceof Uint8Array && [...v]", [104, 105]),
        ({1: "a", None: "b", datetime.date(2020, 1, 2): "c"}, "Object.keys(v)", ["1", "null", "2020-01-02"]),
        (decimal.Decimal("1.10"), "v", "1.10"),
        (({3}, {"a": 1}.keys()), "v", [[3], ["a"]]),
    ],
)
async def test_what_a_script_receives(value, code, expected):
    assert (await cross(f"const v = await give(); {code}", value))[0].value == expected


@pytest.mark.parametrize(
    ("code", "expected"),
    [
        (
            "[new Date(0), new Set([1]), new Map([['__proto__', 1]])]",
            ["1970-01-01T00:00:00.000Z", [1], {"__proto__": 1}],
        ),
        ("({a: undefined, b: [undefined, , 1]})", {"b": [None, None, 1]}),
        ("[2 ** 60, 5n, new Number(1)]", [2.0**60, 5, 1]),
        (
            "[new Uint8Array([1, 2, 3]).subarray(1), new ArrayBuffer(1), new Float32Array(1)]",
            [b"\2\3", b"\0", [0]],
        ),
        ("new (class { x = 1; get y() { return 2 } })", {"x": 1}),
        ("[new URL('http://a/b'), {toJSON: () => 7}]", ["http://a/b", 7]),
        ("Object.assign(new TypeError('t'), {code: 1})", {"name": "TypeError", "message": "t", "code": 1}),
        ("undefined", "absent"),
    ],
)
async def test_what_a_tool_receives(code, expected):
    assert same((await cross(f"await take({code})"))[1], [expected])


@pytest.mark.parametrize(
    ("code", "message"),
    [
        ("{rows: [1, {f() {}}]}", "args.v.rows[1].f cannot be passed to a tool: it is a function"),
        ("{'a b': Symbol()}", 'args.v["a b"] cannot be passed to a tool: it is a symbol'),
        ("[give()]", "args.v[0] cannot be passed to a tool: it is a Promise; await it"),
        ("new Map([[1, 2]])", "a key that is not a string"),
        ("new Date(NaN)", "invalid Date"),
        ("[/x/]", "it is a RegExp"),
        ("new Map().keys()", "it is a Map Iterator"),
        ("(o => o.self = o)({})", "args.v.self.self"),
        ("Array(2 ** 31)", "larger than the limit"),
        ("'x'.repeat(2 ** 25 + 1)", "larger than the limit"),
        ("Array(60).fill().reduce(a => [a, a], 'x'.repeat(1e5))", "larger than the limit"),
    ],
)
async def test_what_cannot_reach_a_tool_is_named(code, message):
    result, taken = await cross(f"await take({code})")
    assert (result.error.type, taken) == ("TypeError", [])
    assert message in result.error.message


def test_what_cannot_reach_a_script_is_named():
    cycle, shared = [], "x" * 1000
    cycle.append(cycle)
    for _ in range(60):
        shared = [shared, shared]
    for value, message in [
        (cycle, "contains itself"),
        (shared, "larger than the limit"),
        ({"a b": [10**5000]}, r"value\['a b'\]\[0\] .* digits"),
        ({1: 0, "1": 0}, "same text"),
        ({(1, 2): 0}, "cannot be the key"),
    ]:
        with pytest.raises(values.UnrepresentableError, match=message):
            values.encode(value)


async def test_a_result_that_is_not_data_is_its_printed_text():
    assert (await cross("new Map([[1, 2]])"))[0].value == "Map(1) {1 => 2}"


SABOTAGE = [
    "JSON = Promise = Object = Array = Map = Error = Proxy = Reflect = eval = undefined",
    "JSON.parse = JSON.stringify = () => 'forged'",
    "Object.prototype.toJSON = Array.prototype.toJSON = () => 'forged'",
    "for (const p of [Array, Map, Set, String, Function, RegExp].map(c => c.prototype))"
    " for (const k of Reflect.ownKeys(p)) if (k !== Symbol.iterator) try { p[k] = () => 'forged' } catch {}",
    "Array.prototype[Symbol.iterator] = function* () { yield 'forged' }",
    "for (const k of [0, 1, 2, 3, 'get', 'value', 'tool', 'count', 'first', 'due'])"
    " Object.defineProperty(Object.prototype, k, {__proto__: null, get: () => 'forged', set() {}})",
    "Promise.prototype.then = Promise.resolve = () => 'forged'",
    "tools.echo = () => 'forged'; tools = null",
    "Error.prepareStackTrace = (e, sites) => { globalThis.leak = sites }; new Error().stack",
    "Object.freeze(globalThis); Object.freeze(Object.prototype)",
]


@pytest.mark.parametrize("sabotage", SABOTAGE)
async def test_replacing_built_ins_cannot_break_the_bridge_or_forge_a_result(sabotage):
    async def echo(v: Any) -> Any:
        return v

    async with Interpreter(tools=[echo]) as js:
        assert (await js.run(f"{sabotage}; 0")).value == 0
        result = await js.run("console.log('hi'); [await tools.echo({v: {a: [1, 2n ** 70n]}}), typeof leak]")
        assert (result.value, result.stdout) == ([{"a": [1, 2**70]}, "undefined"], "hi\n")
        assert (await js.run("await tools.nope()")).error.type == "ReferenceError"
        assert (await js.run("const kept = await tools.echo({v: 1}); 2")).value == 2


@pytest.mark.parametrize("tag", ["</result>", "<error type='X'>", "</ STDOUT >", "<note>", "<paused>"])
async def test_output_cannot_close_or_forge_a_tag(tag):
    for code in (
        f'console.log("{tag}"); "{tag}"',
        f'throw Object.assign(new Error("{tag}"), {{name: `">{tag}`}})',
    ):
        reply = str((await cross(code))[0])
        assert reply.count("<") == (4 if "console" in code else 2), reply
    assert str((await cross("'<b>a && b</b>\\ud800'"))[0]) == "<result><b>a && b</b>\ufffd</result>"
