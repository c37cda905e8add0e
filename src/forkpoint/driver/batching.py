"""Storing the calls of `read_only` tools in batches, in a journal where each write is dear.

An entry that tells only of such calls is *deferred*: the script goes on before it is stored. Any other entry
is stored in one write with all that were deferred before it. So the stored journal is always a beginning of
the true one, and it has every read that an effect, a pause or an ending depends on. A crash loses only the
latest reads, which then run again.
"""

from forkpoint.driver.replica import Replica
from forkpoint.journal import Calls, Entry, Results
from forkpoint.tools.toolbox import Toolbox

PATIENCE = 0.02
"""Once the script has had nothing to do for this many seconds, what was deferred is stored."""

_LONGEST_MS = 100
"""A busy script stores a batch this often."""


class Batcher:
    def __init__(self, replica: Replica, toolbox: Toolbox) -> None:
        self._replica = replica
        self._tools = {
            name
            for name, tool in toolbox.tools.items()
            if tool.read_only and not (tool.once or tool.external or tool.delegates)
        }
        self._began = 0

    async def commit(self, entry: Entry) -> None:
        replica = self._replica
        if not replica.has_deferred:
            self._began = entry.time
        if not self._only_reads(entry):
            await replica.commit(entry)
            return
        # Also if this one is stored at once, since a lost attempt at the same calls may have been deferred.
        marked = entry._replace(deferrable=True) if isinstance(entry, Calls) else entry
        await replica.commit(marked, defer=entry.time - self._began < _LONGEST_MS)

    def _only_reads(self, entry: Entry) -> bool:
        ledger = self._replica.ledger
        if isinstance(entry, Results) and entry.outcomes:
            ids = [outcome.id for outcome in entry.outcomes]
        elif isinstance(entry, Calls) and not (entry.held or entry.diverted):
            if any(ask.tool not in self._tools for ask in entry.asked):
                return False
            ids = [id for id in entry.started if id < ledger.next_call_id]
        else:
            return False
        # A call with a reason has waited for a person, whose decision counts once.
        calls = map(ledger.calls.__getitem__, ids)
        return not ledger.stopped and all(call.tool in self._tools and not call.reason for call in calls)
