"""Scripts in agents that are inside other graphs and agents."""

import warnings

import pytest
from deepagents import FilesystemPermission, create_deep_agent
from langchain.agents import create_agent
from langchain.agents.middleware import HumanInTheLoopMiddleware
from langgraph.checkpoint.memory import InMemorySaver
from langgraph.graph import START, MessagesState, StateGraph

from forkpoint.langchain import CodeInterpreterMiddleware, SandboxPtcMiddleware
from tests.langchain.agents import APPROVE, REJECT, counting_tools, pending, plain_agent, resume
from tests.langchain.scripted import ScriptedModel, answer, asking, calling, obey, run, thread


def around(agent, saver):
    return StateGraph(MessagesState).add_node("agent", agent).add_edge(START, "agent").compile(saver)


@pytest.mark.parametrize(("own_memory", "later"), [(None, "undefined"), (True, "number")])
async def test_an_agent_that_is_a_node_of_a_graph(own_memory, later, checkpointer):
    ran = []
    code = "let v = await tools.stamp({n: 1}); v + await tools.gated({n: 1}) + await tools.gated({n: 2})"

    def graph():
        return around(plain_agent(own_memory, ran), checkpointer)

    assert list(pending(await graph().ainvoke(asking(code), thread()))) == [1]
    assert (await graph().aget_state(thread(), subgraphs=True)).interrupts[0].value["name"] == "gated"
    assert list(pending(await resume(graph(), APPROVE))) == [2]
    assert list(pending(await graph().ainvoke(None, thread()))) == [2]
    assert answer(await resume(graph(), APPROVE)) == "<result>31</result>"
    assert len(ran) == 3
    assert await run(graph(), "typeof v") == f"<result>{later}</result>"


async def test_an_answer_without_an_id_does_not_reach_a_nodes_next_script():
    def respond(messages, tools):
        turn = 1 + sum(each.type == "ai" for each in messages)
        return calling("eval", {"code": f"await tools.gated({{n: {turn}}})"}) if turn < 3 else "done"

    ran = []
    graph = around(plain_agent(None, ran, model=ScriptedModel(respond=respond)), InMemorySaver())
    await graph.ainvoke(asking("go"), thread())
    assert list(pending(await resume(graph, APPROVE))) == [2]
    assert list(pending(await graph.ainvoke(None, thread()))) == [2]
    assert (answer(await resume(graph, REJECT)), ran) == ("done", [("gated", 1)])


async def test_an_agent_that_opts_out_of_its_graphs_checkpointer():
    graph = around(plain_agent(False, []), InMemorySaver())
    assert (await run(graph, "let v = await tools.stamp({n: 1})", "v")).endswith("<result>1</result>")


async def test_a_sub_agents_own_script_pauses_its_parents(checkpointer):
    ran = []

    def agent():
        tools = counting_tools(ran.append)
        coder = {"name": "coder", "description": "Runs scripts.", "system_prompt": "Obey."}
        return create_deep_agent(
            ScriptedModel(),
            tools,
            subagents=[coder | {"middleware": [CodeInterpreterMiddleware(ptc=["stamp", "gated"])]}],
            middleware=[SandboxPtcMiddleware()],
            interrupt_on={"gated": True},
            checkpointer=checkpointer,
        )

    inner = "await tools.stamp({n: ${n}}); await tools.gated({n: ${n}}).catch(() => 'no')"
    code = (
        f"(await Promise.all([1, 2].map(n => spawnAgent(`{inner}`, 'coder')))).map(text => text.slice(8, 10))"
    )
    ids = pending(await agent().ainvoke(asking(code), thread()))
    assert pending(await resume(agent(), {ids[2]: APPROVE})) == {1: ids[1]}
    assert answer(await resume(agent(), REJECT)) == '<result>["no", "20"]</result>'
    assert sorted(ran) == [("gated", 2), ("stamp", 1), ("stamp", 2)]


@pytest.mark.parametrize("stored", [True, False])
async def test_a_forked_sub_agent_cannot_change_its_parents_heap(stored):
    def respond(messages, tools):
        if any(
            each.type == "human" and "as a fork" in each.text and "task(" not in each.text
            for each in messages[2:]
        ):
            return (
                obey(messages, tools)
                if messages[-1].type == "tool"
                else calling("eval", {"code": "globalThis.v = 2"})
            )
        steps = ["globalThis.v = 1", "[await task({description: 'as a fork', subagentType: 'twin'}), v]", "v"]
        done = sum(each.type == "ai" for each in messages)
        return calling("eval", {"code": steps[done]}) if done < len(steps) else "done"

    with warnings.catch_warnings(action="ignore"):  # they are in beta
        agent = create_deep_agent(
            ScriptedModel(respond=respond),
            subagents=[{"name": "twin", "description": "A fork.", "mode": "fork"}],
            middleware=[CodeInterpreterMiddleware()],
            checkpointer=InMemorySaver() if stored else None,
        )
    messages = (await agent.ainvoke(asking("start"), thread()))["messages"]
    assert messages[-4].text == '<result>["&lt;result>2&lt;/result>", 1]</result>'
    assert messages[-2].text == "<result>1</result>"


async def test_a_sub_agent_that_keeps_its_memory_answers_each_call():
    ran, model = [], ScriptedModel()
    guard = HumanInTheLoopMiddleware({"gated": True}, interrupt_mode="per_call")
    expert = create_agent(model, counting_tools(ran.append), middleware=[guard], checkpointer=True)
    agent = create_deep_agent(
        ScriptedModel(),
        subagents=[{"name": "expert", "description": "Remembers.", "runnable": expert}],
        middleware=[SandboxPtcMiddleware()],
        checkpointer=InMemorySaver(),
    )
    code = 'const ask = q => spawnAgent(q, "expert"); [await ask("a"), await ask("call gated 1")]'
    assert list(pending(await agent.ainvoke(asking(code), thread()))) == ["1"]
    assert answer(await resume(agent, APPROVE)) == '<result>["answer to a", "10"]</result>'
    assert await run(agent, 'await ask("b")') == "<result>answer to b</result>"
    assert [each.text for each in model.requests[-1][0] if each.type == "human"] == ["a", "call gated 1", "b"]


async def test_filesystem_permissions_hold_in_scripts():
    permissions = [
        FilesystemPermission(operations=["write"], paths=["/never/**"], mode="deny"),
        FilesystemPermission(operations=["write"], paths=["/ask/**"], mode="interrupt"),
    ]
    middleware = [CodeInterpreterMiddleware(ptc=["write_file"])]
    agent = create_deep_agent(
        ScriptedModel(), middleware=middleware, permissions=permissions, checkpointer=InMemorySaver()
    )
    code = """(await Promise.allSettled(["/never/a", "/ask/a", "/a"].map(file_path =>
        tools.writeFile({file_path, content: ""})))).map(each => each.status).join()"""
    [question] = (await agent.ainvoke(asking(code), thread()))["__interrupt__"]
    assert question.value["args"]["file_path"] == "/ask/a"
    output = await resume(agent, REJECT)
    assert answer(output).startswith("<result>rejected,rejected,fulfilled</result>")
    assert list(output["files"]) == ["/a"]
