"""The entries of a journal, and their stored text.

A journal is a list of entries, numbered from 1. Each is one commit. `Script` and `Results` are events:
they are fed to the machine. `Calls`, `Paused` and `End` record what came of them, and are what a replay
is checked against. Times are milliseconds since the epoch; arguments and values are `values` texts.

This is a stored format. A new field needs a default, and anything else needs a new FORMAT.
"""

import functools
import json
from typing import TYPE_CHECKING, Any, NamedTuple, get_args

from forkpoint.errors import StoreError
from forkpoint.values import dump_json

if TYPE_CHECKING:
    from pydantic import TypeAdapter

FORMAT = 1

_END_OF_TIME = 2**63 // 10**6  # the guest's clock counts nanoseconds

BRANCH_TOOL = "branch()"
"""The tool name under which a script's `branch([...])` is recorded. No real tool may have it."""


class Shortcut(NamedTuple):
    """A global function that makes a call, such as `task({...})`."""

    name: str
    tool: str | None
    """None: the function's first argument names the tool."""
    parameters: list[str] | None = None
    """The field that each positional argument becomes. None: the function takes one object."""


class Signature(NamedTuple):
    """For a language with positional arguments and more types than JSON. See `python/shapes.py`."""

    parameters: list[str]
    first_takes_dict: bool
    result: list[dict[str, Any]] | None


class Surface(NamedTuple):
    """What a script can call."""

    tools: dict[str, str]
    """From the name shown to the model to the tool's own name."""
    shortcuts: list[Shortcut]
    gated: tuple[str, ...] = ()
    """Tools whose every call needs approval, even if the script is carried on by a host that forgot."""
    signatures: dict[str, Signature] | None = None
    """By the tool's own name, if the language needs them."""


class Budget(NamedTuple):
    """The limits that a script ran under. It can observe them, so it replays under the same ones."""

    fuel: int
    memory_bytes: int
    max_calls: int | None
    max_output_chars: int
    keep_value: bool


class Ask(NamedTuple):
    id: int
    tool: str
    args: str
    line: int | None = None
    """The line of the script that made the call, if its runtime says."""


class Hold(NamedTuple):
    id: int
    reason: str
    detail: str | None = None
    """What a call that paused itself wants its host to know."""


class Outcome(NamedTuple):
    id: int
    ok: bool
    value: str
    """On failure, an object with `name` and `message`."""


class Release(NamedTuple):
    id: int
    args: str | None = None
    """Edited arguments."""
    answer: str | None = None
    """The host's answer to a `Hold.detail`."""


class Failure(NamedTuple):
    type: str
    message: str
    stack: str = ""


class Open(NamedTuple):
    """The first entry."""

    time: int
    format: int
    runtime: str
    uid: str
    """Random. Idempotency keys and the random stream derive from it."""


class Fork(NamedTuple):
    """The first entry of a branch."""

    time: int
    uid: str


class Script(NamedTuple):
    time: int
    id: str
    source: str
    code: str | None
    """The source as rewritten, or None if it was refused."""
    budget: Budget
    surface: Surface | None
    """None: the same as for the previous script."""


class Calls(NamedTuple):
    """Calls that the script asked for, calls that are about to run, and calls that must wait."""

    time: int
    asked: list[Ask]
    started: list[int]
    held: list[Hold]


class Results(NamedTuple):
    """Outcomes in the order they arrived. With none, time has passed."""

    time: int
    outcomes: list[Outcome]


class Decided(NamedTuple):
    """Held calls that may now run, and held calls that were answered instead. The latter are an event."""

    time: int
    released: list[Release]
    outcomes: list[Outcome]
    by: str | None = None
    """Who decided."""


class Paused(NamedTuple):
    time: int
    printed: str
    """Output since the previous pause."""


class Stopped(NamedTuple):
    """The script hit a limit, was refused or was cancelled. Replay skips it."""

    time: int
    failure: Failure
    stdout: str
    drop_timers: bool = False
    """An earlier script's timer was at fault, and would be again."""


class End(NamedTuple):
    time: int
    id: str
    value: str | None
    text: str
    """The value as printed for a model."""
    failure: Failure | None
    stdout: str
    notes: list[str]


Entry = Open | Fork | Script | Calls | Results | Decided | Paused | Stopped | End

KINDS: dict[type, str] = {cls: cls.__name__.lower() for cls in get_args(Entry)}
_CLASSES = {kind: cls for cls, kind in KINDS.items()}


def dump(entry: Entry) -> str:
    """An entry as ASCII JSON: its kind, then its fields in order."""
    return dump_json((KINDS[type(entry)], *entry))


def load(text: str | bytes, position: int) -> Entry:
    try:
        kind, *fields = json.loads(text)
        if kind == "open" and fields[1] > FORMAT:
            raise StoreError(
                f"This journal has format {fields[1]}, from a newer release of forkpoint; "
                f"this release reads up to format {FORMAT}. Upgrade forkpoint."
            )
        entry: Entry = parse(_CLASSES[kind], fields)
        if not 0 <= entry.time < _END_OF_TIME:
            raise ValueError("no such time")
    except (ValueError, TypeError, LookupError, RecursionError) as error:
        why = "its entry cannot be read (if a newer release wrote it, upgrade forkpoint)"
        raise damaged(position, why) from error
    return entry


def parse(cls: type, fields: Any) -> Any:
    """Builds a record from JSON data, checking its shape. Raises ValueError."""
    return _adapter(cls).validate_python(fields)


def damaged(position: int, why: str) -> StoreError:
    return StoreError(
        f"The journal is damaged at position {position}: {why}. "
        "Restore it from a backup, or fork the run at an earlier position."
    )


@functools.cache
def _adapter(cls: type) -> "TypeAdapter[Any]":
    from pydantic import TypeAdapter  # slow to import, and a new run reads nothing

    return TypeAdapter(cls)
