"""Regular expressions with the flag v, and Unicode properties."""

from random import Random

from forkpoint import Interpreter
from tests.globals.reference import assert_expressions_like_node, assert_like_node, evaluate

OPERANDS = [
    *"abzA1é😀 ",
    *(r"\p{L}", r"\p{Lu}", r"\P{Ll}", r"\p{Script=Greek}", r"\d", r"\W", r"\s"),
    *(r"\q{ab|c}", r"\q{abc|ab}", r"\-", r"\&", r"\x41"),
]
MISTAKES = [*"(-|{&^", "&&", "--", "!!", "z-a", r"\d-a", r"\a", "[", r"\p{Nope}"]


async def test_generated_sets(rng: Random) -> None:
    def operand(depth: int) -> str:
        if rng.random() < 0.03:
            return rng.choice(MISTAKES)
        return members(depth - 1) if depth and rng.random() < 0.4 else rng.choice(OPERANDS)

    def members(depth: int) -> str:
        operator = rng.choice(["", "", "--", "&&"])
        operands = [operand(depth) for _ in range(rng.randint(1, 3))]
        ranges = rng.choice(["", "a-f", "α-😀"]) if not operator else ""
        return f"[{'^' * (rng.random() < 0.2)}{operator.join(operands)}{ranges}]"

    shapes = ["%s", "%s+", "(?<=%s).", "(%s){2}", r"\p{L}%s"]
    patterns = [rng.choice(shapes) % members(2) for _ in range(400)]
    function = """(pattern) => "abc abz Aé1 c-&😀 Ωα".replace(new RegExp(pattern, "gv"), "<$&>")"""
    await assert_like_node(function, patterns)


async def test_everyday_uses() -> None:
    await assert_expressions_like_node(r"""
        [/\p{L}/v.test("a"), /^.$/v.test("😀"), /\u{61}/v.test("a"), /[^]/v.test("a"), /[]/v.test("a")]
        (({source, flags, unicode, unicodeSets}) => [source, flags, unicode, unicodeSets])(/[\w--\d]/gv)
        [String(/[a&&b]/v), /a/u.unicode, /a/.unicode, RegExp.prototype.unicode]
        ["a1b".split(/[\w--\p{L}]/v), [..."a1".matchAll(/[\w--\d]/gv)]]
        new RegExp(/[\w--\d]/v, "iv").test("1")
        ["😀a".replace(/(?:)/gv, "-"), "😀a".split(/(?:)/v)]
        ["😀".match(/(?:)/gv), [..."😀".matchAll(/(?:)/gv)]]
        ["aB1".replace(/[\p{Ll}--c]/giv, "-"), "aB1".replace(/\P{Ll}/giv, "-"), /[\q{AB}]/iv.test("ab")]
        structuredClone(/[\w--\d]/v).test("1")
        /^[\w\d\p{L}]+$/v.test("a".repeat(100) + "!")
        new RegExp("a", "uv")
        new RegExp("a", "vu")
        new RegExp("[a", "v")
        new RegExp("a)(b", "v")
    """)


async def test_properties_ignore_case() -> None:
    shapes = ["%s", "[%s]", "[^%s]", "[%s1]", r"\\|%s+", r"[\]a]%s"]
    patterns = [shape % each for shape in shapes for each in (r"\p{Lu}", r"\P{Lu}", r"\p{Ll}", r"\P{Ll}")]
    cases = [[pattern, flags] for pattern in patterns for flags in ("giu", "giv")]
    function = """([pattern, flags]) => "aBéÉ1ſK]c".replace(new RegExp(pattern, flags), "<$&>")"""
    await assert_like_node(function, [*cases, [r"[\p{L}--\p{Lu}]", "giv"]])


async def test_a_literal_in_a_script_and_what_is_refused() -> None:
    assert await evaluate(r"[/\p{L}/v.test('a'), 'aB'.match(/[\p{L}--[a-z]]/v)[0]]") == [True, "B"]
    async with Interpreter() as js:
        assert (await js.run("/[a--b]/v")).value == "/[a--b]/v"
        assert "RGI_Emoji} is not supported" in (await js.run(r"/\p{RGI_Emoji}/v")).error.message
