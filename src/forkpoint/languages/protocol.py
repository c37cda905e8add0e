"""What the driver needs from a language.

A *machine* is one interpreter: an event in, calls out. It is synchronous and does no I/O. It takes an event,
runs until nothing more can happen, and leaves what it wants in `asked` and `reply`. Between two events it is
at rest, even in the middle of an `await`, and can be forked or captured. The same events always lead to the
same state.

A *runtime* is one version of a language, and makes machines. A run keeps its runtime for life.
"""

from collections.abc import Callable, Generator, Mapping, Sequence
from typing import Any, NamedTuple, Protocol, TypeAlias, TypeVar

from forkpoint.journal import Ask, Budget, Failure, Outcome, Surface

T = TypeVar("T")

Slices: TypeAlias = Generator[int, None, T]
"""Long work that yields the fuel it has just spent, or its equivalent, so that the caller can breathe.

Nothing else may touch the machine until it ends.
"""

SLICE_FUEL = 10_000_000
FUEL_PER_SECOND = 5_000_000_000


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
    attached: tuple[str, ...] = ()
    """The arguments of each call to `attach`, as the text of a list: the data, and a name or None."""


class Registers(NamedTuple):
    """What a machine at rest knows besides its heap."""

    budget: Budget | None
    fuel_used: int
    next_timer: int | None
    stdout: str
    calls: tuple[int, int, int] | None = None
    """The script's first call, its next, and how many are open, in a machine that checks them."""


class Captured(NamedTuple):
    blob: bytes
    hashes: bytes
    """A hash of each page: what the next capture is compared with."""
    pages: int


class LimitHit(Exception):
    def __init__(self, failure: Failure, *, by_old_timer: bool = False) -> None:
        super().__init__(failure.message)
        self.failure = failure
        self.by_old_timer = by_old_timer


class DamagedSnapshot(Exception):
    index = -1
    """Which blob of the chain is at fault."""


class Machine(Protocol):
    """After `LimitHit`, or a step that was abandoned, a machine is spent and must be rebuilt."""

    asked: list[Ask]
    """Calls that the script wants made. The caller takes them."""
    reply: Reply | None
    """Set when the script has ended. The caller takes it."""
    stdout: str
    next_timer: int | None
    fuel_used: int

    @property
    def runtime(self) -> "Runtime": ...

    @property
    def registers(self) -> Registers: ...

    @registers.setter
    def registers(self, registers: Registers) -> None: ...

    @property
    def heap_bytes(self) -> int: ...

    @property
    def own_bytes(self) -> int:
        """Roughly what dropping this machine would free: its heap, less what it shares with others."""

    def feed(self, event: Start | Settle, *, slack: int = 1) -> Slices[None]:
        """Takes one step. The script may burn `slack` times its budget of fuel. Raises LimitHit."""

    def drop_timers(self) -> Slices[None]: ...

    def fork(self) -> Slices["Machine"]: ...

    def capture(self, earlier: bytes | None, state: Any) -> Slices[Captured]:
        """Stores the JSON data `state`, and the pages that differ from `earlier` hashes.

        None stands for the hashes of a new machine. With empty hashes, the blob starts a journal.
        """

    def restore(self, chain: Sequence[bytes]) -> Slices[tuple[bytes, list[int]]]:
        """On a new machine: applies each blob in turn. Raises DamagedSnapshot.

        Returns the hashes, and how many pages each blob held.
        """


class Runtime(Protocol):
    @property
    def id(self) -> str: ...

    def machine(self) -> Machine:
        """A new interpreter."""

    def rewrite(self, source: str) -> str | Failure:
        """The `code` of a `Start` for a script as it was written, or why the script cannot run."""

    def describe(self, surface: Surface, schemas: Callable[[str], tuple[Any, Any] | None]) -> Surface:
        """The `surface` of a `Start`. `schemas` gives those of a tool's arguments and result, and is slow."""


class Function(NamedTuple):
    """A tool, to be shown as a function."""

    callee: str
    arguments: dict[str, Any]
    returns: dict[str, Any] | None
    """Like `arguments`, a JSON Schema as `tools.schemas.for_show` gives it."""
    about: str = ""


class Declare(Protocol):
    def __call__(self, functions: Sequence[Function], *, comments: bool) -> str:
        """Signatures, and the types that they use. With `comments`, descriptions, defaults and limits."""


class Notation(NamedTuple):
    """How calls are written in a language, for prompts and messages. It needs no engine."""

    title: str
    fence: str
    """The tag of a Markdown block of signatures."""
    remark: str
    """What begins a comment of one line."""
    printer: str
    at_once: str
    """What awaits several calls together."""
    failing: str
    """Completes "a call that fails ..."."""
    lacks: str
    """A sentence on what scripts cannot do."""
    calling: str
    """What a model must know besides the signatures, if anything."""
    all_tools: str
    """An expression that lists the tools."""
    callees: Callable[[Mapping[str, str]], dict[str, str]]
    """From each tool's own name and its camelCase name, to its own name and what a script writes."""
    declare: Declare


def finish(slices: Slices[T]) -> T:
    """Runs sliced work to its end at once."""
    while True:
        try:
            next(slices)
        except StopIteration as done:
            result: T = done.value
            return result
