"""What a signature says besides types, and schemas that are odd or large."""

import ast
import enum
from decimal import Decimal
from typing import Annotated

import pytest
from pydantic import BaseModel, Field, SecretStr

from forkpoint import Interpreter, tool
from forkpoint.tools.functions import as_tool
from forkpoint.tools.signatures import signature
from forkpoint.tools.toolbox import Toolbox

TEXT = {"type": "string"}
BOTH = pytest.mark.parametrize("language", ["javascript", "python"])


class Invoice(BaseModel):
    total: Decimal = Field(description="With tax.")


class Speed(enum.Enum):
    SLOW = "slow"
    FAST = "fast"


@tool(approval=True)
def bill(note: Annotated[str, Field(max_length=80)], amount: Decimal, limit: int = 500) -> Invoice:
    """Bills."""


def shown(*functions, language="javascript"):
    toolbox = Toolbox(map(as_tool, functions))
    return toolbox.signature(*toolbox.tools, comments=True, language=language)


def of(arguments, returns=None, language="javascript"):
    return signature("f", arguments, returns, comments=True, language=language)


def field(schema, language="javascript"):
    return of({"properties": {"a": schema}, "required": ["a"]}, language=language)


def test_defaults_limits_results_decimals_and_approval():
    assert shown(bill) == (
        "/** Bills. [has effects, needs approval] */\n"
        "tools.bill(args: {/** maxLength 80 */ note: string, "
        "/** a decimal number */ amount: number | string, /** Integer. default 500 */ limit?: number}): "
        "Promise<{/** With tax. (a decimal number as text: convert it to compute) */ total: string}>"
    )
    assert shown(bill, language="python") == (
        "class Invoice(TypedDict):\n    total: Decimal  # With tax.\n\n"
        "async def bill(note: str, amount: Decimal, limit: int = 500) -> Invoice:\n"
        '    """Bills. [has effects, needs approval]\n    note: maxLength 80"""'
    )


def test_a_bare_result_has_its_remark_too():
    def prices() -> dict[str, list[Decimal]]: ...

    assert "Promise</** each value: each item: a decimal number as text" in shown(prices)
    assert "Returns: In cents. (minimum 1)" in of(
        {}, {"type": "integer", "description": "In cents.", "minimum": 1}, "python"
    )


@BOTH
def test_only_plain_defaults_are_shown(language):
    secret = SecretStr("hush")

    def f(speed: Speed = Speed.FAST, fee: Decimal = Decimal("0.25"), key: SecretStr = secret, db=...): ...

    text = shown(f, language=language)
    assert 'default "0.25"' in text and ('default "fast"' in text or '= "fast"' in text)
    assert "hush" not in text and "Ellipsis" not in text


def test_a_type_of_several_tools_is_written_once():
    def last() -> Invoice: ...

    text = shown(bill, last)
    assert text.count("With tax.") == 1 and text.count("Promise<Invoice>") == 2


PAYMENT = {
    "properties": {"amount": {"type": "number"}},
    "required": ["amount"],
    "oneOf": [
        {"properties": {"card": TEXT}, "required": ["card"]},
        {"properties": {"iban": TEXT}, "required": ["iban"]},
    ],
}


def test_fields_beside_one_of():
    assert of(PAYMENT) == "f(args: {amount: number} & ({card: string} | {iban: string})): Promise<unknown>"
    assert of(PAYMENT, language="python") == (
        "@overload\nasync def f(*, amount: float, card: str) -> Any: ...\n"
        "@overload\nasync def f(*, amount: float, iban: str) -> Any: ..."
    )


async def test_python_parameters_that_are_shown_by_position_are_taken_so():
    schema = {"allOf": [{"allOf": [{"properties": {"a": TEXT}}]}, {"properties": {"b": TEXT}}]}
    schema["properties"] = {"own": TEXT}
    echo = tool(name="f", schema=schema)(lambda args: args)
    assert "f(own: str = ..., *, a: str = ..., b: str = ...)" in shown(echo, language="python")
    async with Interpreter(tools=[echo], language="python") as py:
        assert (await py.run("await tools.f('x', a='y')")).value == {"own": "x", "a": "y"}


@pytest.mark.parametrize(
    ("schema", "typescript", "python"),
    [
        ({"type": "string", "nullable": True}, "a: string | null", "a: str | None"),
        ({"anyOf": [{"not": {}}, TEXT]}, "a: string}", "a: str)"),
        ({"type": "array", "items": [TEXT, {"type": "number"}], "additionalItems": False, "minItems": 2},
         "a: [string, number]", "in this order: [str, float]"),
        ({"enum": [0.5, 1.5]}, "a: 0.5 | 1.5", "one of [0.5, 1.5]"),
        ({"oneOf": [{"const": 1, "description": "Low."}, {"const": 2, "description": "High."}]},
         "1: Low., 2: High.", "1: Low., 2: High."),
        ({"properties": {"x": TEXT}, "additionalProperties": {"type": "number"}},
         "[key: string]: number | string | undefined", "(TypedDict, extra_items=float)"),
        ({"patternProperties": {"^x-": TEXT}}, '["^x-"] */ a: Record<string, string>', "a: dict[str, str]"),
        ({"properties": {"x": TEXT, "y": TEXT}, "oneOf": [{"required": ["x"]}, {"required": ["y"]}]},
         'only one of ["x", "y"]', 'only one of ["x", "y"]'),
        ({"properties": {"x": TEXT}, "if": {"required": ["x"]}, "then": {"properties": {"y": TEXT}}},
         'if {"required": ["x"]}, then', "y: NotRequired[str]"),
        ({"properties": {"x": TEXT}, "dependentRequired": {"x": ["y"]}},
         'dependentRequired {"x": ["y"]}', "y: NotRequired[Any]"),
        ({"type": "string", "not": {"const": "root"}}, 'not {"const": "root"}', 'not {"const": "root"}'),
        ({"type": "integer", "minimum": -(2**53 - 1), "maximum": 2**53 - 1}, "{a: number}", "Any: ..."),
        ({"type": "string", "default": "x", "deprecated": True}, 'Deprecated. (default "x")', "a: str)"),
        ({"type": "string", "format": "email"}, "format email", "format email"),
        ({"type": "string", "description": "Ends */ \u2028 here"}, "/** Ends * / here */", "a: Ends */ here"),
    ],
)  # fmt: skip
def test_each_keyword_is_shown(schema, typescript, python):
    assert typescript in field(schema)
    assert python in field(schema, "python")
    ast.parse(field(schema, "python"))


@BOTH
@pytest.mark.parametrize("reference", ["#/definitions/A", "#a", "#/properties/b/anyOf/0", "#/x/a%20b"])
def test_every_kind_of_reference_is_followed(reference, language):
    target = {"$anchor": "a", "enum": ["found"]}
    schema = {"properties": {"a": {"$ref": reference}, "b": {"anyOf": [target]}}}
    schema |= {"definitions": {"A": target}, "x": {"a b": target}}
    assert of(schema, language=language).count('"found"') == 2


def chain(count, link):
    links = {str(n): link({"$ref": f"#/$defs/{n + 1}"}) for n in range(count)}
    return {"properties": {"a": {"$ref": "#/$defs/0"}}, "$defs": links | {str(count): TEXT}}


@BOTH
@pytest.mark.parametrize(
    "schema",
    [
        chain(40, lambda inner: {"properties": {"left": inner, "right": inner}}),
        chain(40, lambda inner: {"allOf": [inner, inner], "anyOf": [inner, inner]}),
        chain(40, lambda inner: {"properties": {"x": inner}, "additionalProperties": TEXT}),
        chain(
            40,
            lambda inner: {"properties": {"x": inner}, "anyOf": [{"required": ["x"]}, {"required": ["y"]}]},
        ),
        chain(40, lambda inner: {"anyOf": [{"items": inner}, {"additionalProperties": inner}]}),
        chain(600, lambda inner: {"items": inner}),
        chain(1500, lambda inner: inner),
        {"allOf": [{"oneOf": [{"required": [f"a{n}"]}, {"required": [f"b{n}"]}]} for n in range(30)]},
        {"type": 5, "properties": {"a": 5, "b": {"enum": 1, "title": 2, "oneOf": {}}}, "required": "a"},
    ],
)
def test_a_schema_that_would_multiply_out_endlessly_stays_in_proportion(schema, language):
    assert len(of(schema, schema, language)) < 150_000
