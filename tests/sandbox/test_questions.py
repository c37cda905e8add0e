"""A program in a sandbox waits for an external call and for a tool's question, as a script does."""

from forkpoint.sandbox import Sandbox
from tests.suite.tools.asking import interview, locate


async def test_a_program_waits_for_results_and_answers():
    async with Sandbox(tools=[locate, interview]) as box:
        result = await box.python("[tool_call('locate', {'n': 1}), tool_call('interview', {})]")
        for reason, answer in [("external", "Oslo"), ("question", "a"), ("question", "b")]:
            [call] = result.pending
            assert call.reason == reason
            result = await box.resume(results={call.id: answer})
        assert result.value == ["Oslo", ["a", "b"]]
