"""Schemathesis against a server of our own, with runs and a sandbox for its requests to find."""

import os
import shlex

import requests
import schemathesis
from hypothesis import HealthCheck, Phase, given, settings
from hypothesis import strategies as st
from schemathesis import GenerationMode
from schemathesis.checks import not_a_server_error
from schemathesis.specs.openapi import checks

from tests.server.process import Server, run_path

EXAMPLES = int(os.environ.get("FORKPOINT_FUZZ_EXAMPLES", 12))
CHECKS = [
    not_a_server_error,
    checks.status_code_conformance,
    checks.content_type_conformance,
    checks.response_schema_conformance,
]
PAUSES = "await tools.awkward(); await Promise.all([tools.refund({order: 1}), branch([1, 2])])"


def aim(case, server):
    """Points a generated request at things that exist, so that it gets past the 404."""
    if "sandboxes" in case.path:
        if "box" not in [each["name"] for each in server.get("/v1/sandboxes")["sandboxes"]]:
            server.new_sandbox(name="box")
            server.post("/v1/sandboxes/box/python", {"code": "1"})
        if "tag" in case.path_parameters:
            server.post("/v1/sandboxes/box/tags", {"tag": "tag"})
        known = {"name": "box", "tag": "tag"}
    elif case.path.endswith(("/plan", "/plans/{id}", "/commit")):
        name = server.post(f"{server.new_run('1')}/fork", {"effects": "stage"}).json()["name"]
        server.post(f"{run_path(name)}/scripts", {"code": "await tools.refund({order: 1})"})
        known = {"name": name, "id": server.get(f"{run_path(name)}/plan")["id"]}
    elif case.path.endswith("/plans/{id}/approve"):
        run = server.new_run(PAUSES)
        known = {"name": server.get(run)["name"], "id": server.post(f"{run}/preview").json()["id"]}
    elif case.path.endswith(("/revert", "/replay")):
        run = server.new_run("await tools.book({seat: 1})")
        known = {"name": server.get(run)["name"]}
        if isinstance(case.body, dict) and isinstance(case.body.get("file"), str):
            case.body["file"] = server.http.get(f"{run}/export").text
    else:
        run = server.new_run(None if case.operation.label == "POST /v1/runs/{name}/scripts" else PAUSES)
        known = {"name": server.get(run)["name"], "id": "1"}
        if isinstance(case.body, dict) and isinstance(case.body.get("calls"), list):
            case.body["calls"][:1] = ["2"]
    if case.path_parameters:
        case.path_parameters.update({key: known[key] for key in case.path_parameters.keys() & known})


def make_harmless(case):
    """Generated text is passed to a sandbox as data, and no request waits for long."""
    if "sandboxes" in case.path and isinstance(case.body, dict):
        if isinstance(case.body.get("command"), str):
            case.body["command"] = f": {shlex.quote(case.body['command'])}"
        if isinstance(case.body.get("code"), str):
            case.body["code"] = repr(case.body["code"])
    if case.path.endswith("/events"):
        case.query = {**(case.query or {}), "wait": 0}


def test_no_request_causes_a_server_error_or_an_undescribed_reply(tmp_path):
    with Server(tmp_path, "--max-sandboxes", "12", "--compute-seconds", "0.05") as server:
        server.new_sandbox()
        schema = schemathesis.openapi.from_dict(server.get("/openapi.json"))
        schema.validate()
        succeeded, operations = set(), [each.ok() for each in schema.get_all_operations()]

        @settings(
            max_examples=EXAMPLES,
            derandomize=True,
            database=None,
            deadline=None,
            phases=[Phase.generate],
            suppress_health_check=list(HealthCheck),
        )
        @given(data=st.data())
        def fuzz(operation, cases, data):
            case = data.draw(cases)
            if (case.path_parameters or case.path.endswith("/replay")) and data.draw(st.integers(0, 3)) < 3:
                aim(case, server)
            if case.path == "/v1/erase" and isinstance(case.body, dict) and not case.body.get("labels"):
                case.body.setdefault("names", [server.get(server.new_run("1"))["name"]])
            make_harmless(case)
            reply = case.call_and_validate(server.url, session, headers=server.headers, checks=CHECKS)
            if reply.status_code < 300:
                succeeded.add(operation.label)

        with requests.Session() as session:
            session.trust_env = False
            for operation in operations:
                fuzz(
                    operation,
                    st.one_of([operation.as_strategy(generation_mode=mode) for mode in GenerationMode]),
                )
                for each in server.get("/v1/sandboxes")["sandboxes"]:
                    if each["name"] != "box":
                        server.http.delete(f"/v1/sandboxes/{each['name']}")
                for each in server.get("/v1/sandboxes")["tags"]:
                    server.http.delete(f"/v1/sandboxes/tags/{each['tag']}")
        never = {each.label for each in operations} - succeeded
        assert len(never) <= 3, f"the requests hardly got past validation: {never}"
        assert "Traceback" not in server.log
