"""Cloning, and the places where the engine's own built-ins could differ from Node's."""

from random import Random

from tests.globals.reference import assert_expressions_like_node, assert_like_node, evaluate

LEAVES = [
    *("1", "-0", "NaN", "'a'", "2n", "null", "undefined", "new Date(5)", "/a/gi", "shared", "Object(1)"),
    *("new Uint16Array([1, 2]).subarray(1)", "new RangeError('r')", "[1, , 3]", "new (class { x = 1 })"),
    *("JSON.parse('{\"__proto__\": 1}')", "({get a() { return 1 }, [Symbol()]: 2})", "Object.create(null)"),
]
UNCLONEABLE = ["(() => 1)", "Symbol()", "new WeakMap()", "Promise.resolve()"]


async def test_structured_clone(rng: Random) -> None:
    def value(depth: int) -> str:
        if depth == 0 or rng.random() < 0.2:
            return rng.choice(UNCLONEABLE if rng.random() < 0.02 else LEAVES)
        shape = rng.choice(["[%s, %s]", "({a: %s, b: %s})", "new Map([[%s, %s]])", "new Set([%s, %s])"])
        return shape % (value(depth - 1), value(depth - 1))

    function = """(code) => {
        const shared = {}, seen = [shared];
        shared.self = shared;
        const describe = (value) => {
            if (Object(value) !== value) return typeof value + (Object.is(value, -0) ? "-0" : value);
            if (seen.includes(value)) return seen.indexOf(value);
            seen.push(value);
            const items = value instanceof Map || value instanceof Set ? [...value] : Object.entries(value);
            const text = Array.isArray(value) ? value.length : String(value);
            return [value.constructor.name, text, value.byteOffset, items.flat().map(describe)];
        };
        return describe(structuredClone(new Function("shared", `return ${code}`)(shared)));
    }"""
    await assert_like_node(function, [value(3) for _ in range(200)])


async def test_structured_clone_of_deep_data_and_transfer() -> None:
    code = """
        let list = null, depth = 0;
        for (let i = 0; i < 10000; i++) list = {next: list};
        for (let copy = structuredClone(list); copy; copy = copy.next) depth++;
        const buffer = new ArrayBuffer(4);
        [depth, structuredClone(buffer, {transfer: [buffer]}).byteLength, buffer.byteLength]"""
    assert await evaluate(code) == [10000, 4, 0]


async def test_sorting_with_functions_that_never_return_zero(rng: Random) -> None:
    bodies = ["a - b", "b - a", "a < b ? -1 : 1", "a > b ? 1 : -1", "a < b ? 1 : -1", "a > b", "-1", "NaN"]
    inputs = [[body, rng.choices(range(9), k=size)] for body in bodies for size in (0, 1, 5, 9, 33, 400)]
    function = """([body, keys]) => {
        const compare = new Function("a", "b", `return ${body}`);
        return [...keys.keys()].sort((a, b) => compare(keys[a], keys[b])).join();
    }"""
    await assert_like_node(function, inputs)
    subtracting = "(keys) => [...keys.keys()].sort((a, b) => keys[a] - keys[b]).join()"
    await assert_like_node(subtracting, [keys for _, keys in inputs[:6]])


async def test_number_text(rng: Random) -> None:
    inputs = [[f"{rng.randint(-9999, 9999)}5e{rng.randint(-9, 3)}", rng.randint(1, 6)] for _ in range(300)]
    function = "([t, n]) => [`${+t}`, (+t).toFixed(n - 1), (+t).toPrecision(n), (+t).toExponential(n)]"
    await assert_like_node(function, inputs)


async def test_date_parsing() -> None:
    texts = """2024-01-05 10:00|2024-01-05 10:00:00 UTC|2024-01-05 10:00:00.123456+00|2024-01-05T10:00:00+0200
        2024-01-05T10:00:00.123456789Z|2024-1-5|2024/01/05|1/5/2024|1/5/24|13/5/2024|01-05-2024|Jan 5, 2024
        January 5th, 2024|5 January 2024 10:00 PM|1/5/2024, 12:00:00 AM|5-Jan-2024|March 2024|2024-02-30
        2024-13-01|20240105|2024|hello||Fri, 05 Jan 2024 10:00:00 EST|1700000000|2024-01-05T24:00:00|10:30"""
    dates = [text for line in texts.splitlines() for text in line.strip().split("|")]
    await assert_like_node("(text) => [Date.parse(text), String(new Date(text))]", dates)


async def test_everyday_uses() -> None:
    await assert_expressions_like_node("""
        Object.entries([3, , undefined, 1].sort((a, b) => a - b))
        [3, , 1].toSorted((a, b) => a - b)
        [10, 9, 1].sort()
        [2, 1].sort(null)
        Object.freeze([2, 1]).sort((a, b) => a - b)
        new Date(0).toTimeString()
        Date.parse(String(new Date(1e12)))
        [typeof process, typeof fetch, global === globalThis]
        (() => { for (const key in []) return key })()
    """)


async def test_bigints() -> None:
    await assert_expressions_like_node("""
        [0, 8, 31, 32, 40, 64, 100].map(bits => \
            [-5n, 2n ** 31n, 2n ** 70n - 1n].map(n => `${BigInt.asUintN(bits, n)}`))
        JSON.stringify({a: [5n]}, (_, v) => typeof v === "bigint" ? `${v + 1n}` : v, 1)
    """)
    assert await evaluate("JSON.stringify([2n ** 64n], (_, v) => v)") == "[18446744073709551616]"


async def test_sorting_short_arrays_with_missing_keys(rng: Random) -> None:
    inputs = [rng.choices([*range(9), "n/a"], k=size) for size in range(64)]
    await assert_like_node("(keys) => keys.sort((a, b) => a - b).join()", inputs)


async def test_events_and_signals() -> None:
    await assert_expressions_like_node("""
        var c = new AbortController, n = 0; c.signal.onabort = () => n++; \
            c.abort(); c.abort(); [n, `${c.signal.reason}`]
        var c = new AbortController, s = AbortSignal.any([c.signal]); c.abort(7); [s.aborted, s.reason]
        AbortSignal.abort().throwIfAborted()
        new AbortSignal
        var t = new EventTarget, n = 0; t.addEventListener("a", e => n += e.detail, {once: true}); \
        [2, 3].map(detail => t.dispatchEvent(new CustomEvent("a", {detail}))).concat(n)
    """)


async def test_timer_objects_and_timeouts() -> None:
    code = """
        const seen = [], timer = name => setTimeout(() => seen.push(name), 5);
        timer("kept").unref().refresh();
        clearTimeout(+timer("by number"));
        const cleared = timer("cleared");
        clearTimeout(cleared);
        cleared.refresh();
        const signal = AbortSignal.timeout(20);
        await new Promise(done => signal.addEventListener("abort", done));
        [seen, signal.reason.name, await Promise.any([]).catch(error => error.message)]"""
    assert await evaluate(code) == [["kept"], "TimeoutError", "All promises were rejected"]


async def test_calls_with_100_000_arguments() -> None:
    calls = """Math.max(...list)|Math.min.apply(null, list)|[].push(...list)|[].concat(...list).length
        [1].unshift(...list)|Array.of(...list).length|((...all) => all.length)(...list)
        (function () { return arguments[99999] })(...list)|Reflect.apply(Math.max, null, list)
        Math.max.bind(null, 1)(...list)|String.fromCharCode(...list).length|Math.max.call(null, ...list)
        (function* (...all) { yield all.length })(...list).next().value
        [1, 2].toSpliced(1, 0, ...list).length"""
    function = "(code) => new Function('list', `return ${code}`)([...Array(1e5).keys()])"
    await assert_like_node(function, [call.strip() for line in calls.split("\n") for call in line.split("|")])
