"""What HTTP adds to effects: keys, recovery, pages and files. tests/suite has the rules."""

import asyncio
import contextlib
import csv
import json

import httpx
import pytest

from forkpoint import Interpreter, Limits
from forkpoint.journal import Commit, End
from forkpoint.store import open_store
from tests.server.process import Server, error_of, run_path, until


def staged(server, run, *codes):
    branch = run_path(server.post(f"{run}/fork", {"effects": "stage"}).json()["name"])
    for code in codes:
        server.post(f"{branch}/scripts", {"code": code}).raise_for_status()
    return branch


def test_a_repeated_key_gets_the_first_reply_and_a_new_request_is_refused(server):
    run = server.new_run()
    body = {"code": "await tools.book({seat: 1401}); await tools.refund({order: 1401})"}
    plan = server.post(f"{run}/preview", body, key="1401 preview").json()
    assert server.post(f"{run}/preview", body, key="1401 preview").json() == plan
    assert server.get(f"{run}/plans/{plan['id']}") == plan
    branch = staged(server, server.new_run("1"), "await tools.book({seat: 1402})")
    requests = [(f"{run}/plans/{plan['id']}/approve", None), (f"{branch}/commit", None)]
    for path, body in requests:
        first = server.post(path, body, key=path)
        assert first.json()["status"] == "done" and server.post(path, body, key=path).text == first.text
        assert error_of(server.post(path, body)) == (409, "conflict")
    assert [server.post(f"{run}/revert", key="1401").json()["value"]["reverted"] for _ in "12"] == [["1"]] * 2
    done = [("book", {"seat": 1401}), ("refund", {"order": 1401}), ("book", {"seat": 1402})]
    assert [len(server.calls(tool, **args)) for tool, args in [*done, ("unbook", {"seat": 1401})]] == [1] * 4


def test_what_cannot_be_done_is_refused_and_changes_nothing(server):
    run = server.new_run("1")
    branch = staged(server, run, "await tools.book({seat: 1403})")
    plan, before = server.get(f"{branch}/plan")["id"], server.get(run)
    for path, body, status in [
        (f"{run}/scripts", {"code": "2", "repair": True}, 409),
        (f"{run}/scripts", {"code": "2", "allow_changed": True}, 422),
        (f"{run}/preview", None, 409),
        (f"{run}/commit", None, 409),
        (f"{run}/plans/{plan}/approve", None, 404),
        (f"{branch}/plans/{plan}/approve", None, 422),
        (f"{branch}/preview", {"plan": plan, "reject": ["1"]}, 422),
        (f"{branch}/commit", {"by": "a\nb"}, 422),
        (f"{branch}/revert", None, 409),
    ]:
        assert error_of(server.post(path, body))[0] == status, (path, body)
    assert server.get(run) == before and not server.calls("book", seat=1403)


def test_the_record_in_pages_as_csv_and_as_it_changes(server):
    run = server.new_run("await tools.book({seat: 1404});\nawait tools.refund({order: 50})")
    server.post(f"{run}/resume", {"edit": {"2": {"order": 5}}, "by": "=finance"})
    first = server.get(f"{run}/calls", limit=1)
    second = server.get(f"{run}/calls", cursor=first["next"])
    [call], detail = second["calls"], server.get(f"{run}/calls/2")
    assert second["next"] is None and call.items() <= detail.items()
    assert (call["args"], call["original_args"], call["line"]) == ({"order": 5}, {"order": 50}, 2)
    rows = csv.DictReader(server.http.get(f"{run}/calls?format=csv").text.splitlines())
    assert [row["decided_by"] for row in rows] == ["", "'=finance"]
    position = server.get(run)["position"]
    server.post(f"{run}/revert")
    assert [call["reverted"] for call in server.get(f"{run}/scripts")["scripts"][0]["calls"]] == [True, False]
    changed = server.get(f"{run}/scripts", after=position)["scripts"]
    assert [(each["kind"], len(each["calls"])) for each in changed] == [(None, 1), ("revert", 1)]


async def test_a_run_replays_within_the_limits_of_the_server(server):
    text = server.http.get(f"{server.new_run('await tools.count({n: 1})')}/export").text
    assert server.post("/v1/replay", {"file": f"\ufeff{text}"}).json()["difference"] is None
    assert (
        '{"n":2}'
        in server.post("/v1/replay", {"file": text, "script": "tools.count({n: 2})"}).json()["difference"]
    )
    assert error_of(server.post("/v1/replay", {"file": text[:-9]})) == (422, "invalid")
    async with Interpreter("greedy", store=server.store, limits=Limits(compute_seconds=1000)) as js:
        await js.run("1")
    refused = server.post("/v1/replay", {"file": server.http.get("/v1/runs/greedy/export").text})
    assert "more compute" in refused.json()["error"]["message"]


def test_a_run_has_the_language_that_it_was_made_with(server):
    server.post("/v1/runs", {"name": "snake", "language": "python"})
    assert server.get("/v1/runs/snake")["language"] == "python"
    assert server.post("/v1/runs/snake/scripts", {"code": "[await tools.count(2), None]"}).json()[
        "value"
    ] == [2, None]
    assert [server.get(server.new_run(code))["language"] for code in (None, "1")] == [None, "javascript"]


async def cut_off_between_scripts(store, name, copy):
    """A copy of a run as it was when the first script of its commit had just ended."""
    with contextlib.closing(await open_store(store)) as opened:
        entries = await (await opened.journal(name)).read(0)
        assert any(isinstance(entry, Commit) for entry in entries)
        last = next(at for at, entry in enumerate(entries) if isinstance(entry, End) and entry.goes_on)
        await opened.create(copy, entries=entries[: last + 1])


def test_a_restart_finishes_commits_and_reverts_and_begins_none(tmp_path):
    with Server(tmp_path, "--max-sandboxes", "0") as server:
        waiting = staged(server, server.new_run("1"), "await tools.book({seat: 1})")
        branch = staged(
            server, server.new_run("1"), "await tools.gate({name: 'go'})", "tools.book({seat: 2})"
        )
        booked = server.new_run("await tools.book({seat: 3}); await tools.book({seat: 4, gate: 'go'})")
        planned = server.new_run()
        plan = server.post(f"{planned}/preview", {"code": "await tools.gate({name: 'go'})"}).json()["id"]
        requests = [
            (f"{branch}/commit", None),
            (f"{booked}/revert", None),
            (f"{planned}/plans/{plan}/approve", {"by": "finance"}),
        ]
        for path, body in requests:
            with pytest.raises(httpx.ReadTimeout):  # so the server owes the reply when it is killed
                content = body and json.dumps(body)
                server.http.post(path, content=content, headers={"Idempotency-Key": path}, timeout=0.1)
        until(lambda: len(server.calls("gate")) == 3)
        server.restart()
        server.open_gate("go")
        assert server.value(branch) == 2
        commit, revert, approval = (server.post(path, body, key=path).json() for path, body in requests)
        assert (commit["value"], approval["value"]) == (2, "go")
        [unsure] = revert["pending"]
        assert server.post(f"{booked}/resume", {"retry": [unsure["id"]]}).json()["value"]["reverted"] == [
            "2",
            "1",
        ]
        assert sorted(call["seat"] for call in server.calls("book")) == [2, 3, 4]
        assert [call["seat"] for call in server.calls("unbook")] == [4, 3]

        name = server.get(branch)["name"]
        server.kill()
        asyncio.run(cut_off_between_scripts(server.store, name, "between"))
        server.start()
        until(lambda: server.get("/v1/runs/between")["status"] == "done")
        assert server.value("/v1/runs/between") == 2
        assert len(server.get(f"{waiting}/plan")["calls"]) == 1 and not server.calls("book", seat=1)
        assert "Traceback" not in server.log
