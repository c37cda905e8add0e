"""What a tool is told about its run, and approvals that expire."""

import asyncio

from tests.suite.languages import Script
from tests.suite.scenarios import scenario


@scenario("fork", tools=["callers"])
async def test_a_tool_is_told_whether_it_is_in_a_branch(host):
    ask = Script(js="await tools.forked()", py="await tools.forked()")
    assert (await host.run(ask)).done is False
    branch = await host.fork()
    again = Script(js="[await tools.forked()]", py="[await tools.forked()]")
    assert [(await each.run(again)).done for each in (branch, host)] == [[True], [False]]


@scenario(tools=["callers"])
async def test_an_approval_counts_in_time_and_loses_when_it_is_late(host):
    reply = await host.run(
        Script(
            js="await tools.patient({n: 1}); await tools.brief({n: 2}).catch(error => error.message)",
            py="await tools.patient(n=1)\ntry:\n    told = await tools.brief(n=2)\n"
            "except Exception as error:\n    told = str(error)\ntold",
        )
    )
    reply = await host.resume(approve=[reply.call.id])
    if reply.pending:  # on a slow machine it may have expired before the script could pause
        await asyncio.sleep(1.1)
        reply = await host.may_refuse(host.resume(approve=[reply.call.id]))
    while not reply or reply.pending:
        reply = await host.may_refuse(host.resume())
    assert "its approval expired" in reply.done
    assert (host.ran("patient"), host.ran("brief")) == ([1], [])
