import re

import pytest

from forkpoint import Interpreter
from tests.globals.reference import evaluate_in_node

VALUES = {
    "'bare \"text\"'": 'bare "text"',
    "[1, 'a\\n', -0, 1n, null, undefined, NaN, Symbol('s')]": (
        '[1, "a\\n", -0, 1n, null, undefined, NaN, Symbol(s)]'
    ),
    "({a: {}, 'a-b': [], 7: 1, [Symbol('k')]: 2})": '{7: 1, a: {}, "a-b": [], [Symbol(k)]: 2}',
    "[new Map([[{k: 1}, new Set([7])]]), new Map()]": "[Map(1) {{k: 1} => Set(1) {7}}, Map(0) {}]",
    "[new Date(0), new Date(NaN), /a\\/b/gi]": "[1970-01-01T00:00:00.000Z, Invalid Date, /a\\/b/gi]",
    "Object.assign(new TypeError('x', {cause: new Error('y')}), {code: 7})": (
        "TypeError: x {code: 7, cause: [Error: y]}"
    ),
    "[new (class Late extends Error {})('x'), new DOMException('m', 'AbortError')]": (
        "[[Late: x], [AbortError: m]]"
    ),
    "[new (class Point { x = 1 })(), Object.create(null), Object.create(Map.prototype)]": (
        "[Point {x: 1}, {}, Map {}]"
    ),
    "[function f() {}, async () => {}, class A {}]": (
        "[[Function: f], [AsyncFunction (anonymous)], [class A]]"
    ),
    "[new Uint8Array(2), new ArrayBuffer(3), Buffer.from('a')]": (
        "[Uint8Array(2) [0, 0], ArrayBuffer {byteLength: 3}, Buffer(1) [97]]"
    ),
    "[Promise.resolve([1]), new Promise(() => {})]": "[Promise {[1]}, Promise {<pending>}]",
    "new Map().keys()": "[Map Iterator: see [...x] for its items]",
    "[Object(1), Object('a'), new WeakSet()]": '[[Number: 1], [String: "a"], WeakSet {<items unknown>}]',
    "new URLSearchParams('a=1&b=2&a=3')": 'URLSearchParams {a: ["1", "3"], b: "2"}',
    "const o = {}, s = [1]; o.o = o; [o, s, s]": "[{o: [Circular]}, [1], [1]]",
    "const a = [1, , 2]; a[4e9] = 3; a": "[1, <1 empty item>, 2, <3999999997 empty items>, 3]",
    "'ab'.match(/b/)": '["b", index: 1, input: "ab", groups: undefined]',
    "({get a() { for (;;); }, set b(v) {}})": "{a: [Getter], b: [Setter]}",
    "[new Proxy({}, {ownKeys() { throw 1 }}), 2]": "[[Unreadable], 2]",
    "const p = new Proxy({}, {getPrototypeOf: () => p}); [p]": "[{}]",
    "let d = 1; for (let i = 0; i < 1800; i++) d = [d]; d": "[" * 1800 + "1" + "]" * 1800,
}


async def printed(code: str) -> str:
    async with Interpreter() as js:
        result = await js.run(code)
    assert result.error is None, str(result)
    return result.stdout.removesuffix("\n")


def logged(code: str) -> str:
    *statements, last = code.rsplit("; ", 1) if code.startswith(("const", "let")) else [code]
    return "; ".join([*statements, f"console.log({last})"])


@pytest.mark.parametrize("code", VALUES, ids=lambda code: code[:30])
async def test_value(code: str) -> None:
    assert await printed(logged(code)) == VALUES[code]


@pytest.mark.parametrize(
    ("code", "note"),
    [
        (
            "Array.from({length: 1e5}, (_, id) => ({id}))",
            r"\{id: \d+\}, \.\.\. \d+ more items, see \.slice\(\d+\)\]$",
        ),
        ("new Uint8Array(1e7)", r"more items, see \.slice"),
        ("new Set(Array(5e4).keys())", r"more items, see \[\.\.\.x\]\.slice"),
        ("({...Array(5e4).fill(0)})", r"more keys, see Object\.entries"),
        ("'😀'.repeat(1e6)", r"😀\.\.\. \d+ more characters, see \.slice\(\d+\)$"),
        ("['a' + '😀'.repeat(1e6)]", r'😀"\.\.\. \d+ more characters'),
        ("['\\0'.repeat(1e6)]", "more characters"),
        ("({['k'.repeat(1e6)]: 1})", "more characters"),
        ("new Error('m'.repeat(1e6))", r"^Error: m+\.\.\. \d+ more characters"),
        ("({rows: Array(1e5).fill(1), total: 5})", r"more items.*, total: 5\}$"),
        ("let d = [1]; for (let i = 0; i < 200; i++) d = [d, d]; d", "more item"),
        ("let d = {}; for (let i = 0; i < 2e4; i++) d = {d}; d", "1 more key"),
    ],
)
async def test_a_cut_fits_and_says_what_is_left(code: str, note: str) -> None:
    async with Interpreter() as js:
        result = await js.run(logged(code))
    assert re.search(note, result.stdout)
    assert "Output was cut" not in str(result)


async def test_the_counts_in_a_cut_are_exact() -> None:
    shown, note = (await printed("console.log([...Array(1e5).keys()])")).split(", ... ")
    count = len(shown.split(", "))
    assert note == f"{100_000 - count} more items, see .slice({count})]"


async def test_printing_survives_replaced_built_ins() -> None:
    code = """
        const value = [{a: "x"}, new Map([[1, new Set([2])]]), new Error("e"), new Date(0), /r/g];
        const { getOwnPropertyNames } = Object, { ownKeys, set } = Reflect;
        const targets = [JSON, Object, Reflect, Math, Array, Array.prototype, Map.prototype, Set.prototype,
            String.prototype, RegExp.prototype, Date.prototype, Function.prototype];
        for (let i = 0; i < targets.length; i++) {
            const names = ownKeys(targets[i]);
            for (let j = 0; j < names.length; j++) {
                if (names[j] !== "constructor") try { set(targets[i], names[j], null) } catch {}
            }
        }
        console.log("%s:", "all", value)"""
    expected = 'all: [{a: "x"}, Map(1) {1 => Set(1) {2}}, [Error: e], 1970-01-01T00:00:00.000Z, /r/g]'
    assert await printed(code) == expected


async def test_console_formats_like_node() -> None:
    code = """
        console.log("%s is %d, %i or %f%%", "it", "4.5", 4.5, "4.5x", "extra", -0, 2n);
        console.log("%j %c%s %x %s", {a: [1]}, "color: red", {toString: () => "own"});
        console.log("100%%"); console.log("%d %d %s", 5n, {}, null); console.log(); console.log("", 1);
        console.group("outer"); console.info("a\\nb"); console.groupEnd(); console.debug(true);
        console.count(); console.count(); console.countReset(); console.count(); console.count("x");
        "end"
    """
    assert await printed(code) + "\nend\n" == evaluate_in_node(code)


async def test_other_console_methods() -> None:
    code = """
        console.assert(true, "no"); console.assert(false, "%d wrong", 2); console.trace("here");
        console.dir("s");
        console.table([{a: 1}, {a: "x|y", b: [2]}, 3]); console.table({r: {a: 1, b: 2}}, ["b"]);
        console.time("t"); console.timeEnd("t")"""
    *lines, timing = (await printed(code)).splitlines()
    assert lines == [
        "Assertion failed: 2 wrong",
        "Trace: here",
        '"s"',
        "| (index) | a | b | Values |",
        "| --- | --- | --- | --- |",
        "| 0 | 1 |  |  |",
        '| 1 | "x\\|y" | [2] |  |',
        "| 2 |  |  | 3 |",
        "| (index) | b |",
        "| --- | --- |",
        "| r | 2 |",
    ]
    assert re.fullmatch(r"t: [\d.]+ms", timing)
    assert "more rows, see .slice(" in await printed("console.table(Array(1e5).fill({a: 1}))")
