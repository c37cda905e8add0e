"""`Runs` behind a service: finding, recovering and checking runs, and hearing of their waiting calls."""

import asyncio
import contextlib
import json
import sqlite3
import sys
from datetime import timedelta

import pytest

from forkpoint import (
    BusyError,
    ConflictError,
    Interpreter,
    Runs,
    UsageError,
    current_call,
    journal,
    tool,
)
from forkpoint.agents import ScriptTool
from forkpoint.driver.results import PendingCall
from forkpoint.driver.world import World
from forkpoint.runs import recovery, waiting
from forkpoint.runs.agents import NewRun, Standing
from tests.store import servers
from tests.store.conftest import postgres, short_leases  # noqa: F401

ACME, OTHER = {"tenant": "acme"}, {"tenant": "other"}
HOUR = 3600


class Service:
    def __init__(self, store):
        self.store, self.ran, self.go = store, [], asyncio.Event()

        @tool(approval=True, approval_timeout=HOUR)
        async def refund(order: int) -> int:
            self.ran.append(("refund", order, current_call().context))
            return order

        async def ship(order: int) -> int:
            self.ran.append(("ship", order, current_call().context))
            await self.go.wait()
            return order

        self.refund, self.ship, self.tools = refund, ship, [refund, ship]

    def open(self, name, **options):
        return Interpreter(name, store=self.store, **{"tools": self.tools} | options)

    async def leave(self, name, code="await tools.refund({order: 1})", **options):
        async with self.open(name, **options) as js:
            return await js.run(code)

    async def cut_off(self, name, order, **options):
        task = asyncio.create_task(self.leave(name, f"await tools.ship({{order: {order}}})", **options))
        await until(lambda: any(each[:2] == ("ship", order) for each in self.ran))
        task.cancel()
        await asyncio.wait([task])


async def until(condition):
    async with asyncio.timeout(60):
        while not condition():
            await asyncio.sleep(0.01)


@contextlib.asynccontextmanager
async def background(work):
    task = asyncio.create_task(work)
    try:
        yield task
    finally:
        task.cancel()
        with contextlib.suppress(asyncio.CancelledError):
            await task


@pytest.fixture(params=["sqlite", "postgres"])
def service(request, tmp_path):
    if request.param == "sqlite":
        return Service(tmp_path / "runs.db")
    return Service(servers.address_of(request.getfixturevalue("postgres")))


@pytest.fixture
def skip_ahead(monkeypatch):
    def skip(seconds):
        before = World.now
        monkeypatch.setattr(World, "now", lambda self: before(self) + seconds * 1000)
        monkeypatch.setattr(recovery, "now", World().now)

    return skip


async def test_runs_are_listed_by_status_label_and_age_in_pages(service, monkeypatch):
    with monkeypatch.context() as patch:
        patch.setattr(World, "now", lambda self: 10**12)
        await service.leave("old", "1", labels=ACME)
    for index in range(5):
        await service.leave(f"r{index}", labels=ACME if index % 2 == 0 else OTHER)
    async with Runs(service.store) as runs:
        await runs.fork("r0", "branch")

        async def names(**conditions):
            return [run.name for run in await runs.list(**conditions)]

        first = await runs.list(status="paused", labels=ACME, limit=2)
        assert [(run.name, run.labels) for run in first] == [("r0", ACME), ("r2", ACME)]
        await runs.delete("r2")
        for after in (first[-1], first[-1].cursor):
            assert await names(status="paused", labels=ACME, after=after) == ["r4", "branch"]
        assert await names(older_than=timedelta(days=1)) == await names(older_than=HOUR) == ["old"]
        for bad in [
            {"limit": 0},
            {"after": "r0"},
            {"older_than": -1},
            {"older_than": "1d"},
            {"labels": ["a"]},
        ]:
            with pytest.raises(UsageError):
                await runs.list(**bad)


async def test_many_workers_recover_each_run_once(service, skip_ahead):
    for order in range(6):
        await service.cut_off(f"cut-{order}", order, labels={"tenant": str(order)}, context="first")
    await service.leave("decided")
    await service.leave(
        "waits", "await tools.refund({order: 2})", tools=[tool(approval_timeout=9 * HOUR)(service.refund)]
    )
    timer = "new Promise(done => setTimeout(done, 1800_000, 'timer'))"
    await service.leave("timer", f"await Promise.race([tools.refund({{order: 3}}), {timer}])")
    await service.leave("expired", "await tools.refund({order: 4}).catch(error => error.message)")
    async with Runs(service.store) as runs:
        await runs.decide("decided", approve=["1"])
        await runs.fork("timer", "never-resumed")
    service.ran.clear()
    service.go.set()
    skip_ahead(2 * HOUR)

    async def context_of(run):
        return f"key of {run.labels['tenant']}"

    async def worker():
        async with Runs(service.store) as runs:
            return await runs.recover(tools=service.tools, context=context_of)

    found = [each for some in await asyncio.gather(*(worker() for _ in range(4))) for each in some]
    assert sorted((each.name, each.result.value) for each in found) == [
        *((f"cut-{order}", order) for order in range(6)),
        ("decided", 1),
        ("expired", "The call to refund was rejected: its approval expired before anybody gave it."),
        ("timer", "timer"),
    ]
    assert sorted(service.ran) == [("refund", 1, None), *(("ship", n, f"key of {n}") for n in range(6))]
    assert await worker() == []


async def test_a_run_that_cannot_go_on_stops_no_other(service):
    def extra():
        pass

    await service.cut_off("other-tools", 1, tools=[*service.tools, extra])
    await service.cut_off("no-key", 2, labels=OTHER, context="first")
    await service.cut_off("fine", 3, labels=ACME, context="first")
    service.go.set()
    async with Runs(service.store) as runs:
        [stuck] = await runs.recover(tools=service.tools, labels=ACME)
        assert (stuck.name, stuck.status) == ("fine", "stuck") and "context" in str(stuck.error)
        found = await runs.recover(tools=service.tools, context=lambda run: {"acme": 1}[run.labels["tenant"]])
        assert [each.status for each in found] == ["stuck", "stuck", "done"]
        assert "'extra'" in str(found[0].error) and isinstance(found[1].error, KeyError)
        with pytest.raises(UsageError, match="function"):
            await runs.recover(tools=service.tools, context="one for all")


WORKER = """
import asyncio, sys
from forkpoint import Interpreter

async def ship(order: int):
    print(order, flush=True)
    await asyncio.sleep(0.05 if order else 600)

async def main():
    store, tools = sys.argv[1], [ship]
    looping = Interpreter("loops", store=store, tools=tools).run("for (;;) await tools.ship({order: 1})")
    dies = Interpreter("dies", store=store, tools=tools)
    stuck = asyncio.create_task(dies.run("await tools.ship({order: 0})"))
    print((await looping).error.type, flush=True)
    await stuck

asyncio.run(main())
"""


async def test_another_process_is_left_alone_is_cancelled_and_is_taken_over_as_soon_as_it_is_killed(service):
    service.go.set()
    process = await asyncio.create_subprocess_exec(
        sys.executable, "-c", WORKER, str(service.store), stdout=asyncio.subprocess.PIPE
    )
    try:
        async with asyncio.timeout(90), Runs(service.store, create=True) as runs:
            seen = set()
            while len(seen) < 2:
                seen.add(await process.stdout.readline())
            assert await runs.recover(tools=service.tools) == []
            assert (await runs.cancel("loops")).error.type == "Cancelled"
            await process.stdout.readuntil(b"Cancelled\n")
            process.kill()
            await process.wait()
            assert [(each.name, each.status) for each in await runs.recover(tools=service.tools)] == [
                ("dies", "done")
            ]
    finally:
        with contextlib.suppress(ProcessLookupError):
            process.kill()
    assert service.ran == [("ship", 0, None)]


async def test_check_names_what_new_tools_would_break(service):
    def refund(order: int, reason: str):
        raise AssertionError("nothing runs")

    await service.leave("ended", "1")
    await service.leave("waits", "1", labels=ACME)
    await service.leave("waits")  # its tools are recorded with its earlier script
    await service.cut_off("cut", 5)
    async with Runs(service.store) as runs:
        before = await runs.list()
        assert await runs.check(tools=service.tools) == []
        [changed] = await runs.check(tools=[refund, service.ship])
        assert (changed.name, changed.call.id, changed.call.args) == ("waits", "1", {"order": 1})
        assert "reason" in changed.problem
        assert [str(each) for each in await runs.check(tools=[service.refund])] == [
            "waits: Its script began with the tool ship, which is missing.",
            "cut: call 1: The tool ship is missing.",
        ]
        assert [each.name for each in await runs.check(tools=[service.refund], labels=ACME)] == ["waits"]
        assert await runs.list() == before


async def test_the_stream_gives_what_waits_and_then_each_new_wait_once(service):
    await service.leave("early", labels=ACME)
    heard = []

    async def listen(runs):
        async for each in runs.pending(labels=ACME):
            heard.append((each.run.name, each.call.id, each.call.reason))

    async with Runs(service.store) as runs, background(listen(runs)):
        await until(lambda: heard)
        await service.leave("not-ours", labels=OTHER)
        code = "await Promise.all([tools.refund({order: 1}), tools.ship({order: 2})]);"
        code += "await tools.refund({order: 3})"
        async with background(service.leave("busy", code, labels=ACME)):
            await until(lambda: len(heard) == 2)  # while its other call is still running
            await runs.decide("busy", approve=["1"])
            service.go.set()
            await until(lambda: len(heard) == 3)
    assert heard == [("early", "1", "approval"), ("busy", "1", "approval"), ("busy", "3", "approval")]


async def test_a_hook_gets_each_call_once_across_workers_restarts_and_its_own_failures(service, monkeypatch):
    monkeypatch.setattr(waiting, "_FIRST_RETRY_SECONDS", 0.01)
    heard, failures = [], ["b"]

    async def hook(each):
        if each.run.name in failures:
            failures.clear()
            raise OSError("the chat service is down")
        heard.append(each.run.name)

    async def worker(hook=hook, **options):
        async with Runs(service.store) as runs:
            await runs.announce(hook, **options)

    async def until_noted(runs, count):
        notes = runs._runs.store.records('announced "default"')
        async with asyncio.timeout(60):
            while [note.fields["done"] for note in await notes.list()] != [True] * count:
                await asyncio.sleep(0.01)

    await service.leave("a")
    async with Runs(service.store) as runs:
        async with background(worker()), background(worker()), background(worker()):
            await service.leave("b")
            await service.leave("c")
            await until_noted(runs, 3)
        await runs.cancel("a")
        await runs.cancel("b")
        await service.leave("while-down")
        async with background(worker()):
            await until(lambda: "while-down" in heard)
            await until_noted(runs, 2)  # the notes of calls that have gone are deleted
    assert sorted(heard) == ["a", "b", "c", "while-down"]
    mails = []
    async with background(worker(lambda each: mails.append(each.run.name), name="mail")):
        await until(lambda: mails == ["c", "while-down"])


async def test_a_late_approval_loses_however_it_comes(service, skip_ahead):
    code = "await tools.refund({order: 1}).catch(error => error.name)"
    async with service.open("late") as js, service.open("in-time") as other, Runs(service.store) as runs:
        [call] = (await js.run(code)).pending
        assert 0 < (call.expires - (await runs.get("late")).created).total_seconds() < HOUR + 60
        plan = await js.preview()
        await other.run(code)
        await runs.decide("in-time", approve=await other.preview())
        skip_ahead(HOUR)
        async with await js.fork() as branch:
            for late in [
                js.resume(approve=[call.id]),
                js.resume(edit={call.id: {"order": 2}}),
                js.resume(approve=plan),
                js.preview(),
                branch.resume(approve=[call.id]),
                runs.decide("late", approve=[call.id]),
            ]:
                with pytest.raises(ConflictError, match="expired"):
                    await late
        assert (await js.resume()).value == "RejectedError"
        assert [(each.decision, each.decided_by) for each in await js.calls()] == [("reject", "expiry")]
        assert service.ran == []
        assert (await other.resume()).value == 1


async def test_an_approval_expires_while_another_call_is_running(service):
    tools = [tool(approval_timeout=0.05)(service.refund), service.ship]
    code = "tools.ship({order: 1}); await tools.refund({order: 2}).catch(() => tools.ship({order: 3}))"
    async with background(service.leave("r", code, tools=tools)) as task:
        await until(lambda: len(service.ran) == 2)
        service.go.set()
        assert (await task).value == 3


async def test_a_nested_run_is_announced_and_recovered_only_through_its_outer_run(service):
    async def delegate():
        async with service.open(current_call()) as inner:
            return (await inner.run("await tools.refund({order: 1}); await tools.ship({order: 2})")).value

    tools = [*service.tools, delegate]
    await service.leave("outer", "await tools.delegate()", tools=tools)
    async with Runs(service.store) as runs:
        [found] = (await waiting.Watch(runs._runs).look()).values()
        assert (found.run.name, found.call.tool) == ("outer", "refund")
        await runs.decide("outer", approve=[found.call.id])
        async with background(runs.recover(tools=tools)):
            await until(lambda: len(service.ran) == 2)
        assert [run.status for run in await runs.list()] == ["interrupted"] * 2
        service.go.set()
        assert [(each.name, each.result.value) for each in await runs.recover(tools=tools)] == [("outer", 2)]


async def test_a_session_of_a_script_tool_that_added_a_search_tool_is_recovered(tmp_path):
    service = Service(tmp_path / "runs.db")
    tools = [service.refund, *(tool(name=f"ship_by_carrier_{n}")(service.ship) for n in range(400))]
    async with ScriptTool(tools=tools, store=service.store) as scripts:
        code = "await tools.refund({order: 1}); (await tools.searchTools({query: 'refund'}))[0].name"
        await scripts.call({"code": code}, session="chat", call_id="1")
    async with Runs(service.store) as runs:
        await runs.decide("chat", approve=["1"])
        assert await runs.check(tools=tools) == []
        assert [each.result.value for each in await runs.recover(tools=tools)] == ["refund"]


CAUGHT = "await tools.refund({order: 1}).catch(error => error.message)"


def delegating(service, way="Interpreter"):
    async def delegate():
        if way == "ScriptTool":
            async with ScriptTool(tools=service.tools, store=service.store) as scripts:
                return (await scripts.call({"code": CAUGHT}, session=current_call())).text
        async with service.open(current_call()) as inner:
            return str(await inner.run(CAUGHT))

    return [delegate]


async def test_a_nested_run_is_decided_cancelled_and_deleted_through_its_outer_run(service):
    tools = delegating(service)
    await service.leave("outer", "await tools.delegate()", tools=tools)
    async with Runs(service.store) as runs:
        outer, nested = await runs.list(status="paused")
        assert (len(outer.pending), nested.pending) == (1, [])
        with pytest.raises(ConflictError, match="nested in a call of 'outer'"):
            await runs.decide(nested.name, approve=["1"])
        await runs.fork("outer", "branch")
        await runs.cancel("outer")
        assert [run.name for run in await runs.list(status="paused")] == ["branch"]
        await runs.delete("outer")
        async with service.open("branch", tools=tools) as js:
            assert (await js.resume(approve=[outer.pending[0].id])).value == "<result>1</result>"
        await runs.delete("branch")
        assert await runs.list() == [] and len(service.ran) == 1


@pytest.mark.parametrize("way", ["Interpreter", "ScriptTool"])
async def test_the_deadline_of_a_nested_call_is_kept_by_the_outer_run(service, skip_ahead, way):
    tools = delegating(service, way)
    for name in ("timely", "late"):
        [call] = (await service.leave(name, "await tools.delegate()", tools=tools)).pending
        assert call.expires
    async with Runs(service.store) as runs:
        await runs.decide("timely", approve=[call.id])
        await runs.fork("timely", "branch")
        skip_ahead(HOUR)
        for name in ("late", "branch"):
            with pytest.raises(ConflictError, match="to refund has expired"):
                await runs.decide(name, approve=[call.id])
        timely, late = await runs.recover(tools=tools)
        assert timely.result.value == "<result>1</result>" and len(service.ran) == 1
        assert "its approval expired" in late.result.value


@pytest.mark.parametrize("form", [" {}", '"{}"', "jdbc:{}", "DATABASE_URL={}", "'password=hunter2 host=db'"])
async def test_an_address_with_something_before_it_is_refused_without_its_password(form):
    with pytest.raises(UsageError, match="no space or quote") as refusal:
        async with Runs(form.format("postgresql://me:hunter2@db/runs"), create=True):
            pass
    assert "hunter2" not in str(refusal.value)


async def test_a_script_that_has_ended_gives_its_result_while_another_is_running(service):
    async with service.open("busy") as js:
        await js.run("6 * 7", id="first")
        async with background(service.leave("busy", "await tools.ship({order: 1})")):
            await until(lambda: service.ran)
            assert (await js.run("6 * 7", id="first")).value == 42
            with pytest.raises(BusyError):
                await js.run("6 * 7", id="second")


async def test_a_timer_in_a_pause_that_does_not_say_when_it_is_due(tmp_path, monkeypatch, skip_ahead):
    service, dump = Service(tmp_path / "runs.db"), journal.dump
    refund = tool(name="refund", approval=True)(lambda order: order)
    with monkeypatch.context() as format_1:
        format_1.setattr(
            journal,
            "dump",
            lambda e: json.dumps(["paused", *e[:2]]) if type(e) is journal.Paused else dump(e),
        )
        race = "await Promise.race([tools.refund({order: 1}), new Promise(go => setTimeout(go, 1e6))]); 'end'"
        await service.leave("timer", race, tools=[refund])
        await service.leave("none", tools=[refund])
    with contextlib.closing(sqlite3.connect(service.store)) as database, database:
        database.execute("UPDATE states SET state = 'unknown', due = NULL")
    async with Runs(service.store) as runs:
        before = await runs.list()
        assert await runs.recover(tools=[]) == [] and await runs.list() == before
        skip_ahead(HOUR)
        assert [each.name for each in await runs.recover(tools=[refund])] == ["timer"]
        assert await runs.recover(tools=[refund]) == []


async def test_check_and_recover_speak_of_agent_runs(service):
    call = PendingCall(id="a1", tool="refund", args={"order": 1}, reason="approval")
    async with Runs(service.store, create=True) as runs:
        agents = runs._runs.agents
        await agents.add(NewRun("job", "thread"))
        job = await agents.find("job")
        await job.report(Standing("paused", [call]))
        await agents.add(NewRun("unresumed", "other", job))
        assert await runs.check(tools=service.tools) == await runs.recover(tools=service.tools) == []
        [missing], [misfit] = (
            await runs.check(tools=[]),
            await runs.check(tools=[tool(name="refund")(lambda id: 0)]),
        )
        assert "is missing" in missing.problem and "do not fit" in misfit.problem and misfit.call == call
        await runs.decide("job", approve=["a1"])
        [stuck] = await runs.recover(tools=service.tools)
        assert (stuck.name, stuck.status) == ("job", "stuck") and "`forkpoint agent`" in str(stuck.error)
