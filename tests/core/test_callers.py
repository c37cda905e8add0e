"""Whose run it is: labels, which are stored, and a context, which never is."""

import asyncio

import pytest

from forkpoint import ConflictError, Interpreter, Runs, UsageError, current_call, tool

ACME = {"tenant": "acme"}
SECRET = "hunter2-secret"


@pytest.fixture
def seen():
    return []


@pytest.fixture
def tools(seen):
    def note(what):
        call = current_call()
        seen.append((what, dict(call.labels), call.context, call.in_branch))
        assert SECRET not in repr(call)

    @tool(read_only=True)
    def look():
        note("look")

    @tool(revert=lambda args, result: note("revert"), stand_in=lambda: note("stand-in"))
    async def send():
        note("send")

    @tool(approval=True)
    def pay():
        note("pay")

    return [look, send, pay]


@pytest.fixture(params=["memory", "sqlite"])
def store(request, tmp_path):
    return None if request.param == "memory" else tmp_path / "runs.db"


async def test_tools_are_told_in_every_way_of_advancing(store, tools, seen):
    async with Interpreter("r", store=store, tools=tools, labels=ACME) as js:
        await js.preview("await tools.look(); await tools.send()", context=1)
        await js.run("await tools.send(); oops", context=2)
        paused = await js.repair("await tools.send(); await tools.look(); await tools.pay()", context=3)
        await js.resume(approve=[paused.pending[0].id], context=4)
        await js.revert(context=5)
        async with await js.fork(effects="stage") as staged:
            await staged.run("await tools.send()", context=6)
            await staged.commit(context=7)
        await js.run("await branch([1]); await tools.look()", context=8)
        [branch] = await js.run_branches(context=9)
        await branch.interpreter.close()
    assert all(labels == ACME for _, labels, *_ in seen)
    assert [(what, *rest) for what, _, *rest in seen] == [
        *(("look", 1, False), ("stand-in", 1, False), ("send", 2, False), ("look", 3, False)),
        *(("pay", 4, False), ("revert", 5, False), ("stand-in", 6, True), ("send", 7, True)),
        ("look", 9, True),
    ]


async def test_what_began_with_a_context_does_not_go_on_without_one(store, tools, seen):
    async def refused(js, operation):
        before = len(await js.history()), len(seen)
        with pytest.raises(UsageError, match="began with a context"):
            await operation
        assert (len(await js.history()), len(seen)) == before

    async with Interpreter("r", store=store, tools=tools) as js:
        code = "await tools.send(); await tools.pay(); oops"
        await refused(js, js.resume(approve=await js.preview(code, context=SECRET)))
        [call] = (await js.run(code, id="a", context=SECRET)).pending
        await refused(js, js.resume(approve=[call.id]))
        await refused(js, js.run(code, id="a"))
        await refused(js, js.preview())
        async with await js.fork() as branch:
            await refused(branch, branch.resume(approve=[call.id]))
            assert (await branch.cancel()).error.type == "Cancelled"
        await js.resume(approve=[call.id], context=SECRET)
        await refused(js, js.repair("await tools.send()"))
        await refused(js, js.revert())
        assert (await js.run(code, id="a")).status == "error"  # only a recorded result
        async with await js.fork(effects="stage") as staged:
            await staged.run("await tools.send()", context=SECRET)
            await refused(staged, staged.commit())
        assert (await js.run("await tools.look(); 1")).value == 1


async def test_a_context_is_in_no_file_and_a_decision_needs_none(tmp_path, tools, seen):
    store = tmp_path / "runs.db"
    async with Interpreter("r", store=store, tools=tools, labels=ACME, context=SECRET) as js:
        [call] = (await js.run("await tools.look(); await tools.pay()")).pending
        assert not any(SECRET.encode() in file.read_bytes() for file in tmp_path.iterdir() if file.is_file())
    async with Runs(store) as runs:
        await runs.decide("r", approve=[call.id])
    async with Interpreter("r", store=store, tools=tools) as js:
        with pytest.raises(UsageError, match="began with a context"):
            await js.resume()
        assert (await js.resume(context="fresh")).status == "done"
    assert seen == [("look", ACME, SECRET, False), ("pay", ACME, "fresh", False)]


async def test_each_operation_has_its_own_context_and_a_tool_does_not_hand_it_on(tools, seen):
    async def nested():
        async with Interpreter(tools=tools) as inner:
            await inner.run("await tools.look()")

    async with Interpreter(tools=[*tools, nested], context="usual") as js:
        await asyncio.gather(*(js.run("await tools.look()", context=each) for each in ("a", None, "b")))
        await js.run("await tools.nested()")
    assert [context for _, _, context, _ in seen] == ["a", "usual", "b", None]


async def test_the_branch_of_an_empty_run_is_a_branch(store, tools, seen):
    async with Interpreter(store=store, tools=tools, labels=ACME) as js, await js.fork() as branch:
        await branch.run("await tools.look()")
    assert seen == [("look", ACME, None, True)]


async def test_a_run_cannot_be_opened_as_another_tenants(tmp_path):
    async with Interpreter("r", store=tmp_path / "runs.db", labels=ACME) as js:
        await js.run("let secret = 1")
    with pytest.raises(ConflictError, match="does not have the label tenant=other"):
        await Interpreter("r", store=tmp_path / "runs.db", labels={"tenant": "other"}).run("secret")
    with pytest.raises(UsageError, match="label"):
        Interpreter(labels={"tenant": 7})
