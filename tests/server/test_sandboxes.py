"""The routes under /v1/sandboxes, on real sandboxes."""

import json
import re
import venv
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import httpx
import pytest

from tests.server.process import Server, error_of, until

BOXES = "/v1/sandboxes"

WAITS_FOR_A_HINT = """
import os, time
steps = ["before"]
open("began", "w").close()
while not os.path.exists("go"):
    time.sleep(0.01)
steps + [open("/run/hint").read() if os.path.exists("/run/hint") else ""]
"""


@pytest.fixture
def box(server):
    yield server.new_sandbox(env={"COLOUR": "teal"})
    left = server.get(BOXES)
    for path in [each["name"] for each in left["sandboxes"]] + [
        f"tags/{each['tag']}" for each in left["tags"]
    ]:
        assert server.http.delete(f"{BOXES}/{path}").status_code == 204
    assert server.get(BOXES) == {"sandboxes": [], "tags": []}


def name_of(box):
    return box.rpartition("/")[2]


def output(server, box, command):
    return server.post(f"{box}/execute", {"command": command}).raise_for_status().json()["output"]


def value(server, box, code):
    result = server.post(f"{box}/python", {"code": code}).raise_for_status().json()
    assert result["status"] == "done", result
    return result["value"]


def test_commands_and_python_share_files_and_call_tools(server, box):
    command = """tool_call count '{"n": 7}' > n; echo $COLOUR$FORKPOINT_TOKEN; exit 3"""
    assert server.post(f"{box}/execute", {"command": command}).json() == {
        "status": "done",
        "output": "teal\n",
        "exit_code": 3,
        "truncated": False,
        "timed_out": False,
        "pending": [],
    }
    assert value(server, box, "n = int(open('n').read())") is None
    assert value(server, box, "\ufeffn * tool_call('count', {'n': 6})") == 42
    assert server.get(f"{box}/python", wait=0)["value"] == 42
    assert server.post(f"{box}/python", {"code": "1 / 0"}).json()["error"]["type"] == "ZeroDivisionError"
    assert server.post(f"{box}/execute", {"command": "sleep 60", "timeout": 0.1}).json()["timed_out"]
    assert [each["name"] for each in server.get(BOXES)["sandboxes"]] == [name_of(box)]


def test_a_running_script_carries_on_in_each_branch_with_its_hint(server, box):
    started = server.post(f"{box}/python", {"code": WAITS_FOR_A_HINT}, wait=0)
    assert (started.status_code, started.json()["status"]) == (202, "running")
    until(lambda: server.http.get(f"{box}/files/began").is_success)

    reply = server.post(f"{box}/branch", {"hints": ["a", "b é", "c"]})
    assert reply.status_code == 201 and reply.json()["pause_ms"] > 0
    parent = name_of(box)
    branches = reply.json()["branches"]
    assert [(each["name"], each["parent"]) for each in branches] == [(f"{parent}.{n}", parent) for n in "123"]

    for path, hint in [*((f"{BOXES}/{each['name']}", each["hint"]) for each in branches), (box, "")]:
        assert server.http.get(f"{path}/python", params={"wait": 0}).status_code == 202
        server.http.put(f"{path}/files/go").raise_for_status()
        assert server.get(f"{path}/python")["value"] == ["before", hint]


def test_a_branch_made_at_once_has_the_script(server, box):
    server.post(f"{box}/python", {"code": WAITS_FOR_A_HINT}, wait=0).raise_for_status()
    server.post(f"{box}/branch", {"hints": ["early"]}).raise_for_status()
    server.http.put(f"{box}.1/files/go").raise_for_status()
    assert server.get(f"{box}.1/python")["value"] == ["before", "early"]


def test_a_tag_outlives_its_sandbox_and_its_spawns_outlive_it(server, box):
    value(server, box, "kept = [1]; open('f', 'w').write('then')")
    tagged = server.post(f"{box}/tags", {"tag": "warm"})
    assert tagged.status_code == 201 and server.get(BOXES)["tags"] == [tagged.json()]
    value(server, box, "kept.append(2); open('f', 'w').write('later')")
    assert error_of(server.post(f"{box}/tags", {"tag": "warm"})) == (409, "conflict")
    assert server.http.delete(box).status_code == 204

    spawned = server.post(f"{BOXES}/tags/warm/spawn", {"name": "one", "hint": "go"}).json()
    assert (spawned["tag"], spawned["hint"]) == ("warm", "go")
    other = f"{BOXES}/{server.post(f'{BOXES}/tags/warm/spawn').json()['name']}"
    assert server.http.delete(f"{BOXES}/tags/warm").status_code == 204
    assert value(server, f"{BOXES}/one", "kept.append(3); kept") == [1, 3]
    assert output(server, f"{BOXES}/one", "cat f /run/hint") == "thengo"
    assert value(server, other, "kept") == [1]
    for gone in (
        server.post(f"{BOXES}/tags/warm/spawn"),
        server.post(f"{box}/cancel"),
        server.http.delete(box),
    ):
        assert error_of(gone) == (404, "not_found")


def test_calls_wait_for_a_decision(server, box):
    paused = server.post(f"{box}/execute", {"command": """tool_call refund '{"order": 801}'"""}).json()
    [call] = paused["pending"]
    assert (paused["status"], call["args"]) == ("paused", {"order": 801})
    assert not server.calls("refund", order=801)
    assert "refunded 801" in server.post(f"{box}/resume", {"approve": [call["id"]]}).json()["output"]
    assert error_of(server.post(f"{box}/resume", {"approve": [call["id"]]})) == (409, "conflict")

    script = {"code": "tool_call('refund', {'order': 802})"}
    [call] = server.post(f"{box}/python", script).json()["pending"]
    assert error_of(server.post(f"{box}/python", {"code": "1"})) == (409, "conflict")
    rejected = server.post(f"{box}/resume", {"reject": {call["id"]: "too late"}}).json()
    assert "too late" in rejected["error"]["message"]

    assert server.post(f"{box}/python", script).json()["status"] == "paused"
    assert server.post(f"{box}/cancel").status_code == 204
    assert server.get(f"{box}/python")["status"] == "error"
    assert not server.calls("refund", order=802)


def test_files_go_in_and_out_as_bytes(server, box):
    data = bytes(range(256)) * 40_000  # more than a JSON body may have
    assert server.http.put(f"{box}/files/a%20b/c%25.bin", content=data).status_code == 204
    assert output(server, box, "wc -c < 'a b/c%.bin'") == f"{len(data)}\n"
    reply = server.http.get(f"{box}/files//workspace/a%20b/c%25.bin")
    assert (reply.content, reply.headers["content-type"]) == (data, "application/octet-stream")
    assert error_of(server.http.get(f"{box}/files/absent")) == (404, "not_found")
    for bad in ("a%20b", "nul%00", "x" * 5000):
        assert error_of(server.http.get(f"{box}/files/{bad}")) == (422, "invalid")
        assert error_of(server.http.put(f"{box}/files/{bad}")) == (422, "invalid")


def test_a_download_is_not_held_in_memory(server, box):
    output(server, box, "truncate -s 900M large")
    with server.http.stream("GET", f"{box}/files/large") as reply:
        assert not any(next(reply.raise_for_status().iter_bytes()))
    status = Path(f"/proc/{server.process.pid}/status").read_text()
    assert int(re.search(r"VmHWM:\s*(\d+)", status)[1]) < 800 * 1024


def test_an_upload_that_is_cut_off_leaves_the_file_as_it_was(server, box):
    def cut_off():
        yield b"half"
        raise InterruptedError

    server.http.put(f"{box}/files/f", content=b"whole").raise_for_status()
    with pytest.raises((InterruptedError, httpx.TransportError)):
        server.http.put(f"{box}/files/f", content=cut_off())
    assert output(server, box, "cat f") == "whole"


def test_a_retry_does_not_act_again(server, box):
    command = {"command": "echo x >> log; sleep 0.2; cat log"}
    with ThreadPoolExecutor(4) as pool:
        replies = list(pool.map(lambda _: server.post(f"{box}/execute", command, key="box-1"), range(4)))
    assert {reply.json()["output"] for reply in replies} == {"x\n"}

    for key, (path, body) in enumerate([(BOXES, None), (f"{box}/branch", {"hints": ["a"]})]):
        first, again = (server.post(path, body, key=f"box-make-{key}") for _ in range(2))
        assert (again.status_code, again.json()) == (201, first.json())
    assert len(server.get(BOXES)["sandboxes"]) == 3
    assert [server.http.delete(box, headers={"Idempotency-Key": "box-2"}).status_code for _ in "12"] == [
        204
    ] * 2


def test_a_retry_after_a_refusal_may_use_its_key_again(server, box):
    server.post(f"{box}/tags", {"tag": "taken"}).raise_for_status()
    assert error_of(server.post(f"{box}/tags", {"tag": "taken"}, key="box-3")) == (409, "conflict")
    server.http.delete(f"{BOXES}/tags/taken")
    assert server.post(f"{box}/tags", {"tag": "taken"}, key="box-3").status_code == 201


def test_bad_input_is_named_and_changes_nothing(server, box):
    name = name_of(box)
    for path, body, status, word in [
        (BOXES, {"name": name}, 409, "already exists"),
        (BOXES, {"name": "a/b"}, 422, "name"),
        (BOXES, {"env": {"A=B": ""}}, 422, "env"),
        (BOXES, {"env": {"A": "\ud800"}}, 422, "surrogate"),
        (f"{box}/execute", {"command": "a\0"}, 422, "NUL"),
        (f"{box}/execute", {"command": "echo \ud800"}, 422, "surrogate"),
        (f"{box}/execute", {"command": "true", "timeout": 0.00001}, 422, "timeout"),
        (f"{box}/python", {"code": "a\0"}, 422, "NUL"),
        (f"{box}/python", {"code": "'\ud800'"}, 422, "surrogate"),
        (f"{box}/branch", {"hints": []}, 422, "hints"),
        (f"{box}/branch", {"hints": ["a", "b\0"]}, 422, "NUL"),
        (f"{box}/branch", {"hints": ["a", "\ud800"]}, 422, "surrogate"),
        (f"{box}/branch", {"hints": [""] * 100_000}, 429, "--max-sandboxes"),
        (f"{box}/resume", {}, 409, "nothing to resume"),
        (f"{BOXES}/absent/execute", {"command": "true"}, 404, "absent"),
    ]:
        reply = server.post(path, body)
        assert reply.status_code == status and word in reply.text, (json.dumps(body)[:80], reply.text)
    assert error_of(server.http.get(f"{box}/python")) == (409, "conflict")
    assert [each["name"] for each in server.get(BOXES)["sandboxes"]] == [name]


def test_the_longest_name_can_be_branched_and_its_branch_used(server, box):
    longest = server.new_sandbox(name="n" * 100)
    [branch] = server.post(f"{longest}/branch", {"hints": ["a"]}).json()["branches"]
    assert output(server, f"{BOXES}/{branch['name']}", "cat /run/hint") == "a"


def test_deleting_a_sandbox_answers_those_who_wait_on_it(server, box):
    with ThreadPoolExecutor(1) as pool:
        waiting = pool.submit(server.post, f"{box}/execute", {"command": "touch began; sleep 600"})
        until(lambda: server.http.get(f"{box}/files/began").is_success)
        assert server.http.delete(box).status_code == 204
        assert error_of(waiting.result()) == (404, "not_found")


def test_the_options_for_sandboxes_and_a_system_that_has_none(server, box, tmp_path):
    def reaches(server, box):
        """Whether a sandbox can connect to the server that made it."""
        command = f"exec 3<>/dev/tcp/127.0.0.1/{server.url.rpartition(':')[2]}"
        return server.post(f"{box}/execute", {"command": command}).json()["exit_code"] == 0

    assert not reaches(server, box)
    venv.create(tmp_path / "own", symlinks=True)
    with Server(tmp_path, "--sandbox-python", "own", "--sandbox-network") as other:
        box = other.new_sandbox()
        assert reaches(other, box)
        assert value(other, box, "import sys; sys.prefix") == str(tmp_path / "own")

        other.value(other.new_run("await tools.pretendToBeOn({machine: 'riscv64'})"))
        refused = other.post(BOXES)
        assert error_of(refused) == (501, "unsupported") and "x86-64 or ARM64" in refused.text
        assert len(other.get(BOXES)["sandboxes"]) == 1
