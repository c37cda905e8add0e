"""What holds for every request: the token, retries, bad input and limits."""

import contextlib
import http.client
import re
import socket
from concurrent.futures import ThreadPoolExecutor
from urllib.parse import urlsplit

import httpx
import pytest

from forkpoint.server.serving import allow_many_files
from tests.server.process import PLAIN, TOKEN, Server, error_of, run_path, until


def test_every_route_refuses_a_missing_or_wrong_token(server):
    run = server.new_run("await tools.refund({order: 51})", name="guarded")
    paths = server.get("/openapi.json")["paths"]
    routes = [(method, re.sub(r"{\w+}", "guarded", path)) for path in paths for method in paths[path]]
    routes = [route for route in routes if route[1].startswith("/v1/")]
    assert len(routes) >= 29 and set(paths) - {"/healthz"} == {
        path for path in paths if path.startswith("/v1/")
    }
    wrong = [
        "",
        "Bearer",
        "Bearer no",
        f"Bearer {TOKEN}x",
        f"Bearer {TOKEN[:-1]}",
        f"Basic {TOKEN}",
        TOKEN,
        "Bearer é",
    ]
    with httpx.Client(base_url=server.url, **PLAIN) as stranger:
        for method, path in [*routes, ("get", "/openapi.json"), ("get", "/v1/absent")]:
            for header in wrong:
                headers = {"Authorization": header.encode()} if header else {}
                reply = stranger.request(method, path, headers=headers, json={"calls": ["1"]})
                assert error_of(reply) == (401, "unauthorized"), (method, path, header)
                assert reply.headers["WWW-Authenticate"] == "Bearer"
        assert stranger.get("/v1/runs", params={"token": TOKEN}).status_code == 401
        assert stranger.get("/healthz").json() == {"status": "ok"}
        for path in ("/", "/static/main.js"):
            assert (
                "default-src 'none'"
                in stranger.get(path).raise_for_status().headers["Content-Security-Policy"]
            )
        assert stranger.get("/static/app.py").status_code == 404
    assert server.get(run)["status"] == "paused"


def test_tools_do_not_inherit_the_token(server):
    variables = server.value(server.new_run("await tools.environment()"))
    assert "PATH" in variables and "FORKPOINT_TOKEN" not in variables


def test_a_request_with_a_known_key_gets_the_first_reply(server):
    def many_times(path, body=None):
        with ThreadPoolExecutor(4) as pool:
            replies = list(pool.map(lambda _: server.post(path, body, key=f"key {path}"), range(4)))
        replies.append(server.post(path, body, key=f"key {path}"))
        assert len({(reply.status_code, reply.text) for reply in replies}) == 1, [
            each.text for each in replies
        ]
        return replies[0].raise_for_status().json()

    before = len(server.get("/v1/runs", limit=1000)["runs"])
    run = run_path(many_times("/v1/runs")["name"])
    code = "await tools.echo({value: 61}); await tools.refund({order: 61}); await tools.refund({order: 62})"
    assert many_times(f"{run}/scripts", {"code": code})["status"] == "paused"
    branch = run_path(many_times(f"{run}/fork")["name"])
    many_times(f"{run}/approve", {"calls": ["2"]})
    many_times(f"{run}/reject", {"calls": ["3"]})
    many_times(f"{branch}/cancel")
    assert len(server.get("/v1/runs", limit=1000)["runs"]) == before + 2
    assert len(server.calls("echo", value="61")) == len(server.calls("refund", order=61)) == 1

    name = server.get(branch)["name"]
    assert server.http.delete(branch, headers={"Idempotency-Key": "gone"}).status_code == 204
    server.new_run(name=name)
    assert server.http.delete(branch, headers={"Idempotency-Key": "gone"}).status_code == 204
    assert server.get(branch)["status"] == "new"


def test_a_repeat_gets_its_reply_after_the_run_has_gone(server):
    run = server.new_run("await tools.refund({order: 63}); await tools.refund({order: 64})")
    requests = [(f"{run}/fork", None), (f"{run}/approve", {"calls": ["1"]}), (f"{run}/cancel", None)]
    first = [server.post(path, body, key=path).raise_for_status().text for path, body in requests]
    server.http.delete(run).raise_for_status()
    assert [server.post(path, body, key=path).text for path, body in requests] == first


def test_a_key_belongs_to_one_request_unless_that_was_refused(server):
    run = server.new_run()
    assert error_of(server.post(f"{run}/fork", {"at": 9}, key="mine")) == (404, "not_found")
    assert server.post(f"{run}/fork", key="mine").status_code == 201
    assert error_of(server.post("/v1/runs", key="mine")) == (422, "invalid")
    server.post(f"{run}/scripts", {"code": "1"}, key="script")
    assert error_of(server.post(f"{run}/scripts", {"code": "2"}, key="script")) == (409, "conflict")


@pytest.mark.parametrize(
    ("body", "words"),
    [
        (b'{"code": ', "not JSON"),
        (b"code=1", "not JSON"),
        (b"", "body"),
        (b"[]", "body"),
        (b'{"cod": "1"}', "cod"),
        (b'{"code": 1}', "code"),
        (b'{"code": "caf\xe9"}', "UTF-8"),
        (b"[" * 100_000, "nested"),
        (b'{"code": ' + b"9" * 5000 + b"}", "digits"),
        (b'{"code": "1", "id": "\\ud800"}', "id"),
    ],
    ids=lambda each: repr(each)[:24],
)
def test_a_bad_body_gets_one_error_that_names_the_cause(server, body, words):
    run = server.new_run()
    reply = server.http.post(f"{run}/scripts", content=body)
    assert error_of(reply) == (422, "invalid") and words in reply.json()["error"]["message"]
    assert server.get(run)["position"] == 0


@pytest.mark.parametrize("encoding", ["utf-8", "utf-8-sig", "utf-16"])
def test_a_body_is_json_however_it_was_saved_or_labelled(server, encoding):
    body = '{\r\n"code": "\'é\'"}\r\n'.encode(encoding)
    form = {"Content-Type": "application/x-www-form-urlencoded"}
    assert server.http.post(f"{server.new_run()}/scripts", content=body, headers=form).json()["value"] == "é"


def test_bad_paths_and_queries(server):
    run = server.new_run()
    assert error_of(server.http.get("/v1/absent")) == (404, "not_found")
    assert error_of(server.http.put(run)) == (405, "not_allowed")
    for query in ("wait=-1", "wait=nan", "wait=soon"):
        assert error_of(server.http.get(f"{run}?{query}")) == (422, "invalid")
    for query in ("limit=0", "limit=1001", "cursor=x", "cursor=1%0A"):
        assert error_of(server.http.get(f"/v1/runs?{query}")) == (422, "invalid")
    for name in ("", "a\nb", "x" * 201, "\ud800"):
        assert error_of(server.post("/v1/runs", {"name": name})) == (422, "invalid")


@pytest.mark.parametrize(("path", "mib"), [("/v1/runs", 8), ("/v1/sandboxes/any/files/big", 64)])
def test_a_body_that_is_too_long_is_refused_before_it_is_sent(server, path, mib):
    with contextlib.closing(
        http.client.HTTPConnection(urlsplit(server.url).netloc, timeout=60)
    ) as connection:
        connection.request("POST", path, headers={**server.headers, "Content-Length": str(mib * 2**20 + 1)})
        reply = connection.getresponse()
        assert reply.status == 413 and f"{mib} MiB" in reply.read().decode()


def test_a_body_that_does_not_state_its_length_is_cut_off(server):
    reply = server.http.post("/v1/runs", content=(b" " * 2**20 for _ in range(9)))
    assert error_of(reply) == (413, "too_large")


def test_the_limits_on_running_work(tmp_path):
    with Server(tmp_path, "--max-running", "2", "--max-sandboxes", "0", "--max-calls", "3") as server:
        paused = server.new_run("await tools.refund({order: 1})")
        first, second = (server.new_run("await tools.gate({name: 'open'})", wait=0) for _ in range(2))
        third, script = server.new_run(), {"code": "for (;;) await tools.count({n: 1})"}
        for refused in (
            server.post(f"{third}/scripts", script, key="k"),
            server.post(f"{paused}/approve", {"calls": ["1"]}, key="a"),
        ):
            assert error_of(refused) == (429, "too_many") and refused.headers["Retry-After"]
        assert server.get(third)["position"] == 0

        assert server.post(f"{first}/cancel").is_success
        assert "3" in server.post(f"{third}/scripts", script, key="k").json()["error"]["message"]
        assert server.post(f"{paused}/approve", {"calls": ["1"]}, key="a").json()["value"] == "refunded 1"
        assert "--max-sandboxes" in server.post("/v1/sandboxes").text

        with contextlib.ExitStack() as streams:
            unlimited = httpx.Limits(max_connections=None)
            client = streams.enter_context(
                httpx.Client(
                    base_url=server.url, headers=server.headers, limits=unlimited, timeout=90, **PLAIN
                )
            )
            opened = [streams.enter_context(client.stream("GET", "/v1/events")) for _ in range(257)]
            assert [reply.status_code for reply in opened] == [200] * 256 + [429]
        until(lambda: server.http.get("/v1/events?wait=0").is_success)

        allow_many_files()
        address = urlsplit(server.url)
        with contextlib.ExitStack() as idle:
            for count in range(1, 2049):
                idle.enter_context(socket.create_connection((address.hostname, address.port), 90))
                if count == 2000:
                    assert server.get(second)["status"] == "running"
            until(lambda: server.http.get(second).status_code == 503)
        until(lambda: server.http.get(second).is_success)
        server.open_gate("open")
        assert server.value(second) == "open"
