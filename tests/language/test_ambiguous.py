import pytest

from forkpoint import Interpreter


@pytest.mark.parametrize(
    ("code", "expected"),
    [
        ("const a = 1\n{a, b: `${a}`}; // done", {"a": 1, "b": "1"}),
        ("const a: number = 1; {a, ...{b: 2}}", {"a": 1, "b": 2}),
        ("const a = 1, b = 2; [a < b, b >(a)]", [True, True]),
        ("const f = x => x; f<number>(3)", 3),
    ],
)
async def test_ambiguous_source_is_read_as_it_was_meant(code, expected):
    async with Interpreter() as js:
        assert (await js.run(code)).value == expected
