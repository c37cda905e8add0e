"""The entries of a journal, and their stored text.

A journal is a list of entries, numbered from 1. Each is one commit. `Script` and `Results` are events:
they are fed to the machine, as are the outcomes in a `Decided`. `Calls`, `Paused` and `End` record what came
of them, and are what a replay is checked against. Times are milliseconds since the epoch; arguments and
values are `values` texts.

This is a stored format. A new field needs a default, and anything else needs a new FORMAT.
"""

import functools
import json
import zlib
from typing import TYPE_CHECKING, Any, NamedTuple, get_args

from forkpoint.errors import StoreError
from forkpoint.values import dump_json

if TYPE_CHECKING:
    from pydantic import TypeAdapter

FORMAT = 2

_END_OF_TIME = 2**63 // 10**6  # the guest's clock counts nanoseconds

UNNOTED = 0
"""The `Paused.due` of format 1, which did not say. It is in the past, so that recovery has a look."""

STAND_IN = "fp-stand-in-"
"""Followed by a call's id, this marks the strings in the made-up result of a call that did not run."""

BRANCH_TOOL = "branch()"
"""The tool name under which a script's `branch([...])` is recorded. No real tool may have it."""


QUESTION = "question"
"""The reason of a call that waits because its tool has asked something."""

GUARD = "guard"
"""The one field of a `Hold.detail` that says how a host's guard came to ask. See `Hold.is_at_guard`."""

EXTERNAL = "external"
"""The reason of a call that the application makes, and whose result it gives."""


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
    reads: tuple[str, ...] = ()
    """Tools that have no effect."""


class Budget(NamedTuple):
    """The limits that a script ran under. It can observe them, so it replays under the same ones."""

    fuel: int
    memory_bytes: int
    max_calls: int | None
    max_output_chars: int
    keep_value: bool
    attachment_bytes: int | None = None
    """For its images and files. None: its result is not searched for any."""


class Ask(NamedTuple):
    id: int
    tool: str
    args: str
    line: int | None = None
    """The line of the script that made the call, if its runtime says."""


class Question(NamedTuple):
    """What a tool has asked, and what it needs in order to go on. See `tools/questions.py`."""

    args: str
    """As a person is shown them."""
    state: str
    reason: str = QUESTION
    tool: str | None = None
    inner: str | None = None
    """If it passes on a pending call of a nested run: that call's id. `reason` and `tool` are then its."""
    answered: tuple[tuple[str, str], ...] = ()
    """A hash of each of the call's earlier questions, and its answer."""
    nested: tuple[str, int] | None = None
    """The name and the position of the run that belongs to the call."""
    number: int = 1
    """Among the call's questions."""
    expires: int | None = None
    """The deadline of the pending call that it passes on."""


class Hold(NamedTuple):
    id: int
    reason: str
    detail: str | None = None
    """What a call that paused itself wants its host to know."""
    repeats: int | None = None
    """A call with the same tool and arguments that a failed script has made already."""
    args: str | None = None
    """Its arguments under the tool's own names, if it wrote them otherwise. A person is shown these."""
    expires: int | None = None
    """When it is rejected, unless it has been decided."""
    question: Question | None = None

    @property
    def is_at_guard(self) -> bool:
        """The call was started, and a guard of the host's asked for approval before the tool did anything."""
        return self.detail is not None and self.detail.startswith(f'{{"{GUARD}":')


class Divert(NamedTuple):
    """A call that does not simply go to its tool."""

    id: int
    how: str
    """One of:

    - `record`: it gets the outcome of the call `earlier`, and does not run.
    - `again`: it is another attempt at the call `earlier`.
    - `staged`, or `gated` if it would need approval: it gets a stand-in, and does not run.
    - `revert`: it takes back the call `earlier`.
    """
    earlier: int | None = None
    """For a call that gets a stand-in, this is as `Hold.repeats`."""
    key: str | None = None
    """Its idempotency key, if that is not its own."""
    args: str | None = None
    """Its arguments, if they are not as asked: a person edited them before, or as in `Hold.args`."""
    editor: str | None = None
    """Who edited them, if a person did."""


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
    """The host's answer to a `Hold.detail`, or the decision about a `Hold.question`."""


class Failure(NamedTuple):
    type: str
    message: str
    stack: str = ""


class Span(NamedTuple):
    """The entries of one script: those after the position `after`, up to and including `upto`."""

    after: int
    upto: int
    uid: str
    """The branch's uid at `after`."""


class Redo(NamedTuple):
    """Has a script start as an earlier one did, and answers its calls from what earlier scripts recorded."""

    kind: str
    """`repair`, `commit`, `test` (a replay of an exported run), `plan` (it was previewed) or `revert`."""
    heap: int | None
    """The position whose variables it starts with. None: those that there are."""
    seed: str
    clock: int
    record: tuple[Span, ...] = ()
    strict: bool = True
    """Whether to stop at an effect that may be a changed form of a recorded one."""
    failure: Failure | None = None
    """In a commit: how the script failed when it was staged, if it did."""
    since: int = 0
    """In a revert: only calls that started after this position are taken back."""


class Line(NamedTuple):
    """A decision that was made in advance, about the next call with this tool and these arguments."""

    tool: str
    args: str
    verb: str
    """`approve`, `edit`, `reject`, or `ask`: an edit that has lapsed, so that the call waits for a person."""
    value: str | None = None
    """The edited arguments, or the reason for rejecting."""


class Grant(NamedTuple):
    """An approved plan."""

    lines: list[Line]
    by: str | None
    clock: int | None
    """The time that the preview saw. The script sees it too while lines are left, so that dates match."""


class Stage(NamedTuple):
    """Where a staged branch left the nearest ancestor that is not staged."""

    name: str | None
    uid: str
    position: int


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
    stage: Stage | None = None
    """From here on, effects get stand-ins and do not run."""
    ended: tuple[tuple[int, int], ...] = ()
    """For each call that was running at the cut: its id, and when it ended in the parent."""


class Script(NamedTuple):
    time: int
    id: str
    source: str
    code: str | None
    """The source as rewritten, or None if it was refused."""
    budget: Budget
    surface: Surface | None
    """None: the same as for the previous script."""
    redo: Redo | None = None
    grant: Grant | None = None
    has_context: bool = False
    """It began with a context, and goes on only with one."""


class Calls(NamedTuple):
    """Calls that the script asked for, calls that are about to run, and calls that must wait."""

    time: int
    asked: list[Ask]
    started: list[int]
    held: list[Hold]
    diverted: tuple[Divert, ...] = ()
    deferrable: bool = False
    """The calls that start are reads, which may run before this is stored. See `key_of_read`."""


class Results(NamedTuple):
    """Outcomes in the order they arrived. With none, time has passed."""

    time: int
    outcomes: list[Outcome]
    clock: int | None = None
    """The time that the script is told, if not `time`."""
    seed: str | None = None
    """Restarts the random stream as a fork did, in the script that is being run again."""


class Decided(NamedTuple):
    """Held calls that may now run, and held calls that were answered instead. The latter are an event."""

    time: int
    released: list[Release]
    outcomes: list[Outcome]
    by: str | None = None
    """Who decided."""
    clock: int | None = None
    seed: str | None = None
    grant: Grant | None = None
    used: tuple[int, ...] = ()
    """The lines of the approved plan, by index, that these decisions come from."""


class Paused(NamedTuple):
    time: int
    printed: str
    """Output since the previous pause."""
    due: int | None = UNNOTED
    """When the script next has something to do without a decision: a timer fires, or an approval expires."""


class Stopped(NamedTuple):
    """The script hit a limit, was refused or was cancelled. Replay skips it."""

    time: int
    failure: Failure
    stdout: str
    drop_timers: bool = False
    """An earlier script's timer was at fault, and would be again."""
    by: str | None = None
    """Who cancelled it."""


class Attached(NamedTuple):
    """An image or a file that a script has sent. See `driver/attachments.py`."""

    id: str
    name: str
    media_type: str
    size: int
    base64: str


class End(NamedTuple):
    time: int
    id: str
    value: str | None
    text: str
    """The value as printed for a model."""
    failure: Failure | None
    stdout: str
    notes: list[str]
    told: tuple[str, ...] = ()
    """Further notes, on which effects happened."""
    span: Span | None = None
    goes_on: bool = False
    """It is part of a commit, whose next script follows."""
    attachments: tuple[Attached, ...] = ()
    shown: str | None = None
    """In place of `text`, if that has the bytes of attachments."""


class Commit(NamedTuple):
    """A staged branch goes back to variables that saw no stand-in, to run its scripts again in earnest."""

    time: int
    heap: int | None
    scripts: list[Span]
    """With none and no `heap`, what was left of an earlier commit is given up."""
    grant: Grant | None = None


class Claimed(NamedTuple):
    """In a parent: of the staged branches that left it at the position `at`, this is the one that commits."""

    time: int
    at: int
    uid: str
    name: str
    took_script: bool
    """That branch finishes or repairs a script of the parent's, so the parent must not do so too."""


Entry = Open | Fork | Script | Calls | Results | Decided | Paused | Stopped | End | Commit | Claimed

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
        parts = (entry, getattr(entry, "redo", None), getattr(entry, "grant", None))
        times = (entry.time, *(getattr(part, "clock", None) or 0 for part in parts))
        if min(times) < 0 or max(times) >= _END_OF_TIME:
            raise ValueError("no such time")
    except (ValueError, TypeError, LookupError, RecursionError) as error:
        why = "its entry cannot be read (if a newer release wrote it, upgrade forkpoint)"
        raise damaged(position, why) from error
    return entry


def key_of_read(uid: str, id: int, tool: str, args: str) -> str:
    """The idempotency key of a deferrable call. If a crash loses the call, another may get its id."""
    return f"{uid}-{id}-{zlib.crc32(f'{tool} {args}'.encode('utf-8', 'surrogatepass')):08x}"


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
