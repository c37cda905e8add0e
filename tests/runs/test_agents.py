"""The commands and the HTTP API on runs of `forkpoint agent`, whose model is scripted."""

# ruff: noqa: F811 (fixtures)

import asyncio
import contextlib
import json
import sqlite3
import subprocess
from pathlib import Path
from unittest.mock import Mock

import pytest

from forkpoint import Runs
from tests.branching.conftest import agent, arguments, cli, endpoint  # noqa: F401
from tests.cli.shell import executions, finish, spawn, wait_until
from tests.server.process import Server, error_of, events_in
from tests.store import servers
from tests.store.conftest import postgres  # noqa: F401

REFUND = "await tools.step({n: 1}) + await tools.refund({amount: 50}).catch(error => error.name)"


def pending(cli, name="job"):
    return next(run["pending"] for run in cli("ls", "--json").json if run["name"] == name)


@pytest.mark.parametrize("in_sub_agent", [False, True])
@pytest.mark.parametrize(("verb", "answer"), [("approve", "1refunded 50\n"), ("reject", "1RejectedError\n")])
def test_a_decision_is_stored_and_the_next_agent_command_acts_on_it(cli, agent, verb, answer, in_sub_agent):
    [call] = agent(
        f"await task({{description: {json.dumps(REFUND)}}})" if in_sub_agent else REFUND, "--json"
    ).json["pending"]
    [run] = cli("ls", "--json").json
    assert (run["kind"], run["status"], run["pending"]) == ("agent", "paused", [call])
    assert f'Call {call["id"]} needs approval: refund {{"amount": 50}}' in cli("show", "job").out

    decided = cli(verb, "job", call["id"])
    assert decided.status == 0 and "agent --name job --store forkpoint.db" in decided.err
    assert cli("approve", "job", call["id"]).is_refusal("already been decided")
    assert cli("show", "job", "--json").json["status"] == "interrupted" and executions() == ["step 1"]

    assert agent().out == answer
    assert executions() == ["step 1", "refund 50"][: 1 + (verb == "approve")]
    shown = cli("show", "job").out
    assert shown.startswith("job: done") and f"  | {answer}" in shown
    assert cli("approve", "job", call["id"]).is_refusal("No waiting call")


def test_branches_are_runs_that_inherit_no_decision_and_outlive_their_parent(cli, agent):
    agent(REFUND)
    cli("approve", "job", "--all")
    assert agent("--fork", "a=hint:a").status == 3
    assert "job (interrupted) *\n  └─ job.a (paused)\n" in cli("show", "job").out
    for verb in ("resume", "cancel", "fork"):
        assert cli(verb, "job").is_refusal("is an agent run", "forkpoint agent")

    assert cli("rm", "job", "absent").is_refusal("absent")
    assert cli("rm", "job").status == 0
    assert [(run["name"], run["parent"]) for run in cli("ls", "--json").json] == [("job.a", None)]
    cli("resume", "job.a", "--edit", f'{pending(cli, "job.a")[0]["id"]}={{"amount": 20}}')
    assert agent("--name", "job.a").out == "1refunded 20 (a)\n"
    assert cli("rm", "job.a").status == 0
    assert not any(b"refund" in file.read_bytes() for file in Path().glob("forkpoint.db*"))
    with contextlib.closing(sqlite3.connect("forkpoint.db")) as store:
        assert [
            store.execute(f"SELECT * FROM {table}").fetchall() for table in ("checkpoints", "writes")
        ] == [[], []]


def threads_left():
    with contextlib.closing(sqlite3.connect("forkpoint.db")) as store:
        return len(
            store.execute("SELECT thread_id FROM checkpoints UNION SELECT thread_id FROM writes").fetchall()
        )


def test_erasing_takes_every_descendant_and_what_a_kill_left(cli, agent, monkeypatch):
    def dying_at(target, command):
        with monkeypatch.context() as patch:
            patch.setattr(target, Mock(side_effect=OSError("killed")))
            assert "killed" in command().err

    agent("'public'", "--name", "other")
    agent(f"await task({{description: {json.dumps(REFUND)}}})")
    agent("--fork", "a=hint:a")
    agent("--name", "job.a", "--fork", "b=hint:b", "--fork", "c=hint:c")
    dying_at("forkpoint.cli.agent.forks.NewRun", lambda: agent("--fork", "unnamed=hint:u"))
    cli("approve", "job", "--all")
    assert cli("erase", "job.a.c", "--json").json == {"erased": ["job.a.c"], "held_by": ["job", "job.a"]}
    assert cli("rm", "job.a").status == 0 and threads_left() == 4
    dying_at("forkpoint.runs.agent_saver.open_saver", lambda: cli("erase", "job"))
    assert cli("erase", "job").is_refusal("no run named") and threads_left() == 1
    assert not any(
        word in file.read_bytes()
        for file in Path().glob("forkpoint.db*")
        for word in (b"amount: 50", b"job.a", b'"job"')
    )

    async def from_python():
        async with Runs("forkpoint.db") as runs:
            return await runs.prune(older_than=3600), await runs.prune(older_than=0)

    assert asyncio.run(from_python()) == ([], ["other"]) and threads_left() == 0


def test_nested_branches_of_a_long_name_do_not_collide(cli, agent):
    outcome = agent(
        "await branch(['left', 'right']) + await branch([1, 2])", "--name", "n" * 195, "--branches", "--json"
    )
    assert sorted(each["answer"] for each in outcome.json["branches"]) == [
        "left1",
        "left2",
        "right1",
        "right2",
    ]
    assert len(cli("show", "n" * 195, "--json").json["family"]) == 7


def test_a_running_agent_shows_a_gated_call_at_once_and_acts_on_the_decision(cli, arguments):
    Path("hold step 1").touch()
    task = "(await Promise.all([tools.refund({amount: 50}), tools.step({n: 1})])).join()"
    process = spawn(*arguments, task, stdin=subprocess.DEVNULL)
    try:
        wait_until(lambda: executions() and pending(cli))
        shown = cli("show", "job").out
        assert shown.startswith("job: running") and "step #2" in shown
        assert cli("rm", "job").is_refusal("Another process")
        assert "The agent is running" in cli("approve", "job", "--all").err
    finally:
        Path("hold step 1").unlink()
        outcome = finish(process)
    assert (outcome.out, executions()) == ("refunded 50,1\n", ["step 1", "refund 50"])


def test_a_staged_branch_is_committed_and_reverted_over_http(cli, agent, tmp_path):
    staged = ("--fork", "a=hint:1", "--fork", "b=hint:2", "--effects", "stage", "--store", "runs.db")
    agent("await tools.book({n: HINT})", *staged)
    with Server(tmp_path, "--max-sandboxes", "0", tools=Path("desk.py").resolve()) as web:
        plan = web.get("/v1/runs/job.b/plan")
        assert error_of(web.post("/v1/runs/job.b/adopt")) == (409, "conflict")
        assert web.post("/v1/runs/job.b/commit", {"plan": plan["id"]}).json()["status"] == "done"
        assert error_of(web.post("/v1/runs/job.a/commit")) == (409, "conflict")
        assert web.post("/v1/runs/job/revert", {"since": 0}).json()["status"] == "done"
    assert executions() == ["book 2", "unbook 2"]


def test_the_http_api(cli, agent, tmp_path):
    with Server(tmp_path, "--max-sandboxes", "0") as web:
        web.new_run("1", name="before")
        agent(REFUND, "--store", "runs.db")
        web.new_run("1", name="after")
        names, cursor = [], "0"
        while cursor:
            page = web.get("/v1/runs", cursor=cursor, limit=1)
            names, cursor = names + [run["name"] for run in page["runs"]], page["next"]
        assert names == ["before", "job", "after"]

        run = web.get("/v1/runs/job")
        assert (run["kind"], run["status"], run["result"]["pending"]) == ("agent", "paused", run["pending"])
        [script] = web.get("/v1/runs/job/scripts")["scripts"]
        assert (script["code"], [call["state"] for call in script["calls"]]) == (REFUND, ["done", "approval"])
        assert web.get("/v1/runs/job/calls/2")["args"] == {"amount": 50}
        assert len(web.get("/v1/runs/job/history")["moments"]) == run["position"]
        for route, body in (("scripts", {"code": "1"}), ("cancel", None), ("fork", None), ("resume", None)):
            assert error_of(web.post(f"/v1/runs/job/{route}", body)) == (409, "conflict")

        # By its number in the list of scripts, as the inspector does.
        reply = web.post("/v1/runs/job/approve", {"calls": ["2"]}, key="yes")
        assert (reply.status_code, reply.json()["status"]) == (202, "interrupted")
        assert "forkpoint agent" in reply.json()["notes"][0]
        assert web.post("/v1/runs/job/approve", {"calls": ["2"]}, key="yes").text == reply.text
        assert error_of(web.post("/v1/runs/job/reject", {"calls": [run["pending"][0]["id"]]})) == (
            409,
            "conflict",
        )

        with web.http.stream("GET", "/v1/events") as stream:
            events = (each for each in events_in(stream.iter_lines()) if each["data"].get("name") == "job")
            assert next(events)["data"]["status"] == "interrupted"
            assert agent("--store", "runs.db").out == "1refunded 50\n"
            assert any(each["data"]["status"] == "done" for each in events)
            assert web.value("/v1/runs/job") == "1refunded 50"
            assert web.http.delete("/v1/runs/job").status_code == 204
            assert next(events)["event"] == "deleted"
        assert "Traceback" not in web.log


def test_the_record_has_who_decided_and_a_repeat_is_pointed_out(cli, agent):
    script = "await tools.refund({amount: 50})"
    delegated = "await task({description: 'await tools.step({n: 7})'})"
    [call] = agent(f"{script}; null.name;;{script};;{delegated}", "--json").json["pending"]
    assert "REPEATS call 1" in agent("--approve", call["id"], "--by", "finance").err
    assert pending(cli)[0]["repeats"] == "1"
    cli("reject", "job", "--all", "--by", "audit")
    assert agent().status == 0
    assert [(call["tool"], call["decided_by"]) for call in cli("calls", "job", "--json").json] == [
        ("refund", "finance"),
        ("refund", "audit"),
        ("task", None),
        ("step", None),
    ]
    assert "rejected by audit" in cli("calls", "job").out and ",caller," in cli("calls", "job", "--csv").out
    cli("export", "job", "-o", "job.run")
    assert cli("replay", "job.run").out == "As recorded: 3 script(s) and 3 call(s).\n"
    for verb in ("preview", "plan", "commit"):
        assert cli(verb, "job").is_refusal("is an agent run")


def test_a_run_keeps_its_language_and_asks_about_a_whole_plan(cli, agent):
    asked = agent("for n in (20, 30, 40): await tools.refund(n)", "--language", "python", "--plans")
    assert asked.status == 3 and "refund: 3 calls, total amount 90" in asked.err
    assert agent("--language", "javascript").is_refusal("keeps its language")
    first, [call] = cli("preview", "job", "--json").json, pending(cli)
    change = {"edit": {first["calls"][2]["id"]: {"amount": 15}}}
    assert cli("resume", "job", "--edit", f'{call["id"]}={{"reject": ["absent"]}}').is_refusal("no line")
    cli("resume", "job", "--edit", f"{call['id']}={json.dumps(change)}", "--by", "finance")
    assert "total amount 65" in agent().err and executions() == []
    assert cli("approve", "job", "--plan", first["id"]).is_refusal("stale")
    cli("approve", "job", "--plan", cli("preview", "job", "--json").json["id"], "--by", "finance")
    assert (agent().status, executions()) == (0, ["refund 20", "refund 30", "refund 15"])


def test_an_agent_run_on_postgres_behind_pgbouncer_is_decided_forked_and_erased(cli, agent, postgres):
    with servers.pgbouncer_before(postgres) as pooled:
        store = ["--store", servers.address_of(pooled, "agents")]
        paused = agent(REFUND, *store)
        assert "postgresql://tests@" in paused.err and servers.PASSWORD not in paused.err
        [call] = cli("ls", "--json", *store).json[0]["pending"]
        agent("--fork", "other=Be brief.", *store)
        assert cli("approve", "job", call["id"], *store).status == 0
        assert agent(*store).out == "1refunded 50\n" and executions() == ["step 1", "refund 50"]
        assert "refund" in cli("calls", "job", *store).out and len(cli("ls", "--json", *store).json) == 2
        assert servers.sql(postgres, "SELECT 1 FROM agents.checkpoints")
        assert cli("erase", "job", *store).status == 0
    for table in ("checkpoints", "checkpoint_blobs", "checkpoint_writes", "records"):
        assert servers.sql(postgres, f"SELECT * FROM agents.{table}") == []
