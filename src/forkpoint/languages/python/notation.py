"""Tools as Python functions, with a `TypedDict` for each object in their JSON schemas."""

import json
import keyword
import re
import unicodedata
from collections import Counter
from collections.abc import Mapping, Sequence

from forkpoint.languages.declaring import MAX_DEPTH, Remarks, TypeNames, type_name
from forkpoint.languages.forms import NO_DEFAULT, Form, Slot, arguments_of, kind_of, result_of, shortened
from forkpoint.languages.protocol import Function, Notation
from forkpoint.languages.python.shapes import signature_of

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
_RESERVED |= {"False", "None", "True"}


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
    names = TypeNames(_RESERVED)
    read = [(arguments_of(each.arguments), result_of(each.returns)) for each in functions]
    for arguments, result in read:
        names.count([Slot(arguments), result])
    printer, parts = _Printer(names, comments), []
    for function, (arguments, result) in zip(functions, read, strict=True):
        text = printer.function(function, arguments, result)
        parts += [*names.definitions(printer.definition), text]
    return "\n\n".join(parts)


class _Printer:
    def __init__(self, names: TypeNames, comments: bool) -> None:
        self._names, self._comments = names, comments
        self._remarks = Remarks(_facts, self._is_named)

    def function(self, function: Function, arguments: list[Form], result: Slot) -> str:
        """Arguments that have several forms make as many overloads, and the last has the docstring."""
        name = function.callee.removeprefix("tools.")
        if not _is_name(name):
            name = f"tool_{'_'.join(re.findall('[A-Za-z0-9]+', name.removeprefix('tools')))}"
        self._names.owner = owner = type_name(name)
        order = signature_of(function.arguments, None).parameters if len(arguments) == 1 else []
        remarks: list[str] = []
        lists = dict.fromkeys(self._parameters(form, order, remarks) for form in arguments)
        returned = self._type(result, f"{owner}Result", 0)
        if remark := self._remarks.on_slot(result):
            remarks.append(f"Returns: {remark}")
        decorator = "@overload\n" * (len(lists) > 1)
        heads = " ...\n".join(f"{decorator}async def {name}({each}) -> {returned}:" for each in lists)
        lines = [function.about] if function.about else []
        lines += [f"Call it as {function.callee}(...)."] * function.callee.endswith("]")
        lines += dict.fromkeys(remarks) if self._comments else []
        return f"{heads}\n{_docstring(lines)}" if lines else f"{heads} ..."

    def _parameters(self, form: Form, order: list[str], remarks: list[str]) -> str:
        """A call may pass by position those that come as in `order`. Adds the lines that describe them."""
        owner, written, others = self._names.owner, list[str](), {}
        after_default = False
        remarks += filter(None, [self._remarks.on_form(form)])
        for index, (key, slot) in enumerate(form.fields.items()):
            name = f"{key}_" if keyword.iskeyword(key) else key
            if not _is_name(name) or (name != key and name in form.fields):
                others[key] = slot
                continue
            required = key in form.required
            if "*" not in written and (others or (required and after_default) or order[index:][:1] != [key]):
                written.append("*")
            after_default |= not required
            default = None if required else _default(slot)
            annotated = f"{name}: {self._type(slot, owner + type_name(key), 1)}"
            written.append(annotated if required else f"{annotated} = {default or '...'}")
            if remark := self._remarks.on_slot(slot, with_default=default is None):
                remarks.append(f"{name}: {remark}")
        spare = "others" if form.fields else "args"
        while spare in form.fields:
            spare += "_"
        if others:
            rest = Form("object", fields=others, required=form.required & others.keys(), rest=form.rest)
            written.append(f"**{spare}: Unpack[{self._names.name(rest, f'{owner}Args')}]")
        elif form.rest:
            written.append(f"**{spare}: {self._type(form.rest, f'{owner}Value', 1)}")
        return ", ".join(written)

    def definition(self, name: str, form: Form) -> str:
        about = self._remarks.on_form(form) if self._comments else ""
        if not form.fields:
            return f"type {name} = {self._written_out(form, name, 0)}{_comment(about)}"
        fields = []
        for key, slot in form.fields.items():
            text = self._type(slot, name + type_name(key), 1)
            remark = _comment(self._remarks.on_slot(slot) if self._comments else "")
            fields.append((key, text if key in form.required else f"NotRequired[{text}]", remark))
        extra = f", extra_items={self._type(form.rest, f'{name}Value', 1)}" if form.rest else ""
        if all(_is_name(key) and not key.startswith("__") for key in form.fields):
            lines = [f"    {key}: {text}{remark}" for key, text, remark in fields]
            return "\n".join([f"class {name}(TypedDict{extra}):{_comment(about)}", *lines])
        lines = [f"    {_literal(key)}: {text},{remark}" for key, text, remark in fields]
        return "\n".join([f'{name} = TypedDict("{name}", {{{_comment(about)}', *lines, f"}}{extra})"])

    def _is_named(self, form: Form) -> bool:
        return bool(form.fields) or self._names.is_repeated(form)

    def _type(self, slot: Slot, hint: str, depth: int) -> str:
        """`hint` is the name for a type that needs one."""
        texts = [
            self._names.name(form, hint)
            if self._is_named(form) or (depth > MAX_DEPTH and form.slots())
            else self._written_out(form, hint, depth)
            for form in slot.forms
        ]
        return " | ".join(dict.fromkeys(texts)) or "Never"

    def _written_out(self, form: Form, hint: str, depth: int) -> str:
        if _is_literal(form):
            return f"Literal[{', '.join(map(_literal, form.choices or ()))}]"
        if form.kind == "array":  # a tuple, too, is a list in a script
            items = Slot([each for slot in form.slots() for each in slot.forms])
            return f"list[{'Any' if form.choices else self._type(items, f'{hint}Item', depth + 1)}]"
        if form.kind == "object":
            values = self._type(form.rest, hint, depth + 1) if form.rest else "Never"
            return f"dict[str, {'Any' if form.choices else values}]"
        return _class_for(form) or _PRIMITIVES.get(form.kind, "Any")


def _class_for(form: Form) -> str | None:
    """The type that a text or a number stands for."""
    is_numeric = form.format in ("decimal", "seconds") and form.kind in ("integer", "number")
    return _FORMATS.get(form.format) if is_numeric or form.kind in ("string", "any") else None


def _is_literal(form: Form) -> bool:
    return bool(form.choices) and all(isinstance(each, str | int) for each in form.choices or ())


def _facts(form: Form) -> list[str]:
    facts = [f"one of {shortened(form.choices)}"] if form.choices and not _is_literal(form) else []
    if form.format and form.kind == "string" and not _class_for(form):
        facts.append(f"format {form.format}")
    if form.first:
        kinds = [" | ".join(_outline(each) for each in slot.forms) for slot in form.first]
        items = [kind + " (optional)" * (index >= form.least) for index, kind in enumerate(kinds)]
        facts.append(f"in this order: [{', '.join(items + ['...'] * bool(form.rest))}]")
    return facts


def _outline(form: Form) -> str:
    plain = _PRIMITIVES | {"array": "list", "object": "dict"}
    return _class_for(form) or plain.get(form.kind, "Any")


def _default(slot: Slot) -> str | None:
    """None unless it is short, and plainly of the parameter's type. It is then told in the docstring."""
    value = slot.default
    if value is NO_DEFAULT or (value and isinstance(value, list | dict)):
        return None
    kinds = {"any", kind_of(value), *["number"] * (kind_of(value) == "integer")}
    fits = any(
        form.kind in kinds and not (_class_for(form) or form.required) and value in (form.choices or [value])
        for form in slot.forms
    )
    return text if fits and len(text := _literal(value)) <= _MAX_DEFAULT_CHARS else None


def _docstring(lines: list[str]) -> str:
    text = "\n    ".join(" ".join(line.split()) for line in lines).replace("\\", "\\\\")
    text = re.sub(r'"(?="|\Z)', r'\\"', text)
    return f'    """{text}"""'


def _comment(text: str) -> str:
    return f"  # {' '.join(text.split())}" if text else ""


def _literal(value: object) -> str:
    is_plain = isinstance(value, str) and value.isprintable()
    return json.dumps(value, ensure_ascii=False) if is_plain else repr(value)


def _is_name(text: str) -> bool:
    return text.isidentifier() and not keyword.iskeyword(text) and unicodedata.is_normalized("NFKC", text)


def _identifier(name: str) -> str:
    name = re.sub(r"\W|^(?=\d)", "_", name)
    return f"{name}_" if keyword.iskeyword(name) else name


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
