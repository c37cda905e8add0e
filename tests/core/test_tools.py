import asyncio
import dataclasses
import datetime
import enum
import functools
import sys
import threading
from typing import Annotated, Literal

import pytest
from pydantic import BaseModel, Field

from forkpoint import Interpreter, Limits, UsageError, current_call, tool
from forkpoint.tools.functions import as_tool
from forkpoint.tools.toolbox import Toolbox


async def run(code, *tools, **options):
    async with Interpreter(tools=tools, **options) as js:
        return await js.run(code)


class Box(BaseModel):
    w: int


class Node(BaseModel):
    children: list["Node"] = []


class Colour(enum.Enum):
    RED = "red"


@dataclasses.dataclass
class Parcel:
    box: Box
    sent: datetime.date
    colour: Colour
    sizes: tuple[int, ...]


def pack(box: Box, on: "datetime.datetime", max_size: Annotated[int, Field(gt=0)] = 3) -> Parcel:
    return Parcel(box, on.date(), Colour.RED, (max_size,))


async def test_arguments_become_their_annotations_and_results_become_plain():
    result = await run("tools.pack({box: {w: 2}, on: new Date(0), maxSize: 9})", pack)
    assert result.value == {"box": {"w": 2}, "sent": "1970-01-01", "colour": "red", "sizes": [9]}


@pytest.mark.parametrize(
    ("args", "named"),
    [
        ('{box: {w: "x"}, on: 0}', "box.w: "),
        ("{on: 0}", "box: Field required"),
        ("{box: {w: 1}, on: 0, size: 1}", "size: no such argument"),
        ("{box: {w: 1}, on: 0, max_size: 0}", "max_size: Input should be greater than 0"),
        ("'text'", "pass one object"),
    ],
)
async def test_a_bad_argument_is_named_beside_the_signature(args, named):
    error = (await run(f"tools.pack({args})", pack)).error
    assert error.type == "TypeError"
    assert named in error.message
    assert (
        "tools.pack(args: {box: {w: number}, on: string, max_size?: number}): Promise<{box:" in error.message
    )


def test_a_recursive_schema_has_a_finite_named_type():
    def walk(root: Node, order: Literal["pre", "post"] | None = None) -> list[int]: ...

    assert Toolbox([as_tool(walk)]).signature("walk") == (
        "type Node = {children?: Node[]}\n"
        'tools.walk(args: {root: Node, order?: "pre" | "post" | null}): Promise<number[]>'
    )


async def test_every_tool_is_reached_by_its_shown_name_and_its_own():
    names = [
        "get-pet",
        "get_pet",
        "getPet",
        "3d.render",
        "delete",
        "read_file",
        "constructor",
        "__proto__",
        "größe",
    ]
    tools = [tool(name=name)(lambda name=name: name) for name in names]
    toolbox = Toolbox(map(as_tool, tools))
    assert toolbox.callee("read_file") == "tools.readFile"
    calls = [f'{toolbox.callee(name)}(), tools["{name}"]()' for name in names]
    assert (await run(f"Promise.all([{', '.join(calls)}])", *tools)).value == [n for n in names for _ in "12"]


async def test_any_callable_is_a_tool():
    class Greeter:
        async def __call__(self, who: str) -> str:
            return f"hi {who}"

    def divide(a: int, b: int = 2, /, **rest) -> list:
        return [a / b, rest]

    def scaled(n: int, by: int) -> int:
        return n * by

    tools = [tool(name="greet")(Greeter()), divide, functools.partial(scaled, by=3)]
    code = "[await tools.greet({who: 'x'}), await tools.divide({a: 1, c: 1}), await tools.scaled({n: 2})]"
    assert (await run(code, *tools)).value == ["hi x", [0.5, {"c": 1}], 6]
    assert "by: no such argument" in (await run("tools.scaled({n: 1, by: 9})", *tools)).error.message


@pytest.mark.parametrize(
    "predicate",
    [lambda amount: amount > 100, lambda args: args["amount"] > 100, lambda **args: args["amount"] > 100],
)
async def test_a_predicate_sees_validated_arguments_and_defaults(predicate):
    @tool(approval=predicate)
    def pay(to: str = "", amount: int = 500) -> int:
        return amount

    result = await run("Promise.all([{amount: 5}, {amount: '101'}, {}].map(tools.pay))", pay)
    assert [call.args for call in result.pending] == [{"amount": "101"}, {}]
    assert pay(amount=7) == 7


async def test_approval_holds_when_a_predicate_fails_or_the_tool_is_wrapped():
    @tool(approval=lambda n: 1 / n)
    def risky(n: int, extra: int = 0) -> None: ...

    for each in (risky, functools.partial(risky, extra=1)):
        assert (await run("tools.risky({n: 0})", each)).status == "paused"


@pytest.mark.parametrize(
    ("make", "message"),
    [
        (lambda: Interpreter(tools=[pack, pack]), "Two tools are named 'pack'"),
        (lambda: Interpreter(tools=[lambda: 1]), "has no name"),
        (lambda: Interpreter(tools=["pack"]), "A tool is a function"),
        (lambda: Interpreter(tools={"pack": pack}), "list of functions"),
        (lambda: tool(approval="yes"), "approval is True"),
        (lambda: tool("pack"), "name="),
        (lambda: tool(timeout=-1), "timeout must be"),
        (lambda: Limits(concurrency=0), "concurrency must be"),
        (lambda: Limits(compute_seconds=float("nan")), "compute_seconds must be"),
        (current_call, "only inside a tool"),
    ],
)
def test_a_bad_set_up_is_explained(make, message):
    with pytest.raises(UsageError, match=message):
        make()


async def test_concurrency_is_limited_and_reached_by_sync_tools_too():
    barrier, running, peaks = threading.Barrier(12), [], []

    def meet() -> None:
        running.append(1)
        peaks.append(len(running))
        barrier.wait(30)
        running.pop()

    result = await run("Promise.all(Array(36).fill().map(tools.meet))", meet, limits=Limits(concurrency=12))
    assert (result.status, max(peaks)) == ("done", 12)


async def test_results_that_are_ready_together_are_one_commit(desk):
    async with Interpreter(tools=desk.tools) as js:
        await js.run("await Promise.all([1, 2, 3].map(v => tools.echo({v})))")
        assert [moment.kind for moment in await js.history()] == ["open", "script", "calls", "results", "end"]


async def test_every_way_a_tool_can_fail_is_catchable():
    @tool(timeout=0.01)
    async def slow() -> None:
        await asyncio.sleep(60)

    def leaves() -> None:
        sys.exit(3)

    async def cancelled() -> None:
        raise asyncio.CancelledError

    def missing() -> None:
        raise KeyError("order")

    def exhausted() -> None:
        next(iter([]))

    def odd() -> dict:
        return {"rows": [1, object()]}

    tools = [slow, leaves, cancelled, missing, exhausted, odd]
    result = await run("Promise.all(Object.values(tools).map(f => f().catch(e => `${e.tool} ${e}`)))", *tools)
    assert [text[:70] for text in result.value] == [
        "cancelled ToolError: The tool ended with CancelledError().",
        "exhausted ToolError: The tool ended with StopIteration().",
        "leaves ToolError: The tool ended with SystemExit(3).",
        "missing ToolError: KeyError: 'order'",
        "odd ToolError: odd ran, but its result.rows[1] cannot be passed to a s",
        "slow TimeoutError: slow did not finish within 0.01 s. It may still tak",
    ]


@pytest.mark.parametrize("redact", [lambda name, error: f"{name} failed.", lambda name, error: 1 / 0])
async def test_a_redacted_message_is_never_stored(redact, store):
    def connect() -> None:
        raise OSError("password hunter2")

    assert (
        await run("tools.connect()", connect, store=store, redact=redact)
    ).error.message == "connect failed."
    assert b"hunter2" not in store.read_bytes()
