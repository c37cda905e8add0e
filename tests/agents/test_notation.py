"""How tools are shown to a model that writes Python."""

import ast
import datetime
from decimal import Decimal
from typing import Literal

import pytest
from pydantic import BaseModel, Field

from forkpoint import Interpreter, tool
from forkpoint.tools.catalog import with_search
from forkpoint.tools.described import schema_tool
from forkpoint.tools.functions import as_tool
from forkpoint.tools.tool import Tool
from forkpoint.tools.toolbox import Toolbox


class Order(BaseModel):
    id: int = Field(description="As on\nthe invoice.")
    total: Decimal
    due: datetime.date | None = None


@tool(read_only=True)
def late_orders(status: Literal["open", "held"] = "open") -> list[Order]:
    """Orders that are late."""
    return []


@tool(approval=True)
def refund(order: int, amount: Decimal) -> Order:
    """Pays back."""


def shown(*tools):
    toolbox = Toolbox(map(as_tool, tools))
    return toolbox.signature(*toolbox.tools, comments=True, language="python")


def described(arguments, returns=None, name="f", description=""):
    return Tool(name=name, invoke=None, schemas=lambda: (arguments, returns), description=description)


def fields(**properties):
    return {"type": "object", "properties": properties, "required": list(properties)}


def test_a_shared_type_is_written_once_and_each_tool_has_its_marks():
    assert shown(late_orders, refund) == (
        "class Order(TypedDict):\n"
        "    id: int  # As on the invoice.\n"
        "    total: Decimal\n"
        "    due: NotRequired[date | None]\n\n"
        'async def late_orders(status: Literal["open", "held"] = "open") -> list[Order]:\n'
        '    """Orders that are late. [read-only]"""\n\n'
        "async def refund(order: int, amount: Decimal) -> Order:\n"
        '    """Pays back. [has effects, needs approval]"""'
    )


def test_two_types_with_one_name_are_told_apart():
    def returning(name, kind):
        return described(
            fields(), {"$ref": "#/$defs/Item", "$defs": {"Item": fields(id={"type": kind})}}, name
        )

    text = shown(returning("one", "integer"), returning("two", "string"))
    assert "class Item(TypedDict):\n    id: int" in text and "one() -> Item:" in text
    assert "class TwoItem(TypedDict):\n    id: str" in text and "two() -> TwoItem:" in text


TEXT = {"type": "string"}
LOOP = {"$defs": {"J": {"anyOf": [TEXT, {"type": "array", "items": {"$ref": "#/$defs/J"}}]}}}


@pytest.mark.parametrize(
    ("arguments", "expected"),
    [
        ({"type": "object"}, "f(**args: Any)"),
        ({"type": "object", "additionalProperties": TEXT}, "f(**args: str)"),
        (fields(**{"from": TEXT}), "f(from_: str)"),
        (fields(**{"content-type": TEXT, "to": TEXT}), "f(*, to: str, **others: Unpack[FArgs])"),
        ({"properties": {"a": TEXT, "b": TEXT}, "required": ["b"]}, "f(a: str = ..., *, b: str)"),
        (fields(child={"$ref": "#"}), "f(child: FChild)"),
        (fields(value={"$ref": "#/$defs/J"}) | LOOP, "type J = list[str | J]"),
        (fields(a={"$ref": "#/$defs/A"}) | {"$defs": {"A": {"$ref": "#/$defs/A"}}}, "f(a: Any)"),
        (fields(a={"$ref": "other.json"}, b=True), "f(a: Any, b: Any)"),
        (fields(a={"type": ["string", "null"], "format": "date"}), "f(a: date | None)"),
        (fields(a={"allOf": [fields(x=TEXT), fields(y=TEXT)]}), "    x: str\n    y: str"),
        (fields(a=fields(x=TEXT) | {"title": "None"}), "f(a: FNone)"),
    ],
)
def test_any_schema_is_shown_as_valid_python(arguments, expected):
    text = shown(described(arguments, description='Says """ and \\ and "'))
    assert expected in text
    [*_, function] = ast.parse(text.replace("type J =", "J =")).body
    assert ast.get_docstring(function).startswith('Says """ and \\ and "')


async def test_what_is_shown_is_what_a_script_can_call():
    async def own_name(args, attempt):
        return attempt.tool

    names = ["read_file", "fs.read", "a-b", "a.b", "import", "2fa"]
    tools = [schema_tool(name, {"type": "object"}, own_name) for name in names]
    callees = [Toolbox(tools).callee(name, "python") for name in names]
    assert callees[:3] == ["tools.read_file", "tools.fs_read", 'tools["a-b"]']
    assert 'Call it as tools["a-b"](...).' in shown(*tools)
    ast.parse(shown(*tools))
    async with Interpreter(language="python", tools=tools) as py:
        assert (await py.run(f"[{', '.join(f'await {each}()' for each in callees)}]")).value == names


async def test_errors_and_search_results_are_in_the_language_of_the_script():
    tools = with_search([as_tool(late_orders), as_tool(refund)])
    async with Interpreter(language="python", tools=tools) as py:
        bad = await py.run("await tools.late_orders(status=1)")
        assert "async def late_orders(status: Literal[" in bad.error.message
        assert "Did you mean tools.late_orders?" in (await py.run("await tools.late_order()")).error.message
        assert "late_orders, refund, search_tools." in (await py.run("await tools.zzz()")).error.message
        [found] = (await py.run("await tools.search_tools('refund')")).value
        assert "async def refund(order: int, amount: Decimal) -> Order:" in found["signature"]
    async with Interpreter(tools=tools) as js:
        [found] = (await js.run("await tools.searchTools({query: 'refund'})")).value
        assert "tools.refund(args: {order: number" in found["signature"]
