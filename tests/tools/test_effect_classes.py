"""`read_only`, `revert` and `stand_in`, and the values that stand in for results."""

import enum
import functools
import uuid
from datetime import date, datetime, time, timedelta
from decimal import Decimal
from typing import Annotated, Literal

import jsonschema
import pytest
from pydantic import AnyUrl, BaseModel, Field, TypeAdapter

from forkpoint import UsageError, tool, values
from forkpoint.driver.world import World
from forkpoint.tools.catalog import with_search
from forkpoint.tools.functions import as_tool
from forkpoint.tools.models import returned_schema
from forkpoint.tools.patterns import gated, reading
from forkpoint.tools.stand_ins import has_marker, shaped
from forkpoint.tools.tool import Attempt
from forkpoint.tools.toolbox import Toolbox

ATTEMPT = Attempt(1, "refund", "{}", "owner", World())


class Receipt(BaseModel):
    amount: Decimal
    on: date


def refund(order_id: int, amount: Decimal, currency: str = "EUR") -> Receipt:
    """Refunds."""
    raise AssertionError("the effect happened")


def from_function(**options):
    return as_tool(tool(**options)(refund))


def from_metadata(**options):
    from langchain_core.tools import StructuredTool

    from forkpoint.langchain.scripts.exposed import Exposed

    return Exposed(StructuredTool.from_function(refund, metadata=options)).described


def from_ptc(**options):
    from forkpoint.langchain.scripts.exposed import Exposed
    from forkpoint.langchain.scripts.wrapped import Wrapped

    return Exposed(Wrapped.of(from_function(**options))).described


def awaited(function):
    @functools.wraps(function)
    async def wrapper(*args, **kwargs):
        return function(*args, **kwargs)

    return wrapper


every_way = pytest.mark.parametrize("make", [from_function, from_metadata, from_ptc])


@every_way
@pytest.mark.parametrize("wrap", [lambda function: function, awaited])
async def test_revert_and_stand_in_get_the_tools_own_types(make, wrap):
    made = make(revert=wrap(lambda args, result: (args, result)), stand_in=wrap(lambda amount: amount * 2))
    args = {"orderId": 7, "amount": "19.99"}
    receipt = Receipt(amount=Decimal("19.99"), on=date(2020, 1, 2))
    typed = {"order_id": 7, "amount": Decimal("19.99"), "currency": "EUR"}
    assert await made.revert(args, values.decode(values.encode(receipt)), ATTEMPT) == (typed, receipt)
    assert await made.revert(args, "settled by hand", ATTEMPT) == (typed, "settled by hand")
    assert await made.stand_in(made.validate(args), ATTEMPT) == Decimal("39.98")


@every_way
@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"read_only": True, "revert": lambda args, result: None}, "cannot have a revert"),
        ({"read_only": True, "stand_in": lambda: 1}, "cannot have a stand_in"),
        ({"read_only": "no"}, "True or False"),
        ({"revert": "undo"}, "is a function"),
        ({"revert": lambda args: None}, "two arguments"),
        ({"stand_in": lambda order_id, total: 1}, "takes total, which the tool does not"),
    ],
)
def test_options_that_cannot_work_are_refused(make, options, message):
    with pytest.raises(UsageError, match=message):
        make(**options)


def test_a_contradiction_is_refused_however_it_comes_about():
    revertible = tool(revert=lambda args, result: None)(refund)
    with pytest.raises(UsageError, match="cannot have a revert"):
        tool(read_only=True)(revertible)
    with pytest.raises(UsageError, match="Narrow the pattern"):
        reading(as_tool(revertible), ["ref*"])


def test_a_read_is_safe_to_retry_even_if_it_needs_approval():
    assert not from_function(read_only=True, approval=True).once
    assert not gated(reading(as_tool(refund), ["refund"]), ["refund"]).once
    assert with_search([])[0].read_only


@pytest.mark.parametrize(
    ("options", "marks"),
    [
        ({}, "has effects"),
        ({"read_only": True}, "read-only"),
        ({"approval": True}, "has effects, needs approval"),
        ({"approval": lambda amount: amount > 5}, "has effects, may need approval"),
    ],
)
def test_a_signature_marks_effects_and_approval(options, marks):
    signature = Toolbox([from_function(**options)]).signature("refund", comments=True)
    assert signature.startswith(f"/** Refunds. [{marks}] */\n")


class Colour(enum.Enum):
    RED = "red"


class Everything(BaseModel):
    name: str
    note: str | None = None
    receipts: list[Receipt]
    price: Annotated[Decimal, Field(max_digits=5, decimal_places=2)]
    at: datetime
    clock: time
    took: timedelta
    id: uuid.UUID
    link: AnyUrl
    data: bytes
    colour: Colour
    kind: Literal["a", "b"]
    share: Annotated[float, Field(gt=0, lt=1)]
    count: Annotated[int, Field(gt=10, multiple_of=4)]
    pair: tuple[int, str]
    by_name: dict[str, int]
    children: list["Everything"]
    parent: "Everything | None"


def test_a_stand_in_is_a_valid_result_with_every_field():
    made = shaped(returned_schema(Everything), "MARK")
    assert made.keys() == Everything.model_fields.keys()
    parsed = TypeAdapter(Everything).validate_python(values.decode(values.encode(made)))
    assert (parsed.name, parsed.note, parsed.pair[1], parsed.data) == ("MARK", "MARK", "MARK", b"MARK")
    assert (len(parsed.receipts), parsed.children, parsed.parent) == (1, [], None)
    assert "MARK" in str(parsed.link)
    assert shaped(None, "MARK") == "MARK"


@pytest.mark.parametrize(
    "schema",
    [
        {"type": "integer", "maximum": -3},
        {"type": "integer", "exclusiveMinimum": 1, "exclusiveMaximum": 3},
        {"type": "number", "minimum": 0.2, "maximum": 0.3},
        {"type": "number", "minimum": 2.1, "multipleOf": 0.25},
        {"type": "string", "minLength": 20},
        {"type": "string", "pattern": "^[0-9]+$"},
        {"type": "array", "minItems": 3},
        {"type": "array", "maxItems": 0},
        {"type": "null"},
        {"allOf": [{"properties": {"a": {"const": 1}}, "required": ["a"]}, {"required": ["b"]}]},
        {"properties": {"a": {"type": "boolean"}}, "oneOf": [{"required": ["b"]}]},
    ],
)
def test_a_stand_in_keeps_within_bounds(schema):
    jsonschema.validate(shaped(schema, "MARK"), schema)


def test_a_stand_in_for_a_type_that_doubles_at_each_level_is_small():
    definitions = {str(n): {"properties": {k: {"$ref": f"#/d/{n + 1}"} for k in "ab"}} for n in range(60)}
    assert len(values.encode(shaped({"$ref": "#/d/0", "d": definitions}, "MARK"))) < 200_000


def test_a_made_up_uuid_is_recognised_and_ordinary_words_are_not():
    made_up = shaped({"type": "string", "format": "uuid"}, "marker")
    assert has_marker(made_up) and has_marker(uuid.UUID(made_up).hex.upper())
    assert not any(map(has_marker, ["an FP standard", "fp-standard", "a stand-in", "stand in 2 rows"]))
