"""Threads that earlier releases left paused in mid-script carry on, with their snapshots and without."""

import contextlib
import shutil
import sqlite3
from pathlib import Path

import pytest

from forkpoint.driver import checkpoints
from tests.langchain.agents import APPROVE, deep_agent, resume
from tests.langchain.checkpointers import open_checkpointer
from tests.langchain.scripted import ScriptedModel, answer, run, thread
from tests.stored.langgraph.record import KEY

SNAPSHOTS = "WHERE checkpoint_ns GLOB 'forkpoint:*:s[0-9]*'"


@pytest.mark.parametrize("with_snapshots", [True, False])
@pytest.mark.parametrize("name", ["format-1.sqlite", "0.2.0.sqlite"])
async def test_a_paused_thread_carries_on(name, with_snapshots, tmp_path, monkeypatch):
    path = shutil.copy(Path(__file__).with_name(name), tmp_path)
    with contextlib.closing(sqlite3.connect(path)) as database, database:
        for table in () if with_snapshots else ("checkpoints", "writes"):
            assert database.execute(f"DELETE FROM {table} {SNAPSHOTS}").rowcount

    restore, restored = checkpoints.restore, []

    async def watched(*arguments):
        restored.append(await restore(*arguments))
        return restored[-1]

    monkeypatch.setattr(checkpoints, "restore", watched)
    ran, model = [], ScriptedModel()
    async with open_checkpointer(path) as saver:
        agent = deep_agent(saver, ran, model=model, snapshot_signing_key=KEY)
        state = await agent.aget_state(thread())
        answers = {
            each.id: APPROVE if "name" in each.value else {"decisions": [APPROVE]}
            for each in state.interrupts
        }
        output = await resume(agent, answers)
        assert answer(output) == '<result>[1, "answer to x", 10, "20", 2]</result>'
        assert output["files"]["/note"]["content"] == "kept"
        assert (sorted(ran), len(model.requests)) == ([("gated", 1), ("gated", 2)], 2)
        assert await run(agent, "drawn") == state.values["messages"][2].text
    assert (restored[0] is not None) == with_snapshots
