"""The JavaScript machine: an event in, calls out.

It is synchronous and does no I/O. It takes an event, runs until nothing more can happen, and leaves what
it wants in `asked` and `reply`. Between two events it is at rest, even in the middle of an `await`, and
its whole state is the guest's memory and a few plain fields. A step is a generator so that the caller
can breathe between slices; nothing else may touch the machine until it ends. After `LimitHit`, or a step
that was abandoned, the machine is spent and must be rebuilt.

`v1/js/bridge.js` is the other side, and describes the text that goes back and forth.
"""

import hashlib
import json
import struct
from collections.abc import Sequence
from typing import NamedTuple

from forkpoint import values
from forkpoint.journal import Ask, Budget, Failure, Outcome, Surface
from forkpoint.languages.javascript.runtimes import Runtime
from forkpoint.languages.wasm import Fault, Guest, Image, Slices

FUEL_PER_SECOND = 5_000_000_000
_MAX_FUEL = 2**62

# A script may catch a refusal of memory, but must leave the next script enough to start and free some.
_HEADROOM_BYTES = 256 * 1024

# Handing a result to Python is our work and not the script's, so it has fuel of its own, and a result is
# only handed over if it is small enough for that fuel and for the memory.
_VALUE_FUEL_FACTOR = 4
_FUEL_PER_VALUE_CHAR = 740
_BYTES_PER_VALUE_CHAR = 8


class Start(NamedTuple):
    """The event that starts a script."""

    time: int
    seed: str
    code: str
    budget: Budget
    surface: Surface
    next_call_id: int


class Settle(NamedTuple):
    """The event that brings results, or only the time."""

    time: int
    seed: str | None
    outcomes: Sequence[Outcome]


class Reply(NamedTuple):
    value: str | None
    text: str
    failure: Failure | None
    notes: list[str]


class Registers(NamedTuple):
    """What a machine at rest knows besides its memory."""

    budget: Budget | None
    fuel_used: int
    next_timer: int | None
    stdout: str


class LimitHit(Exception):
    def __init__(self, failure: Failure, *, by_old_timer: bool = False) -> None:
        super().__init__(failure.message)
        self.failure = failure
        self.by_old_timer = by_old_timer


class Machine:
    def __init__(self, runtime: Runtime, image: Image | None = None) -> None:
        self.runtime = runtime
        image = image or runtime.image
        self.guest = Guest(image)
        self.shared_bytes = image.size if image.shared else 0
        self._frozen: Image | None = None

        self.asked: list[Ask] = []
        """Calls that the script wants made. The caller takes them."""
        self.reply: Reply | None = None
        """Set when the script has ended. The caller takes it."""
        self.stdout = ""
        self.next_timer: int | None = None
        self.fuel_used = 0
        self._budget: Budget | None = None

    @property
    def registers(self) -> Registers:
        return Registers(self._budget, self.fuel_used, self.next_timer, self.stdout)

    @registers.setter
    def registers(self, registers: Registers) -> None:
        self._budget, self.fuel_used, self.next_timer, self.stdout = registers
        if self._budget:
            self.guest.limit_memory(self._budget.memory_bytes)

    def feed(self, event: Start | Settle, *, slack: int = 1) -> Slices[None]:
        """Takes one step. The script may burn `slack` times its budget of fuel."""
        if isinstance(event, Start):
            return self._start(event, slack)
        operations = [_settlement(outcome) for outcome in event.outcomes]
        if event.seed is not None:
            operations.insert(0, _seed(event.seed))
        return self._step(operations, event.time, slack)

    def drop_timers(self) -> Slices[None]:
        self.fuel_used = 0
        return self._step(['["dropTimers"]'], 0, 1)

    def fork(self) -> Slices["Machine"]:
        if self._frozen is None:
            self._frozen = yield from self.guest.freeze()
        twin = Machine(self.runtime, self._frozen)
        twin.registers = self.registers
        twin.asked, twin.reply = list(self.asked), self.reply
        return twin

    def _start(self, event: Start, slack: int) -> Slices[None]:
        budget = event.budget
        self.registers = Registers(budget, 0, self.next_timer, "")
        settings = {
            "nextCallId": event.next_call_id,
            "maxCalls": budget.max_calls,
            "maxOutputChars": budget.max_output_chars,
            "keepValue": budget.keep_value,
            "surface": {"tools": event.surface.tools, "shortcuts": event.surface.shortcuts},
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
            if self.reply is not None and self.reply.failure is None and budget.keep_value:
                yield from self._fetch_value(self.reply, budget, slack)
            if self.reply is not None and guest.size + 2 * _HEADROOM_BYTES > budget.memory_bytes:
                # When even an error cannot be allocated, QuickJS throws null.
                if self.reply.failure == ("Error", "null", ""):
                    raise Fault("memory")
                yield from guest.require_room(_HEADROOM_BYTES)
        except Fault as fault:
            self.stdout += guest.last_words()
            raise LimitHit(_explain(fault.cause, budget)) from None

    def _fetch_value(self, reply: Reply, budget: Budget, slack: int) -> Slices[None]:
        guest = self.guest
        chars = min(budget.fuel // _FUEL_PER_VALUE_CHAR, budget.memory_bytes // _BYTES_PER_VALUE_CHAR)
        guest.fuel = allowance = min(budget.fuel * slack * _VALUE_FUEL_FACTOR, _MAX_FUEL)
        value = yield from guest.step(b'[["value",%d]]' % chars, 0)
        self.reply = reply._replace(value=value or values.dump_json(reply.text))
        self.fuel_used += allowance - guest.fuel

    def _read(self, output: str, budget: Budget) -> None:
        self.next_timer = None
        limit = None
        for line in output.split("\n")[:-1]:
            if line[0] == "c":
                _, id, tool, args = line.split("\t")
                self.asked.append(Ask(int(id), json.loads(tool) if "\\" in tool else tool[1:-1], args))
                continue
            data = json.loads(line[2:])
            if line[0] == "o":
                self.stdout += data
            elif line[0] == "t":
                self.next_timer = data
            elif line[0] == "e":
                failure = Failure(*data["failure"]) if "failure" in data else None
                self.reply = Reply(None, data.get("text", ""), failure, data["notes"])
            else:
                limit = Failure(*data)
        if limit is not None:
            raise LimitHit(_explain("memory", budget) if limit.type == "InternalError" else limit)


def _settlement(outcome: Outcome) -> str:
    """The id; 0 for a value, 1 for the text of a tagged value, or 2 for a failure; and that."""
    if not outcome.ok:
        return f"[{outcome.id},2,{outcome.value}]"
    if values.is_tagged(outcome.value):
        return f"[{outcome.id},1,{values.dump_json(outcome.value)}]"
    return f"[{outcome.id},0,{outcome.value}]"


def _seed(seed: str) -> str:
    digest = hashlib.sha256(seed.encode("utf-8", "surrogatepass")).digest()
    return values.dump_json(["seed", struct.unpack_from("<4i", digest)])


def _explain(cause: str, budget: Budget) -> Failure:
    if cause == "fuel":
        return Failure(
            "Timeout",
            f"The script computed for more than {budget.fuel / FUEL_PER_SECOND:g} s (waiting for tools does "
            "not count). Look for an endless loop, or split the work between scripts.",
        )
    if cause == "stack":
        return Failure(
            "RangeError", "Maximum call stack size exceeded. Look for endless recursion, or use a loop."
        )
    return Failure(
        "OutOfMemory",
        f"The script needed more than {budget.memory_bytes / 2**20:g} MiB of memory. "
        "Work on less data at a time, and set variables that you no longer need to null.",
    )
