"""The routes under /v1/runs."""

import contextlib
import tracemalloc
from concurrent.futures import ThreadPoolExecutor

import httpx
import pytest

from forkpoint import Interpreter
from forkpoint.runs.views import View
from forkpoint.store import open_store
from tests.server import tools
from tests.server.process import error_of, run_path, until


def test_scripts_share_variables_and_report_their_outcome(server):
    made = server.post("/v1/runs")
    assert (made.status_code, made.json()["status"]) == (201, "new")
    run = run_path(made.json()["name"])
    assert server.get(run) == {**made.json(), "language": None, "result": None}

    code = "const n = await tools.count({n: 6}); console.log('got', n); ({n})"
    assert server.post(f"{run}/scripts", {"code": code, "id": "first"}).json() == {
        "id": "first",
        "status": "done",
        "value": {"n": 6},
        "stdout": "got 6\n",
        "error": None,
        "pending": [],
        "notes": [],
        "text": "<stdout>\ngot 6\n</stdout>\n<result>{n: 6}</result>",
    }
    failed = server.post(f"{run}/scripts", {"code": "await tools.fail({message: `no ${n}`})"})
    assert (failed.status_code, failed.json()["error"]["message"]) == (200, "no 6")
    assert server.get(run)["status"] == "error"

    listed = server.get(f"{run}/scripts")
    first, second = listed["scripts"]
    assert (first["code"], first["result_text"], second["error"]["type"]) == (code, "{n: 6}", "ToolError")
    assert [call["state"] for call in first["calls"] + second["calls"]] == ["done", "failed"]
    assert server.get(f"{run}/scripts", after=first["end_position"])["scripts"] == [second]
    assert server.get(f"{run}/scripts", after=listed["position"])["scripts"] == []


def test_values_that_json_lacks_arrive_as_strict_json_and_as_exact_text(server):
    run = server.new_run("await tools.awkward()")
    assert server.value(run) == {"big": 2**64 + 1, "nan": None, "bytes": "AGhp", "lone": "a\ud800b"}
    text = server.get(f"{run}/calls/1")["result_text"]
    for exact in ("18446744073709551617", "NaN", "<3 bytes: 00 68 69>", r"a\ud800b"):
        assert exact in text
    for unknown in ("2", "x", "9" * 5000):
        assert error_of(server.http.get(f"{run}/calls/{unknown}")) == (404, "not_found")


def test_the_list_is_paged_and_deleting_skips_nothing(server):
    ours = [server.get(server.new_run())["name"] for _ in range(7)]
    seen, cursor = [], "0"
    while cursor:
        page = server.get("/v1/runs", cursor=cursor, limit=3)
        assert 0 < len(page["runs"]) <= 3
        seen += [run["name"] for run in page["runs"]]
        if seen[-1] in ours:
            assert server.http.delete(run_path(seen[-1])).status_code == 204
        cursor = page["next"]
    assert seen[-7:] == ours and len(seen) == len(set(seen))


@pytest.mark.parametrize("name", ["a/b", "a/scripts", "100%", "%2F", "é 日本?#&", "x" * 200, "<b>", "=x"])
def test_any_printable_name_works(server, name):
    run = server.new_run("1", name=name)
    assert server.get(run)["name"] == name
    assert server.post(f"{run}/fork").json()["parent"] == name


def test_names_that_a_client_would_resolve_away(server):
    for name in (".", "..", "=."):
        server.post("/v1/runs", {"name": name}).raise_for_status()
    assert [server.get(f"/v1/runs/{each}")["name"] for each in ("=.", "=..", "%3D.")] == [".", "..", "=."]


def test_approve_reject_edit_and_answer(server):
    code = """(await Promise.allSettled([11, 12, 13, 14].map(order => tools.refund({order}))))
        .map(each => each.value ?? each.reason.message)"""
    run = server.new_run(code)
    a, b, c, d = (call["id"] for call in server.get(run)["result"]["pending"])
    assert error_of(server.post(f"{run}/scripts", {"code": "1"})) == (409, "conflict")
    assert error_of(server.post(f"{run}/approve", {"calls": [a, "99"]})) == (404, "not_found")
    assert error_of(server.post(f"{run}/resume", {"edit": {c: {"order": "x"}}})) == (422, "invalid")
    assert len(server.post(f"{run}/resume").json()["pending"]) == 4

    assert len(server.post(f"{run}/approve", {"calls": [a]}).json()["pending"]) == 3
    assert error_of(server.post(f"{run}/approve", {"calls": [a]})) == (409, "conflict")
    server.post(f"{run}/reject", {"calls": [b], "reason": "fraud"}).raise_for_status()
    done = server.post(f"{run}/resume", {"edit": {c: {"order": 15}}, "results": {d: "by hand"}}).json()
    assert done["value"] == [
        "refunded 11",
        "The call to refund was rejected: fraud",
        "refunded 15",
        "by hand",
    ]
    assert [len(server.calls("refund", order=order)) for order in range(11, 16)] == [1, 0, 0, 0, 1]


def test_of_many_who_approve_at_once_one_succeeds(server):
    run = server.new_run("await tools.refund({order: 21})")
    with ThreadPoolExecutor(8) as pool:
        replies = pool.map(lambda _: server.post(f"{run}/approve", {"calls": ["1"]}), range(8))
    assert sorted(reply.status_code for reply in replies) == [200] + [409] * 7
    assert len(server.calls("refund", order=21)) == 1


def test_a_gated_call_beside_a_slow_one_is_listed_and_decided_at_once(server):
    run = server.new_run("await Promise.all([tools.refund({order: 22}), tools.gate({name: 'slow'})])", wait=0)
    until(lambda: server.calls("gate", name="slow"))
    found = server.get(run)
    assert (found["status"], [call["tool"] for call in found["pending"]]) == ("running", ["refund"])
    assert (
        server.get("/v1/runs", limit=1000)["runs"][-1] | {"language": "javascript", "result": None} == found
    )
    assert server.post(f"{run}/approve", {"calls": ["1"]}, wait=0).json()["status"] == "running"
    until(lambda: server.calls("refund", order=22))
    server.open_gate("slow")
    assert server.value(run) == ["refunded 22", "slow"]


def test_nested_branches_of_a_long_name_do_not_collide(server):
    for last in "ab":
        run = server.new_run("await branch([1, 2]) + await branch([10, 20])", name="n" * 194 + last)
        found = server.post(f"{run}/branches").json()["branches"]
        assert [each["result"]["value"] for each in found] == [11, 21, 12, 22]


def test_fork_now_and_at_every_position(server):
    run = server.new_run("let n = await tools.echo({value: 31})")
    server.post(f"{run}/scripts", {"code": "n += 1; await tools.refund({order: n})"})
    now = server.post(f"{run}/fork", {"name": "what-if"})
    assert (now.status_code, now.json()["status"]) == (201, "paused")
    assert server.post("/v1/runs/what-if/resume", {"results": {"2": "pretend"}}).json()["value"] == "pretend"
    assert server.get(run)["status"] == "paused"

    moments, after = [], 0
    while after is not None:
        page = server.get(f"{run}/history", after=after, limit=2)
        moments, after = moments + page["moments"], page["next"]
    assert [moment["position"] for moment in moments] == list(range(1, server.get(run)["position"] + 1))
    for moment in moments[2:]:
        branch = server.post(f"{run}/fork", {"at": moment["position"]}).json()
        assert branch["forked_at"] == moment["position"]
        assert server.post(f"{run_path(branch['name'])}/resume").json()["status"] in ("done", "paused")
    assert len(server.calls("echo", value="31")) == 1

    assert error_of(server.post(f"{run}/fork", {"at": 999})) == (404, "not_found")
    assert error_of(server.post(f"{run}/fork", {"name": "what-if"})) == (409, "conflict")
    assert server.http.delete(run).status_code == 204
    assert error_of(server.http.get(run)) == (404, "not_found")
    assert server.post("/v1/runs/what-if/scripts", {"code": "n"}).json()["value"] == 32


def test_branches_run_once_however_often_they_are_asked_for(server):
    run = server.new_run("const way = await branch(['air', 'rail']); await tools.echo({value: way})")
    first, again = (server.post(f"{run}/branches").json() for _ in range(2))
    assert first == again
    assert [(each["values"], each["result"]["value"]) for each in first["branches"]] == [
        (["air"], "air"),
        (["rail"], "rail"),
    ]
    assert len(server.calls("echo", value="'air'")) == 1
    assert error_of(server.post(f"{server.new_run('1')}/branches", wait=0)) == (409, "conflict")


def test_a_client_that_polls_without_waiting_gets_its_result(server):
    run, body = server.new_run(), {"code": "await branch([1, 2])", "id": "s"}
    server.post(f"{run}/scripts", body).raise_for_status()
    assert server.post(f"{run}/scripts", body, wait=0).json()["status"] == "paused"
    assert server.post(f"{run}/resume", wait=0).json()["status"] == "paused"
    server.post(f"{run}/branches").raise_for_status()
    assert len(server.post(f"{run}/branches", wait=0).json()["branches"]) == 2

    slow = server.new_run("await tools.gate({name: await branch(['polled'])})")
    assert server.post(f"{slow}/branches", wait=0).status_code == 202
    server.open_gate("polled")
    [branch] = until(lambda: server.post(f"{slow}/branches", wait=0).json()["branches"])
    assert branch["result"]["value"] == "polled"


def test_a_script_goes_on_when_its_client_stops_waiting(server):
    run, body = server.new_run(), {"code": "await tools.gate({name: 'left'})", "id": "s"}
    with pytest.raises(httpx.ReadTimeout):
        server.http.post(f"{run}/scripts", json=body, timeout=httpx.Timeout(90, read=0.2))
    until(lambda: server.calls("gate", name="left"))
    again = server.post(f"{run}/scripts", body, wait=0)
    assert (again.status_code, again.json()["status"]) == (202, "running")
    assert server.get(run, wait=0.05)["status"] == "running"
    assert error_of(server.post(f"{run}/scripts", {"code": "2"})) == (409, "busy")
    assert error_of(server.http.delete(run)) == (409, "busy")
    server.open_gate("left")
    assert server.value(run) == "left" and len(server.calls("gate", name="left")) == 1


@pytest.mark.parametrize(
    "code",
    [
        "await tools.gate({name: 'never'})",
        "await tools.refund({order: 41})",
        "await new Promise(r => setTimeout(r, 1e6))",
    ],
)
def test_cancel_undoes_the_script(server, code):
    run = server.new_run("let n = 1")
    server.post(f"{run}/scripts", {"code": f"n = 2; {code}"}, wait=0.1).raise_for_status()
    assert server.post(f"{run}/cancel").json()["error"]["type"] == "Cancelled"
    assert server.post(f"{run}/scripts", {"code": "n"}).json()["value"] == 1
    assert error_of(server.post(f"{run}/cancel")) == (409, "conflict")


def test_a_busy_script_does_not_hold_up_the_server(server):
    run = server.new_run("for (;;);", wait=0)
    assert server.value(server.new_run("6 * 7")) == 42
    assert server.post(f"{run}/cancel").json()["error"]["type"] == "Cancelled"


def test_a_name_that_is_used_again_starts_afresh(server):
    run = server.new_run("const old = await tools.count({n: 1})", name="reused")
    assert len(server.get(f"{run}/scripts")["scripts"]) == 1
    server.http.delete(run).raise_for_status()
    assert server.value(server.new_run("typeof old", name="reused")) == "undefined"
    assert [script["calls"] for script in server.get(f"{run}/scripts")["scripts"]] == [[]]


async def test_a_person_decides_on_a_run_whose_tools_are_in_another_process(server):
    def wire(amount: int) -> str:
        return f"sent {amount}"

    gated = tools.tool(approval=True)(wire)
    async with Interpreter("elsewhere", store=server.store, tools=[gated]) as js:
        [call] = (await js.run("await tools.wire({amount: 5})")).pending
        reply = server.post("/v1/runs/elsewhere/approve", {"calls": [call.id]})
        assert (reply.status_code, reply.json()["status"]) == (202, "interrupted")
        assert (await js.resume()).value == "sent 5"
    assert server.value("/v1/runs/elsewhere") == "sent 5"


async def test_another_programs_call_is_not_given_to_our_tool_of_the_same_name(server):
    def refund(order: int) -> str:
        return "theirs"

    def audit() -> None: ...

    async with Interpreter(
        "theirs", store=server.store, tools=[tools.tool(approval=True)(refund), audit]
    ) as js:
        await js.run("await tools.refund({order: 81})")
        reply = server.post("/v1/runs/theirs/approve", {"calls": ["1"]}, wait=0)
        assert reply.json()["status"] == "interrupted" and "'audit'" in reply.json()["notes"][0]
        forked_at = server.post("/v1/runs/theirs/fork", {"name": "insisted"}).json()["forked_at"]
        assert (await js.resume()).value == "theirs" and not server.calls("refund", order=81)
    [script] = server.get("/v1/runs/insisted/scripts", after=forked_at)["scripts"]
    assert [call["state"] for call in script["calls"]] == ["approval"]  # a branch asks again
    assert server.post("/v1/runs/insisted/approve", {"calls": ["1"]}).json()["status"] == "interrupted"
    assert server.post("/v1/runs/insisted/resume").json()["value"] == "refunded 81"


async def test_a_view_does_not_keep_what_calls_carried(tmp_path):
    @tools.tool(approval=True)
    def fetch(letter: str) -> str:
        return letter * 100_000

    async with Interpreter("large", store=tmp_path / "runs.db", tools=[fetch]) as js:
        paused = await js.run("await Promise.all([...Array(20)].map(() => tools.fetch({letter: 'a'}))); 1")
        await js.resume(edit={call.id: {"letter": call.id[-1]} for call in paused.pending})
    with contextlib.closing(await open_store(tmp_path / "runs.db")) as store:
        view = View((await store.journal("large")).read)
        tracemalloc.start()
        try:
            await view.catch_up()
            kept, _ = tracemalloc.get_traced_memory()
        finally:
            tracemalloc.stop()
        call = await view.call("7")
    assert kept < 400_000
    assert (call["args"], call["result"], call["state"]) == ({"letter": "7"}, "7" * 100_000, "done")
    assert call["args_preview"] == '{"letter": "7"}' and "777" in call["result_preview"]
