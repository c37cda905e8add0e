"""Tools as Python functions, with a `TypedDict` for each object in their JSON schemas."""

import json
import keyword
import re
import unicodedata
from collections import Counter
from collections.abc import Mapping, Sequence
from typing import Any

from forkpoint.languages.protocol import Function, Notation, referred_to

_MAX_DEPTH = 12
_MAX_DEFAULT_CHARS = 40
_PRIMITIVES = {"string": "str", "integer": "int", "number": "float", "boolean": "bool", "null": "None"}
_FORMATS = {
    "binary": "bytes",
    "date": "date",
    "date-time": "datetime",
    "decimal": "Decimal",
    "seconds": "timedelta",
    "time": "time",
    "uuid": "UUID",
}
_RESERVED = {"Any", "Literal", "Never", "NotRequired", "TypedDict", "Unpack", *_FORMATS.values()}


def _callees(shown: Mapping[str, str]) -> dict[str, str]:
    """By its own name, made an identifier as the guest makes it, unless two tools would then share one."""
    spelled = {own: _identifier(own) for own in shown}
    uses = Counter([*spelled.values(), *(name for own, name in shown.items() if name != spelled[own])])
    return {
        own: f"tools.{name}"
        if _is_name(name) and (name == own or uses[name] == 1)
        else f"tools[{json.dumps(own, ensure_ascii=False)}]"
        for own, name in spelled.items()
    }


def _declare(functions: Sequence[Function], *, comments: bool) -> str:
    """A type that several functions share is written once, before the first of them."""
    types: dict[str, str] = {}
    parts = []
    for function in functions:
        before = len(types)
        text = _function(function, types, comments)
        parts += [*list(types.values())[before:], text]
    return "\n\n".join(parts)


def _function(function: Function, types: dict[str, str], comments: bool) -> str:
    name = function.callee.removeprefix("tools.")
    if not _is_name(name):
        name = f"tool_{'_'.join(re.findall('[A-Za-z0-9]+', name.removeprefix('tools')))}"
    owner = _type_name(name)

    arguments = _Printer(function.arguments, types, owner, comments)
    while True:
        parameters, described = arguments.parameters()
        if arguments.settle():
            break
    results = _Printer(function.returns, types, owner, comments)
    while True:
        result = results.type_of(function.returns or None, f"{owner}Result")
        if results.settle():
            break

    lines = [function.about] if function.about else []
    lines += [f"Call it as {function.callee}(...)."] * function.callee.endswith("]")
    head = f"async def {name}({', '.join(parameters)}) -> {result}:"
    if not (lines := [*lines, *described]):
        return f"{head} ..."
    text = "\n    ".join(" ".join(line.split()) for line in lines).replace("\\", "\\\\")
    text = re.sub(r'"(?="|\Z)', r'\\"', text)
    return f'{head}\n    """{text}"""'


class _Printer:
    """Writes the types of one schema. `shared` has those of the schemas before it, by name."""

    def __init__(self, root: Any, shared: dict[str, str], owner: str, comments: bool) -> None:
        self._root, self._shared, self._owner, self._comments = root, shared, owner, comments
        self._avoided = set(_RESERVED)
        self._names: dict[int, str] = {}
        self._own: dict[str, str] = {}
        self._named: list[Any] = []
        """Kept, so that the id of a schema that we made cannot come to mean another."""

    def settle(self) -> bool:
        """Shares the types. False if a name means something else there, so they must be written again."""
        clashes = {name for name, text in self._own.items() if self._shared.get(name, text) != text}
        if not clashes:
            self._shared.update(self._own)
        self._avoided |= clashes
        self._names, self._own = {}, {}
        return not clashes

    def parameters(self) -> tuple[list[str], list[str]]:
        """In the order in which a call may pass them, and the lines that describe them."""
        schema = self._root
        if isinstance(schema.get("$ref"), str) and "properties" not in schema:
            schema = referred_to(schema["$ref"], schema)
        if not _has_fields(schema):
            whole = self.type_of(schema, f"{self._owner}Args")
            values = "Any" if whole == "Any" else whole[10:-1] if whole.startswith("dict[str, ") else None
            return [f"**args: {values or f'Unpack[{whole}]'}"], []
        written, described, others = list[str](), [], {}
        after_default = False
        for key, inner in schema["properties"].items():
            name = f"{key}_" if keyword.iskeyword(key) else key
            if not _is_name(name) or (name != key and name in schema["properties"]):
                others[key] = inner
                continue
            required = _is_required(key, schema)
            if (others or (required and after_default)) and "*" not in written:
                written.append("*")
            after_default |= not required
            default = "" if required else f" = {_default(inner)}"
            written.append(f"{name}: {self.type_of(inner, self._owner + _type_name(key), 1)}{default}")
            described += [f"{name}: {about}"] if (about := self._about(inner)) else []
        if others:
            rest = self.type_of({**schema, "properties": others}, f"{self._owner}Args")
            written.append(f"**others: Unpack[{rest}]")
        return written, described

    def type_of(self, schema: Any, hint: str, depth: int = 0) -> str:
        """`hint` is the name for a type that needs one."""
        if not isinstance(schema, dict) or depth > _MAX_DEPTH:
            return "Any"
        if id(schema) in self._names:
            return self._names[id(schema)]
        if isinstance(reference := schema.get("$ref"), str):
            return self._reference(reference, depth)
        return self._written_out(schema, hint, depth)

    def _written_out(self, schema: dict[str, Any], hint: str, depth: int) -> str:
        choices = [schema["const"]] if "const" in schema else schema.get("enum")
        if isinstance(choices, list):
            return f"Literal[{', '.join(map(_literal, choices))}]" if choices else "Never"
        if str(schema.get("format")) in _FORMATS and not isinstance(schema.get("type"), list):
            return _FORMATS[schema["format"]]
        if "properties" not in schema:
            for key in ("anyOf", "oneOf", "allOf"):
                if isinstance(parts := schema.get(key), list) and parts:
                    # Python cannot write a value that has several types at once.
                    usable = parts if key != "allOf" or len(parts) == 1 else [self._merged(parts)]
                    return " | ".join(dict.fromkeys(self.type_of(each, hint, depth + 1) for each in usable))
        kind = schema.get("type", "object" if "properties" in schema else None)
        if isinstance(kind, list):
            kinds = ["None" if each == "null" else self._of_kind(schema, each, hint, depth) for each in kind]
            return " | ".join(dict.fromkeys(kinds)) or "Never"
        return self._of_kind(schema, kind, hint, depth)

    def _of_kind(self, schema: dict[str, Any], kind: object, hint: str, depth: int) -> str:
        if kind == "array":
            if isinstance(first := schema.get("prefixItems"), list) and first:  # it is a list in a script
                items = dict.fromkeys(self.type_of(each, hint, depth + 1) for each in first)
                return f"list[{' | '.join(items)}]"
            return f"list[{self.type_of(schema.get('items'), f'{hint}Item', depth + 1)}]"
        if kind == "object" and _has_fields(schema):
            return self._typed_dict(schema, hint, depth)
        if kind == "object":
            return f"dict[str, {self.type_of(schema.get('additionalProperties'), hint, depth + 1)}]"
        return _FORMATS.get(str(schema.get("format"))) or _PRIMITIVES.get(str(kind), "Any")

    def _merged(self, parts: list[Any]) -> dict[str, Any]:
        whole = [referred_to(p["$ref"], self._root) if _is_reference(p) else p for p in parts]
        if not (objects := [each for each in whole if _has_fields(each)]):
            return next((each for each in parts if isinstance(each, dict)), {})
        fields = {key: inner for each in objects for key, inner in each["properties"].items()}
        required = [key for key in fields if any(_is_required(key, each) for each in objects)]
        return {"properties": fields, "required": required}

    def _reference(self, reference: str, depth: int) -> str:
        target = referred_to(reference, self._root)
        hint = _type_name(reference.rsplit("/", 1)[-1]) if reference != "#" else f"{self._owner}Value"
        is_plain = not isinstance(target, dict) or '"$ref"' not in json.dumps(target, default=str)
        if id(target) in self._names or is_plain or _has_fields(target):
            return self.type_of(target, hint, depth + 1)
        name = self._name(target, hint)  # it may refer to itself
        body = (
            self._reference(target["$ref"], depth + 1)
            if _is_reference(target)
            else self._written_out(target, name, depth + 1)
        )
        return self._define(name, f"type {name} = {body}")

    def _typed_dict(self, schema: dict[str, Any], hint: str, depth: int) -> str:
        title = schema.get("title")
        name = self._name(schema, _type_name(title) if isinstance(title, str) else hint)
        fields = []
        for key, inner in schema["properties"].items():
            text = self.type_of(inner, name + _type_name(key), depth + 1)
            about = self._about(inner)
            text = text if _is_required(key, schema) else f"NotRequired[{text}]"
            fields.append((key, text, f"  # {about}" if about else ""))
        if all(_is_name(key) for key, _, _ in fields):
            lines = [f"    {key}: {text}{about}" for key, text, about in fields] or ["    pass"]
            return self._define(name, "\n".join([f"class {name}(TypedDict):", *lines]))
        lines = [f"    {_literal(key)}: {text},{about}" for key, text, about in fields]
        return self._define(name, "\n".join([f'{name} = TypedDict("{name}", {{', *lines, "})"]))

    def _name(self, schema: dict[str, Any], wanted: str) -> str:
        name = wanted
        while name in self._avoided or name in self._own or not _is_name(name):
            name = f"{name}_" if name.startswith(self._owner) else self._owner + name
        self._names[id(schema)], self._own[name] = name, ""
        self._named.append(schema)
        return name

    def _define(self, name: str, text: str) -> str:
        del self._own[name]  # so that it comes after the types that it uses
        self._own[name] = text
        return name

    def _about(self, schema: Any) -> str:
        about = schema.get("description") if self._comments and isinstance(schema, dict) else None
        return " ".join(about.split()) if isinstance(about, str) else ""


def _has_fields(schema: Any) -> bool:
    if not isinstance(schema, dict) or not isinstance(fields := schema.get("properties"), dict):
        return False
    return bool(fields) or not schema.get("additionalProperties")


def _is_reference(schema: Any) -> bool:
    return isinstance(schema, dict) and isinstance(schema.get("$ref"), str)


def _is_required(key: str, schema: dict[str, Any]) -> bool:
    return isinstance(required := schema.get("required"), list) and key in required


def _default(schema: Any) -> str:
    if not isinstance(schema, dict) or "default" not in schema:
        return "..."
    return text if len(text := _literal(schema["default"])) <= _MAX_DEFAULT_CHARS else "..."


def _literal(value: object) -> str:
    return json.dumps(value, ensure_ascii=False) if isinstance(value, str) else repr(value)


def _is_name(text: str) -> bool:
    return text.isidentifier() and not keyword.iskeyword(text) and unicodedata.is_normalized("NFKC", text)


def _identifier(name: str) -> str:
    name = re.sub(r"\W|^(?=\d)", "_", name)
    return f"{name}_" if keyword.iskeyword(name) else name


def _type_name(text: str) -> str:
    words = re.findall(r"[A-Za-z0-9]+", text)
    return "".join(word[0].upper() + word[1:] for word in words).lstrip("0123456789") or "Value"


NOTATION = Notation(
    title="Python",
    fence="python",
    remark="#",
    printer="`print`",
    at_once="`asyncio.gather`",
    failing="raises an exception",
    lacks="There is no network or file system, and only the standard library can be imported.",
    calling=(
        "Call them as `await tools.name(...)`. The TypedDicts only describe plain dicts, and are not defined "
        "in scripts."
    ),
    all_tools="list(tools)",
    callees=_callees,
    declare=_declare,
)
