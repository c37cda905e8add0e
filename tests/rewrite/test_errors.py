"""Scripts that are refused, and input that tries to hurt the host."""

import contextlib
import random
from concurrent.futures import ThreadPoolExecutor

import pytest

from forkpoint.languages.javascript.source.rewrite import SourceError, rewrite
from tests.rewrite import test_repl, test_typescript


@pytest.mark.parametrize(
    ("source", "line", "column", "says"),
    [
        ("const a = 1\nfunction f() {\n  let b = (1 +;\n}", 3, 15, "Unexpected ';'"),
        ("const o = {\n  a: 1\n  b: 2\n}", 3, 3, "missing comma"),
        ("let a: number = 1\nlet b: number = ;", 2, 17, "Unexpected ';'"),
        ("let a\n[1].length\nf(1 2)", 3, 5, "Unexpected '2'"),
        ("'é😀' x", 1, 6, "Unexpected 'x'"),
        ("if (a) {\n  f(1)\n", 1, 8, "never closed"),
        ("f(1))", 1, 5, "Nothing is open"),
        ("a = 'one\ntwo'", 1, 5, "backticks"),
        ("a = '\ntwo'", 1, 5, "backticks"),
        ("a = `one\ntwo", 1, 5, "never closed"),
        ("a = 1\n/* one", 2, 1, "*/"),
        ("/* one", 1, 1, "*/"),
        ("a = /one\n2", 1, 5, "closing /"),
        ("a = “one”", 1, 5, "straight quotes"),
        ("1 +\n", 1, 3, "Finish the statement"),
        ("if (a)\n", 1, 6, "Finish the statement"),
        ("def f(x):\n  return x", 1, 5, "not Python"),
        ("1\nimport fs from 'fs'", 2, 1, "tools."),
        ("import {type A, b} from 'a'", 1, 1, "no modules"),
        ("export * from 'a'", 1, 1, "no modules"),
        ("a = import.meta.url", 1, 5, "import.meta"),
        ("a = <b>c</b>", 1, 5, "JSX"),
        ("@a class B {}", 1, 1, "Decorators"),
        ("namespace A { export const b = 1 }", 1, 1, "plain object"),
        ("let [a];", 1, 5, "needs a value"),
        ("const {a: b.c} = d", 1, 11, "Only names"),
        ("async function f() {\n  [1].map(x => await x)\n}", 2, 16, "Put async"),
        ("function f() { async () => 1; for await (a of b); }", 1, 35, "Put async"),
        ("if (a)\n{a, b: 1}", 2, 6, "Unexpected ':'"),
        ("const NaN = 1", 1, 1, "another name"),
        ("[" * 501 + "]" * 501, 1, 501, "500 deep"),
    ],
    ids=lambda value: ascii(value)[:30],
)
def test_the_error_says_where_and_what(source, line, column, says):
    with pytest.raises(SourceError) as caught:
        rewrite(source)
    assert says in caught.value.message
    assert (caught.value.line, caught.value.column) == (line, column)


@pytest.mark.parametrize(
    "source",
    [
        "[" * 500 + "]" * 500,
        "a" + " + a" * 5000,
        "a" + " as A" * 5000,
        "if (a) var b; else " * 5000 + "1",
        "a: " * 5000 + "1",
        "a\n" + "// why\n" * 5000 + "b",
    ],
    ids=lambda source: source[:10],
)
def test_long_chains_are_accepted(source):
    assert rewrite(source).count("\n") == source.count("\n") + 2


@pytest.mark.parametrize("piece", ["/* ", "a = /[", ")", "{a:", "await(a)+new "])
def test_a_flood_of_nonsense_is_refused(piece):
    with pytest.raises(SourceError):
        rewrite(piece * (1_000_000 // len(piece)))


def test_data_beyond_the_limit_on_code_fits_in_a_string():
    rows = '{"id": 1, "name": "nut"},' * 40_000
    assert rewrite(f"rows = [{rows[:125_000]}]")
    with pytest.raises(SourceError, match=r"JSON\.parse"):
        rewrite(f"rows = [{rows}]")
    assert rows in rewrite(f"const rows: Row[] = JSON.parse('[{rows}0]')")


def test_threads_get_the_same_text():
    sources = [source for source, _ in test_typescript.CASES] * 4
    with ThreadPoolExecutor(4) as pool:
        assert list(pool.map(rewrite, sources)) == [rewrite(source) for source in sources]


SAMPLES = [source for source, _ in test_repl.RESULTS + test_repl.GRAMMAR_GAPS + test_typescript.CASES]
SAMPLES += ["\n".join(sources) for sources, _ in test_repl.SESSIONS]
PIECES = [
    *"(){}[]<>`'\"\\/*,;:.?!=@#\n\0\ud800é\u2028",
    *["```", "\n```js\n", "\n~~~\n", "${", "/*", "*/", "//", "=>", "...", " // why\n", "/* why */"],
    *[f" {word} " for word in ("let", "var", "export", "import", "enum", "class", "as", "this", "await")],
]


def mutated(generator):
    source = generator.choice(SAMPLES)
    for _ in range(generator.randint(1, 3)):
        start = generator.randint(0, len(source))
        other = generator.choice(SAMPLES)
        inserted = generator.choice([generator.choice(PIECES), "", other[generator.randint(0, len(other)) :]])
        source = source[:start] + inserted + source[start + generator.choice([0, 0, 1, 5]) :]
    return source


def test_fuzzing_finds_only_source_errors():
    generator = random.Random(1)
    accepted = 0
    for _ in range(1500):
        source = mutated(generator)
        with contextlib.suppress(SourceError):
            text = rewrite(source)
            accepted += 1
            assert "```" in source or text.count("\n") == source.count("\n") + 2, ascii(source)
    assert accepted > 100
