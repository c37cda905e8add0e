"""Compact TypeScript for a tool's JSON schemas: what a model that writes JavaScript is shown."""

import json
import math
import re
from collections.abc import Mapping, Sequence

from forkpoint.languages.declaring import MAX_DEPTH, Remarks, TypeNames, type_name
from forkpoint.languages.forms import Form, Slot, arguments_of, literal, result_of
from forkpoint.languages.protocol import Function, Notation

_RESERVED = ("Array", "Date", "Map", "Object", "Promise", "Record", "Set", "Uint8Array")
_PRIMITIVES = {"integer": "number", "any": "unknown"}
_FORMATS = {"seconds": "in seconds"}
_MACHINE_FORMATS = ("binary", "double", "float", "int32")


def _is_identifier(name: str) -> bool:
    return re.fullmatch(r"[A-Za-z_$][A-Za-z0-9_$]*", name) is not None


def _callees(shown: Mapping[str, str]) -> dict[str, str]:
    return {
        own: f"tools.{name}" if _is_identifier(name) else f"tools[{json.dumps(name)}]"
        for own, name in shown.items()
    }


def _declare(functions: Sequence[Function], *, comments: bool) -> str:
    """One line for each named type, for each function's comment, and for each function."""
    names = TypeNames(_RESERVED)
    read = [(Slot(arguments_of(each.arguments)), result_of(each.returns)) for each in functions]
    for slots in read:
        names.count(slots)
    printer, lines = _Printer(names, comments), []
    for function, (arguments, result) in zip(functions, read, strict=True):
        names.owner = type_name(function.callee.removeprefix("tools"))
        call = f"{function.callee}({printer.parameter(arguments)}): Promise<{printer.result(result)}>"
        lines += [
            *names.definitions(printer.definition),
            *[_comment(function.about)] * bool(function.about),
            call,
        ]
    return "\n".join(lines)


def _comment(text: str) -> str:
    return f"/** {' '.join(text.split()).replace('*/', '* /')} */"


class _Printer:
    def __init__(self, names: TypeNames, comments: bool) -> None:
        self._names, self._comments = names, comments
        self._remarks = Remarks(_facts, lambda form: bool(form.fields) or names.is_repeated(form))

    def parameter(self, arguments: Slot) -> str:
        if not any(form.fields or form.rest for form in arguments.forms):
            return ""
        optional = "" if all(form.required for form in arguments.forms) else "?"
        accepted = self._type(arguments, f"{self._names.owner}Args", 0)
        return f"args{optional}: {self._noted(self._remarks.on_slot(arguments), accepted)}"

    def result(self, slot: Slot) -> str:
        return self._noted(self._remarks.on_slot(slot), self._type(slot, f"{self._names.owner}Result", 0))

    def definition(self, name: str, form: Form) -> str:
        return f"type {name} = {self._noted(self._remarks.on_form(form), self._written_out(form, name, 0))}"

    def _noted(self, remark: str, text: str) -> str:
        return f"{_comment(remark)} {text}" if self._comments and remark else text

    def _type(self, slot: Slot, hint: str, depth: int) -> str:
        return " | ".join(self._alternatives(slot, hint, depth)) or "never"

    def _alternatives(self, slot: Slot, hint: str, depth: int) -> list[str]:
        named = [f for f in slot.forms if self._names.is_repeated(f) or (depth > MAX_DEPTH and f.slots())]
        objects = [form for form in slot.forms if form.fields and form not in named]
        texts = []
        for form in slot.forms:
            if form in named:
                texts.append(self._names.name(form, hint))
            elif form not in objects:
                texts.append(self._written_out(form, hint, depth))
            elif form is objects[0]:
                texts += self._objects(objects, hint, depth)
        return list(dict.fromkeys(texts))

    def _objects(self, forms: list[Form], hint: str, depth: int) -> list[str]:
        """Alternatives. The fields that they have in common are written once: `{id} & ({a} | {b})`."""
        first = forms[0]
        common = [
            name
            for name, slot in first.fields.items()
            if len(forms) > 1
            and all(each.fields.get(name) is slot and not each.rest for each in forms)
            and len({name in each.required for each in forms}) == 1
        ]
        written: set[int] = set()
        texts = []
        for form in forms:
            own = [name for name in form.fields if name not in common]
            texts.append(
                self._noted(self._remarks.on_form(form), self._object(form, own, hint, depth, written))
            )
        if not common:
            return texts
        return [f"{self._object(first, common, hint, depth, written)} & ({' | '.join(dict.fromkeys(texts))})"]

    def _written_out(self, form: Form, hint: str, depth: int) -> str:
        if form.choices and all(not isinstance(each, float) or math.isfinite(each) for each in form.choices):
            return " | ".join(map(literal, form.choices))
        if form.kind == "array":
            return self._array(form, hint, depth)
        if form.fields:
            return self._object(form, list(form.fields), hint, depth, set())
        if form.kind == "object":
            return f"Record<string, {self._type(form.rest, hint, depth + 1) if form.rest else 'never'}>"
        if form.kind == "string" and form.format == "binary":
            return "Uint8Array"
        return _PRIMITIVES.get(form.kind, form.kind)

    def _array(self, form: Form, hint: str, depth: int) -> str:
        def item(slot: Slot, suffix: str) -> str:
            text = self._type(slot, f"{hint}Item", depth + 1)
            is_compound = " | " in text or " & " in text or text.startswith("/*")
            return f"({text}){suffix}" if suffix and is_compound else text + suffix

        if form.rest and not form.first:
            return item(form.rest, "[]")
        items = [item(slot, "?" * (index >= form.least)) for index, slot in enumerate(form.first)]
        items += [f"...{item(form.rest, '[]')}"] if form.rest else []
        return f"[{', '.join(items)}]"

    def _object(self, form: Form, names: list[str], hint: str, depth: int, written: set[int]) -> str:
        """`written` has the slots that an earlier alternative has shown, with their remarks."""
        members = []
        for name in names:
            slot = form.fields[name]
            key = name if _is_identifier(name) else literal(name)
            inner = self._type(slot, hint + type_name(name), depth + 1)
            text = f"{key}{'' if name in form.required else '?'}: {inner}"
            members.append(
                text if id(slot) in written and slot.about else self._noted(self._remark(slot), text)
            )
            written.add(id(slot))
        if form.rest:  # TypeScript wants the named fields to fit an index signature too
            rest = self._alternatives(form.rest, f"{hint}Value", depth + 1)
            if form.has_typed_rest:
                for name, slot in form.fields.items():
                    rest += self._alternatives(slot, hint + type_name(name), depth + 1)
                rest += ["undefined"] * (not form.fields.keys() <= form.required)
            members.append(f"[key: string]: {' | '.join(dict.fromkeys(rest)) or 'never'}")
        return f"{{{', '.join(members)}}}"

    def _remark(self, slot: Slot) -> str:
        """A comment only to say "integer" would double the length of most signatures."""
        text = self._remarks.on_slot(slot)
        kinds = {form.kind for form in slot.forms if not form.choices}
        if not text or "integer" not in kinds or "number" in kinds:
            return text
        return f"Integer. {text}"


def _facts(form: Form) -> list[str]:
    if form.format == "decimal":
        return [
            "a decimal number as text: convert it to compute" if form.is_only_text else "a decimal number"
        ]
    if not form.format or form.format in _MACHINE_FORMATS or (form.format, form.kind) == ("int64", "integer"):
        return []
    return [_FORMATS.get(form.format, f"format {form.format}")]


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
