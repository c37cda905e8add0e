"""JSON Schemas as servers really publish them."""

import contextlib

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from forkpoint import values
from forkpoint.tools.described import schema_tool
from forkpoint.tools.stand_ins import shaped
from forkpoint.tools.tool import BadArguments

TEXT, WHOLE = {"type": "string"}, {"type": "integer"}
DRAFT_4 = {"$schema": "http://json-schema.org/draft-04/schema#"}


def validate(schema, args):
    return schema_tool("t", schema, None).validate(args)


def fields(**properties):
    return {"type": "object", "properties": properties}


@pytest.mark.parametrize(
    ("schema", "good", "bad"),
    [
        (TEXT | {"nullable": True}, None, 5),
        (TEXT | {"x-nullable": True, "enum": ["a"]}, None, "b"),
        ({"allOf": [WHOLE], "nullable": True}, None, "a"),
        (TEXT | {"default": None}, None, 5),
        (TEXT | {"enum": ["a", None]}, None, "b"),
        ({"type": ["string", None]}, None, 5),
        ({"type": "STRING"}, "a", 5),
        ({"multipleOf": 0.01}, 19.99, 19.995),
        ({"multipleOf": 0.1}, 0.1 + 0.2, 0.35),
        ({"multipleOf": 0.5}, 10**400, 0.2),
        ({"multipleOf": 3}, 3 * 10**20, 3 * 10**20 + 1),
        ({"minimum": 0, "exclusiveMinimum": True}, 0.5, 0),
        ({"minimum": 0, "exclusiveMinimum": False}, 0, -1),
        ({"maximum": 10, "exclusiveMaximum": True}, 9, 10),
        ({"pattern": r"^\p{L}+$"}, "größe", "a1"),
        ({"pattern": r"^(?<year>\d{4})\/\u0041$"}, "2024/A", "24/A"),
        ({"pattern": r"^\W$"}, "é", "e"),
        ({"pattern": "^..$"}, "😀", "a"),
        ({"pattern": "^(a+)+$"}, "aa", "a" * 5000 + "b"),
        ({"items": [TEXT, WHOLE]}, ["a", 1, None], [1, 1]),
        ({"items": [TEXT], "additionalItems": False}, ["a"], ["a", "b"]),
        (fields(a=TEXT | {"required": True}), {"a": "x"}, {}),
        (fields(a=TEXT) | {"required": True}, {}, {"a": 1}),
        (fields(a=WHOLE | {"default": 1}, b=TEXT) | {"required": ["a", "b"]}, {"b": ""}, {"a": 1}),
        ({"oneOf": [WHOLE, {"type": "number"}]}, 1, "a"),
        (fields(a=TEXT, b=TEXT) | {"dependencies": {"a": ["b"]}}, {"a": "", "b": ""}, {"a": ""}),
        (fields(a=TEXT, b=TEXT) | {"not": {"required": ["a", "b"]}}, {"a": ""}, {"a": "", "b": ""}),
        ({"patternProperties": {r"^\p{Lu}": WHOLE}, "additionalProperties": False}, {"É": 1}, {"e": 1}),
        (
            {"allOf": [fields(a=TEXT) | {"additionalProperties": False}, fields(b=TEXT)]},
            {"a": "", "b": ""},
            {"c": ""},
        ),
        (
            fields(kind=TEXT) | {"if": {"properties": {"kind": {"const": "n"}}}, "then": fields(n=WHOLE)},
            {"kind": "n", "n": 1},
            {"kind": "n", "n": "1"},
        ),
    ],
)
@pytest.mark.parametrize("draft", [{}, DRAFT_4, {"$schema": 7}])
def test_a_schema_of_any_draft_means_what_its_author_meant(schema, good, bad, draft):
    assert validate(fields(v=schema) | draft, {"v": good}) == {"v": good}
    with pytest.raises(BadArguments, match=r"^v"):
        validate(fields(v=schema) | draft, {"v": bad})


@pytest.mark.parametrize(
    "flawed",
    [
        {"$ref": "#/definitions/Missing"},
        {"$ref": "https://example.invalid/schema.json"},
        {"$ref": "#/properties/v"},
        {"$ref": 5},
        {"type": "any"},
        {"type": "integer", "enum": ["1", "2"]},
        {"enum": []},
        {"anyOf": []},
        {"minLength": "9", "maximum": None, "multipleOf": 0},
        {"pattern": "("},
        {"pattern": "^[^]*$"},
        {"pattern": "^(?!x).*"},
        {"not": {"$ref": "#/nowhere"}},
        {"not": {"pattern": "("}},
        {"properties": []},
        "string",
        None,
    ],
)
def test_a_flaw_costs_only_the_check_that_has_it(flawed):
    schema = fields(v=flawed, n=WHOLE)
    for value in ("text", 1, {"any": [1]}):
        assert validate(schema, {"v": value}) == {"v": value}
    with pytest.raises(BadArguments, match="n: 'x' is not"):
        validate(schema, {"v": 1, "n": "x"})


@pytest.mark.parametrize("reference", ["#/definitions/a%20b", "#it", "urn:it", "#/x/0"])
def test_every_kind_of_local_reference_is_followed(reference):
    inner = fields(dry_run={"type": "boolean"}) | {"$anchor": "it", "$id": "urn:it"}
    schema = fields(v={"$ref": reference}) | {"definitions": {"a b": inner}, "x": [inner]}
    assert validate(schema, {"v": {"dryRun": True}}) == {"v": {"dry_run": True}}


def test_the_message_for_an_optional_value_is_about_the_value():
    with pytest.raises(BadArguments, match=r"v\.n: 'x' is not of type 'integer'"):
        validate(fields(v={"anyOf": [fields(n=WHOLE), {"type": "null"}]}), {"v": {"n": "x"}})


KEYWORDS = (
    "type properties required items prefixItems additionalItems additionalProperties patternProperties $ref "
    "anyOf oneOf allOf not if then else enum const minimum maximum exclusiveMinimum multipleOf pattern "
    "format nullable dependencies minItems maxItems minLength uniqueItems contains propertyNames "
    "default $id a b"
)
WORDS = st.sampled_from(["object", "array", "string", "integer", "a", "b", "#", "#/a", "#/properties/a", "("])
LEAVES = WORDS | st.none() | st.booleans() | st.integers(-2, 3) | st.floats()


def trees(keys):
    return st.dictionaries(
        keys,
        st.recursive(LEAVES, lambda x: st.lists(x, max_size=3) | st.dictionaries(keys, x, max_size=4)),
        max_size=5,
    )


@settings(max_examples=150, derandomize=True, deadline=None, database=None)
@given(trees(st.sampled_from(KEYWORDS.split())), trees(WORDS))
def test_no_schema_crashes_the_validator_or_the_stand_in(schema, args):
    with contextlib.suppress(BadArguments):
        validate(schema, args)
    values.encode(shaped(schema, "marker"))
