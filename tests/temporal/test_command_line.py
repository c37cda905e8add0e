"""The commands with --temporal, served by real `forkpoint worker` processes."""

import contextlib
import functools
import os
import shutil
import signal
import subprocess
import uuid
from pathlib import Path

import pytest

from tests.cli.shell import executions, in_process, spawn, wait_until
from tests.temporal.harness import server_address
from tests.temporal.server import UNTHROTTLED

REFUND = "[await tools.lookUp({order: 7}), await tools.refund({order: 7}).catch(error => error.name)]"


@contextlib.contextmanager
def worker(folder, environment):
    said = Path(folder, f"{uuid.uuid4().hex}.log")
    options = "--tools", "tools.py", "--heartbeat-seconds", "3", "--attempts", "2"
    with said.open("w") as log:
        process = spawn(
            "worker", *options, cwd=folder, env=os.environ | environment, stdout=log, stderr=subprocess.STDOUT
        )
    try:
        wait_until(lambda: "Serving" in said.read_text() or process.poll() is not None)
        assert process.poll() is None, said.read_text()
        yield process
    finally:
        process.kill()
        process.wait()


@pytest.fixture(scope="module")
def address():
    """A server that soon suggests continue-as-new."""
    soon = ["--dynamic-config-value", "limit.historyCount.suggestContinueAsNew=300"]
    yield from server_address([*UNTHROTTLED, *soon])


@pytest.fixture(scope="module")
def site(address, tmp_path_factory):
    """A folder, the environment of its deployment, and the worker that runs there."""
    folder = tmp_path_factory.mktemp("site")
    shutil.copy(Path(__file__).with_name("worker_tools.py"), folder / "tools.py")
    environment = {
        "TEMPORAL_ADDRESS": address,
        "TEMPORAL_TASK_QUEUE": uuid.uuid4().hex,
        "FORKPOINT_PAYLOAD_DIR": str(folder / "payloads"),
    }
    with worker(folder, environment) as process:
        yield folder, environment, process
        process.terminate()
        assert process.wait(60) == 0


@pytest.fixture
def local(site, capfd, monkeypatch):
    folder, environment, _ = site
    monkeypatch.chdir(folder)
    Path("calls.log").unlink(missing_ok=True)
    for key, value in environment.items():
        monkeypatch.setenv(key, value)
    return functools.partial(in_process, capfd)


@pytest.fixture
def cli(local, address):
    return lambda *arguments: local(*arguments, "--temporal", address)


@pytest.fixture
def name():
    return f"job-{uuid.uuid4().hex[:8]}"


@pytest.fixture
def job(cli, name):
    def run(code, *options):
        Path("job.js").write_text(code)
        return cli("run", "job.js", "--name", name, *options)

    return run


def test_the_same_script_and_tools_give_what_they_give_on_sqlite(job, local, name):
    code = """
        console.log(await tools.lookUp({order: 2}), await tools.refund({order: 1}));
        const failures = await Promise.allSettled([tools.broken(), tools.lookUp({order: "x"})]);
        failures.map(each => `${each.reason.name}: ${each.reason.message}`)
    """
    remote = job(code, "--json")
    assert job(code, "--json").json == remote.json
    assert sorted(executions()) == ["broken", "broken", "look_up 2", "refund 1"]
    assert remote.json == local("run", "job.js", "--name", name, "--tools", "tools.py", "--json").json
    assert (remote.status, remote.json["stdout"]) == (0, "20 refunded 1\n")


def test_later_scripts_see_variables_even_those_over_the_payload_limit(job, monkeypatch):
    assert job("let laps = 0; const noise = await tools.noise({size: 3e6}); noise.length").out == "3000000\n"
    assert [job("++laps", *options).out for options in ((), (), ("--id", "again"))] == ["1\n", "1\n", "2\n"]
    assert job("0", "--id", "again").is_refusal("other code")
    failed = job("throw new RangeError('no')")
    assert failed.status == 1 and failed.err.startswith("RangeError: no")
    monkeypatch.setenv("FORKPOINT_PAYLOAD_DIR", "elsewhere")
    assert job("2").is_refusal("FORKPOINT_PAYLOAD_DIR", "missing")


def test_showing_forking_approving_and_rejecting(job, cli, name):
    paused = job(REFUND)
    assert paused.status == 3 and f"forkpoint approve {name}" in paused.err and "--temporal" in paused.err
    assert job("1").is_refusal("unfinished")
    assert cli("fork", name, f"{name}-no").out == f"{name}-no\n"
    assert cli("fork", name, f"{name}-no").is_refusal("already")
    assert cli("approve", name, "9").is_refusal("no call with the id")
    assert cli("reject", f"{name}-no", "2", "--json").json["value"] == [70, "RejectedError"]

    shown = cli("show", name, "--json").json
    assert shown["status"] == "paused" and shown["result"]["pending"][0]["args"] == {"order": 7}
    family = {each["name"]: (each["status"], each["parent"]) for each in shown["family"]}
    assert family == {name: ("paused", None), f"{name}-no": ("done", name)}

    assert cli("approve", name, "--all", "--json").json["value"] == [70, "refunded 7"]
    [pause] = [each["position"] for each in shown["history"] if each["kind"] == "paused"]
    cli("fork", name, f"{name}-past", "--at", str(pause))
    assert cli("resume", f"{name}-past", "--edit", '2={"order": 8}', "--json").json["value"] == [
        70,
        "refunded 8",
    ]
    assert executions() == ["look_up 7", "refund 7", "refund 8"]


def test_showing_and_forking_reach_back_across_continue_as_new(job, cli, name):
    code = "let sum = 0; for (let n = 0; n < 55; n++) sum += await tools.step({n}); sum"
    assert job(code).out == f"{sum(range(55))}\n"
    history = cli("show", name, "--json").json["history"]
    assert history[0]["position"] == 1 and history[-1]["kind"] == "end"
    assert cli("fork", name, f"{name}-early", "--at", "6").status == 0  # after the second result
    assert cli("resume", f"{name}-early").out == f"{sum(range(55))}\n"
    assert job("sum + 1").out == f"{sum(range(55)) + 1}\n"
    assert job(code).out == f"{sum(range(55))}\n" and len(executions()) == 55 + 53


def test_cancelling_puts_the_variables_back(job, cli, name):
    job("let kept = 1")
    assert job("kept = 2; await tools.refund({order: 9})").status == 3
    assert cli("cancel", name, "--json").json["error"]["type"] == "Cancelled"
    assert job("kept").out == "1\n" and not executions()


def test_branches_listing_and_deleting(job, cli, name):
    def listed():
        return {each["name"]: each["status"] for each in cli("ls", "--json").json if name in each["name"]}

    ends = job("await tools.lookUp({order: await branch([1, 2])})", "--branches", "--json").json["branches"]
    assert [each["value"] for each in ends] == [10, 20]
    branches = {each["name"]: "done" for each in ends}
    wait_until(lambda: listed() == {name: "paused", **branches})
    assert cli("rm", name).status == 0 and listed() == branches


def test_bad_input(cli, local):
    assert cli("show", "nobody").is_refusal("no run named 'nobody'")
    assert local("show", "nobody", "--temporal", "not an address").is_refusal("Cannot reach Temporal")


def test_one_of_two_workers_is_killed_and_the_other_finishes(job, site):
    folder, environment, survivor = site
    with worker(folder, environment | {"DIE_AT": "20"}) as victim:
        code = """
            let sum = 0;
            for (let n = 0; n < 200; n += 2)
                for (const each of await Promise.all([tools.step({n}), tools.step({n: n + 1})])) sum += each;
            sum
        """
        assert job(code).out == f"{sum(range(200))}\n"
        assert victim.wait(10) == -signal.SIGKILL
    attempts = {}
    for _, n, pid, key in map(str.split, executions()):
        attempts.setdefault(int(n), []).append((int(pid), key))
    assert sorted(attempts) == list(range(200))
    assert attempts[199][0][0] == survivor.pid
    repeated = {n: each for n, each in attempts.items() if len(each) > 1}
    last = max(n for n, each in attempts.items() if each[0][0] == victim.pid)
    assert repeated and repeated.keys() <= {last, last ^ 1}, (
        "only the two calls that were running at the kill"
    )
    for (first, key), (second, same_key) in repeated.values():
        assert (first, second, key) == (victim.pid, survivor.pid, same_key)


def test_labels_reach_tools_later_scripts_and_branches(local, address):
    name = uuid.uuid4().hex

    def run(run_name, id, *options):
        Path("whose.js").write_text("await tools.whose()")
        return local(
            "run", "whose.js", "--name", run_name, "--id", id, "--json", "--temporal", address, *options
        )

    labels = {"tenant": name}
    assert run(name, "1", "--label", f"tenant={name}").json["value"] == [labels, False]
    assert run(name, "2").json["value"] == [labels, False]
    assert run(name, "3", "--label", "tenant=other").is_refusal("does not have the label")
    local("fork", name, f"{name}-b", "--temporal", address)
    assert run(f"{name}-b", "4").json["value"] == [labels, True]
    wait_until(
        lambda: len(local("ls", "--label", f"tenant={name}", "--json", "--temporal", address).json) == 2
    )
