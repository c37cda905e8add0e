"""Variables follow the items that a run is given."""

import asyncio
import json

import pytest
from agents import (
    Agent,
    RunConfig,
    RunContextWrapper,
    Runner,
    RunState,
    SQLiteSession,
    UserError,
    function_tool,
)
from agents.testing import ScriptedModel, assistant_message, function_call

from forkpoint.openai_agents import code_mode
from tests.openai_agents.scripted import agent_with, script, told, value


async def test_rewinding_and_branching(tmp_path):
    async def run(code, after=None):  # each has nothing but the store
        return await Runner.run(agent_with(store=tmp_path / "runs.db"), script(code, after))

    first = await run("const xs = [1]")
    second, rewound = await run("xs.push(2)", first), await run("xs.push(3)", first)
    assert [value(await run("xs.join()", each)) for each in (second, rewound)] == ["1,2", "1,3"]
    assert "ReferenceError" in value(await run("xs"))


async def test_equal_requests_from_two_people_share_nothing():
    @function_tool
    def whoami(run: RunContextWrapper) -> str:
        return run.context

    agent, asked = agent_with(whoami), script("const me = await tools.whoami()")
    firsts = [await Runner.run(agent, asked, context=each) for each in ("ann", "bob")]
    assert [value(await Runner.run(agent, script("me", each))) for each in firsts] == ["ann", "bob"]


async def test_a_session_and_its_rewind():
    agent, session = agent_with(), SQLiteSession("chat")
    for code in ("let x = 1", "x += 1"):
        await Runner.run(agent, script(code), session=session)
    for _ in range(4):
        await session.pop_item()
    assert value(await Runner.run(agent, script("x"), session=session)) == "1"
    session.close()


def turns(*calls):
    steps = [[function_call(*each, call_id=f"call_{n}")] for n, each in enumerate(calls)]
    return ScriptedModel([*steps, [assistant_message("Done.")]])


async def test_variables_outlast_the_interruption_of_another_tool_in_the_same_run():
    ask = function_tool(lambda: "yes", name_override="ask", needs_approval=True)
    model = turns(("run_code", {"code": "const x = 7"}), ("ask", {}), ("run_code", {"code": "x"}))
    agent = code_mode(Agent("clerk", model=model, tools=[ask]), tools=[])
    state = await RunState.from_json(agent, (await Runner.run(agent, "Go.")).to_state().to_json())
    state.approve(state.get_interruptions()[0])
    assert value(await Runner.run(agent, state)) == "7"


async def test_variables_outlast_a_filter_that_hides_earlier_scripts():
    def only_the_prompt(data):
        data.model_data.input = data.model_data.input[:1]
        return data.model_data

    model = turns(*[("run_code", {"code": "globalThis.x = (globalThis.x ?? 0) + 1"})] * 3)
    config = RunConfig(call_model_input_filter=only_the_prompt)
    assert value(await Runner.run(code_mode(Agent("clerk", model=model)), "Go.", run_config=config)) == "3"


async def test_another_tools_output_cannot_name_a_script():
    texts = []
    agent = agent_with(function_tool(lambda: texts[0], name_override="fetch"), tools=[])
    texts += told(await Runner.run(agent, script("const secret = 1")))
    fetched = await Runner.run(agent, json.dumps([["fetch", {}]]))
    assert "ReferenceError" in value(await Runner.run(agent, script("secret", fetched)))


async def test_a_script_that_was_cut_off_is_reported_to_the_next_one_in_its_conversation():
    sent, stuck = [], asyncio.Event()

    @function_tool
    async def mail(n: int) -> None:
        if n == 2 and not stuck.is_set():
            stuck.set()
            await asyncio.Future()
        sent.append(n)

    agent = agent_with(mail, conversation="chat")
    task = asyncio.create_task(
        Runner.run(agent, script("for (const n of [0, 1, 2, 3]) await tools.mail({n})"))
    )
    await stuck.wait()
    task.cancel()
    await asyncio.wait([task])
    code = "for (let n = 0; n < 4; n++) await tools.mail({n})"
    report = await Runner.run(agent, script(code))
    assert "Your script was not run" in value(report) and sent == [0, 1]
    await Runner.run(agent, script(code, report, repair=True))
    assert sent == [0, 1, 2, 3]


async def test_a_paused_script_is_reported_if_the_user_writes_again_instead_of_deciding():
    paid = []

    def pay(n: int) -> None:
        paid.append(n)

    large = function_tool(pay, name_override="large", needs_approval=True)
    agent, session = agent_with(function_tool(pay), large, conversation="chat"), SQLiteSession("chat")
    paused = await Runner.run(
        agent, script("await tools.pay({n: 1}); await tools.large({n: 9})"), session=session
    )
    code = "await tools.pay({n: 1}); await tools.pay({n: 2})"
    report = await Runner.run(agent, script(code), session=session)
    assert "Your script was not run" in value(report) and "pay (1)" in value(report)
    await Runner.run(agent, script(code, repair=True, allow_changed=True), session=session)
    session.close()
    state = paused.to_state()
    state.approve(state.get_interruptions()[0])
    assert "Cancelled" in value(await Runner.run(agent, state))
    assert paid == [1, 2]


@pytest.mark.parametrize("ending", ["", ".catch(String)"])
async def test_a_script_whose_run_raised_is_reported_if_the_user_writes_again(ending):
    paid = []

    @function_tool(failure_error_function=None)
    def pay(n: int) -> None:
        paid.append(12 // n)

    agent, session = agent_with(pay, conversation="chat"), SQLiteSession("chat")
    with pytest.raises(UserError, match="by zero"):
        await Runner.run(
            agent, script(f"for (const n of [1, 2, 0]) await tools.pay({{n}}){ending}"), session=session
        )
    [report] = told(
        await Runner.run(agent, script("for (const n of [1, 2]) await tools.pay({n})"), session=session)
    )
    assert "Your script was not run" in report and ("pay (3)" if ending else "pay (2)") in report
    await Runner.run(agent, script("await tools.pay({n: 3})"), session=session)
    session.close()
    assert paid == [12, 6, 4]


async def test_a_history_that_keeps_only_text_runs_each_script():
    agent, history = agent_with(function_tool(lambda: 1, name_override="pay"), conversation="chat"), []
    for _ in range(3):
        history += script("await tools.pay()")
        result = await Runner.run(agent, history)
        assert told(result)[0].startswith("<result>1</result>\n<script-id>")
        history.append({"role": "assistant", "content": result.final_output})


async def test_a_handoff_to_an_agent_with_another_language(tmp_path):
    options = {"store": tmp_path / "runs.db", "conversation": "chat"}
    model = ScriptedModel(
        [[function_call("run_code", {"code": "len([1])"}, call_id="py")], [assistant_message("")]]
    )
    analyst = code_mode(Agent("analyst", model=model), language="python", **options)
    model = turns(("run_code", {"code": "[1, 2].length"}), ("transfer_to_analyst", {}))
    clerk = code_mode(Agent("clerk", model=model, handoffs=[analyst]), **options)
    assert [each.partition("\n")[0] for each in told(await Runner.run(clerk, "Go."))] == [
        "<result>2</result>",
        "<result>1</result>",
    ]
