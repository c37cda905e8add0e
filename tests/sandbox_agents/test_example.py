"""The agent that runs inside a sandbox: from Python, and from a shell script over HTTP."""

import json
import os
import subprocess
import sys

import pytest
from click.testing import CliRunner

from forkpoint import tool
from forkpoint.cli import demo
from forkpoint.sandbox import Sandbox
from tests.docs.pages import ROOT, commands
from tests.needs import require
from tests.server.process import TOKEN, Server

EXAMPLE = ROOT / "examples/sandbox_agent"


@pytest.fixture(autouse=True)
def scripted(monkeypatch):
    monkeypatch.delenv("AGENT_MODEL", raising=False)


@pytest.fixture(scope="module")
def demo_record(tmp_path_factory):
    results = tmp_path_factory.mktemp("demo")
    assert CliRunner().invoke(demo.command, ["--results", str(results)]).exit_code == 0
    return next(results.iterdir())


def transcripts(folder):
    return {
        each.name: list(map(json.loads, each.read_text().splitlines())) for each in folder.glob("*.jsonl")
    }


def outline(folder):
    """A timeline without its times."""
    timeline = json.loads((folder / "timeline.json").read_text())
    tracks = {"parent": timeline["parent"], **timeline["children"]}
    for track in tracks.values():
        track["steps"] = [step["kind"] == "model" or step["name"] for step in track["steps"]]
    return list(timeline), timeline["total"], tracks


def test_it_writes_the_same_record_as_the_demo(tmp_path, demo_record):
    _, program = commands("sandbox.md")[0]
    ran = subprocess.run([sys.executable, ROOT / program, tmp_path], capture_output=True, text=True)
    assert ran.returncode == 0, ran.stdout + ran.stderr
    assert sorted(os.listdir(tmp_path)) == sorted(os.listdir(demo_record))
    assert transcripts(tmp_path) == transcripts(demo_record)
    assert outline(tmp_path) == outline(demo_record)
    assert "scripted" in ran.stdout
    assert "scripted" in (tmp_path / "summary.md").read_text()


def test_curl_branches_it_and_collects_four_transcripts(tmp_path, demo_record):
    require("curl", "jq")
    _, _, (_, _, _, tools, _), (program, _, _) = commands("sandbox.md")
    with Server(tmp_path, tools=ROOT / tools) as server:

        def run(token):
            command = [ROOT / program, server.url, tmp_path / "the results"]
            variables = {"PATH": os.environ["PATH"], "HOME": str(tmp_path), "FORKPOINT_TOKEN": token}
            return subprocess.run(command, env=variables, capture_output=True, text=True)

        refused, ran = run("wrong"), run(TOKEN)
        assert server.get("/v1/sandboxes")["sandboxes"] == []
    assert (refused.returncode != 0, "401" in refused.stderr) == (True, True)
    assert ran.returncode == 0, ran.stderr
    assert ran.stdout.count("model: scripted") == 4
    assert len(found := transcripts(tmp_path / "the results")) == 4
    assert found == transcripts(demo_record)


async def test_it_forks_a_model_that_calls_tools_in_parallel_and_answers_early():
    def chat(messages: list[dict], tools: list[dict]) -> dict:
        """Scripted: two calls at once, again after a hint, and then an answer."""
        asks = messages[-1]["type"] == "human"
        calls = [{"name": "weather", "args": {"city": "Kyoto"}, "id": f"{len(messages)}-{n}"} for n in (1, 2)]
        about = {"model_name": "scripted"}
        data = {"content": str(len(messages)), "tool_calls": calls * asks, "response_metadata": about}
        return {"type": "ai", "data": data}

    async with Sandbox(tools=[chat, tool(name="carry_on", approval=True)(lambda: None)]) as parent:
        [call] = (await parent.python((EXAMPLE / "agent.py").read_text(), timeout=60)).pending
        async with await parent.fork(hint="again") as branch:
            results = [await each.resume(approve=[call.id]) for each in (parent, branch)]
    assert [result.value["answer"] for result in results] == ["5", "9"]
