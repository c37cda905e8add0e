"""A machine whose whole state is a guest's memory and a few plain fields.

The guest runs a *bridge*, written in its own language. In each step the bridge takes one JSON array of
operations, each an array: "seed", "begin", "run", "dropTimers", "value", or a call's id and its outcome. It
answers with lines, whose fields are split by tabs:

    c  id  "tool"  arguments  line     a call to make. The line may be left out
    o  "text"                          output
    t  time                            when the next timer is due
    e  {...}                           the script has ended
    l  [...]                           the script has hit a limit

The answer to "value" is the bare text of the script's result, or nothing if that cannot cross.
"""

import abc
import functools
import hashlib
import json
import struct
from collections.abc import Callable, Sequence
from typing import Any

from forkpoint import values
from forkpoint.journal import Ask, Budget, Failure, Outcome, Surface
from forkpoint.languages.protocol import (
    FUEL_PER_SECOND,
    Captured,
    LimitHit,
    Registers,
    Reply,
    Settle,
    Slices,
    Start,
    finish,
)
from forkpoint.languages.sources import Source
from forkpoint.languages.wasm import pages
from forkpoint.languages.wasm.image import Image
from forkpoint.languages.wasm.instance import Fault, Guest
from forkpoint.languages.wasm.modules import Program

_MAX_FUEL = 2**62


class WasmRuntime(abc.ABC):
    exhausted: Failure | None = None
    """How a script fails when the engine has no memory left even for an error."""
    is_large = False
    """Whether a new interpreter's memory is so large that a script should not pay for it.

    It is then left out of the limit on memory, and every snapshot is a difference from it.
    """

    def __init__(self, source: Source, program: Program, image: Image) -> None:
        self.id, self.rules, self.program = source.id, source.rules, program
        self.image = image
        """The memory of a new interpreter."""

    @functools.cached_property
    def boot_hashes(self) -> bytes:
        return finish(pages.scan(Guest(self.program, self.image)))

    def machine(self) -> "WasmMachine":
        return WasmMachine(self, self.image)

    @abc.abstractmethod
    def rewrite(self, source: str) -> str | Failure: ...

    def describe(self, surface: Surface, schemas: Callable[[str], tuple[Any, Any] | None]) -> Surface:
        return surface

    def explain(self, cause: str, budget: Budget) -> Failure:
        type, message = self.rules["messages"][cause]
        seconds, mebibytes = budget.fuel / FUEL_PER_SECOND, budget.memory_bytes / 2**20
        return Failure(type, message.format(seconds=seconds, mebibytes=mebibytes))


class WasmMachine:
    """See `protocol.Machine`."""

    def __init__(self, runtime: WasmRuntime, image: Image) -> None:
        self.runtime = runtime
        self.guest = Guest(runtime.program, image)
        self._shared_bytes = image.size if image.shared else 0
        self._free_bytes = runtime.image.size if runtime.is_large else 0
        self._frozen: Image | None = None

        self.asked: list[Ask] = []
        self.reply: Reply | None = None
        self.stdout = ""
        self.next_timer: int | None = None
        self.fuel_used = 0
        self._budget: Budget | None = None

    @property
    def registers(self) -> Registers:
        return Registers(self._budget, self.fuel_used, self.next_timer, self.stdout)

    @registers.setter
    def registers(self, registers: Registers) -> None:
        self._load(registers)

    def _load(self, registers: Registers) -> None:
        self._budget, self.fuel_used, self.next_timer, self.stdout, _ = registers
        if self._budget:
            self.guest.limit_memory(self._budget.memory_bytes + self._free_bytes)

    @property
    def heap_bytes(self) -> int:
        return self.guest.size

    @property
    def own_bytes(self) -> int:
        return self.guest.size - self._shared_bytes

    def feed(self, event: Start | Settle, *, slack: int = 1) -> Slices[None]:
        if isinstance(event, Start):
            return self._start(event, slack)
        operations = [_settlement(outcome) for outcome in event.outcomes]
        if event.seed is not None:
            operations.insert(0, _seed(event.seed))
        return self._step(operations, event.time, slack)

    def drop_timers(self) -> Slices[None]:
        self.fuel_used = 0
        return self._step(['["dropTimers"]'], 0, 1)

    def fork(self) -> Slices["WasmMachine"]:
        if self._frozen is None:
            self._frozen = yield from self.guest.freeze()
        twin = type(self)(self.runtime, self._frozen)
        twin.registers = self.registers
        twin.asked, twin.reply = list(self.asked), self.reply
        return twin

    def capture(self, earlier: bytes | None, state: Any) -> Slices[Captured]:
        if earlier is None or (self.runtime.is_large and not earlier):
            earlier = self.runtime.boot_hashes
        return pages.capture(self.guest, earlier, state, self._base())

    def restore(self, chain: Sequence[bytes]) -> Slices[tuple[bytes, list[int]]]:
        return pages.restore(self.guest, chain, self._base())

    def _base(self) -> Image | None:
        return self.runtime.image if self.runtime.is_large else None

    def _start(self, event: Start, slack: int) -> Slices[None]:
        budget = event.budget
        self._load(Registers(budget, 0, self.next_timer, ""))
        surface: dict[str, Any] = {"tools": event.surface.tools, "shortcuts": event.surface.shortcuts}
        if event.surface.signatures is not None:
            surface["signatures"] = event.surface.signatures
        settings = {
            "nextCallId": event.next_call_id,
            "maxCalls": budget.max_calls,
            "maxOutputChars": budget.max_output_chars,
            "keepValue": _wants_value(budget),
            "surface": surface,
        }
        operations = [_seed(event.seed), values.dump_json(["begin", settings])]
        if self.next_timer is not None and self.next_timer <= event.time:
            # Overdue timers go first, in a step of their own, so that we know whom to blame.
            try:
                yield from self._step(operations, event.time, slack)
            except LimitHit as hit:
                raise LimitHit(hit.failure, by_old_timer=True) from None
            operations = []
        yield from self._step([*operations, values.dump_json(["run", event.code])], event.time, slack)

    def _step(self, operations: list[str], time: int, slack: int) -> Slices[None]:
        budget, guest = self._budget, self.guest
        assert budget is not None, "a script has started"
        self._frozen = None
        guest.fuel = allowance = min(max(budget.fuel * slack - self.fuel_used, 1), _MAX_FUEL)
        try:
            self._read((yield from guest.step(f"[{','.join(operations)}]".encode(), time)), budget)
            self.fuel_used += allowance - guest.fuel
            if self.reply is not None and self.reply.failure is None and _wants_value(budget):
                yield from self._fetch_value(self.reply, budget, slack)
            if self.reply is not None:
                yield from self._require_headroom(self.reply, budget)
        except Fault as fault:
            self.stdout += guest.last_words()
            raise LimitHit(self.runtime.explain(fault.cause, budget)) from None

    def _require_headroom(self, reply: Reply, budget: Budget) -> Slices[None]:
        headroom = self.runtime.rules["memory"]["headroom_bytes"]
        if self.guest.size + 2 * headroom > budget.memory_bytes + self._free_bytes:
            if reply.failure and reply.failure == self.runtime.exhausted:
                raise Fault("memory")
            yield from self.guest.require_room(headroom)

    def _fetch_value(self, reply: Reply, budget: Budget, slack: int) -> Slices[None]:
        guest, fuel, memory = self.guest, self.runtime.rules["fuel"], self.runtime.rules["memory"]
        chars = min(
            budget.fuel // fuel["per_value_char"], budget.memory_bytes // memory["bytes_per_value_char"]
        )
        guest.fuel = allowance = min(budget.fuel * slack * fuel["value_factor"], _MAX_FUEL)
        value = yield from guest.step(b'[["value",%d]]' % chars, 0)
        self.reply = reply._replace(value=value or values.dump_json(reply.text))
        self.fuel_used += allowance - guest.fuel

    def _read(self, output: str, budget: Budget) -> None:
        self.next_timer = None
        limit = None
        for line in output.split("\n")[:-1]:
            if line[0] == "c":
                _, id, tool, args, *at = line.split("\t")
                name = json.loads(tool) if "\\" in tool else tool[1:-1]
                self.asked.append(Ask(int(id), name, args, int(at[0]) if at else None))
                continue
            data = json.loads(line[2:])
            if line[0] == "o":
                self.stdout += data
            elif line[0] == "t":
                self.next_timer = data
            elif line[0] == "e":
                failure = Failure(*data["failure"]) if "failure" in data else None
                self.reply = Reply(
                    None, data.get("text", ""), failure, data["notes"], tuple(data.get("attached", ()))
                )
            else:
                limit = Failure(*data)
        if limit is not None:
            raise LimitHit(self.runtime.explain("memory", budget) if limit.type == "InternalError" else limit)


def _wants_value(budget: Budget) -> bool:
    return budget.keep_value or budget.attachment_bytes is not None


def _settlement(outcome: Outcome) -> str:
    """The id; 0 for a value, 1 for the text of a tagged value, or 2 for a failure; and that."""
    if not outcome.ok:
        return f"[{outcome.id},2,{outcome.value}]"
    if values.is_tagged(outcome.value):
        return f"[{outcome.id},1,{values.dump_json(outcome.value)}]"
    return f"[{outcome.id},0,{outcome.value}]"


def _seed(seed: str) -> str:
    digest = hashlib.sha256(seed.encode("utf-8", "surrogatepass")).digest()
    a, b, c, d = struct.unpack_from("<4i", digest)
    return f'["seed",[{a},{b},{c},{d}]]'
