"""The two streams of server-sent events."""

import contextlib

from forkpoint import Interpreter
from tests.server.process import events_in


@contextlib.contextmanager
def stream(server, path, **options):
    with server.http.stream("GET", path, **options) as reply:
        assert reply.headers["Content-Type"].startswith("text/event-stream")
        yield events_in(reply.iter_lines())


def take_until(events, kind, **fields):
    taken = []
    for event in events:
        taken.append(event)
        if event["event"] == kind and event["data"].items() >= fields.items():
            return taken
    raise AssertionError(f"the stream ended after {taken}")


def test_a_run_is_followed_from_its_past_to_its_deletion(server):
    run = server.new_run("await tools.refund({order: 71, note: '\\n\\nevent: deleted'})")
    with stream(server, f"{run}/events") as events:
        seen = take_until(events, "run", status="paused")
        server.post(f"{run}/approve", {"calls": ["1"]})
        seen += take_until(events, "run", status="done")
        moments = [event for event in seen if event["event"] == "moment"]
        assert [event["data"] for event in moments] == server.get(f"{run}/history")["moments"]
        assert [int(event["id"]) for event in moments] == list(range(1, len(moments) + 1))
        server.http.delete(run)
        assert [event["event"] for event in events] == ["deleted"]


def test_a_client_takes_up_where_it_left_off(server):
    run = server.new_run("await tools.count({n: 1})")
    rest = [str(position) for position in range(3, server.get(run)["position"] + 1)]
    for options in (
        {"params": {"wait": 0, "after": 2}},
        {"params": {"wait": 0, "after": 1}, "headers": {"Last-Event-ID": "2"}},
    ):
        with stream(server, f"{run}/events", **options) as events:
            assert [event.get("id") for event in events] == [*rest, None]


async def test_the_store_is_followed_whoever_writes_to_it(server):
    old = server.get(server.new_run("1"))["name"]
    with stream(server, "/v1/events") as events:
        assert old in [event["data"].get("name") for event in take_until(events, "ready")]
        async with Interpreter("outside", store=server.store) as js:
            await js.run("1")
            take_until(events, "run", name="outside", status="done")
            await (await js.fork("outside.child")).close()
        take_until(events, "run", name="outside.child", parent="outside")
        server.http.delete("/v1/runs/outside")
        take_until(events, "deleted", name="outside")
        take_until(events, "run", name="outside.child", parent=None)


def test_a_new_stream_starts_from_the_present(server):
    for _ in range(3):
        name = server.get(server.new_run())["name"]
        with stream(server, "/v1/events", params={"wait": 0}) as events:
            assert name in [event["data"].get("name") for event in events]
