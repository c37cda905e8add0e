"""Runs of `forkpoint agent` that earlier releases stored are found, and carry on. The model is scripted."""

import shutil
from pathlib import Path

import pytest

from tests.branching.conftest import agent, arguments, cli, endpoint  # noqa: F401
from tests.cli.shell import executions


@pytest.mark.parametrize("stored", sorted(Path(__file__).parent.glob("*.sqlite")), ids=lambda path: path.name)
def test_they_are_listed_shown_decided_on_and_deleted(cli, agent, stored):  # noqa: F811
    shutil.copy(stored, "forkpoint.db")
    listed = cli("ls", "--json").json
    assert [(run["name"], run["kind"], run["status"]) for run in listed] == [
        ("finished", "agent", "done"),
        ("paused", "agent", "paused"),
        ("paused.a", "agent", "paused"),
    ]
    [call] = listed[1]["pending"]
    assert (call["tool"], call["args"]) == ("refund", {"amount": 50})
    assert "finished step #1" in cli("show", "paused.a").out

    assert cli("approve", "paused", call["id"]).status == 0
    assert agent("--name", "paused").out == "1refunded 50\n"
    assert agent("--name", "paused.a").status == 3
    assert agent("--name", "finished", "kept + 1").out == "8\n"
    assert executions() == ["refund 50"]

    assert cli("rm", "finished", "paused").status == 0
    assert agent("--name", "paused.a", "--approve", listed[2]["pending"][0]["id"]).out == "1refunded 50 (a)\n"
