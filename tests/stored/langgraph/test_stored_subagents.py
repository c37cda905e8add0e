"""Threads in which release 0.1.0 left a model's call waiting, or a sub-agent's memory, carry on."""

import lzma
from pathlib import Path

import pytest
from langgraph.checkpoint.sqlite import SqliteSaver
from langgraph.types import Command

from tests.langchain.scripted import answer, asking, thread
from tests.langchain.workers import plan, spawn
from tests.stored.langgraph.record_subagents import WAITING, agent_for


@pytest.fixture
def saver(tmp_path):
    path = tmp_path / "threads.sqlite"
    path.write_bytes(lzma.decompress(Path(__file__).with_name("subagents-0.1.0.sqlite.xz").read_bytes()))
    with SqliteSaver.from_conn_string(str(path)) as opened:
        yield opened


@pytest.mark.parametrize(("route", "mode"), WAITING)
@pytest.mark.parametrize("by_id", [True, False])
def test_a_waiting_call_is_approved_without_being_asked_again(saver, route, mode, by_id):
    orders, config = [], thread(f"{route}-{mode}")
    agent = agent_for(saver, lambda n, key: orders.append(n), mode)
    [question] = agent.get_state(config).interrupts
    if by_id:
        with pytest.raises(ValueError, match="not a decision"):
            agent.invoke(Command(resume={question.id: "yes"}), config)
    approval = {"type": "approve"}
    output = agent.invoke(Command(resume={question.id: approval} if by_id else approval), config)
    assert ("paid 1" in answer(output), orders) == (True, [1])


def test_a_sub_agent_keeps_its_memory_and_can_go_back_in_it(saver):
    agent, config = agent_for(saver, None), thread("memory")
    asking_b, _ = [state.config for state in agent.get_state_history(config) if state.next == ("tools",)]
    assert answer(agent.invoke(asking(plan(spawn("c", "expert"))), config)) == "<result>a+b+c</result>"
    assert answer(agent.invoke(None, asking_b)) == "<result>a+b</result>"
    assert answer(agent.invoke(asking(plan(spawn("d", "expert"))), config)) == "<result>a+b+d</result>"
