"""Which heap a script gets: modes, time travel, isolation, eviction, and what that costs to store."""

import asyncio
import gc
from concurrent.futures import ThreadPoolExecutor

import pytest
from deepagents import create_deep_agent
from langchain.agents import create_agent
from langgraph.checkpoint.memory import InMemorySaver
from langgraph.checkpoint.postgres import PostgresSaver
from langgraph.checkpoint.sqlite import SqliteSaver
from langgraph.types import Command

from forkpoint.driver import idle
from forkpoint.langchain import CodeInterpreterMiddleware, fork_agent
from forkpoint.languages.wasm.machine import WasmMachine
from tests.langchain.agents import APPROVE, REJECT, deep_agent, pending, plain_agent, resume
from tests.langchain.scripted import SEPARATOR, ScriptedModel, answer, asking, calling, obey, run, thread
from tests.langchain.stored_rows import rows, snapshots

HEAP = "globalThis.rows = Array.from({length: 50_000}, (_, id) => ({id, name: `row ${Math.random()}`})); 0"


async def history(agent):
    return [state async for state in agent.aget_state_history(thread())]


async def test_two_scripts_in_one_model_turn_run_in_order(checkpointer):
    reply = await run(plain_agent(checkpointer, []), "globalThis.v = await tools.wait({ms: 20})", "v + 1")
    assert reply.split(SEPARATOR) == ["<result>20</result>", "<result>21</result>"]


@pytest.mark.parametrize("stored", [True, False])
@pytest.mark.parametrize(("mode", "counts"), [("thread", "1234"), ("turn", "1212"), ("call", "1111")])
async def test_mode_says_how_long_variables_last(mode, counts, stored):
    def twice(messages, tools):
        if messages[-1].type == "human" or messages[-3].type == "human":
            return calling("eval", {"code": "globalThis.n = (globalThis.n ?? 0) + 1"})
        return "".join(each.text[8] for each in messages[-3::2])

    agent = plain_agent(
        InMemorySaver() if stored else None, [], model=ScriptedModel(respond=twice), mode=mode
    )
    assert await run(agent, "") + await run(agent, "") == (counts if stored else counts[:2] * 2)


@pytest.mark.parametrize("mode", ["turn", "call"])
async def test_a_pause_keeps_the_heap_in_every_mode(mode):
    saver = InMemorySaver()
    await plain_agent(saver, [], mode=mode).ainvoke(
        asking("let v = 1; v + await tools.gated({n: 1})"), thread()
    )
    assert answer(await resume(plain_agent(saver, [], mode=mode), APPROVE)) == "<result>11</result>"


def test_invoke_works_on_sync_checkpointers(durable_address):
    ran, kind = [], PostgresSaver if durable_address.startswith("host=") else SqliteSaver
    with kind.from_conn_string(durable_address) as saver:
        saver.setup()
        scripts = (
            "let v = await tools.wait({ms: 1})",
            'v + await tools.gated({n: 2}) + await task({description: "x"})',
        )
        assert list(pending(deep_agent(saver, ran).invoke(asking(*scripts), thread()))) == [2]
        reply = answer(deep_agent(saver, ran).invoke(Command(resume=APPROVE), thread()))
    assert reply.endswith("<result>21answer to x</result>")
    assert ran == [("wait", 1), ("gated", 2)]


async def test_a_turn_from_an_earlier_checkpoint_sees_that_heap(checkpointer):
    agent = plain_agent(checkpointer, [])
    await run(agent, "let v = [1]")
    earlier = (await agent.aget_state(thread())).config
    await run(agent, "v.push(2)")
    later = (await agent.aget_state(thread())).config
    assert await run(agent, "v.push(3); v", config=earlier) == "<result>[1, 3]</result>"
    assert await run(agent, "v") == "<result>[1, 3]</result>"
    assert await run(agent, "v", config=later) == "<result>[1, 2]</result>"


async def test_replaying_a_checkpoint_runs_its_script_on_the_heap_of_that_time(checkpointer):
    agent = plain_agent(checkpointer, [])
    await run(agent, "let v = 1")
    first = await run(agent, "[++v, await tools.key()]")
    before = next(state for state in await history(agent) if state.next == ("tools",))
    await run(agent, "v = 100")
    again = answer(await agent.ainvoke(None, before.config))
    assert first.startswith("<result>[2, ") and again.startswith("<result>[2, ")
    assert again != first  # another act, so another idempotency key
    assert await run(agent, "v") == "<result>2</result>"


async def test_an_edited_script_replaces_the_paused_one():
    ran = []
    agent = plain_agent(InMemorySaver(), ran)
    await run(agent, "let v = 1")
    paused = await agent.ainvoke(asking("v = 2; await tools.gated()"), thread())
    edited = calling("eval", {"code": "v + 10"}).model_copy(update={"id": paused["messages"][-1].id})
    config = await agent.aupdate_state(thread(), {"messages": [edited]})
    assert (answer(await agent.ainvoke(None, config)), ran) == ("<result>11</result>", [])


@pytest.mark.parametrize("by_id", [True, False])
async def test_updating_the_state_at_a_pause_repeats_nothing(by_id, checkpointer):
    ran = []
    agent = deep_agent(checkpointer, ran)
    await run(agent, "let v = 1")
    code = """v += await tools.stamp({n: 1}); await tools.writeFile({file_path: "/a", content: "a"});
        v += await tools.gated({n: 1}); v += +await task({description: "call gated 2"}); v"""
    output = await agent.ainvoke(asking(code), thread())
    for decision, paths in [(APPROVE, ["/b", "/c"]), ({"decisions": [APPROVE]}, ["/d"])]:
        [question] = output["__interrupt__"]
        for path in paths:
            await agent.aupdate_state(thread(), {"files": {path: {"content": "", "encoding": "utf-8"}}})
        output = await resume(agent, {question.id: decision} if by_id else decision)
    assert (answer(output), sorted(output["files"])) == ("<result>32</result>", ["/a", "/b", "/c", "/d"])
    assert ran == [("stamp", 1), ("gated", 1), ("gated", 2)]
    assert await run(deep_agent(checkpointer, ran), "v") == "<result>32</result>"


@pytest.mark.parametrize("forked", [False, True])
async def test_updating_the_state_repeats_no_earlier_script_of_the_paused_turn(forked):
    ran = []
    agent = deep_agent(InMemorySaver(), ran)
    scripts = [
        "let v = await tools.stamp({n: 1}); v",
        "v += await tools.stamp({n: 2}) + await tools.gated()",
        "v",
    ]
    await agent.ainvoke(asking(*scripts), thread())
    config = (await fork_agent(agent, thread(), ["other"]))["other"] if forked else thread()
    await agent.aupdate_state(config, {"files": {}})
    assert list(pending(await agent.ainvoke(None, config))) == [0]
    replies = answer(await resume(agent, APPROVE, config)).split(SEPARATOR)
    assert replies == [f"<result>{n}</result>" for n in (1, 3, 3)]
    assert ran == [("stamp", 1), ("stamp", 2), ("gated", 0)]
    assert await run(deep_agent(agent.checkpointer, ran), "v", config=config) == "<result>3</result>"


async def test_going_back_to_a_pause_can_answer_it_differently():
    ran = []
    agent = plain_agent(InMemorySaver(), ran)
    await agent.ainvoke(
        asking('await tools.stamp(); await tools.gated().then(() => "sent", () => "held")'), thread()
    )
    at_pause = (await agent.aget_state(thread())).config
    assert answer(await resume(agent, APPROVE)) == "<result>sent</result>"
    assert answer(await resume(agent, REJECT, at_pause)).startswith("<result>held</result>")
    assert ran == [("stamp", 0), ("gated", 0)]


async def test_the_threads_history_shows_only_the_agents_checkpoints(checkpointer):
    agent = plain_agent(checkpointer, [])
    await run(agent, "await tools.stamp()")
    assert {state.config["configurable"]["checkpoint_ns"] for state in await history(agent)} == {""}
    await checkpointer.adelete_thread("main")
    assert [each async for each in checkpointer.alist(None)] == []
    assert await run(agent, "typeof v") == "<result>undefined</result>"


@pytest.mark.parametrize("stored", [True, False])
async def test_threads_of_one_agent_never_share_a_heap_or_a_file(stored):
    agent = deep_agent(InMemorySaver() if stored else None, [])
    code = """(globalThis.v ??= []).push(%d); await tools.writeFile({file_path: "/v", content: `<${v}>`});
        await tools.wait({ms: 5}); [v, (await tools.readFile({file_path: "/v"})).match(/<(.*)>/)[1]]"""
    replies = await asyncio.gather(*(run(agent, code % n, config=thread(str(n))) for n in range(3)))
    assert replies == [f'<result>[[{n}], "{n}"]</result>' for n in range(3)]


@pytest.mark.parametrize("stored", [True, False])
@pytest.mark.parametrize("from_script", [True, False])
async def test_parallel_sub_agents_share_no_heap_with_each_other_or_their_parent(stored, from_script):
    ours = CodeInterpreterMiddleware()
    push = "(globalThis.v ??= []).push(%s); await new Promise(done => setTimeout(done, 5)); v.join()"

    def parent(messages, tools):
        """Sets a variable, delegates, and reads the variable, all in one turn."""
        if messages[1].text != "start":
            reply = obey(messages, tools)
            return (
                reply.removeprefix("<result>").removesuffix("</result>") if isinstance(reply, str) else reply
            )
        tasks = [{"description": push % n, "subagent_type": "coder"} for n in (1, 2)]
        delegate = calling("eval", {"code": f"await Promise.all({tasks}.map(each => task(each)))"})
        steps = [
            calling("eval", {"code": push % 0}),
            delegate if from_script else calling("task", *tasks),
            calling("eval", {"code": "v.join()"}),
            "done",
        ]
        return steps[sum(each.type == "ai" for each in messages)]

    coder = {"name": "coder", "description": "Runs scripts.", "system_prompt": "Obey.", "middleware": [ours]}
    agent = create_deep_agent(
        ScriptedModel(respond=parent),
        subagents=[coder],
        middleware=[ours],
        checkpointer=InMemorySaver() if stored else None,
    )
    output = await agent.ainvoke(asking("start"), thread())
    replies = [each.text for each in output["messages"] if each.type == "tool"]
    delegated = ['<result>["1", "2"]</result>'] if from_script else ["1", "2"]
    assert replies == ["<result>0</result>", *delegated, "<result>0</result>"]


def test_os_threads_can_share_one_agent_while_the_collector_runs():
    agent = create_agent(
        ScriptedModel(), middleware=[CodeInterpreterMiddleware()], checkpointer=InMemorySaver()
    )

    def converse(n):
        scripts = [f"globalThis.v = (globalThis.v ?? {100 * n}) + 1"] * 10
        return [answer(agent.invoke(asking(*scripts), thread(str(n)))) for _ in range(5)][-1]

    with ThreadPoolExecutor(8) as pool:
        futures = [pool.submit(converse, n) for n in range(8)]
        for future in futures:
            gc.collect(1)
            future.exception()
    assert [each.result().split(SEPARATOR)[-1] for each in futures] == [
        f"<result>{100 * n + 50}</result>" for n in range(8)
    ]


async def test_idle_interpreters_are_evicted_and_restored(monkeypatch):
    def machines():
        gc.collect()
        return sum(type(each) is WasmMachine for each in gc.get_objects())

    monkeypatch.setattr(idle, "MAX_MACHINES", 3)
    ran = []
    agent, before = plain_agent(InMemorySaver(), ran), machines()
    for n in range(12):
        await agent.ainvoke(
            asking(f"let v = await tools.stamp({{n: {n}}}); v + await tools.gated()"), thread(str(n))
        )
    assert machines() - before <= 3
    for n in range(12):
        assert answer(await resume(agent, APPROVE, thread(str(n)))) == f"<result>{n}</result>"
    assert len(ran) == 24


async def test_checkpoints_grow_with_the_change_and_not_with_the_heap():
    saver = InMemorySaver()
    agent = plain_agent(saver, [])

    def size():
        return sum(len(row) for row in rows(saver).values())

    await run(agent, HEAP)
    heap = size()
    assert heap > 500_000 and len(snapshots(saver)) == 1
    for n in range(10):
        await run(agent, f"rows[{n}].id = -1")
    assert size() - heap < 10 * 2_000
    # Enough work that another snapshot pays. It holds only the pages that changed.
    await run(agent, "rows[10].id = -1; for (let n = 0; n < 3e6; n++);")
    assert len(snapshots(saver)) == 2 and size() - heap < heap / 10
    assert max(len(blob) for _, blob in saver.blobs.values()) < 20_000
    assert await run(plain_agent(saver, []), "rows.filter(row => row.id < 0).length") == "<result>11</result>"


async def test_a_snapshot_over_the_limit_costs_no_variable():
    saver = InMemorySaver()
    await run(plain_agent(saver, [], max_snapshot_bytes=1000), HEAP)
    assert snapshots(saver) == []
    assert (
        await run(plain_agent(saver, [], max_snapshot_bytes=1000), "rows.length") == "<result>50000</result>"
    )
