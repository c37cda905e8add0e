"""Loads a Python runtime: CPython, booted on the modules in `source/guest`."""

import json
from collections.abc import Callable
from typing import Any

from forkpoint import values
from forkpoint.journal import Budget, Failure, Surface
from forkpoint.languages.protocol import LimitHit, Registers, Reply, Runtime, Settle, Slices, Start
from forkpoint.languages.python.boot import Boot
from forkpoint.languages.python.shapes import signature_of
from forkpoint.languages.sources import Source
from forkpoint.languages.wasm.image import Image
from forkpoint.languages.wasm.machine import WasmMachine, WasmRuntime

_END_OF_TIME = 2**63 // 10**6
_PLAIN = json.JSONDecoder()
_FORGED = (*values.UNREADABLE, values.UnrepresentableError)


class Python(WasmRuntime):
    is_large = True

    def __init__(self, source: Source) -> None:
        boot = Boot(source)
        super().__init__(source, boot.program, boot.image())

    def machine(self) -> "PythonMachine":
        return PythonMachine(self, self.image)

    def rewrite(self, source: str) -> str | Failure:
        return source  # the host's Python may be too old to parse it, so the guest does

    def describe(self, surface: Surface, schemas: Callable[[str], tuple[Any, Any] | None]) -> Surface:
        names = [*surface.tools.values(), *(each.tool for each in surface.shortcuts if each.tool)]
        found = {name: signature_of(*both) for name in names if (both := schemas(name))}
        return surface._replace(signatures=found)


class PythonMachine(WasmMachine):
    """Python has no private variables, so a script can reach the bridge and make it say anything.

    If it says what an honest bridge could not have said, nothing is passed on, and the script is undone.
    """

    def __init__(self, runtime: WasmRuntime, image: Image) -> None:
        self._first_call = self._next_call = self._open_calls = 0
        super().__init__(runtime, image)

    @property
    def registers(self) -> Registers:
        return super().registers._replace(calls=(self._first_call, self._next_call, self._open_calls))

    @registers.setter
    def registers(self, registers: Registers) -> None:
        self._first_call, self._next_call, self._open_calls = registers.calls or (0, 0, 0)
        self._load(registers)

    def feed(self, event: Start | Settle, *, slack: int = 1) -> Slices[None]:
        if isinstance(event, Start):
            self._first_call = self._next_call = event.next_call_id
            self._open_calls = 0
        else:
            self._open_calls -= len(event.outcomes)
        yield from super().feed(event, slack=slack)
        if self.reply is None and not self._open_calls and self.next_timer is None:
            raise self._damage()  # it would wait for ever

    def _fetch_value(self, reply: Reply, budget: Budget, slack: int) -> Slices[None]:
        yield from super()._fetch_value(reply, budget, slack)
        assert self.reply and self.reply.value
        try:
            _read_value(self.reply.value)
        except _FORGED:
            self.reply = reply._replace(value=values.dump_json(reply.text))

    def _read(self, output: str, budget: Budget) -> None:
        earlier = len(self.asked)
        try:
            super()._read(output, budget)
            honest = self._is_honest(earlier, budget)
        except LimitHit as hit:
            if _is_failure(hit.failure, budget) and self._is_honest_output(budget):
                raise
            honest = False
        except _FORGED:
            honest = False
        if not honest:
            raise self._damage()

    def _is_honest(self, earlier: int, budget: Budget) -> bool:
        for ask in self.asked[earlier:]:
            if ask.id != self._next_call or type(ask.tool) is not str or not 0 < (ask.line or 1) < 2**31:
                return False
            if not _is_object(ask.args):
                return False
            self._next_call += 1
            self._open_calls += 1
        if budget.max_calls is not None and self._next_call - self._first_call > budget.max_calls:
            return False
        if (due := self.next_timer) is not None and not (type(due) is int and 0 <= due < _END_OF_TIME):
            return False
        if (reply := self.reply) is not None:
            if self._open_calls or type(reply.notes) is not list or len(reply.notes) > 20:
                return False
            if not _are_texts([reply.text, *reply.notes], budget):
                return False
            if reply.failure is not None and not _is_failure(reply.failure, budget):
                return False
            if not all(
                type(given := _read_value(each)) is list and len(given) == 2 for each in reply.attached
            ):
                return False
        return self._is_honest_output(budget)

    def _is_honest_output(self, budget: Budget) -> bool:
        return len(self.stdout) <= budget.max_output_chars + 2

    def _damage(self) -> LimitHit:
        assert self._budget is not None
        self.stdout = self.stdout[: self._budget.max_output_chars]
        return LimitHit(self.runtime.explain("bridge", self._budget))


def _is_object(text: str) -> bool:
    return type(_read_value(text)) is dict


def _read_value(text: str) -> Any:
    """Raises one of `_FORGED` for a text that a later reader could choke on."""
    value, end = _PLAIN.raw_decode(text)
    if end < len(text) or end > values.MAX_VALUE_CHARS:  # `decode` stops at the end of a value. Others do not
        raise ValueError("it is not one value")
    if values.is_tagged(text):
        value = values.decode(text)
        values.encode(value)
    elif end > 2 * values.MAX_DEPTH and text.count("[") + text.count("{") > values.MAX_DEPTH:
        values.encode(value)  # which refuses one that is nested too deeply
    return value


def _is_failure(failure: Failure, budget: Budget) -> bool:
    return _are_texts(list(failure), budget)


def _are_texts(texts: list[Any], budget: Budget) -> bool:
    return all(type(text) is str and len(text) <= budget.max_output_chars + 4000 for text in texts)


def load(source: Source) -> Runtime:
    return Python(source)
