"""What notations share as they write forms down: the names of types, and the remarks beside them."""

import re
from collections import Counter
from collections.abc import Callable, Iterable, Iterator, Sequence

from forkpoint.languages.forms import NO_DEFAULT, Form, Slot, literal, reached, shortened

MAX_DEPTH = 12
"""A form that lies deeper gets a name, and is written on its own."""


class TypeNames:
    """The named types of some signatures. Forms that say the same share a name, across functions too."""

    def __init__(self, reserved: Iterable[str]) -> None:
        self.owner = ""
        """The function being written. Its name sets a type apart from an earlier one that is called alike."""
        self._taken = set(reserved)
        self._names: dict[str, str] = {}
        self._meanings: dict[Form, str] = {}
        self._uses = Counter[Form]()
        self._functions = Counter[str]()
        self._undefined: list[tuple[str, Form]] = []

    def count(self, slots: Sequence[Slot]) -> None:
        """Takes note of one function's slots, before anything is written."""
        every = reached([form for slot in slots for form in slot.forms])
        within = [slot for form in every for slot in form.slots()]
        # TypeScript repeats the types of fields in an index signature.
        within += [slot for form in every if form.has_typed_rest for slot in form.fields.values()]
        self._uses.update(form for slot in (*slots, *within) for form in slot.forms)
        self._functions.update({self._meaning(form) for form in every if form.name and form.fields})

    def is_repeated(self, form: Form) -> bool:
        """Whether writing it out in each place would be long, or endless."""
        if form.name and form.fields and self._functions[self._meaning(form)] > 1:
            return True
        if self._uses[form] < 2:
            return False
        is_flat = not any(inner.slots() for slot in form.slots() for inner in slot.forms)
        is_long = len(form.choices or ()) > (1 if form.name else 5)
        return bool(form.fields or form.first or is_long or not is_flat)

    def name(self, form: Form, hint: str) -> str:
        if (meaning := self._meaning(form)) not in self._names:
            name = wanted = type_name(form.name or hint)
            if name in self._taken and form.fields:
                tags = (each.choices for slot in form.fields.values() for each in slot.forms[:1])
                tag = next((str(each[0]) for each in tags if each and len(each) == 1), "")
                name = type_name(f"{wanted} {tag[:40]}")
            if name in self._taken and not wanted.startswith(self.owner):
                name = wanted = self.owner + wanted
            number = 1
            while name in self._taken:
                name = f"{wanted}{(number := number + 1)}"
            self._names[meaning] = name
            self._taken.add(name)
            self._undefined.append((name, form))
        return self._names[meaning]

    def definitions(self, define: Callable[[str, Form], str]) -> list[str]:
        """Of the names given since the last time, with those that a type uses before it."""
        texts = [define(name, form) for name, form in self._undefined]  # which grows meanwhile
        self._undefined = []
        return texts[::-1]

    def _meaning(self, form: Form) -> str:
        if form not in self._meanings:
            every = reached([form])
            if len(every) > 200:  # to compare every large type with every other would take quadratic time
                return self._meanings.setdefault(form, str(len(self._meanings)))
            numbers = {each: number for number, each in enumerate(every)}
            self._meanings[form] = repr([_outline(each, numbers) for each in every])
        return self._meanings[form]


def _outline(form: Form, numbers: dict[Form, int]) -> object:
    slots = [([numbers[each] for each in slot.forms], slot.about, slot.default) for slot in form.slots()]
    fields = [(name, name in form.required) for name in form.fields]
    own = form.kind, form.name, form.about, form.choices, form.format, form.is_only_text, form.rules
    return *own, fields, len(form.first), form.least, slots


def type_name(text: str) -> str:
    words = re.findall(r"[A-Za-z0-9]+", text)
    return "".join(word[0].upper() + word[1:] for word in words).lstrip("0123456789")[:80] or "Value"


class Remarks:
    """Words what a type leaves unsaid: descriptions, defaults and limits."""

    def __init__(self, facts: Callable[[Form], list[str]], is_apart: Callable[[Form], bool]) -> None:
        """`facts` are those that the language's type lacks. A form that `is_apart` has its own remark."""
        self._facts, self._is_apart = facts, is_apart

    def on_slot(self, slot: Slot, *, with_default: bool = True, depth: int = 0) -> str:
        forms = [form for form in slot.forms if form.kind != "null" or form.about]
        said = [form for form in forms if not self._is_apart(form)]
        has_default = with_default and slot.default is not NO_DEFAULT and slot.default is not None
        default = [f"default {shortened(slot.default)}"] * has_default
        if len(forms) == 1 and said:
            return self.on_form(said[0], slot.about, default, depth)
        texts = {form: self.on_form(form, depth=depth) for form in said}
        if len(said) == len(forms) and len(set(texts.values())) == 1:
            return self.on_form(said[0], slot.about, default, depth)
        each = [f"{_label(form)}: {text}" for form, text in texts.items() if text]
        return _worded(slot.about, [*default, *dict.fromkeys(each)])

    def on_form(self, form: Form, about: str = "", default: Sequence[str] = (), depth: int = 0) -> str:
        facts = [*default, *self._facts(form), *form.rules, *self._within(form, depth)]
        return _worded(" ".join(dict.fromkeys([about, form.about])).strip(), facts)

    def _within(self, form: Form, depth: int) -> Iterator[str]:
        """Fields have a place for their remarks, but items have none."""
        slots = {f"item {index}": slot for index, slot in enumerate(form.first)}
        if form.rest:
            others = "other " * bool(form.first or form.fields)
            slots[f"each {others}{'item' if form.kind == 'array' else 'value'}"] = form.rest
        for label, slot in slots.items() if depth < MAX_DEPTH else ():
            if text := self.on_slot(slot, depth=depth + 1):
                yield f"{label}: {text}"


def _label(form: Form) -> str:
    return literal(form.choices[0]) if form.choices and len(form.choices) == 1 else form.kind


def _worded(about: str, facts: Sequence[str]) -> str:
    listed = ", ".join(facts)
    return f"{about} ({listed})" if about and facts else about or listed
