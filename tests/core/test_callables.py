"""Tools that are not plain functions with plain annotations."""

import functools
import itertools
import typing
from collections.abc import Iterable
from dataclasses import dataclass
from datetime import date

import pytest

from forkpoint import Interpreter, UsageError, tool, values
from forkpoint.tools import functions
from forkpoint.tools.functions import as_tool


async def run(code, *tools):
    async with Interpreter(tools=tools) as js:
        return await js.run(code)


@tool(approval=True, timeout=7)
def pay(amount: int, account: str = "own") -> str:
    """Pays."""
    return account


class Payer:
    __name__ = "pay"

    @tool(approval=True, timeout=7)
    def __call__(self, amount: int) -> None: ...


@pytest.mark.parametrize(
    "wrapped",
    [
        tool(name="pay")(pay),
        tool(pay),
        tool(once=True)(functools.partial(pay, account="a")),
        Payer(),
        tool(name="pay")(Payer()),
    ],
)
async def test_wrapping_a_tool_again_keeps_its_options(wrapped):
    assert (await run("await tools.pay({amount: 1})", wrapped)).status == "paused"
    assert (as_tool(wrapped).once, as_tool(wrapped).timeout) == (True, 7)


async def test_a_script_cannot_override_what_a_renamed_partial_fixes():
    fixed = tool(name="send")(functools.partial(pay, account="a"))
    result = await run("await tools.send({amount: 1, account: 'mine'})", fixed)
    assert "account: no such argument" in result.error.message
    assert as_tool(fixed).description == "Pays."


def test_a_decorated_callable_still_needs_a_name():
    with pytest.raises(UsageError, match="has no name"):
        as_tool(tool(timeout=1)(functools.partial(lambda: 1)))


@pytest.mark.parametrize(
    "predicate", [lambda account: account == "a", lambda amount, over=5: amount > over, lambda: True]
)
async def test_a_predicate_sees_fixed_arguments_and_keeps_its_own_defaults(predicate):
    def send(amount: int, account: str): ...

    gated = functools.partial(tool(approval=predicate)(send), account="a")
    assert (await run("await tools.send({amount: 9})", gated)).status == "paused"


@dataclass
class Visit:
    day: "date"


class Calendar:
    def __call__(self, day: "date"):
        return day.year


async def test_classes_and_callable_objects_resolve_quoted_annotations():
    code = "[await tools.year({day: '2020-01-02'}), await tools.Visit({day: 'soon'}).catch(e => e.name)]"
    assert (await run(code, tool(name="year")(Calendar()), Visit)).value == [2020, "TypeError"]


class Tree(typing.TypedDict):
    day: date
    children: typing.NotRequired[list["Tree"]]


async def test_a_typed_dict_from_the_standard_library():
    def year(tree: Tree | None):
        return tree["children"][0]["day"].year

    call = "await tools.year({tree: {day: '2020-01-02', children: [%s]}})"
    assert (await run(call % "{day: '2021-01-02'}", year)).value == 2021
    assert "tree.children[0].day: Field required" in (await run(call % "{}", year)).error.message


class Reader(typing.Protocol):
    def read(self): ...


@pytest.mark.parametrize("annotation", ["the path to read", "typing.Missing", "Missing", Reader])
async def test_an_annotation_that_cannot_be_checked_spoils_no_other(annotation):
    def add(odd, n):
        return n + odd

    add.__annotations__ = {"odd": annotation, "n": int, "return": annotation}
    assert (await run("await tools.add({odd: 1, n: '2'})", add)).value == 3
    assert "n: number" in (await run("await tools.add({})", add)).error.message


async def test_an_iterable_is_checked_at_once_and_not_used_up_by_a_predicate():
    @tool(approval=lambda amounts: sum(amounts) > 100)
    def total(amounts: Iterable[int]):
        return sum(amounts)

    assert (await run("await tools.total({amounts: [1, 2]})", total)).value == 3
    assert (await run("await tools.total({amounts: ['x']})", total)).error.type == "TypeError"


async def test_what_a_tool_yields_is_a_list(monkeypatch):
    def numbers(n: int | None):
        yield from itertools.islice(itertools.count(), n)

    async def later(n: int | None):
        for number in numbers(n):
            yield number

    monkeypatch.setattr(functions, "_MAX_ITEMS", 5)
    for each in (numbers, later):
        assert (await run("await tools.f({n: 2})", tool(name="f")(each))).value == [0, 1]
        assert "more than 5 items" in str(await run("await tools.f({n: null})", tool(name="f")(each)))


def test_a_langchain_tool_is_named_as_one():
    langchain_tools = pytest.importorskip("langchain_core.tools")
    with pytest.raises(UsageError, match="pay is a LangChain tool"):
        Interpreter(tools=[langchain_tools.tool(pay)])


@pytest.mark.parametrize("item", ["x" * 2**20, {"x" * 2**20: 1}])
def test_a_value_that_repeats_one_text_is_refused_before_it_is_written_out(item, monkeypatch):
    monkeypatch.setattr(values, "dump_json", lambda _: pytest.fail("it was written out"))
    with pytest.raises(UsageError, match="larger than the limit"):
        values.encode([item] * 100)


async def test_pending_arguments_are_always_a_dict(desk):
    assert (await run("await tools.gated(null)", *desk.tools)).pending[0].args == {}
