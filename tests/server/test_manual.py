"""docs/http.md against the real server."""

import json
import os
import re
import subprocess
from pathlib import Path

from tests.needs import require
from tests.server.process import TOKEN

MANUAL = (Path(__file__).parents[2] / "docs" / "http.md").read_text(encoding="utf-8")


def test_its_curl_commands_work(server):
    require("curl")
    server.http.delete(server.new_sandbox())
    script = "".join(re.findall(r"```sh\n(.*?)```", MANUAL, re.DOTALL))
    variables = {"PATH": os.environ["PATH"], "URL": server.url, "FORKPOINT_TOKEN": TOKEN}
    ended = subprocess.run(["bash", "-ec", script], env=variables, capture_output=True, text=True, timeout=80)
    assert ended.returncode == 0, ended.stdout + ended.stderr
    replies = [json.loads(line) for line in ended.stdout.splitlines()]
    assert [reply["value"] for reply in replies if reply.get("value")] == [
        "declined",
        "refunded 7",
        "both",
        999,
    ]


def test_it_lists_every_route(server):
    for path in server.get("/openapi.json")["paths"]:
        written = re.sub(r"{(\w+)}", lambda field: field[1].upper(), path)
        assert f"{written.removeprefix('/v1').removeprefix('/sandboxes')}`" in MANUAL
