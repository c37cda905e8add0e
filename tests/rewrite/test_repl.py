"""Results and top-level names."""

import pytest

from forkpoint.languages.javascript.source.rewrite import rewrite

RESULTS = [
    ("", None),
    ("// nothing", None),
    ("const a = 20; a + 22", 42),
    ("1; 2 // last\n;;", 2),
    ("const x = await 5; if (x > 1) return x * 2; 0", 10),
    ("let n = 0; for await (const x of [1, Promise.resolve(2)]) n += x; n", 3),
    ("if (0) 1; else if (1) { 2 } else 3", 2),
    ("1; if (0) 2", None),
    ("try { 1; await Promise.reject(Error('no')) } catch (e) { e.message } finally { 3 }", "no"),
    ("try { 1; const a = null.x } catch {}", None),
    ("switch (2) { case 1: 'a'; case 2: 'b'; break; default: 'c' }", "b"),
    ("out: { 1; break out; 2 }", 1),
    ("out: for (const i of [1, 2]) for (;;) { i; continue out }", 2),
    ("main(); function main() { return 7 }", 7),
    ("7; const a = 1", None),
    ("{a: 1, b: 2}", {"a": 1, "b": 2}),
    ('const a = 1\n{"b": a, ...{c: 2}}', {"b": 1, "c": 2}),
    ("const a = 1, b = 2\n{ a, b } // both", {"a": 1, "b": 2}),
    ("const a = 1; {a}", {"a": 1}),
    ("const a = 1; {a;}", 1),
    ("{}", {}),
    ("[this === globalThis, typeof arguments]", [True, "undefined"]),
    ("total = 0; for (i = 0; i < 4; i++) total += i; total", 6),
    (
        "export const a = 1; export function f() { return a }; export {a as b}; export default {v: f()}",
        {"v": 1},
    ),
    ("export default function f() { return 1 }\nf()", 1),
    ("require = name => { throw Error('no ' + name) }; await import('fs').catch(e => e.message)", "no fs"),
]

# Valid JavaScript that the grammar refuses or misreads.
GRAMMAR_GAPS = [
    ("let x\n[1, 2].length", 2),
    ("let x // why\n`a`", "a"),
    ("var x\n/a/.test('a')", True),
    ("let\nx = 1; globalThis.x", 1),
    ("const x = await\n5\nx", 5),
    ("let a = 1\na++\n(a)", 2),
    ("const f = () => {}\n[1, 2].length", 2),
    ("const f = async () => {} // why\n(async () => 3)()", 3),
    ("const f = () => {\n}\n\n[...[1, 2]].length", 2),
    ("do 1 /* a\nb */ while (0)", 1),
    ("let a = 1\nin_stock = 2\nin_stock", 2),
    ("let a = 1 /* a\nb */ a", 1),
    ("for (;;) { break\n[1] } 2", 2),
    ("class A { a\n['b']\n*c() {} }\nObject.keys(new A)", ["a", "b"]),
    (r"String.raw`C:\users\x`", r"C:\users\x"),
    ("'a\0b'.length + `\0`.length // \0", 4),
    ("'\ud83d'.charCodeAt(0) /* \udc00 */", 0xD83D),
    ("const 힣 = '힣'; 힣", "힣"),
    ("const a = 1, b = 2, c = 0; a < b > (c)", True),
]

SESSIONS = [
    (
        ["const a = 1; let b = 2; class C {}", "class a {}; var b = 4; const C = 5; [a.name, b, C]"],
        ["a", 4, 5],
    ),
    (["let cfg = JSON.parse('{')", "let cfg = 1; cfg"], 1),
    (["const a = 1; const f = () => a", "let a = 2", "f()"], 2),
    (["const a = 1; const a = a + 1; a"], 2),
    (["let a = 1, b = 2", "let a; var b; [typeof a, b]"], ["undefined", 2]),
    (["const {a, b: [c, , ...d] = [1, 2, 3], ...e} = {a: 0, f: 4}", "[a, c, d, e]"], [0, 1, [3], {"f": 4}]),
    (["const a = 1\nconst [b] = [2]\nconst {c} = {c: 3}\nclass D {}\n[a, b, c]"], [1, 2, 3]),
    (["throw 1; function f() { return 1 }", "f()"], 1),
    (["function f(n) { return n && f(n - 1) }; old = f", "function f() { return 'new' }", "old(1)"], "new"),
    (["function f() { f } const g = () => {}; class H {}", "[f.name, g.name, H.name]"], ["f", "g", "H"]),
    (["async function* f(a) { yield a }", "String(f)"], "async function* f(a) { yield a }"),
    (["for (var i = 0; i < 2; i++) { var [j] = [i] } for (var k in {z: 1});", "[i, j, k]"], [2, 1, "z"]),
    (["for (var async of [1]); for (var a = 2 in {});", "[async, a]"], [1, 2]),
    (["if (0) { var a = 1 }", "typeof a + ('a' in globalThis)"], "undefinedtrue"),
    (["{ function f() { return 1 } } // why", "f()"], 1),
    (["function f() { return 1 }", "if (0) { function f() {} } f()"], 1),
    (["switch (1) { case 1: function f() { return 1 } } if (1) function g() { return 2 }", "f() + g()"], 3),
    (["{ let f; { function f() {} } async function g() {} }", "typeof f + typeof g"], "undefinedundefined"),
    (["{ let a = 1; class B {} } for (let c of [1]);", "[typeof a, typeof B, typeof c]"], ["undefined"] * 3),
    (["'use strict'; const a = 1; function f() { return this }", "[a, f() === undefined]"], [1, True]),
    (["const Object = 1, globalThis = 2", "'use strict'; let a = 3; [Object, globalThis, a]"], [1, 2, 3]),
    (["const name = 1, status = 2, console = 3, __proto__ = 4", "name + status + console + __proto__"], 10),
    (["tools = {a: 1}", "const tools = [1]; function f() {}", "tools"], {"a": 1}),
    (["tools = {a: 1}", "const tools = globalThis.tools; const {a} = tools", "a"], 1),
    (["tools = {a: 1}", "function tools() {} { var tools = 2; } tools", "tools.a"], 1),
]


@pytest.mark.parametrize(("source", "expected"), RESULTS + GRAMMAR_GAPS, ids=ascii)
async def test_result(repl, source, expected):
    assert await repl.value(source) == expected


@pytest.mark.parametrize(("sources", "expected"), SESSIONS)
async def test_names_last(repl, sources, expected):
    assert await repl.value(*sources) == expected


@pytest.mark.parametrize("declaration", ["const URL = 1", "'use strict'; var URL = 1", "class URL {}"])
async def test_a_declaration_replaces_an_accessor_without_calling_it(repl, declaration):
    await repl.value("Object.defineProperty(this, 'URL', {get() { throw 1 }, configurable: true}); 0")
    await repl.value(declaration)
    described = await repl.value("Object.getOwnPropertyDescriptor(this, 'URL')")
    assert described["writable"] and described["configurable"]


async def test_an_initialiser_can_read_the_accessor_that_it_replaces(repl):
    await repl.value("Object.defineProperty(this, 'crypto', {get: () => 5, configurable: true}); 0")
    assert await repl.value("const {crypto} = globalThis; crypto") == 5


@pytest.mark.parametrize(
    ("source", "names"),
    [
        ("const a = 1; let {b, c: [d]} = {c: []}, e;", ["b", "d", "e"]),
        ("export class A {}", ["A"]),
        ("function f() {} // why", ["f"]),
        (r"var \u0061", ["a"]),
        ("const a: A = 1; type A = number", ["a"]),
        ("const tools = 1", []),
        ("const a = 1; a", []),
    ],
)
async def test_names_of_the_last_declaration(repl, source, names):
    assert (await repl.outcome(source))["names"] == names


@pytest.mark.parametrize(
    ("source", "error"),
    [
        ("total + 1; const total = 2", "ReferenceError"),
        ("'use strict'; undeclared = 1", "ReferenceError"),
        ("{ const a = 1; a = 2 }", "TypeError"),
        ("{ let a; let a }", "SyntaxError"),
        ("if (1) const a = 1", "SyntaxError"),
    ],
)
async def test_standard_errors_remain(repl, source, error):
    assert (await repl.outcome(source))["error"] == error


async def test_an_early_error_runs_and_declares_nothing(repl):
    outcome = await repl.outcome("ran = 1; var a; function f() {}\n\nbreak")
    assert outcome["error"] == "SyntaxError"
    assert ":4:" in outcome["stack"]
    assert await repl.value("['ran', 'a', 'f'].filter(name => name in this)") == []


@pytest.mark.parametrize(
    "line",
    ["    null.x", "const a = 1, {b} = null.x", "function f() { null.x }", "class A { static a = null.x }"],
)
def test_lines_and_columns_stay(line):
    assert rewrite(f"let z // one\n\n{line}").split("\n")[3].index("null.x") == line.index("null.x")
