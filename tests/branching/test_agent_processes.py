"""`forkpoint agent` as a real process: killed, interrupted, steered from outside, and on a terminal."""

import contextlib
import os
import signal
from pathlib import Path

import pytest

from tests.branching.test_agent_command import suggested
from tests.cli.shell import executions, finish, spawn, wait_until

pytestmark = pytest.mark.skipif(os.name != "posix", reason="It needs signals and a pseudo-terminal.")

LOOP = "let sum = 0; for (const n of [1, 2, 3]) sum += await tools.step({n}); sum"


@contextlib.contextmanager
def held_at(call, *arguments, times=1, **options):
    """Yields the process once it is inside this call, where it stays until the block ends."""
    hold = Path(f"hold {call}")
    hold.touch()
    process = spawn(*arguments, **options)
    try:
        wait_until(lambda: executions().count(call) == times or process.poll() is not None)
        assert process.poll() is None, finish(process)
        yield process
    except BaseException:
        process.kill()
        raise
    finally:
        hold.unlink(missing_ok=True)


def test_a_running_agent_is_steered_and_forked_from_outside_and_carries_on_after_a_kill(
    cli, agent, arguments, endpoint
):
    task = f"const base = await tools.step({{n: 10}}) ;; {LOOP} ;; base + sum"
    with held_at("step 2", *arguments, task) as process:
        assert agent(task).is_refusal("Another process is running 'job'")
        assert cli("agent", "--name", "job", "--hint", "hint:late").status == 0
        process.send_signal(signal.SIGSTOP)  # the fork's own call must get through, and the parent's must not
        Path("hold step 2").unlink()
        [branch] = agent("--fork", "twin=hint:twin", "--json").json["branches"]
        process.kill()
        finish(process)
    assert branch["answer"] == "16 (twin)"
    assert executions() == ["step 10", "step 1", "step 2", "step 2", "step 3"]

    assert agent(task).out == "16 (late)\n"
    assert executions()[5:] == ["step 2", "step 3"] and len(endpoint.requests) == 2 + 2 + 2


def test_on_a_terminal_it_asks_and_an_approved_call_that_was_killed_is_not_repeated(cli, agent, arguments):
    keyboard, terminal = os.openpty()
    os.write(keyboard, b"what\nn\nyes\n")
    task = "[await tools.refund({amount: 20}).catch(e => e.name), await tools.refund({amount: 50})].join()"
    with held_at("refund 50", *arguments, task, stdin=terminal) as process:
        process.kill()
        assert finish(process).err.count("Approve?") == 3
    os.close(keyboard)
    os.close(terminal)

    paused = agent(task)
    assert paused.status == 3 and "may have taken effect" in paused.err
    assert cli(*suggested(paused, "If it had, give its result")).out == "RejectedError,\n"
    assert executions() == ["refund 50"]


def test_interrupted_branches_carry_on_by_the_command_that_is_printed(cli, arguments, endpoint):
    forking = ["--fork", "a=hint:1", "--fork", "b=hint:2", "--after-step", "0"]
    task = "await tools.step({n: 0}); 'HINT' && await tools.step({n: 9}) * Number('HINT')"
    with held_at("step 9", *arguments, task, *forking, times=2) as process:
        process.send_signal(signal.SIGINT)
        interrupted = finish(process)
    assert interrupted.status == 130 and "Traceback" not in interrupted.err

    branches = cli(*suggested(interrupted, "To carry on"), "--json").json["branches"]
    assert [each["answer"] for each in branches] == ["9 (1)", "18 (2)"]
    assert executions().count("step 0") == 3 and len(endpoint.requests) == 3 * 2
