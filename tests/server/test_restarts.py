"""Starting, stopping and killing the server."""

import asyncio
import contextlib
import hashlib
import json
import os
import re
import signal
import sqlite3
import subprocess
import sys
import time
from collections import Counter
from concurrent.futures import ThreadPoolExecutor

import httpx
import pytest

from forkpoint import Interpreter, Runs, tool
from forkpoint.driver.timeline import Timeline
from forkpoint.store import open_store
from tests.server.process import COMMAND, PLAIN, Server, environment, error_of, run_path, until


async def test_200_runs_at_once_across_a_kill(tmp_path):
    runs = 200

    def script(n):
        # Half are held at a gate, so the kill finds them in a call. The others are wherever they have got to.
        gate = "await tools.gate({name: 'restarted'});" if n % 2 else ""
        return f"""let total = 0;
            for (let step = 0; step < 8; step++) {{
              total += (await tools.echo({{value: [{n}, step]}}))[1];
              if (step === 3) {{ {gate} }}
              await new Promise(resolve => setTimeout(resolve, {n % 7 * 20}));
            }}
            [{n}, total]"""

    async def drive(n):
        """A client that repeats each request until it gets a reply."""
        async with httpx.AsyncClient(
            base_url=server.url, headers=server.headers, timeout=90, **PLAIN
        ) as client:
            for path, body in [("", {"name": f"r{n}"}), (f"/r{n}/scripts", {"code": script(n)})]:
                while True:
                    try:
                        headers = {"Idempotency-Key": f"{n} {path}".strip()}
                        reply = await client.post(f"/v1/runs{path}", json=body, headers=headers)
                        break
                    except httpx.TransportError:
                        await restarted.wait()
                        if n % 4 == 1:  # this one never comes back, and its run must finish all the same
                            return
                assert reply.is_success, reply.text
        assert reply.json()["value"] == [n, 28]

    async def read_timelines():
        with contextlib.closing(await open_store(server.store)) as store:
            return [Timeline(await (await store.journal(run.name)).read(0)) for run in await store.runs()]

    def crash():
        until(lambda: len(server.calls("gate")) == runs // 2 or "cut off" in server.log)
        server.kill()
        timelines = asyncio.run(read_timelines())
        server.start()
        server.open_gate("restarted")
        calls = [call for timeline in timelines for call in timeline.calls.values() if call.tool == "echo"]
        return [repr(json.loads(call.args)["value"]) for call in calls if call.state == "done"]

    with Server(tmp_path) as server:
        restarted = asyncio.Event()
        async with asyncio.TaskGroup() as clients:
            for n in range(runs):
                clients.create_task(drive(n))
            finished = await asyncio.to_thread(crash)
            restarted.set()
        assert [server.value(f"/v1/runs/r{n}") for n in range(runs)] == [[n, 28] for n in range(runs)]
        assert len(server.get("/v1/runs", limit=1000)["runs"]) == runs and "Traceback" not in server.log

    made = Counter(call["value"] for call in server.calls("echo"))
    assert len(finished) >= runs // 2 * 4 and {made[value] for value in finished} == {1}
    assert len(made) == len({call["key"] for call in server.calls("echo")}) == runs * 8
    assert set(Counter(call["key"] for call in server.calls("gate")).values()) == {2}


async def leave_a_run_of_another_program(store):
    @tool(approval=True)
    def refund(order: int) -> None: ...

    def audit() -> None: ...

    async with Interpreter("theirs", store=store, tools=[refund, audit]) as js:
        await js.run("await tools.refund({order: 6})")
    async with Runs(store) as runs:
        await runs.decide("theirs", approve=["1"])


def test_what_a_kill_leaves_and_what_a_retry_then_does(tmp_path):
    with Server(tmp_path) as server:
        paused = server.new_run("await tools.refund({order: 1}); await tools.gate({name: 'a'})")
        assert server.post(f"{paused}/approve", {"calls": ["1"]}, key="yes", wait=0).status_code == 202
        risky = server.new_run("await tools.gate_once({name: 'b'})", wait=0)
        until(lambda: len(server.calls("gate")) == 2)
        waiting = server.new_run("await tools.refund({order: 2})")
        done = server.new_run("await tools.echo({value: 3}); await tools.echo({value: 4})")
        unresumed = run_path(server.post(f"{done}/fork", {"at": 3}).json()["name"])
        approved, cancelled = (server.new_run("await tools.refund({order: 5})") for _ in range(2))
        doomed = server.new_run(name="doomed")
        requests = [
            ("POST", "/v1/runs", None),
            ("POST", "/v1/runs", {"name": "named"}),
            ("POST", f"{done}/fork", None),
            ("POST", f"{approved}/approve", {"calls": ["1"]}),
            ("POST", f"{cancelled}/cancel", None),
            ("DELETE", doomed, None),
        ]

        def send_all():
            replies = [
                server.http.request(method, path, json=body, headers={"Idempotency-Key": str(key)})
                for key, (method, path, body) in enumerate(requests)
            ]
            return [(reply.raise_for_status().status_code, reply.text) for reply in replies]

        first = send_all()
        server.new_run(name="doomed")
        contested = server.new_run("await tools.refund({order: 7})")
        server.post(f"{contested}/reject", {"calls": ["1"]}, key="lost").raise_for_status()
        asyncio.run(leave_a_run_of_another_program(server.store))
        runs = len(server.get("/v1/runs")["runs"])
        server.kill()
        # As if the kill had come after each action and before its reply was kept.
        with contextlib.closing(sqlite3.connect(server.store)) as store, store:
            store.execute(
                "UPDATE records SET fields = json_set(fields, '$.status', NULL), blob = NULL WHERE key != ?",
                (b"yes",),
            )
            # As if the request that was cut off had been an approval, and someone else had then rejected.
            approval = hashlib.sha256(f'POST {contested}/approve\n{{"calls": ["1"]}}'.encode()).hexdigest()
            store.execute(
                "UPDATE records SET fields = json_set(fields, '$.request', ?) WHERE key = ?",
                (approval, b"lost"),
            )
        server.start()

        assert send_all() == first and len(server.get("/v1/runs")["runs"]) == runs
        assert server.post(f"{paused}/approve", {"calls": ["1"]}, key="yes").status_code == 202
        server.open_gate("a")
        assert server.value(paused) == "a"
        assert [len(server.calls("refund", order=order)) for order in (1, 2, 5)] == [1, 0, 1]
        assert server.get(waiting)["status"] == "paused"
        assert error_of(server.post(f"{contested}/approve", {"calls": ["1"]}, key="lost")) == (
            409,
            "conflict",
        )
        until(lambda: "Could not carry on the run 'theirs'" in server.log)
        assert server.get("/v1/runs/theirs")["status"] == "interrupted" and not server.calls(
            "refund", order=6
        )

        [call] = until(lambda: server.get(risky)["result"])["pending"]
        assert call["reason"] == "uncertain" and len(server.calls("gate", name="b")) == 1
        assert error_of(server.post(f"{risky}/approve", {"calls": [call["id"]]})) == (409, "conflict")
        server.open_gate("b")
        assert server.post(f"{risky}/resume", {"retry": [call["id"]]}).json()["value"] == "b"
        assert server.get(unresumed)["status"] == "interrupted" and len(server.calls("echo", value="4")) == 1


def test_a_made_token_and_an_orderly_stop(tmp_path):
    with Server(tmp_path, token="") as server, ThreadPoolExecutor(2) as pool:
        assert server.url.startswith("http://127.0.0.1:")
        assert server.get("/healthz") and server.http.get("/v1/runs").status_code == 401
        server.http.headers["Authorization"] = f"Bearer {re.search('Token: (.{32})', server.log)[1]}"
        run = server.new_run()
        code = "await tools.gate_once({name: 'a'}); await tools.echo({value: 'after'})"
        waiting = pool.submit(server.post, f"{run}/scripts", {"code": code})
        until(lambda: server.calls("gate"))
        with server.http.stream("GET", "/v1/events") as stream:
            server.process.send_signal(signal.SIGTERM)
            stream.read()  # ends once the server has begun to stop
        server.open_gate("a")
        assert error_of(waiting.result()) == (503, "stopping")
        assert server.process.wait(60) == 0 and "Traceback" not in server.log
        assert not server.calls("echo")

        server.token = "another"
        server.restart()
        assert "another" not in server.log
        assert server.value(run) == "after" and len(server.calls("gate")) == 1


@pytest.mark.parametrize("problem", ["port", "token", "store", "python"])
def test_a_start_that_cannot_work_says_why_in_one_message(server, tmp_path, problem):
    variables = environment(FORKPOINT_TOKEN="two words" if problem == "token" else "")
    (tmp_path / "notes.txt").write_text("not a database, though long enough to be taken for one " * 5)
    port = server.url.rpartition(":")[2] if problem == "port" else "0"
    options = ["--port", port, "--store", "notes.txt" if problem == "store" else "runs.db"]
    options += ["--sandbox-python", "notes.txt"] if problem == "python" else []
    ended = subprocess.run(
        [*COMMAND, *options], cwd=tmp_path, env=variables, capture_output=True, text=True, timeout=80
    )
    words = {"port": "--port", "token": "FORKPOINT_TOKEN", "store": "notes.txt", "python": "no Python"}[
        problem
    ]
    assert ended.returncode and words in ended.stderr and "Traceback" not in ended.stderr
    assert not (tmp_path / "runs.db").exists()


def test_a_damaged_run_and_old_receipts_harm_nothing_else(tmp_path):
    with Server(tmp_path) as server:
        damaged, sound = server.new_run("1"), server.new_run("let n = 2")
        first = server.post("/v1/runs", key="old").json()["name"]
        began = time.time()
        server.post(f"{sound}/fork", {"name": "dropped"}, key="dropped").raise_for_status()
        server.kill()
        with contextlib.closing(sqlite3.connect(server.store)) as store, store:
            store.execute("UPDATE entries SET checksum = 0 WHERE key < 2 << 32")
            store.execute("UPDATE records SET time = time - 25 * 3600000 WHERE key = ?", (b"old",))
            store.execute("UPDATE records SET blob = NULL WHERE key = ?", (b"dropped",))
        server.start()

        assert [run["status"] for run in server.get("/v1/runs")["runs"]] == [
            "damaged",
            "done",
            "new",
            "done",
        ]
        for reply in (server.http.get(f"{damaged}/events"), server.post(f"{damaged}/scripts", {"code": "1"})):
            assert error_of(reply) == (500, "store") and "checksum" in reply.text
        assert "checksum" in server.log and "Traceback" not in server.log
        assert server.http.delete(damaged).status_code == 204
        assert server.post(f"{sound}/scripts", {"code": "n"}).json()["value"] == 2

        time.sleep(max(began + 1 - time.time(), 0))  # a made-up name depends on the second
        assert server.post("/v1/runs", key="old").raise_for_status().json()["name"] != first
        assert "no longer kept" in server.post(f"{sound}/fork", {"name": "dropped"}, key="dropped").text


MCP_SERVER = """
import os
from mcp.server import MCPServer

server = MCPServer("bank")

@server.tool()
def pay(amount: int) -> dict[str, int]:
    return {"amount": amount, "pid": os.getpid()}

server.run()
"""


def test_mcp_tools_are_served_and_their_servers_end_with_ours(tmp_path):
    python = {name: text for name, text in environment().items() if name.startswith("PYTHON")}
    config = {"mcpServers": {"bank": {"command": sys.executable, "args": ["-c", MCP_SERVER], "env": python}}}
    (tmp_path / "servers.json").write_text(json.dumps(config))
    with Server(tmp_path, "--mcp", "servers.json", "--ask", "bank.*") as server:
        run = server.new_run("await tools.bankPay({amount: 5})")
        paid = server.post(f"{run}/approve", {"calls": ["1"]}).json()["value"]
        server.process.send_signal(signal.SIGINT)
        assert (paid["amount"], server.process.wait(60)) == (5, 0)
    with pytest.raises(ProcessLookupError):
        os.kill(paid["pid"], 0)
