"""The state of each run's latest script, read without running it and without the scripts before it.

It is a `Ledger` that begins where that script does. So it has the script's calls and its result, but not
what only earlier entries say, such as the runtime.
"""

from collections import OrderedDict
from collections.abc import Sequence
from dataclasses import replace

from forkpoint.driver.ledger import Ledger
from forkpoint.errors import NotFoundError, StoreError
from forkpoint.journal import Calls, Decided, End, Script
from forkpoint.runs.finding import UNFINISHED, is_nested
from forkpoint.runs.kinds import RunRecord, moment_of
from forkpoint.store.base import RunInfo, Store, StoredJournal

_KEPT_LEDGERS = 1024
_BATCH = 64  # entries in memory at once

_Forks = dict[tuple[str | None, int | None], Ledger | None]
"""By a parent's name and a position at which it was forked, its ledger there, once that has been reached."""


class Latest:
    """Keeps the ledgers that were used last, so that looking again costs only the entries that are new."""

    def __init__(self, store: Store) -> None:
        self._store = store
        self._kept: OrderedDict[int, Ledger] = OrderedDict()

    async def ledger(self, journal: StoredJournal) -> Ledger:
        return await self._caught_up(journal, await journal.info(), {})

    async def records(self, infos: Sequence[RunInfo]) -> list[RunRecord]:
        """Each branch goes on from its parent's ledger, so entries that runs share are read once."""
        forks: _Forks = dict.fromkeys((info.parent, info.forked_at) for info in infos)
        return [await self._with_pending(info, forks) for info in infos]

    async def _with_pending(self, info: RunInfo, forks: _Forks) -> RunRecord:
        record = RunRecord(
            name=info.name,
            status=info.status,
            labels=dict(info.labels),
            parent=info.parent,
            forked_at=info.forked_at,
            position=info.position,
            created=moment_of(info.created),
            updated=moment_of(info.updated),
            _id=info.id,
        )
        if info.status not in UNFINISHED:
            return record
        try:
            journal = await self._store.journal(info.name)
            held = (await self._caught_up(journal, info, forks)).held() if journal.id == info.id else []
            if held and await is_nested(self._store, info.name):
                return record
        except NotFoundError:  # deleted meanwhile
            return record
        except StoreError:
            return replace(record, status="damaged")
        return replace(
            record, pending=[call.pending() for call in held], _asked=[call.held_at for call in held]
        )

    async def _caught_up(self, journal: StoredJournal, info: RunInfo, forks: _Forks) -> Ledger:
        inherited = forks.get((info.parent, info.forked_at))
        ledger = (
            self._kept.pop(info.id, None)
            or (inherited and inherited.clone())
            or await _at_latest_script(journal, info.position)
        )
        self._kept[info.id] = ledger
        if len(self._kept) > _KEPT_LEDGERS:
            self._kept.popitem(last=False)
        while (start := ledger.position) < info.position:
            entries = await journal.read(start, min(start + _BATCH, info.position))
            if not entries:
                raise StoreError(f"The journal of {info.name!r} ends before position {info.position}.")
            for entry in entries[ledger.position - start :]:  # another task may have added some meanwhile
                if isinstance(entry, Calls) and entry.asked:
                    ledger.next_call_id = entry.asked[0].id  # the count began in an earlier script
                if isinstance(entry, Decided):
                    entry = entry._replace(used=())  # a commit's plan was approved before this script began
                ledger.apply(entry)
                if (info.name, ledger.position) in forks:
                    forks[info.name, ledger.position] = ledger.clone()
        return ledger


async def _at_latest_script(journal: StoredJournal, last: int) -> Ledger:
    """Looks backwards for the end of the latest script, or else for its start."""
    size = 4
    while last > 0:
        after = max(last - size, 0)
        for position, entry in reversed(list(enumerate(await journal.read(after, last), after + 1))):
            if isinstance(entry, End):
                return Ledger(position=position, last_end=entry)
            if isinstance(entry, Script):
                return Ledger(position=position - 1)
        last, size = after, min(size * 2, _BATCH)
    return Ledger()
