"""Compact TypeScript for a tool's JSON schemas: what a model that writes JavaScript is shown."""

import json
import re
from collections.abc import Mapping, Sequence
from typing import Any

from forkpoint.languages.protocol import Function, Notation, referred_to

Schema = dict[str, Any]

_MAX_DEPTH = 12
_PRIMITIVES = {
    "string": "string",
    "integer": "number",
    "number": "number",
    "boolean": "boolean",
    "null": "null",
}


def _is_identifier(name: str) -> bool:
    return re.fullmatch(r"[A-Za-z_$][A-Za-z0-9_$]*", name) is not None


def _callees(shown: Mapping[str, str]) -> dict[str, str]:
    return {
        own: f"tools.{name}" if _is_identifier(name) else f"tools[{json.dumps(name)}]"
        for own, name in shown.items()
    }


def _declare(functions: Sequence[Function], *, comments: bool) -> str:
    return "\n".join(_signature(*each, comments) for each in functions)


def _signature(callee: str, arguments: Schema, returns: Schema | None, about: str, comments: bool) -> str:
    """`callee(args: {...}): Promise<...>`, after a named type for each schema that refers to itself."""
    named: dict[str, str] = {}
    accepted = _Printer(arguments, named, comments).type_of(arguments)
    result = _Printer(returns, named, False).type_of(returns) if returns else "unknown"
    parameter = "" if accepted == "{}" else f"args{'' if arguments.get('required') else '?'}: {accepted}"
    types = [f"type {name} = {body}" for name, body in named.items()]
    return "\n".join([*[_comment(about)] * bool(about), *types, f"{callee}({parameter}): Promise<{result}>"])


def _comment(text: str) -> str:
    return f"/** {' '.join(text.split()).replace('*/', '* /')} */"


class _Printer:
    """Writes a reference out in place if it is used once. Any other gets a name."""

    def __init__(self, root: Schema, named: dict[str, str], comments: bool) -> None:
        self._root, self._named, self._comments = root, named, comments
        self._names: dict[str, str] = {}
        self._uses: dict[str, int] = {}
        self._count(root, 0)

    def _count(self, node: Any, depth: int) -> None:
        if depth > 10 * _MAX_DEPTH or not isinstance(node, dict | list):
            return
        if isinstance(node, dict) and isinstance(reference := node.get("$ref"), str):
            self._uses[reference] = self._uses.get(reference, 0) + 1
        for child in node.values() if isinstance(node, dict) else node:
            self._count(child, depth + 1)

    def type_of(self, schema: Any, depth: int = 0) -> str:
        if not isinstance(schema, dict) or depth > _MAX_DEPTH:
            return "unknown"
        if isinstance(schema.get("$ref"), str):
            return self._reference(schema["$ref"], depth)
        if "const" in schema:
            return json.dumps(schema["const"], default=str)
        if isinstance(schema.get("enum"), list):
            return " | ".join(json.dumps(item, default=str) for item in schema["enum"]) or "never"
        for key, operator in (("anyOf", " | "), ("oneOf", " | "), ("allOf", " & ")):
            if isinstance(schema.get(key), list) and schema[key] and "properties" not in schema:
                return operator.join(dict.fromkeys(self.type_of(each, depth + 1) for each in schema[key]))
        kind = schema.get("type", "object" if "properties" in schema else None)
        if isinstance(kind, list):
            return " | ".join(self.type_of({**schema, "type": each}, depth + 1) for each in kind) or "never"
        if kind == "array":
            return self._array(schema, depth)
        if kind == "object":
            return self._object(schema, depth)
        if kind == "string" and schema.get("format") == "binary":
            return "Uint8Array"
        return _PRIMITIVES.get(str(kind), "unknown")

    def _array(self, schema: Schema, depth: int) -> str:
        if isinstance(schema.get("prefixItems"), list):
            return f"[{', '.join(self.type_of(each, depth + 1) for each in schema['prefixItems'])}]"
        item = self.type_of(schema.get("items"), depth + 1)
        return f"({item})[]" if " | " in item or " & " in item else f"{item}[]"

    def _object(self, schema: Schema, depth: int) -> str:
        properties, required = schema.get("properties"), schema.get("required")
        others = schema.get("additionalProperties")
        if not isinstance(properties, dict) or (others and not properties):
            return f"Record<string, {self.type_of(others, depth + 1)}>"
        fields = []
        for name, inner in properties.items():
            about = inner.get("description") if self._comments and isinstance(inner, dict) else None
            key = name if _is_identifier(name) else json.dumps(name)
            optional = "" if isinstance(required, list) and name in required else "?"
            text = f"{key}{optional}: {self.type_of(inner, depth + 1)}"
            fields.append(f"{_comment(about)} {text}" if isinstance(about, str) and about else text)
        return f"{{{', '.join(fields)}}}"

    def _reference(self, reference: str, depth: int) -> str:
        target = referred_to(reference, self._root)
        if reference != "#" and self._uses.get(reference, 2) == 1:
            return self.type_of(target, depth + 1)
        if reference not in self._names:
            name = re.sub(r"[^A-Za-z0-9_]", "", reference.rsplit("/", 1)[-1]).lstrip("0123456789") or "Args"
            while name in self._named:
                name += "_"
            self._names[reference], self._named[name] = name, ""
            self._named[name] = self.type_of(target, depth + 1)
        return self._names[reference]


NOTATION = Notation(
    title="JavaScript",
    fence="ts",
    remark="//",
    printer="`console.log`",
    at_once="`Promise.all`",
    failing="throws an error",
    lacks="There is no network, file system or `import`.",
    calling="",
    all_tools="Object.keys(tools)",
    callees=_callees,
    declare=_declare,
)
