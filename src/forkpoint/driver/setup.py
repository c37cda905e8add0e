"""What a host chooses about how a run's scripts are run."""

from collections.abc import Callable, Iterable, Mapping
from dataclasses import dataclass, field
from typing import Any

from forkpoint.driver.dispatcher import Redactor
from forkpoint.driver.endings import Wording
from forkpoint.driver.events import OnCall
from forkpoint.driver.limits import Limits
from forkpoint.errors import UsageError
from forkpoint.journal import Entry
from forkpoint.store.locations import Location, check_location
from forkpoint.tools.options import is_async
from forkpoint.tools.toolbox import Toolbox


@dataclass(frozen=True, kw_only=True)
class Setup:
    """How scripts are run from now on. A host may replace a run's set-up between operations."""

    toolbox: Toolbox
    limits: Limits
    redact: Redactor | None = None
    keep_value: bool = True
    """False where only the text for the model is wanted, to keep the journal small."""
    listener: Callable[[int, Entry], None] | None = None
    """Told of each entry that this run commits, with its position. It must not block or raise."""
    on_call: OnCall | None = None
    language: str | None = None
    """None: the run's own, or JavaScript for a new run."""
    wording: Wording = field(default_factory=Wording)
    inherited: int | None = None
    """The last position that is an ancestor's, for a host that does not mean a new branch by each `Fork`."""
    labels: Mapping[str, str] = field(default_factory=dict)
    """Of a run that is not in a store. A store keeps its runs' own."""
    in_branch: bool | None = None
    """What tools are told, for a host that does not mean a new branch by each `Fork`."""
    expires_calls: bool = True
    """False for a host that keeps decisions until the script pauses. It calls `Run.expire` after those."""
    context: Any = field(default=None, repr=False)
    """For a host whose framework has a context of its own, and lets a script go on without it."""


def check_options(
    *, store: Location | None, tools: object, limits: object, redact: object, on_call: object = None
) -> None:
    """Those that an `Interpreter`, a `ScriptTool` and a recovery share."""
    if store is not None:
        check_location(store)
    if redact is not None and not callable(redact):
        raise UsageError(f"redact is a function of a tool's name and its exception, not {redact!r:.80}.")
    if on_call is not None and (not callable(on_call) or is_async(on_call)):
        raise UsageError(f"on_call is a sync function of one event, not {on_call!r:.80}.")
    if not isinstance(limits, Limits):
        raise UsageError(f"limits must be a Limits, not {limits!r:.80}.")
    if isinstance(tools, str | Mapping) or not isinstance(tools, Iterable):
        raise UsageError("tools is a list of functions. To rename one, use tool(name=...)(function).")
