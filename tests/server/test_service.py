"""Labels, recovery, checks and the stream of waiting calls, with servers that share a Postgres store."""

import asyncio
import itertools

import pytest

from forkpoint import Interpreter, tool
from tests.server.process import Server, error_of, events_in, until
from tests.store import servers
from tests.store.conftest import postgres  # noqa: F401


@pytest.fixture(scope="module")
def pair(tmp_path_factory, postgres):  # noqa: F811
    folder = tmp_path_factory.mktemp("shared")
    both = Server(folder), Server(folder)
    both[0].store = both[1].store = servers.address_of(postgres)
    with pytest.MonkeyPatch.context() as patch:
        patch.setenv("FORKPOINT_LEASE_SECONDS", "2")
        with both[0], both[1]:
            yield both
    assert servers.PASSWORD not in both[1].log and "Traceback" not in both[1].log


def labelled(server, name, tenant, code, **query):
    server.post("/v1/runs", {"name": name, "labels": {"tenant": tenant}}).raise_for_status()
    return server.post(f"/v1/runs/{name}/scripts", {"code": code}, **query).raise_for_status().json()


def left_by_a_program(server, name, tools, **options):
    async def leave():
        async with Interpreter(
            name, store=server.store, tools=tools, labels={"tenant": name}, **options
        ) as js:
            await js.run(
                "await tools.refund({order: 'seven'})" if name == "old" else "await tools.refund({order: 7})"
            )

    asyncio.run(leave())


def test_runs_are_listed_by_label_status_and_age_in_pages(pair):
    first, second = pair
    for name, tenant in [("a1", "a=b"), ("c1", "c"), ("a2", "a=b")]:
        labelled(first, name, tenant, "await tools.refund({order: 1})")
    assert first.post("/v1/runs/a1/fork", {"name": "a3"}).json()["labels"] == {"tenant": "a=b"}
    labelled(first, "a4", "a=b", "1")
    wanted = {"label": "tenant=a=b", "status": "paused", "limit": 2}
    page = second.get("/v1/runs", **wanted)
    rest = second.get("/v1/runs", cursor=page["next"], **wanted)
    assert [run["name"] for run in page["runs"] + rest["runs"]] == ["a1", "a2", "a3"] and rest["next"] is None
    assert second.get("/v1/runs", older_than=3600)["runs"] == []
    for bad in [{"label": "tenant"}, {"status": "asleep"}, {"older_than": "nan"}, {"older_than": -1}]:
        assert error_of(second.http.get("/v1/runs", params=bad)) == (422, "invalid")
    assert error_of(first.post("/v1/runs", {"labels": {"": "x"}})) == (422, "invalid")


def test_one_server_announces_and_cancels_what_another_is_running(pair):
    first, second = pair
    with second.http.stream("GET", "/v1/pending", params={"label": "tenant=live"}) as stream:
        events = events_in(stream.iter_lines())
        assert next(events)["event"] == "ready"
        code = "tools.refund({order: 5}); await new Promise(done => setTimeout(done, 3600_000))"
        labelled(first, "live", "live", f"tools.gate({{name: 'live'}}); {code}", wait=0)
        [event] = itertools.islice(events, 1)
    assert (event["event"], event["data"]["name"], event["data"]["call"]["args"]) == (
        "pending",
        "live",
        {"order": 5},
    )
    first.open_gate("live")
    assert second.post("/v1/runs/live/cancel").json()["error"]["type"] == "Cancelled"
    assert first.get("/v1/runs/live", wait=90)["status"] == "error"


def test_a_server_rejects_an_expired_approval_unasked(pair):
    left_by_a_program(
        pair[0], "expires", [tool(name="refund", approval=True, approval_timeout=0.05)(lambda order: 0)]
    )
    until(lambda: pair[0].get("/v1/runs/expires")["status"] == "error")
    [call] = pair[1].get("/v1/runs/expires/calls")["calls"]
    assert call["decided_by"] == "expiry" and not pair[0].calls("refund", order=7)


def test_a_script_with_a_context_is_decided_on_but_not_carried_on(pair):
    refund = tool(name="refund", approval=True, approval_timeout=3600)(lambda order: 0)
    left_by_a_program(pair[0], "private", [refund], context="secret")
    run = pair[0].get("/v1/runs/private")
    assert run["pending"][0]["expires"] == run["result"]["pending"][0]["expires"] > run["created"]
    reply = pair[0].post("/v1/runs/private/approve", {"calls": ["1"]})
    assert reply.status_code == 202 and "context" in reply.json()["notes"][0]
    [stuck] = pair[1].post("/v1/recover", label="tenant=private").json()["runs"]
    assert stuck["status"] == "stuck" and "context" in stuck["error"]
    assert not pair[0].calls("refund", order=7)


def test_check_goes_by_the_servers_tools(pair):
    left_by_a_program(pair[0], "old", [tool(name="refund", approval=True)(lambda order: 0)])
    [breakage] = pair[1].get("/v1/check", label="tenant=old")["breakages"]
    assert (breakage["name"], breakage["call"]["args"]) == ("old", {"order": "seven"})


def test_a_server_takes_over_from_one_that_is_killed(pair):
    first, second = pair
    labelled(
        first, "orphan", "a", "await tools.echo({value: 'once'}); await tools.gate({name: 'orphan'})", wait=0
    )
    until(lambda: first.calls("gate", name="orphan"))
    first.kill()
    first.open_gate("orphan")
    until(lambda: second.get("/v1/runs/orphan")["status"] == "done")
    assert len(first.calls("echo", value="'once'")) == 1
