"""A call can wait for the application's result, or for an answer to its tool's question."""

import pytest

from tests.suite.languages import Script
from tests.suite.replies import Refused
from tests.suite.scenarios import scenario


@scenario(tools=["asking"])
async def test_an_external_call_and_a_question_wait_for_their_own_answers(host):
    paused = await host.run(
        Script(
            js="""const bad = await tools.locate({n: "?"}).catch(error => error.name);
            [await tools.reserve({seatCount: 2}), bad,
            await tools.locate({n: 1}), await tools.interview()]""",
            py="""
        [bad] = await asyncio.gather(tools.locate(n="?"), return_exceptions=True)
        [await tools.reserve(seat_count=2), type(bad).__name__,
         await tools.locate(n=1), await tools.interview()]
        """,
        )
    )
    assert (paused.call.tool, paused.call.args, paused.call.reason) == ("locate", {"n": 1}, "external")
    with pytest.raises(Refused):
        await host.resume(approve=[paused.call.id])

    first = (await host.resume(results={paused.call.id: "Oslo"})).call
    assert (first.tool, first.args, first.reason) == ("interview", {"question": "Which?"}, "question")
    second = (await host.resume(results={first.id: "a"})).call
    await host.may_refuse(host.resume(results={first.id: "a"}))
    reply = await host.resume(results={second.id: "b"})
    assert (reply.done, reply.notes) == ([{"seat_count": 2}, "TypeError", "Oslo", ["a", "b"]], [])


@scenario("kill", "fork", tools=["asking"])
async def test_a_nested_approval_is_passed_up_through_a_kill_and_a_fork(host):
    first = (await host.run(Script(js="await tools.delegate()", py="await tools.delegate()"))).call
    assert (first.tool, first.args, first.reason) == ("gated", {"n": 2}, "approval")
    await host.restart()
    branch = await host.fork()

    second = (await host.resume(approve=[first.id])).call
    await host.may_refuse(host.resume(approve=[first.id]))
    assert (await host.resume(reject=[second.id])).done == [1, 20, "RejectedError"]

    # The parent has finished its nested script since, which must not decide anything for the branch.
    [own] = await branch.pending()
    second = (await branch.resume(reject=[own.id])).call
    assert (await branch.resume(edit={second.id: {"n": 3}})).done == [1, "RejectedError", 30]
    assert (host.ran("stamp"), host.ran("gated"), host.ran("delegate")) == ([1], [2, 3], [0, 0])
