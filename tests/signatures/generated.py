"""Seeded schemas, each with values that fit it and values that do not. `jsonschema` says which."""

import copy
import itertools
import random
from typing import NamedTuple

from jsonschema import Draft202012Validator

SCALARS = {"string": "abc", "integer": 3, "number": 2.5, "boolean": True}
ODD_NAMES = ["content-type", "a b", 'say "*/"', "größe", "2nd"]
WRONG = ["wrong", 7, None, ["wrong"]]


class Case(NamedTuple):
    schema: dict
    fitting: list
    misfits: list
    words: list
    """Descriptions, limits and defaults, each of which a signature must show."""


def cases(count, *, for_mypy):
    """For mypy there are no tuples, which are lists in a script, and no `extra_items`, which it lacks."""
    return [Maker(random.Random(seed), for_mypy).case() for seed in range(count)]


class Maker:
    """Each method returns a schema, and a function that makes a value for it, given how deep it may go."""

    def __init__(self, rng, for_mypy):
        self.rng, self.for_mypy, self.numbers = rng, for_mypy, itertools.count(1000)
        self.definitions, self.words = {}, []
        self.closed = []
        """The places where a field that the schema does not name is refused, as `Names` refuses it."""

    def case(self):
        schema, make = self.rng.choice([self.plain, self.beside, self.either_field, self.extended])(3)
        schema["$defs"] = {name: each for name, (each, _) in self.definitions.items()}
        shown = copy.deepcopy(schema)
        for each in self.closed:
            each["unevaluatedProperties"] = False
        lax, strict = Draft202012Validator(shown), Draft202012Validator(schema)
        made = [make(3) for _ in range(4)]
        flawed = [self.flawed(each) for each in made * 3]
        misfits = [each for each in flawed if not lax.is_valid(each)]
        return Case(shown, [each for each in made + flawed if strict.is_valid(each)], misfits, self.words)

    def flawed(self, value, is_root=True):
        """With one change somewhere: a field is left out, or a value is replaced."""
        keys = (
            list(value) if isinstance(value, dict) else range(len(value)) if isinstance(value, list) else []
        )
        if not keys or (not is_root and self.rng.random() < 0.25):
            return value if is_root else self.rng.choice(WRONG)
        value, key = copy.copy(value), self.rng.choice(keys)
        if self.rng.random() < 0.3:
            del value[key]
        else:
            value[key] = 7 if key == "extra" else self.flawed(value[key], is_root=False)
        return value

    def anything(self, depth):
        kinds = [self.scalar, self.scalar, self.choice]
        if depth > 0:
            kinds += [self.array, self.record, self.plain, self.beside, self.either_field, self.extended]
            kinds += [
                self.union,
                self.reference,
                self.reference,
                self.narrowed,
                *[self.tuple] * (not self.for_mypy),
            ]
        return self.rng.choice(kinds)(depth - 1)

    def word(self, text):
        self.words.append(text.format(next(self.numbers)))
        return self.words[-1]

    def scalar(self, depth):
        kind = self.rng.choice(list(SCALARS))
        schema = {"type": self.rng.choice([kind, kind, [kind, "null"]])}
        if kind != "boolean" and self.rng.random() < 0.4:
            limit = "maxLength" if kind == "string" else "maximum"
            schema[limit] = int(self.word(limit + " {}").split()[1])
        return (
            schema,
            lambda _: self.rng.choice([SCALARS[kind], None]) if "null" in schema["type"] else SCALARS[kind],
        )

    def choice(self, depth):
        choices = self.rng.sample(["red", "a | b", 'say "*/"', "日本", 1, 2, None], self.rng.randint(1, 3))
        return {"enum": choices} if choices[1:] else {"const": choices[0]}, lambda _: self.rng.choice(choices)

    def narrowed(self, depth):
        parts = [{"enum": ["wrong", "b", "c", 7]}, {"type": "string"}, {"enum": ["b", "c", "d", 7]}]
        return {"allOf": parts}, lambda _: self.rng.choice("bc")

    def array(self, depth):
        items, make = self.anything(depth)
        return {"type": "array", "items": items}, lambda left: [make(left - 1) for _ in range(min(left, 2))]

    def tuple(self, depth):
        parts = [self.scalar(0), self.anything(depth)]
        schema = {"type": "array", "prefixItems": [each for each, _ in parts], "items": False}
        schema["minItems"] = self.rng.randint(1, 2)
        return schema, lambda left: [make(left - 1) for _, make in parts]

    def record(self, depth):
        values, make = self.anything(depth)
        return {"type": "object", "additionalProperties": values}, lambda left: {"key": make(left - 1)}

    def union(self, depth):
        parts = [self.scalar(0), self.rng.choice([self.plain, self.array, self.choice])(depth)]
        return {"anyOf": [each for each, _ in parts]}, lambda left: self.rng.choice(parts)[1](left)

    def reference(self, depth):
        """The names repeat from schema to schema, with other meanings, and one is a built-in type's."""
        name = self.rng.choice(["Item", "Record", "tree-node"])
        if name not in self.definitions:
            schema = {}
            self.definitions[name] = schema, None
            found, make = self.plain(depth, may_recur=name)
            self.closed = [schema if each is found else each for each in self.closed]
            schema.update(found)
            self.definitions[name] = schema, make
        elif self.definitions[name][1] is None:  # a loop through required fields would have no value
            return self.scalar(0)
        return {"$ref": f"#/$defs/{name}"}, lambda left: self.definitions[name][1](left)

    def fields(self, depth, may_recur=None):
        properties, makers, required = {}, {}, []
        for _ in range(self.rng.randint(1, 3)):
            name = self.rng.choice(["f"] * 8 + ODD_NAMES) + str(next(self.numbers))
            properties[name], makers[name] = self.anything(depth)
            required += [name] * self.rng.randint(0, 1)
            if self.rng.random() < 0.3:
                properties[name]["description"] = self.word("About {}.")
            if properties[name].get("type") == "integer" and name not in required:
                properties[name]["default"] = int(self.word("{}"))
        if may_recur and self.rng.random() < 0.5:
            properties["next"] = {"$ref": f"#/$defs/{may_recur}"}
            makers["next"] = lambda left: self.definitions[may_recur][1](left)

        def make(left):
            wanted = [name for name in makers if name in required or (left > 0 and self.rng.random() < 0.6)]
            return {name: makers[name](left - 1) for name in wanted}

        return {"properties": properties, "required": required}, make

    def whole(self, schema, *makers):
        self.closed.append(schema := {"type": "object"} | schema)
        return schema, lambda left: {k: v for make in makers for k, v in make(left).items()}

    def plain(self, depth, may_recur=None):
        if self.rng.random() < 0.1 and not self.for_mypy:
            schema = {"properties": {"id": {"type": "string"}}, "additionalProperties": {"type": "boolean"}}
            return self.whole(schema, lambda _: {"id": "abc", "extra": True})
        return self.whole(*self.fields(depth, may_recur))

    def beside(self, depth):
        """Fields of its own beside alternatives, which a tag tells apart."""
        own, make = self.fields(depth)
        alternatives = [self.fields(depth - 1) for _ in range(self.rng.randint(2, 3))]
        for tag, (schema, _) in enumerate(alternatives):
            schema["properties"]["kind"] = {"const": f"kind{tag}"}
            schema["required"].append("kind")

        def one(left):
            tag = self.rng.randrange(len(alternatives))
            return alternatives[tag][1](left) | {"kind": f"kind{tag}"}

        return self.whole(
            own | {self.rng.choice(["oneOf", "anyOf"]): [each for each, _ in alternatives]}, make, one
        )

    def either_field(self, depth):
        (by_id, an_id), (by_url, a_url) = self.anything(depth - 1), self.scalar(0)
        schema = {
            "properties": {"id": by_id, "url": by_url},
            "anyOf": [{"required": ["id"]}, {"required": ["url"]}],
        }
        return self.whole(schema, lambda left: self.rng.choice([{"id": an_id(left - 1)}, {"url": a_url(0)}]))

    def extended(self, depth):
        """Fields of its own, beside `allOf` and a reference."""
        (own, first), (more, second), (base, third) = (self.fields(depth - 1) for _ in range(3))
        self.definitions[name := f"Base{next(self.numbers)}"] = base, third
        return self.whole(own | {"allOf": [more], "$ref": f"#/$defs/{name}"}, first, second, third)
