"""Tools made from a schema, external tools, questions, and events. tests/suite has them on every host."""

import asyncio

import pytest

from forkpoint import ConflictError, Interpreter, Runs, UsageError, current_call, tool
from forkpoint.agents import ScriptTool

SCHEMA = {"type": "object", "properties": {"n": {"type": "integer"}}, "required": ["n"]}


@tool(external=True, revert=lambda args, result: None)
def print_page(page_number: int) -> str: ...


async def test_a_schema_tool_has_the_options_of_any_other():
    made = tool(
        name="pay", schema=SCHEMA, returns={"type": "string"}, description="Pays.", approval=lambda n: n > 5
    )
    pay = made(lambda args: f"paid {args['n']}")
    instructions = ScriptTool(tools=[pay]).instructions
    assert "Pays." in instructions and "Promise<string>" in instructions
    async with Interpreter(tools=[pay]) as js:
        assert (await js.run("await tools.pay({n: 1})")).value == "paid 1"
        assert (await js.run("await tools.pay({n: 'x'})")).error.type == "TypeError"
        assert (await js.run("await tools.pay({n: 9})")).pending[0].reason == "approval"


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"schema": "{}"}, "a JSON Schema, as a dict"),
        ({"schema": SCHEMA}, "one dict"),
        ({"external": "yes"}, "True or False"),
        ({"external": True, "timeout": 1}, "cannot have a timeout"),
    ],
)
def test_options_that_cannot_work_are_refused(options, message):
    with pytest.raises(UsageError, match=message):
        Interpreter(tools=[tool(name="t", **options)(lambda a, b: None)])


async def test_an_external_call_is_an_effect_like_any_other():
    code = "await tools.printPage({pageNumber: 1})"
    async with Interpreter(tools=[print_page]) as js:
        assert [call.tool for call in (await js.preview(code)).calls] == ["print_page"]
        [call] = (await js.run(f"{code}; oops")).pending
        assert call.args == {"page_number": 1}
        failed = await js.resume(results={call.id: "printed"})
        assert "These effects happened: print_page (1)." in failed.notes[0]
        assert (await js.repair(code)).value == "printed"
        assert (await js.revert()).value["reverted"] == [call.id]

        await js.run(code)
        assert "may have taken effect: print_page" in str(await js.cancel())
        [call] = (await js.run(code)).pending
        assert (await js.resume(reject=[call.id])).notes == ["Rejected, and not run: print_page (1)."]


async def test_an_external_call_is_approved_before_the_application_gets_it():
    async with Interpreter(tools=[tool(approval=True)(print_page)]) as js:
        [call] = (await js.run("await tools.printPage({pageNumber: 1})")).pending
        assert call.reason == "approval"
        assert (await js.resume(approve=[call.id])).pending[0].reason == "external"


async def answered(js, code, *answers):
    result = await js.run(code)
    for answer in answers:
        result = await js.resume(results={result.pending[0].id: answer})
    return result


async def test_an_answer_is_not_given_again_to_a_tool_that_has_moved_on():
    def collect() -> list:
        call = current_call()
        found = call.state.setdefault("found", [])
        while len(found) < 3:
            try:
                found.append(call.ask("Next?"))
            except Exception:
                found.append("swallowed")
        return found

    async with Interpreter(tools=[collect]) as js:
        result = await answered(js, "await tools.collect()", "a", None, b"c")
        assert result.value == ["a", None, b"c"]
        assert result.calls[0].decision == "answer"


async def test_a_call_that_a_repair_makes_again_has_the_state_of_its_last_question():
    held = []

    def book() -> str:
        call = current_call()
        if "hold" not in call.state:
            held.append(call.state.setdefault("hold", "H1"))
        if (seat := call.ask("Which seat?")) != "aisle":
            raise ValueError("That seat is taken.")
        return f"{call.state['hold']}, {seat}"

    async with Interpreter(tools=[book]) as js:
        result = await answered(js, "await tools.book()", "window")
        for seat in ("middle", "aisle"):
            assert result.status == "error"
            [asked] = (await js.repair("await tools.book()")).pending
            result = await js.resume(results={asked.id: seat})
        assert (result.value, held) == ("H1, aisle", ["H1"])


async def test_questions_from_a_task_group_are_asked_in_turn():
    async def both() -> list:
        async def ask(question):
            return current_call().ask(question)

        async with asyncio.TaskGroup() as group:
            tasks = [group.create_task(ask(each)) for each in "xy"]
        return [task.result() for task in tasks]

    async with Interpreter(tools=[both]) as js:
        assert (await answered(js, "await tools.both()", 1, 2)).value == [1, 2]


async def test_a_question_can_be_rejected_but_not_approved():
    def confirm(fit: bool = True) -> str:
        return current_call().ask("Sure?" if fit else object())

    async with Interpreter(tools=[confirm]) as js:
        [call] = (await js.run("await tools.confirm()")).pending
        with pytest.raises(ConflictError, match="asks a question"):
            await js.resume(approve=[call.id])
        with pytest.raises(ConflictError, match=f"Waiting for a decision: {call.id}"):
            await js.resume(results={"1": "yes"})
        error = (await js.resume(reject={call.id: "later"})).error
        assert (error.type, error.message) == ("RejectedError", "The question was rejected: later")
        assert "cannot be stored" in (await js.run("await tools.confirm({fit: false})")).error.message


async def test_a_stand_in_cannot_ask():
    @tool(stand_in=lambda: current_call().ask("Sure?"))
    def send() -> str: ...

    async with Interpreter(tools=[send]) as js:
        assert "cannot ask a question" in (await js.preview("await tools.send()")).notes[0]


class Nested:
    def __init__(self, store):
        self.paid, self.block = [], None

        @tool(approval=True)
        def pay(n: int) -> int:
            self.paid.append(n)
            return n

        self.scripts = ScriptTool(tools=[pay], store=store)

        @tool(once=False)
        async def delegate() -> list:
            code = "[await tools.pay({n: 1}), await tools.pay({n: 1})]"
            try:
                return (await self.scripts.call({"code": code}, session=current_call())).value
            finally:
                if self.block:
                    self.block.set()
                    await asyncio.Event().wait()

        self.tools = [delegate]


async def test_an_approval_that_a_crash_cut_off_does_not_approve_the_next_call(tmp_path):
    nested = Nested(tmp_path / "runs.db")
    options = {"store": tmp_path / "runs.db", "tools": nested.tools, "labels": {"tenant": "acme"}}
    async with nested.scripts, Interpreter("outer", **options) as js:
        [first] = (await js.run("await tools.delegate()")).pending
        nested.block = asyncio.Event()
        resuming = asyncio.create_task(js.resume(approve=[first.id], by="ann"))
        await nested.block.wait()
        resuming.cancel()
        await asyncio.wait([resuming])
        nested.block = None

        [second] = (await js.resume()).pending
        assert (nested.paid, second.tool) == ([1], "pay")
        [third] = (await js.resume(edit={second.id: {"n": "many"}})).pending  # the nested run refuses it
        result = await js.resume(approve=[third.id], by="bob")
        assert result.value == nested.paid == [1, 1]
        inner = await nested.scripts.calls(session=result.calls[0].idempotency_key)
        assert [call.decided_by for call in inner] == ["ann", "bob"]
    async with Runs(tmp_path / "runs.db") as runs:
        assert len(await runs.list(labels={"tenant": "acme"})) == 2


async def test_a_retry_that_a_crash_cut_off_is_not_passed_down_again(tmp_path):
    started = asyncio.Queue()

    @tool(once=True)
    async def pay() -> None:
        started.put_nowait(None)
        await asyncio.Future()

    async def delegate() -> None:
        async with Interpreter(current_call(), store=tmp_path / "runs.db", tools=[pay]) as nested:
            await nested.run("await tools.pay()")

    async def crash_while_paying(step):
        task = asyncio.create_task(step)
        await started.get()
        task.cancel()
        await asyncio.wait([task])

    async with Interpreter(store=tmp_path / "runs.db", tools=[delegate]) as js:
        await crash_while_paying(js.run("await tools.delegate()"))
        [first] = (await js.resume()).pending
        await crash_while_paying(js.resume(retry=[first.id]))
        [second] = (await asyncio.wait_for(js.resume(), 20)).pending
        assert (second.tool, second.reason, started.empty()) == ("pay", "uncertain", True)
        assert (await js.resume(results={second.id: None})).status == "done"


async def test_a_nested_session_that_was_lost_does_not_start_again(tmp_path):
    before, after = Nested(None), Nested(None)
    async with before.scripts, Interpreter("outer", store=tmp_path / "runs.db", tools=before.tools) as js:
        [call] = (await js.run("await tools.delegate()")).pending
    async with after.scripts, Interpreter("outer", store=tmp_path / "runs.db", tools=after.tools) as js:
        assert "is not in this store" in (await js.resume(approve=[call.id])).error.message
    assert before.paid == after.paid == []


async def test_events_tell_of_each_call_once_and_in_order(tmp_path):
    events = []

    @tool(approval=True)
    def pay(n: int) -> int:
        assert events[-1].kind == "start"
        return 10 // n

    def opened():
        return ScriptTool(tools=[pay], store=tmp_path / "runs.db", on_call=events.append)

    code = "await tools.pay({n: 5}); await tools.pay({n: 0}).catch(() => 0); await tools.pay({n: 1})"
    async with opened() as scripts:
        await scripts.call({"code": code, "preview": True}, session="s")
        await scripts.call({"code": code}, session="s")
    for id in "12":
        async with opened() as scripts:
            await scripts.resume(session="s", approve=[id])
    async with opened() as scripts:
        await scripts.cancel(session="s")
    assert (
        " ".join(f"{each.kind}{each.id}" for each in events)
        == "wait1 start1 end1 wait2 start2 end2 wait3 end3"
    )
    assert {(each.run, each.tool) for each in events} == {("s", "pay")}
    assert (events[2].args, events[2].result, events[2].error) == ({"n": 5}, 2, None)
    assert "by zero" in events[5].error and "ended before" in events[7].error


async def test_a_listener_that_fails_costs_the_script_nothing(caplog):
    async with Interpreter(tools=[tool(name="one")(lambda: 1)], on_call=lambda event: 1 / 0) as js:
        assert (await js.run("await tools.one()")).value == 1
    assert "on_call failed" in caplog.text
    with pytest.raises(UsageError, match="sync function"):
        Interpreter(on_call=asyncio.sleep)


async def test_no_plan_or_staged_branch_lets_a_tool_that_has_asked_go_on():
    done = []

    def confirm() -> str:
        done.append(current_call().ask("Sure?"))
        return "sent"

    async with Interpreter(tools=[confirm]) as js:
        [asked] = (await js.run("await tools.confirm()")).pending
        plan = await js.preview()
        assert plan.calls == [] and f"waits at call {asked.id}" in plan.notes[0]
        async with await js.fork(effects="stage") as branch:
            assert (await branch.resume(results={asked.id: "staged"})).status == "done"
            assert done == []
            [again] = (await branch.commit()).pending
            assert (await branch.resume(results={again.id: "real"})).value == "sent"
    assert done == ["real"]
