import pytest

from forkpoint import Interpreter, Limits
from tests.cases import script_cases

GIVEN, VARIED = script_cases.load(), script_cases.load("variations.toml")
CASES = GIVEN | {f"{name}.varied": VARIED[name] for name in GIVEN}
LIMITS = Limits(compute_seconds=script_cases.COMPUTE_SECONDS, memory_bytes=script_cases.MEMORY_BYTES)


@pytest.mark.parametrize("name", CASES)
async def test_case_in_memory_and_reopened_between_cells(name, tmp_path):
    replies = []
    async with Interpreter(tools=script_cases.make_tools(), limits=LIMITS) as js:
        for code, *expected in CASES[name]:
            replies.append(str(await js.run(code)))
            for text in expected:
                assert text in replies[-1]

    tools = script_cases.make_tools()
    for (code, *_), reply in zip([*CASES[name], ["0"]], [*replies, None], strict=True):
        async with Interpreter("case", store=tmp_path / "runs.db", tools=tools, limits=LIMITS) as js:
            again = str(await js.run(code))
        # The last script only makes the last cell replay too.
        assert again == reply if reply else "<result>0</result>" in again
