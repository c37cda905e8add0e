"""Named tokens, and requests that name the state that they were shown."""

import json
import re

import pytest

from forkpoint.errors import UsageError
from forkpoint.server.access import read_tokens
from tests.server.process import DECIDER, READER, error_of, run_path, until

STALE, FORBIDDEN = (409, "stale"), (403, "forbidden")


def send(server, token, path, body=None, method="POST", **headers):
    headers["Authorization"] = f"Bearer {token}"
    return server.http.request(method, path, content=body and json.dumps(body), headers=headers)


def test_named_tokens_are_refused_every_change_that_is_no_decision(server):
    deciding = {"approve", "reject", "resume", "preview", "commit"}
    for path, operations in server.get("/openapi.json")["paths"].items():
        for method in operations.keys() - {"get"}:
            target = re.sub(r"{\w+}", "absent", path)
            assert error_of(send(server, READER, target, method=method)) == FORBIDDEN
            refused = send(server, DECIDER, target, method=method).status_code == 403
            assert refused or (path.startswith("/v1/runs/") and path.split("/")[-1] in deciding), path


def test_a_deciding_token_runs_no_code_and_decides_under_its_own_name(server):
    run = server.new_run("await tools.refund({order: 21001}); await tools.refund({order: 21002})")
    assert send(server, READER, run, method="GET").json()["status"] == "paused"
    for route, body in [
        ("preview", {"code": "1"}),
        ("resume", None),
        ("commit", None),
        ("approve", {"calls": ["1"], "by": "somebody else"}),
    ]:
        assert error_of(send(server, DECIDER, f"{run}/{route}", body)) == FORBIDDEN
    key = {"Idempotency-Key": "named-21001"}
    send(server, DECIDER, f"{run}/approve", {"calls": ["1"]}, **key).raise_for_status()
    assert error_of(server.post(f"{run}/approve", {"calls": ["1"]}, key="named-21001")) == (422, "invalid")
    plan = send(server, DECIDER, f"{run}/preview").json()
    send(server, DECIDER, f"{run}/plans/{plan['id']}/approve").raise_for_status()
    assert [each["decided_by"] for each in server.get(f"{run}/calls")["calls"]] == ["Accounts payable"] * 2


def test_tools_do_not_inherit_named_tokens(server):
    assert "FORKPOINT_NAMED_TOKENS" not in server.value(server.new_run("await tools.environment()"))


@pytest.mark.parametrize(
    "named",
    [
        "secret",
        "a:write:secret",
        "a:read:secret,b:decide:secret",
        "a:read:own",
        "a:read:secret x",
        "\x07:read:secret",
    ],
)
def test_a_bad_list_of_tokens_is_refused_without_repeating_it(named):
    with pytest.raises(UsageError, match="Entry") as refusal:
        read_tokens("own", named)
    assert "secret" not in str(refusal.value)


def test_every_action_is_refused_once_the_run_has_moved_on(server):
    run = server.new_run("await tools.book({seat: 21101}); null.x")
    seen = server.get(run)["version"]
    server.post(f"{run}/scripts", {"code": "await tools.book({seat: 21102}); null.y"})
    for route, body in [
        ("scripts", {"code": "1"}),
        ("scripts", {"code": "1", "repair": True}),
        ("preview", {"code": "1", "repair": True}),
        ("revert", None),
        ("commit", None),
        ("resume", None),
        ("branches", None),
    ]:
        assert error_of(server.post(f"{run}/{route}", body, seen=seen)) == STALE, route
    assert error_of(server.http.delete(run, params={"seen": seen})) == STALE
    assert server.post(f"{run}/fork", seen=seen).json()["forked_at"] == int(seen.split("-")[1])
    server.post(f"{run}/revert", seen=server.get(run)["version"]).raise_for_status()
    assert [len(server.calls("unbook", seat=seat)) for seat in (21101, 21102)] == [0, 1]


def test_a_decision_stands_while_other_calls_move_but_not_for_a_call_that_was_never_shown(server):
    code = (
        "const pay = order => tools.refund({order}); await Promise.all([pay(1).then(() => pay(3)), pay(2)])"
    )
    run = server.new_run(code)
    seen = server.get(run)["version"]
    for id in ("1", "2"):
        server.post(f"{run}/approve", {"calls": [id]}, seen=seen).raise_for_status()
    assert error_of(server.post(f"{run}/approve", {"calls": ["3"]}, seen=seen)) == STALE


def test_a_cancel_follows_its_running_script_and_no_other(server):
    run = server.new_run("await tools.gate({name: 'seen-1'}); await tools.gate({name: 'seen-2'})", wait=0)
    seen = server.get(run)["version"]
    server.open_gate("seen-1")
    until(lambda: server.calls("gate", name="seen-2"))
    assert server.post(f"{run}/cancel", {"by": "ops"}, seen=seen).json()["error"]["type"] == "Cancelled"
    assert server.get(f"{run}/scripts")["scripts"][0]["cancelled_by"] == "ops"
    server.post(f"{run}/scripts", {"code": "await tools.gate({name: 'seen-3'})"}, wait=0)
    assert error_of(server.post(f"{run}/cancel", seen=seen)) == STALE
    server.open_gate("seen-3")
    assert server.value(run_path(server.get(run)["name"])) == "seen-3"
