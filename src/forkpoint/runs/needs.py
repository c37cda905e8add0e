"""Whether this process is the one to carry a run on: if it was cut off, and if we have its tools."""

from forkpoint.driver.ledger import Ledger
from forkpoint.errors import NotFoundError
from forkpoint.journal import BRANCH_TOOL, Claimed, Fork, Results, Script, Surface
from forkpoint.store.base import StoredJournal
from forkpoint.tools.toolbox import Toolbox

_BATCH = 256


class ToolMissing(NotFoundError):
    """The script needs a tool that this process lacks. Another process may have it."""


def missing_tools(surface: Surface | None, toolbox: Toolbox) -> list[str]:
    """The tools that a script began with, and that we lack.

    One is enough to leave the run alone, whether or not it will be called: this is then another program's
    run, whose other tools may share their names with ours and do something else.
    """
    names = [*surface.tools.values(), *(each.tool for each in surface.shortcuts)] if surface else []
    return [name for name in dict.fromkeys(names) if name and name != BRANCH_TOOL and not toolbox.get(name)]


def require_tools(surface: Surface | None, toolbox: Toolbox, advice: str) -> None:
    if missing := missing_tools(surface, toolbox):
        raise ToolMissing(f"It began with other tools than ours, such as {missing[0]!r}. {advice}")


def has_calls_to_make(ledger: Ledger) -> bool:
    if ledger.script is None:  # a commit may have been cut off between two of its scripts
        return bool(ledger.to_commit) and not ledger.halted
    return not (ledger.paused or ledger.stopped)


async def can_go_on(journal: StoredJournal, now: int) -> bool:
    """Whether its script has something to do without a decision. Some process may be doing that already.

    A branch that nobody has resumed has not, since running it could repeat real effects.
    """
    info = await journal.info()
    if info.status not in ("interrupted", "running") and (info.due is None or info.due > now):
        return False
    last = info.position
    while True:
        match await journal.read(max(last - 2, 0), last):
            case [_, Claimed(took_script=False)]:  # that was a branch's doing, and resumed nothing here
                last -= 1
            case [_, Fork() | Claimed()]:
                return False
            case [Fork() as fork, Results() as inherited]:
                return fork.time != inherited.time
            case _:
                return True


async def latest_surface(journal: StoredJournal, ledger: Ledger) -> Surface | None:
    """For a ledger of `Latest`. A script records its tools only if they differ from the previous one's."""
    surface, last = ledger.surface, ledger.position
    while surface is None and last > 0:
        entries = await journal.read(after := max(last - _BATCH, 0), last)
        surfaces = (each.surface for each in reversed(entries) if isinstance(each, Script))
        surface, last = next(filter(None, surfaces), None), after
    return surface
