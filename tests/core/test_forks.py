import asyncio
import contextlib

import pytest

from forkpoint import BusyError, ConflictError, Interpreter, Limits, NotFoundError
from forkpoint.driver import idle
from forkpoint.driver.timeline import Timeline
from forkpoint.store import open_store


@pytest.fixture(params=["memory", "sqlite", "copying"])
async def js(request, desk, store, monkeypatch):
    if request.param == "copying":
        monkeypatch.setattr("forkpoint.languages.wasm.image._memfd_create", lambda: None)
    async with Interpreter("run", store=store if request.param == "sqlite" else None, tools=desk.tools) as js:
        yield js


async def test_branches_of_a_pause_go_their_own_ways(js, desk):
    [call] = (await js.run('await tools.stamp(); tools.gated().then(() => "sent", () => "held")')).pending
    yes, no = await js.fork("yes"), await js.fork("no")
    assert (await yes.resume(approve=[call.id])).value == "sent"
    assert (await no.resume(reject=[call.id])).value == "held"
    assert (await js.resume()).pending == [call]
    assert desk.counts == {"stamp": 1, "gated": 1}


async def test_an_approval_counts_once_wherever_a_fork_falls(js, desk):
    [call] = (await js.run('tools.gated().then(() => "sent", () => "held")')).pending
    await js.resume(approve=[call.id])
    [decided] = [moment.position for moment in await js.history() if moment.kind == "decided"]
    for moment in (await js.history())[1:]:
        await (await js.fork(at=moment.position)).resume()
    assert desk.counts == {"gated": 1}

    child = await js.fork(at=decided)
    assert Timeline(await child._opened().journal.read(0)).calls[1].state == "approval"
    assert (await child.resume()).pending == [call]
    assert (await child.resume(approve=[call.id])).value == "sent"
    assert len(set(desk.keys)) == 2


async def test_no_branch_sees_anothers_later_state_and_all_outlive_their_parent(js):
    await js.run("const list = [0]")
    child = await js.fork()
    await js.run("list.push('parent')")
    await child.run("list.push('child')")
    grandchild = await child.fork()
    await grandchild.run("list.push('grandchild')")
    assert (await js.run("list")).value == [0, "parent"]
    await js.close()
    assert (await child.run("list")).value == [0, "child"]
    await child.close()
    await grandchild.run("list.length = 0; (function f() { f() })()")
    assert (await grandchild.run("list")).value == [0, "child", "grandchild"]


async def test_each_branch_has_its_own_keys_and_random_stream(js, desk):
    code = "const before = Math.random(); await tools.gated(); [before, Math.random()]"
    [call] = (await js.run(code)).pending
    drawn = [(await each.resume(approve=[call.id])).value for each in (await js.fork(), await js.fork(), js)]
    assert len({before for before, _ in drawn}) == 1
    assert len({after for _, after in drawn}) == len(set(desk.keys)) == 3


async def test_a_name_used_again_gets_new_keys(open_run, desk, store):
    for _ in range(2):
        async with open_run() as js:
            await js.run("tools.stamp()")
        with contextlib.closing(await open_store(store)) as runs:
            await runs.delete("run")
    assert len(set(desk.keys)) == 2


async def test_a_fork_waits_for_running_calls_and_holds_new_ones(js, desk):
    running = asyncio.create_task(js.run("[await tools.block(), await tools.stamp()]"))
    await desk.blocked.wait()
    with pytest.raises(BusyError, match=r"still running .*\(block\)"):
        await js.fork(timeout=0.01)
    forking = asyncio.create_task(js.fork())
    await asyncio.sleep(0.01)
    desk.release.set()
    child = await forking
    assert (await running).value == ["released", 1]
    assert (await child.resume()).value == ["released", 2]
    assert desk.counts == {"block": 1, "stamp": 2}


async def test_at_an_earlier_position_a_running_call_takes_the_parents_result(js, desk):
    running = asyncio.create_task(js.run("await tools.block()"))
    await desk.blocked.wait()
    position = (await js.history())[-1].position
    with pytest.raises(ConflictError, match="no result yet"):
        await js.fork(at=position)
    desk.release.set()
    await running
    assert (await (await js.fork(at=position)).resume()).value == "released"
    assert desk.counts == {"block": 1}


async def test_another_reader_forks_at_the_latest_quiet_position(open_run, desk):
    async with open_run() as js, open_run() as reader:
        running = asyncio.create_task(js.run("[await tools.stamp(), await tools.block()]"))
        await desk.blocked.wait()
        child = await reader.fork()
        desk.release.set()
        assert (await child.resume()).value == (await running).value == [1, "released"]
    assert desk.counts["stamp"] == 1


async def test_every_position_can_be_forked(js):
    await js.run("let n = 0")
    await js.run("n++; await tools.echo(); (function f() { f() })()")
    await js.run("for (const _ of [1, 2]) n += await tools.echo({v: 10})")
    seen = []
    for moment in (await js.history())[1:]:
        async with await js.fork(at=moment.position) as child:
            await child.resume()
            seen.append((await child.run("n")).value)
    assert seen == sorted(seen)
    assert set(seen) == {0, 20}
    with pytest.raises(NotFoundError, match="no position 999"):
        await js.fork(at=999)


async def test_a_new_interpreter_can_be_forked(js):
    assert (await (await js.fork()).run("1")).value == 1


async def test_a_taken_name_is_refused(open_run):
    async with open_run() as js:
        with pytest.raises(ConflictError, match="already exists"):
            await js.fork("run")


async def test_branch_returns_once_in_each_branch(js, desk):
    code = 'await tools.stamp(); const a = await branch(["x", "y"]); a === "x" ? a + await branch([1, 2]) : a'
    [offer] = (await js.run(code)).pending
    assert (offer.reason, offer.args) == ("branch", {"values": ["x", "y"]})
    with pytest.raises(ConflictError, match="offers branches"):
        await js.resume(approve=[offer.id])
    found = [(branch.values, branch.result.value) for branch in await js.run_branches()]
    assert found == [(["x", 1], "x1"), (["x", 2], "x2"), (["y"], "y")]
    assert desk.counts == {"stamp": 1}
    assert (await js.resume(results={offer.id: "y"})).value == "y"


async def test_stored_branches_are_continued_not_made_again(open_run, desk):
    async with open_run() as js:
        await js.run("await branch([1, 2]) * await tools.echo({v: 3})")
    for _ in range(2):
        async with open_run() as js:
            assert [branch.result.value for branch in await js.run_branches()] == [3, 6]
    assert desk.counts == {"echo": 2}


async def test_branches_are_limited():
    async with Interpreter(limits=Limits(max_branches=5, max_branch_depth=3)) as js:
        assert (await js.run("await branch([])")).error.type == "TypeError"
        assert (await js.run("await branch([1, 2, 3, 4, 5, 6])")).error.type == "BranchLimit"
        for code, count in [("for (;;) await branch([1, 2])", 4), ("for (;;) await branch([1])", 1)]:
            await js.run(code)
            assert [branch.result.error.type for branch in await js.run_branches()] == ["BranchLimit"] * count
            await js.cancel()


async def test_an_idle_interpreter_is_evicted_and_comes_back(js, desk, monkeypatch):
    monkeypatch.setattr(idle, "MAX_MACHINES", 1)
    [call] = (await js.run("const v = await tools.stamp(); v + await tools.gated({n: 5})")).pending
    async with Interpreter() as other:
        await other.run("1")
    assert js._run._replica is None
    assert (await js.resume(approve=[call.id])).value == 6
    assert desk.counts["stamp"] == 1


@pytest.mark.parametrize("close", [False, True])
async def test_branches_without_a_store_are_continued_not_made_again(desk, close):
    async with Interpreter(tools=desk.tools) as js:
        await js.run("await branch([1, 2]) * await branch([3]) * await tools.echo({v: 1})")
        for _ in range(2):
            branches = await js.run_branches()
            assert [branch.result.value for branch in branches] == [3, 6]
            for branch in branches if close else ():
                await branch.interpreter.close()
    assert desk.counts == {"echo": 2}


async def test_nested_branches_of_a_run_with_a_long_name_do_not_collide(open_run):
    async with open_run("n" * 195) as js:
        await js.run("[await branch([1, 2]), await branch([3, 4]), await branch([5, 6])].join('')")
        branches = await js.run_branches()
    assert [each.result.value for each in branches] == [a + b + c for a in "12" for b in "34" for c in "56"]
    assert len({each.interpreter.name for each in branches}) == 8
