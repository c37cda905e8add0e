"""What only a real process shows: kills, signals, descriptors, terminals and imports."""

import contextlib
import os
import pty
import resource
import signal
import subprocess
import sys
from pathlib import Path

import pytest

from tests.cli.shell import executions, finish, spawn, wait_until

TOOLS = ("--tools", "shop.py")
JOB = ("run", "job.js", *TOOLS, "--name", "job")


def follow(advice, label):
    """Types the command that was printed under a label into a shell."""
    lines = advice.splitlines()
    command = lines[next(index for index, line in enumerate(lines) if label in line) + 1]
    return subprocess.run(command, shell=True, capture_output=True, text=True, timeout=120)


def test_the_same_command_carries_on_after_a_kill(cli):
    Path("job.js").write_text(
        "const a = await tools.lookUp({order: 1}); await tools.crash(); a + await tools.lookUp({order: 2})"
    )
    assert finish(spawn(*JOB)).status == -signal.SIGKILL
    assert cli("ls", "--json").json[0]["status"] == "interrupted"
    assert finish(spawn(*JOB)).out == "30\n"
    assert executions() == ["look_up 1", "look_up 2"]


def test_a_call_cut_off_by_a_kill_is_uncertain(cli, job):
    job("await tools.refund({order: 1, fatal: true})")
    assert finish(spawn("approve", "job", "1", *TOOLS)).status == -signal.SIGKILL
    paused = cli("resume", "job", *TOOLS)
    assert paused.status == 3 and "may have taken effect" in paused.err
    assert cli("approve", "job", "--all", *TOOLS).is_refusal("No call")
    assert executions() == ["refund 1"]
    assert follow(paused.err, "no effect").stdout == "refunded 1\n"


def test_the_printed_command_approves_whatever_the_name(cli):
    Path("job.js").write_text("await tools.refund({order: 1})")
    paused = finish(spawn("run", "job.js", *TOOLS, "--name=-it's $(a) job", "--store", "my runs.db"))
    assert paused.status == 3
    assert follow(paused.err, "To approve").stdout == "refunded 1\n"


@pytest.mark.parametrize("options", [JOB[-2:], (), ("--branches",)], ids=["named", "in memory", "branches"])
def test_ctrl_c_in_a_blocked_tool_leaves_a_run_to_resume(cli, options):
    fork = "await branch([1]);" * ("--branches" in options)
    Path("job.js").write_text(f"const a = await tools.lookUp({{order: 1}}); {fork} await tools.block(); a")
    process = spawn(*JOB[:-2], *options)
    try:
        wait_until(lambda: "block" in executions())
        if "--name" in options:
            assert cli(*JOB).is_refusal("Another writer")
            assert cli("rm", "job").is_refusal("Another writer")
            assert cli("show", "job").out.startswith("job: running")
    finally:
        process.send_signal(signal.SIGINT)
        interrupted = finish(process)
    assert interrupted.status == 130 and "Traceback" not in interrupted.err
    Path("go").touch()
    assert follow(interrupted.err, "To carry on").stdout.splitlines()[bool(fork) :] == ["10"]
    assert executions() == ["look_up 1", "block", "block"]


def test_a_script_on_stdin_and_tools_that_print(cli):
    Path("loud.py").write_text("import atexit\nprint('loading')\natexit.register(print, 'bye')\ndef f(): ...")
    process = spawn("run", "-", *TOOLS, "--tools", "loud.py", "--json", stdin=subprocess.PIPE)
    outcome = finish(process, "await tools.chatter()")
    assert outcome.json["value"] == "said"
    for words in ("loading", "from print", "from the descriptor", "from a child", "bye"):
        assert words in outcome.err


def test_a_full_disk_loses_nothing(cli):
    def small_disk():
        resource.setrlimit(resource.RLIMIT_FSIZE, (200_000, 200_000))

    Path("job.js").write_text(
        "let sum = 0; for (let order = 0; order < 240; order++) sum += await tools.lookUp({order}); sum"
    )
    assert finish(spawn(*JOB, preexec_fn=small_disk)).is_refusal("disk may be full")
    assert 0 < len(executions()) < 240
    assert cli(*JOB).out == "286800\n"
    assert len(executions()) <= 241  # only a call whose result could not be written runs again


def test_progress_on_a_terminal(cli):
    Path("job.js").write_text("await tools.lookUp({order: 1}); branch([1]); await tools.block()")
    ours, theirs = pty.openpty()
    process = spawn(*JOB, stderr=theirs, env=os.environ | {"TERM": "xterm", "COLUMNS": "100"})
    os.close(theirs)
    seen = b""
    try:
        while b"running block (1)" not in seen:
            seen += os.read(ours, 4096)
    finally:
        Path("go").touch()
        with contextlib.suppress(OSError):  # how a terminal says that the other end has closed
            while os.read(ours, 4096):
                pass
        os.close(ours)
    assert b"1 of 2 calls finished" in seen and b"0 of 0" not in seen
    assert seen.rfind(b"\x1b[?25h") >= seen.rfind(b"\x1b[?25l"), "a kill would leave the cursor hidden"
    assert b"branching" in seen and b"waiting for a decision" not in seen
    assert (finish(process).status, executions()) == (3, ["look_up 1", "block"])


def test_a_reader_that_stops_early_gets_no_traceback(cli, job):
    job("1")
    process = spawn("show", "job")
    process.stdout.close()
    assert process.stderr.read() == ""
    process.wait()


def test_closed_standard_streams(cli):
    Path("job.js").write_text("await tools.chatter()")
    assert finish(spawn(*JOB, preexec_fn=lambda: os.closerange(0, 3))).status == 0
    assert cli(*JOB).out == "said\n"


def without(packages, *arguments):
    hide = (
        f"import sys; sys.modules.update(dict.fromkeys({packages})); from forkpoint.cli import main; main()"
    )
    return subprocess.run(
        [sys.executable, "-c", hide, *arguments], capture_output=True, text=True, timeout=120
    )


def test_without_the_extras(cli):
    extras = [
        "langchain",
        "langchain_core",
        "langgraph",
        "deepagents",
        "temporalio",
        "mcp",
        "fastapi",
        "uvicorn",
    ]
    Path("job.js").write_text("await tools.lookUp({order: 1})")
    Path("servers.json").write_text('{"mcpServers": {}}')
    assert "worker" in without(extras, "--help").stdout
    assert without(extras, *JOB).stdout == "10\n"
    for arguments, extra in [
        (("mcp",), "mcp"),
        ((*JOB, "--mcp", "servers.json"), "mcp"),
        (("show", "job", "--temporal", "localhost:1"), "temporal"),
    ]:
        refused = without(extras, *arguments)
        assert refused.returncode == 2 and f"pip install '.[{extra}]'" in refused.stderr
