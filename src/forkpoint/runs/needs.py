"""Whether this process is the one to carry a run on: if it was cut off, and if we have its tools."""

from forkpoint.driver.ledger import Ledger
from forkpoint.errors import NotFoundError
from forkpoint.journal import BRANCH_TOOL, Claimed, Fork, Results
from forkpoint.store.base import StoredJournal
from forkpoint.tools.toolbox import Toolbox


class ToolMissing(NotFoundError):
    """The script needs a tool that this process lacks. Another process may have it."""


def missing_tool(ledger: Ledger, toolbox: Toolbox) -> str | None:
    """A tool that the latest script began with, and that we lack.

    One is enough to leave the run alone, whether or not it will be called: this is then another program's
    run, whose other tools may share their names with ours and do something else.
    """
    surface = ledger.surface
    names = [*surface.tools.values(), *(each.tool for each in surface.shortcuts)] if surface else []
    return next((name for name in names if name and name != BRANCH_TOOL and not toolbox.get(name)), None)


def has_calls_to_make(ledger: Ledger) -> bool:
    if ledger.script is None:  # a commit may have been cut off between two of its scripts
        return bool(ledger.to_commit) and not ledger.halted
    return not (ledger.paused or ledger.stopped)


async def was_cut_off(journal: StoredJournal) -> bool:
    """A branch that nobody has resumed was not, and running it could repeat real effects."""
    info = await journal.info()
    if info.status != "interrupted":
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
