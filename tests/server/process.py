"""A real `forkpoint serve` process, and a client for it."""

import json
import os
import re
import ssl
import subprocess
import sys
import time
import uuid
from collections.abc import Callable, Iterable, Iterator
from pathlib import Path
from typing import Any
from urllib.parse import quote

import httpx

from tests.needs import missing

TOKEN = "a-token-for-tests"
DECIDER, READER = "a-token-that-decides", "a-token-that-reads"
NAMED_TOKENS = f"Accounts payable:decide:{DECIDER}, auditor:read:{READER}"
TOOLS = Path(__file__).with_name("tools.py")
COMMAND = [sys.executable, "-m", "forkpoint", "serve"]
# No proxy, and no time spent loading certificates for a server that has none.
PLAIN = {"trust_env": False, "verify": ssl.SSLContext(ssl.PROTOCOL_TLS_CLIENT)}
# As macOS starts a process.
_FEW_FILES = ["sh", "-c", 'ulimit -Sn 256 && exec "$@"', "sh"]


def environment(**more: str) -> dict[str, str]:
    return {**os.environ, **more}


def until(condition: Callable[[], Any], seconds: float = 90) -> Any:
    deadline = time.monotonic() + seconds
    while not (found := condition()):
        assert time.monotonic() < deadline, "the condition never came true"
        time.sleep(0.02)
    return found


def error_of(reply: httpx.Response) -> tuple[int, str]:
    assert reply.is_error, reply.text
    return reply.status_code, reply.json()["error"]["type"]


def events_in(lines: Iterable[str]) -> Iterator[dict[str, Any]]:
    """Server-sent events, each with its `event`, its `data` decoded, and any `id`."""
    fields: dict[str, Any] = {}
    for line in lines:
        if name := line.partition(": ")[0]:
            fields[name] = line.partition(": ")[2]
        elif fields:
            yield {**fields, "data": json.loads(fields["data"])}
            fields = {}


def run_path(name: str) -> str:
    return f"/v1/runs/{quote(name, safe='')}"


class Server:
    def __init__(
        self, folder: Path, *options: str, token: str = TOKEN, tools: Path = TOOLS, named: str = ""
    ) -> None:
        self._named = named
        self.folder, self.store = folder, folder / "runs.db"
        self._options, self.token, self._port = ["--tools", str(tools), *options], token, "0"

    def __enter__(self) -> "Server":
        self.start()
        return self

    def __exit__(self, *_: object) -> None:
        self.kill()

    def start(self) -> None:
        with open(self.folder / "server.log", "w") as log:
            self.process = subprocess.Popen(
                [*_FEW_FILES, *COMMAND, "--store", str(self.store), "--port", self._port, *self._options],
                cwd=self.folder,
                env=environment(FORKPOINT_TOKEN=self.token, FORKPOINT_NAMED_TOKENS=self._named),
                stdout=log,
                stderr=log,
            )

        def listening() -> re.Match[str] | None:
            assert self.process.poll() is None, self.log
            return re.search(r"Listening on (\S+:(\d+))\n", self.log)

        self.url, self._port = until(listening).groups()
        self.headers = {"Authorization": f"Bearer {self.token}".strip()}
        self.http = httpx.Client(base_url=self.url, headers=self.headers, timeout=90, **PLAIN)

    def kill(self) -> None:
        self.process.kill()
        self.process.wait()
        self.http.close()

    def restart(self) -> None:
        self.kill()
        self.start()

    @property
    def log(self) -> str:
        return (self.folder / "server.log").read_text()

    def post(self, path: str, body: Any = None, *, key: str | None = None, **query: Any) -> httpx.Response:
        content = None if body is None else json.dumps(body)
        return self.http.post(
            path, content=content, params=query, headers={"Idempotency-Key": key} if key else {}
        )

    def get(self, path: str, **query: Any) -> Any:
        return self.http.get(path, params=query).raise_for_status().json()

    def new_run(self, code: str | None = None, *, name: str | None = None, **query: Any) -> str:
        """The path of a new run, in which `code` has been run."""
        name = name or f"run-{uuid.uuid4().hex[:8]}"
        self.post("/v1/runs", {"name": name}).raise_for_status()
        if code is not None:
            self.post(f"{run_path(name)}/scripts", {"code": code}, **query).raise_for_status()
        return run_path(name)

    def new_sandbox(self, **body: Any) -> str:
        reply = self.post("/v1/sandboxes", body)
        if reply.status_code == 501:
            missing(reply.json()["error"]["message"])
        return f"/v1/sandboxes/{reply.raise_for_status().json()['name']}"

    def value(self, run: str) -> Any:
        """Waits for the run's latest script, which must succeed."""
        result = self.get(run, wait=90)["result"]
        assert result["status"] == "done", result
        return result["value"]

    def calls(self, tool: str, **fields: Any) -> list[dict[str, Any]]:
        log = self.folder / "calls.log"
        lines = log.read_text().split("\n")[:-1] if log.exists() else []
        return [call for call in map(json.loads, lines) if call.items() >= {"tool": tool, **fields}.items()]

    def open_gate(self, name: str) -> None:
        (self.folder / name).touch()
