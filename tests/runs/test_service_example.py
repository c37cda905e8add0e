"""examples/service.py: two workers on Postgres, of which one is killed in the middle of a script."""

# ruff: noqa: F811 (fixtures)

import contextlib
import json
import os
import socket
import subprocess
import sys
from pathlib import Path

import httpx
import pytest

from tests.server.process import PLAIN, until
from tests.store import servers
from tests.store.conftest import postgres  # noqa: F401

EXAMPLES = Path(__file__).parents[2] / "examples"
SCRIPT = {
    "code": "for (let order = 0; order < 300; order++) await tools.priceOf({order});"
    "await tools.refund({order: 7, amount: 70})"
}


@contextlib.contextmanager
def worker(folder, store):
    with socket.create_server(("127.0.0.1", 0)) as listener:
        command = ["-m", "uvicorn", "service:app", "--app-dir", EXAMPLES, "--fd", str(listener.fileno())]
        environment = os.environ | {"STORE": store, "FORKPOINT_LEASE_SECONDS": "2"}
        process = subprocess.Popen(
            [sys.executable, *command], cwd=folder, env=environment, pass_fds=[listener.fileno()]
        )
        url = f"http://127.0.0.1:{listener.getsockname()[1]}"
    with (
        process,
        httpx.Client(
            base_url=url, headers={"Authorization": "Bearer acme-token"}, timeout=90, **PLAIN
        ) as http,
    ):
        try:
            yield process, http
        finally:
            process.kill()


def test_another_worker_finishes_the_script_and_a_tenant_is_erased(postgres, tmp_path):
    def table(name):
        return servers.sql(postgres, f"SELECT * FROM example.{name}")

    store, globex = servers.address_of(postgres, "example"), {"Authorization": "Bearer globex-token"}
    with worker(tmp_path, store) as (doomed, first), worker(tmp_path, store) as (_, second):
        assert first.get("/approvals").json() == second.get("/approvals").json() == []
        with pytest.raises(httpx.ReadTimeout):
            first.put("/chats/a/scripts/1", json=SCRIPT, timeout=httpx.Timeout(90, read=0.001))
        until(lambda: len(table("entries")) > 10)
        doomed.kill()

        [waiting] = until(lambda: second.get("/approvals").json())
        [call] = waiting["calls"]
        assert (waiting["chat"], call["args"]) == ("a", {"order": 7, "amount": 70})
        decision = {"approve": [call["id"]]}
        assert second.get("/approvals", headers=globex).json() == []
        assert second.post("/chats/a/decisions", json=decision, headers=globex).status_code == 404
        assert second.post("/chats/a/decisions", json=decision).status_code == 202
        until(lambda: [row[2] for row in table("states")] == ["done"])
        again = second.put("/chats/a/scripts/1", json=SCRIPT)
        assert "refunded 70" in again.json()["text"]
        [payment] = (tmp_path / "payments.log").read_text().splitlines()
        assert json.loads(payment)[:3] == ["acme", 7, 70]
        assert "key-of-acme" not in repr(table("entries"))

        second.put("/chats/a/scripts/1", json={"code": "1"}, headers=globex).raise_for_status()
        assert second.delete("/account").json() == {"erased": ["acme/a"]}
        assert [row[1] for row in table("runs")] == ["globex/a"]
