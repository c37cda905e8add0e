"""What a host chooses about how a run's scripts are run."""

from collections.abc import Callable, Mapping
from dataclasses import dataclass, field
from typing import Any

from forkpoint.driver.dispatcher import Redactor
from forkpoint.driver.endings import Wording
from forkpoint.driver.events import OnCall
from forkpoint.driver.limits import Limits
from forkpoint.journal import Entry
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
    context: Any = field(default=None, repr=False)
    """For a host whose framework has a context of its own, and lets a script go on without it."""
