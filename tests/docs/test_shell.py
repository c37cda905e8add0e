"""The docs' commands for the shell, as written except for the addresses of servers."""

import asyncio
import contextlib
import re
import shlex
import subprocess
from pathlib import Path

import pytest

from tests.branching.endpoint import obey, serving
from tests.cli.conftest import cli  # noqa: F401
from tests.cli.shell import spawn
from tests.docs.pages import PAGES, ROOT, commands, fenced
from tests.temporal.harness import required_server

RUN_BY = {
    "README.md": ".ci/run",
    "agent-cli.md": __file__,
    "cli.md": "tests/cli/test_reference.py",
    "http.md": "tests/server/test_manual.py",
    "mcp.md": "tests/mcp/test_real_servers.py",
    "sandbox.md": "tests/sandbox_agents/test_example.py",
    "temporal.md": __file__,
    "tutorial.md": "tests/docs/test_tutorial.py",
}


@pytest.fixture
def forkpoint(request):
    """The command, in a folder that has the files of cli.md."""
    command = request.getfixturevalue("cli")
    for block in fenced("cli.md", "python", "js"):
        Path(block.split()[1]).write_text(block)
    return command


@contextlib.contextmanager
def in_background(*arguments):
    """Yields the first line that it prints."""
    with spawn(*arguments, stderr=subprocess.STDOUT) as process:
        try:
            yield process.stdout.readline()
        finally:
            process.kill()


def test_every_page_with_commands_has_something_that_runs_them():
    assert {page.name for page in PAGES if fenced(page.name, "sh", "bash", "console")} == set(RUN_BY)
    assert all((ROOT / path).exists() for path in RUN_BY.values())


def test_ci_runs_the_commands_of_the_readme():
    ci = (ROOT / ".ci/run").read_text().splitlines()
    assert all(shlex.join(["python3", *words[1:]]) in ci for words in commands("README.md"))


def test_an_agent_is_run_forked_and_steered(forkpoint, monkeypatch):
    def scripted(messages):
        steps = {"role": "user", "content": "1 ;; 2 ;; 3 ;; (await tools.lookUp({order: 7})).total"}
        return obey([steps, *(each for each in messages if each["role"] == "tool")])

    monkeypatch.setenv("no_proxy", "127.0.0.1")
    monkeypatch.setenv("OPENAI_API_KEY", "none")
    with serving() as endpoint:
        endpoint.respond = scripted
        *first, commit = commands("agent-cli.md")
        ran, forked, steered, staged, plan = [
            forkpoint(*words[1:], *endpoint.options[2:] * ("--model" in words)) for words in first
        ]
    plan_id = re.search(r"--plan (\S+)", plan.err)[1]
    committed = forkpoint(*(plan_id if word == "PLAN" else word for word in commit[1:]))
    assert ran.out == "70\n" and "look_up" in plan.out
    assert [each.status for each in (ran, forked, steered, staged, plan, committed)] == [0] * 6
    assert len(list(Path("results").glob("*/child-*.jsonl"))) == 4
    assert "Check each order twice" in str(endpoint.requests)


def test_the_server_starts(forkpoint, monkeypatch):
    [block] = fenced("http.md", "console")
    _, start, shown = block.splitlines()
    monkeypatch.setenv("FORKPOINT_TOKEN", "0" * 48)
    with in_background(*shlex.split(start)[2:-1], "--port", "0") as said:
        assert re.sub(r":\d+\n", ":8765", said) == shown


async def test_a_job_moves_to_temporal(forkpoint, monkeypatch):
    local, _, worker, *remote = commands("temporal.md")
    assert (await asyncio.to_thread(forkpoint, *local[1:])).status == 3
    async with required_server() as address:
        monkeypatch.setenv("TEMPORAL_ADDRESS", address)
        with in_background(*worker[1:-1]) as said:
            assert "Serving" in said
            lines = [[word.replace("localhost:7233", address) for word in words[1:]] for words in remote]
            paused, approved = [await asyncio.to_thread(forkpoint, *words) for words in lines]
    assert (paused.status, approved.status, approved.out) == (3, 0, "refunded 70\n")
