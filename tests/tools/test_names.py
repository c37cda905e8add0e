"""The names in arguments, for a function, a JSON Schema and a LangChain tool alike."""

import dataclasses
from typing import Annotated, Any, Literal, NotRequired, TypedDict

import pytest
from pydantic import AliasChoices, AliasPath, BaseModel, ConfigDict, Field

from forkpoint.tools import names
from forkpoint.tools.described import schema_tool
from forkpoint.tools.functions import as_tool
from forkpoint.tools.tool import BadArguments
from tests.tools.test_schemas import TEXT, fields, validate


class Model(BaseModel):
    dry_run: bool = False
    inner: "Model | None" = None


@dataclasses.dataclass
class Data:
    dry_run: bool = False


class Typed(TypedDict):
    dry_run: NotRequired[bool]


class Open(BaseModel, extra="allow"):
    dry_run: bool = False


class Card(BaseModel):
    kind: Literal["card"]
    last_digits: str = ""


class Bank(BaseModel):
    kind: Literal["bank"]
    sort_code: str = ""


def purge(
    dry_run: bool = False,
    pageSize: int = 1,
    model: Model | None = None,
    data: Data | None = None,
    rows: list[Model] = (),
    pair: tuple[int, Data] | None = None,
    by_id: dict[str, Model] | None = None,
    free: dict[str, Any] | None = None,
    anything: Any = None,
    open: Open | None = None,
    either: Card | Bank | None = None,
    tagged: Annotated[Card | Bank, Field(discriminator="kind")] | None = None,
) -> None:
    """Purges."""


def from_langchain(function):
    from langchain_core.tools import tool

    from forkpoint.langchain.scripts.exposed import Exposed

    return Exposed(tool(function)).described


def from_schema(function):
    schema = as_tool(function).schemas()[0]
    for each in (schema, *schema["$defs"].values()):  # as most servers publish it
        if each.get("additionalProperties") is False:
            del each["additionalProperties"]
    return schema_tool("t", schema, None)


@pytest.fixture(scope="module", params=[as_tool, from_schema, from_langchain])
def made(request):
    return request.param(purge)


@pytest.mark.parametrize(
    ("given", "own"),
    [
        ({"dryRun": True, "page_size": 2}, {"dry_run": True, "pageSize": 2}),
        ({"dry-run": True, "byID": {}}, {"dry_run": True, "by_id": {}}),
        ({"model": {"inner": {"dryRun": True}}}, {"model": {"inner": {"dry_run": True}}}),
        ({"data": {"dryRun": True}}, {"data": {"dry_run": True}}),
        ({"rows": [{}, {"dryRun": True}]}, {"rows": [{}, {"dry_run": True}]}),
        ({"pair": [1, {"dryRun": True}]}, {"pair": [1, {"dry_run": True}]}),
        ({"byId": {"aKey": {"dryRun": True}}}, {"by_id": {"aKey": {"dry_run": True}}}),
        ({"free": {"dryRun": {"a_b": 1}}, "anything": [{"dryRun": 1}]}, None),
        ({"open": {"dryRun": True, "moreOf": 1}}, {"open": {"dry_run": True, "moreOf": 1}}),
        ({"either": {"kind": "bank", "sortCode": "1"}}, {"either": {"kind": "bank", "sort_code": "1"}}),
        ({"tagged": {"kind": "bank", "sortCode": "1"}}, {"tagged": {"kind": "bank", "sort_code": "1"}}),
    ],
)
def test_the_other_case_is_converted_wherever_a_field_is_meant(made, given, own):
    own = own or given
    assert made.own_names(given) == own == made.own_names(own)
    assert made.validate(given) == made.validate(own)


@pytest.mark.parametrize(
    ("given", "message"),
    [
        ({"dryRn": True}, r"dryRn: no such argument \(did you mean dry_run\?\)"),
        ({"dryRun": True, "dry_run": False}, "dryRun: it is another spelling of dry_run"),
        ({"dryRun": True, "DryRun": False}, "DryRun: it is another spelling of dry_run"),
        ({"model": {"inner": {"dry": True}}}, "model.inner.dry: no such"),
        ({"data": {"dry": True}}, "data.dry: no such"),
        ({"rows": [{}, {"dry": True}]}, r"rows\[1\].dry: no such"),
        ({"by_id": {"a": {"dry": True}}}, "by_id.a.dry: no such"),
        ({"either": {"kind": "card", "sort_code": "1"}}, "either.sort_code: no such"),
        ({"pageSize": "many"}, "pageSize: "),
    ],
)
def test_an_unknown_name_is_refused_at_any_depth(made, given, message):
    with pytest.raises(BadArguments, match=message):
        made.validate(given)


@pytest.mark.parametrize("inner", [Typed, Data, Model])
def test_a_function_that_takes_any_keyword_invites_none_further_down(inner):
    def f(options: inner, **rest): ...

    assert as_tool(f).own_names({"options": {"dryRun": True}, "aB": 1}) == {
        "options": {"dry_run": True},
        "aB": 1,
    }
    with pytest.raises(BadArguments, match=r"options\.dry: no such"):
        as_tool(f).validate({"options": {"dry": True}})


class Mail(BaseModel):
    model_config = ConfigDict(populate_by_name=True)
    sender: str = Field("", alias="from")
    to: str = Field("", validation_alias=AliasChoices("to", "recipient", AliasPath("people", 0)))


@pytest.mark.parametrize("make", [as_tool, from_langchain])
@pytest.mark.parametrize("mail", [{"from": "a"}, {"sender": "a"}, {"recipient": "a"}, {"people": ["a"]}])
def test_every_name_that_pydantic_accepts_is_known(make, mail):
    def send(mail: Mail):
        """Sends."""

    assert make(send).own_names({"mail": mail}) == {"mail": mail}


@pytest.mark.parametrize(
    "schema",
    [
        {},
        {"type": "object"},
        fields(a=TEXT) | {"additionalProperties": True},
        fields(a=TEXT) | {"additionalProperties": TEXT},
        fields(a=TEXT) | {"unevaluatedProperties": True},
        fields(a=TEXT) | {"patternProperties": {"^ex": {}}},
        fields(a=TEXT) | {"required": ["extra"]},
        fields(a=TEXT) | {"allOf": [{"$ref": "other.json"}]},
        fields(a=TEXT) | {"anyOf": [{"properties": {"extra": TEXT}}, {"required": ["a"]}]},
        {"anyOf": [{"properties": {"extra": TEXT}}, {"properties": {"a": TEXT}}]},
    ],
)
def test_a_schema_can_invite_extra_fields(schema):
    assert validate(schema, {"a": "", "extra": ""}) == {"a": "", "extra": ""}


def test_no_fields_is_no_arguments_at_the_top_and_a_free_form_dict_below():
    assert validate(fields(v=fields()), {"v": {"any": 1}}) == {"v": {"any": 1}}
    with pytest.raises(BadArguments, match="dryRun: no such"):
        validate(fields(), {"dryRun": True})


def test_data_is_not_mistaken_for_a_field():
    document = {"_id": "1", "ID": "2"}
    assert validate(fields(id=TEXT) | {"additionalProperties": True}, document) == document


def test_a_recursive_union_is_read_once_at_each_level(monkeypatch):
    node = {"anyOf": [fields(next_one={"$ref": "#"}, **{name: TEXT}) for name in "abc"]}
    value, reads, read = {}, [], names.Names._object
    for _ in range(30):
        value = {"nextOne": value}
    monkeypatch.setattr(names.Names, "_object", lambda *args: reads.append(1) or read(*args))
    assert "nextOne" not in str(schema_tool("t", node, None).own_names(value))
    assert len(reads) < 30 * 10
