"""The model's commands call the agent's tools."""

import asyncio
import os

import pytest
from deepagents import create_deep_agent
from deepagents.backends import CompositeBackend, LocalShellBackend, StateBackend
from langchain.agents import create_agent
from langchain.agents.middleware import wrap_tool_call

from forkpoint import UsageError
from forkpoint.langchain import InteractiveBackend, SandboxBackend, SandboxPtcMiddleware
from forkpoint.sandbox import SandboxLimits
from tests.langchain.scripted import SEPARATOR, ScriptedModel, answer, asking, run, thread
from tests.needs import require
from tests.sandbox.leaks import descendants, until_no_process_but
from tests.sandbox_agents.office import Office, printed

# `meet` returns only once ten calls are in it, so these finish only if they really are parallel.
FAN_OUTS = {
    "bash": """
        for i in $(seq 0 99); do tool_call meet "{\\"n\\": $i}" >> met & done
        for i in $(seq 0 9); do spawn_agent "job $i" > "agent$i" & done
        wait; echo $(($(paste -sd+ met))); for i in $(seq 0 9); do cat "agent$i"; echo; done""",
    "python": """python - <<'END'
from concurrent.futures import ThreadPoolExecutor
with ThreadPoolExecutor(30) as pool:
    agents = pool.map(spawn_agent, [f"job {i}" for i in range(10)])
    met = pool.map(lambda n: tool_call("meet", {"n": n}), range(100))
    print(sum(met), *agents, sep="\\n")
END""",
    "node": """cat > fan.mjs <<'END'
const met = Promise.all(Array.from({length: 100}, (_, n) => toolCall("meet", {n})));
const agents = await Promise.all(Array.from({length: 10}, (_, i) => spawnAgent(`job ${i}`)));
console.log([(await met).reduce((a, b) => a + b), ...agents].join("\\n"));
END
node fan.mjs""",
}


@pytest.mark.parametrize("language", FAN_OUTS)
async def test_a_hundred_calls_and_ten_sub_agents_in_parallel(office, language):
    if "node" in language:
        require("node")
    output = await office.agent(delegates=True).ainvoke(asking(FAN_OUTS[language]), thread())
    assert printed(answer(output)).splitlines() == ["4950", *(f"answer to job {i}" for i in range(10))]
    assert sorted(office.ran) == list(range(100))
    assert (len(office.model.requests), len(output["messages"])) == (12, 4)


async def test_the_model_has_execute_and_the_file_tools_and_reads_of_the_rest(office):
    command = """touch f; tool_call delete '{"file_path": "/workspace/f"}' > /dev/null; ls"""
    assert printed(await run(office.agent(), command)) == ""
    (system, *_), tools = office.model.requests[0]
    assert sorted(tools) == ["edit_file", "execute", "glob", "grep", "ls", "read_file", "write_file"]
    for words in (
        "tool_call NAME",
        "spawn_agent DESCRIPTION",
        "Twice a number.",
        "double(args: {n: number})",
    ):
        assert words in system.text


@pytest.mark.parametrize("kind", ["state", "shell", "composite"])
async def test_the_backend_chooses_the_mode(backend, tmp_path, kind):
    chosen = {
        "state": StateBackend(),
        "shell": LocalShellBackend(root_dir=tmp_path, virtual_mode=True),
        "composite": CompositeBackend(default=backend, routes={"/memory/": StateBackend()}),
    }[kind]
    model = ScriptedModel(respond=lambda *_: "hello")
    await run(create_deep_agent(model, backend=chosen, middleware=[SandboxPtcMiddleware(chosen)]), "hello")
    assert ("js_eval" in model.requests[0][1]) == (kind != "composite")


async def test_an_agent_without_the_middlewares_backend_is_refused(backend):
    agent = create_deep_agent(ScriptedModel(), middleware=[SandboxPtcMiddleware(backend)])
    with pytest.raises(UsageError, match="different backends"):
        await run(agent, "hello")


async def test_a_plain_agent_with_no_checkpointer_gets_execute(office):
    agent = create_agent(office.model, office.tools, middleware=[SandboxPtcMiddleware(office.backend)])
    assert printed(answer(await agent.ainvoke(asking("""tool_call double '{"n": 4}'""")))) == "8\n"


def test_invoke_works_and_the_sandbox_outlasts_each_event_loop(office):
    agent = office.agent(delegates=True)
    command = """for n in 1 2; do tool_call double "{\\"n\\": $n}" >> out; done; spawn_agent x >> out"""
    agent.invoke(asking(command), thread())
    assert printed(asyncio.run(run(agent, "cat out"))) == "2\n4\nanswer to x"
    assert len(set(office.keys)) == 2


async def test_failures_reach_the_program_and_name_their_cause(office):
    command = """tool_call fail; tool_call double '{"n": "x"}'; tool_call doubel; tool_call execute
        tool_call double '{'; spawn_agent x nobody"""
    reply = await run(office.agent(), command)
    for words in ("out of stock", "Bad arguments", "mean double?", "named 'execute'", "valid JSON", "nobody"):
        assert words in reply
    assert reply.endswith("[Command failed with exit code 1]")
    assert office.ran == []


async def test_a_command_gets_only_the_tools_that_ptc_names(office):
    office.model.respond = lambda messages, _, respond=office.model.respond: respond(messages, ())
    reply = await run(office.agent(ptc=["double"]), "tool_call gate; spawn_agent x")
    assert (reply.count("There is no tool named"), office.ran) == (2, [])


async def test_a_command_that_cannot_be_run_is_an_error_for_the_model(office):
    assert "NUL" in await run(office.agent(), "echo \0")
    assert "timeout" in await run(office.agent(), 'use execute {"command": "true", "timeout": -1}')


async def test_later_middleware_sees_the_command_and_its_calls(office):
    seen = []

    @wrap_tool_call
    async def watch(request, handler):
        seen.append(request.tool_call["name"])
        return await handler(request)

    await run(office.agent(watch), """tool_call double '{"n": 1}'""")
    assert seen == ["execute", "double"]


async def test_commands_of_one_turn_run_in_order_and_their_calls_write_state(office):
    commands = [
        f"""sleep 0.{2 - n}; echo {n} >> f; tool_call note '{{"text": "{n}"}}'; cat f""" for n in (1, 2)
    ]
    output = await office.agent().ainvoke(asking(*commands), thread())
    assert list(map(printed, answer(output).split(SEPARATOR))) == ["1\n", "1\n2\n"]
    assert output["notes"] == ["1", "2"]


async def test_a_sub_agent_works_in_the_sandbox_of_the_command_that_waits_for_it(office):
    command = """echo mine > f; spawn_agent 'use execute {"command": "cat f; echo yours > g"}'; echo; cat g"""
    lines = printed(await run(office.agent(delegates=True), command)).splitlines()
    assert (lines[0], lines[-1]) == ("mine", "yours")


async def test_long_output_is_moved_to_a_file_as_for_deep_agents_own_execute(office):
    agent = office.agent()
    assert len(await run(agent, "seq 50000")) < 5000
    assert printed(await run(agent, "grep -cx 25000 /large_tool_results/*")) == "1\n"


async def test_the_model_can_read_what_grep_finds(office):
    agent = office.agent()
    await run(agent, "echo needle > f")
    found = await run(agent, 'use grep {"pattern": "needle"}')
    assert "needle" in await run(agent, f'use read_file {{"file_path": "{found}"}}')
    assert [match["path"] for match in office.backend.for_thread("main").grep("needle").matches] == [found]


async def test_a_command_can_be_run_from_any_event_loop(backend):
    async def call_tool(name, input):
        return {"name": name, "input": input}

    chunks = []
    status = await backend.run_interactive(
        "tool_call x; exit 3", call_tool=call_tool, on_output=chunks.append
    )
    assert (status, b"".join(chunks)) == (3, b'{"name": "x", "input": "{}"}\n')


async def test_the_backends_limits_apply():
    with SandboxBackend(limits=SandboxLimits(max_calls=2, max_output_bytes=400)) as backend:
        office = Office(backend)
        agent = office.agent()
        assert "limit of 2" in await run(agent, """for _ in 1 2 3; do tool_call double '{"n": 1}'; done""")
        reply = await run(agent, "seq 100000")
        assert ("truncated" in reply, "100000" in reply, len(reply) < 600) == (True, True, True)
        reply = await run(agent, 'use execute {"command": "echo begun; tool_call gate", "timeout": 1}')
    assert reply.startswith("begun\n")
    assert "may have taken effect: gate" in reply
    assert "exit code 124" in reply
    assert office.ran == [1, 1, "gate"]


async def test_cancelling_the_agent_ends_the_command_and_resuming_does_not_repeat_it(office):
    agent = office.agent()
    await run(agent, "true")
    idle = descendants(os.getpid())
    running = asyncio.ensure_future(run(agent, "echo once >> f; sleep 60 & tool_call gate; touch went-on"))
    await office.entered.wait()
    running.cancel()
    await until_no_process_but(idle)
    assert "not been run again" in answer(await agent.ainvoke(None, thread()))
    assert (printed(await run(agent, "ls; cat f")), office.ran) == ("f\nonce\n", ["gate"])


async def test_another_sandbox_can_offer_the_capability():
    class Doubler:
        """Its commands are lists of numbers."""

        async def run_interactive(self, command, *, call_tool, on_output):
            for number in command.split():
                try:
                    on_output(b"%d " % await call_tool("double", f'{{"n": {number}}}'))
                except RuntimeError as error:
                    on_output(str(error).encode())
                    return 3
            return 0

        def files_id(self):
            return None

    office = Office(Doubler())
    assert isinstance(office.backend, InteractiveBackend)
    agent = create_agent(office.model, office.tools, middleware=[SandboxPtcMiddleware(office.backend)])
    assert printed(await run(agent, "1 2")) == "2 4 "
    assert "not valid JSON" in await run(agent, "x")
