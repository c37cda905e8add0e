"""The journal of one call that a model makes: a script with no code, which asks for that call alone.

It is a segment like a script's, named after the call's task, and kept in the same thread. So a fork copies
it, and going back to a step that was completed, which renames the task, leaves it behind. Its `Script` entry
has the call's namespace as its source, which says which agent made the call, under which other calls.
"""

import contextlib
from collections.abc import AsyncIterator, Sequence

from forkpoint import journal
from forkpoint.driver.ledger import Ledger
from forkpoint.driver.limits import Limits, budget_of
from forkpoint.driver.world import current_world
from forkpoint.journal import Ask, Calls, Decided, Entry, Fork, Open, Outcome, Results, Script, Surface
from forkpoint.langchain.internals import GraphTask
from forkpoint.langchain.journal import ownership
from forkpoint.langchain.journal.records import Records
from forkpoint.langchain.journal.segments import SegmentJournal

RUNTIME = "model call"
"""What the `Open` entry names in place of a language's runtime."""

ID = 1
"""The call's, in its journal."""


class CallJournal:
    def __init__(self, store: SegmentJournal | None) -> None:
        """With no store, the entries last as long as this object."""
        self._store = store
        self.entries: list[Entry] = store.entries if store else []
        self.is_new = not self.entries
        self.ledger = Ledger()
        for entry in self.entries:
            self.ledger.apply(entry)

    @property
    def decided(self) -> tuple[Outcome, bool] | None:
        """The call's outcome, and whether a person gave it in place of the tool."""
        for entry in self.entries:
            if isinstance(entry, Results | Decided) and entry.outcomes:
                return entry.outcomes[0], isinstance(entry, Decided)
        return None

    async def commit(self, entry: Entry) -> None:
        if self._store:
            await self._store.append(self.ledger.position + 1, entry)
        self.ledger.apply(entry)
        self.entries.append(entry)


@contextlib.asynccontextmanager
async def opened(
    task: GraphTask,
    signing_key: bytes | None,
    name: str,
    ask: Ask,
    *,
    namespace: str,
    renamed: Sequence[str],
    going_back: bool,
    read_only: bool = False,
) -> AsyncIterator[CallJournal]:
    """The call's journal, for this writer alone. Raises BusyError or StoreError, as a script's does.

    Args:
        renamed: The names that the call had before `update_state`, latest first.
        going_back: The user is answering at a pause that the thread has left.
    """
    world, surface = current_world(), Surface({}, [], reads=(ask.tool,)) if read_only else None
    if task.checkpointer is None:
        yield await _begun(CallJournal(None), name, namespace, surface)
        return
    records, writer = Records(task.checkpointer, signing_key), world.token()
    leases = contextlib.AsyncExitStack()

    async def read(name: str) -> SegmentJournal:
        lease = await leases.enter_async_context(ownership.owned(records.checkpointer, name))
        found = SegmentJournal(records, name, writer, 0, lease)
        await found.open(None)
        return found

    async with ownership.leaving_no_answer(task), leases:
        store, forked = await read(name), False
        if name == task.id and CallJournal(store).decided:
            await ownership.require_no_rival_reply(task, store.lease)
        if store.entries:
            if forked := (cut := _cut(store, task, going_back)) is not None:
                store.branch(cut)
        else:
            for former in [await read(each) for each in renamed]:
                if former.entries:
                    if forked := _asks(former, ask):
                        store.take_over(former, _cut(former, task, False) or former.position)
                    break
        found = CallJournal(store)
        if forked:
            await found.commit(Fork(world.now(), world.token()))
        yield await _begun(found, name, namespace, surface)


async def _begun(found: CallJournal, name: str, namespace: str, surface: Surface | None) -> CallJournal:
    world = current_world()
    if found.ledger.position == 0:
        await found.commit(Open(world.now(), journal.FORMAT, RUNTIME, world.token()))
    if found.ledger.script is None:
        await found.commit(
            Script(world.now(), name, namespace, "", budget_of(Limits(), keep_value=False), surface)
        )
    return found


def _cut(store: SegmentJournal, task: GraphTask, going_back: bool) -> int | None:
    """Where the call must go on as a branch, if it must. These are the rules for a script."""
    found = CallJournal(store)
    if found.decided is None:
        return found.ledger.quiet_position if store.origin.thread != task.thread else None
    holds = [at for at, entry in enumerate(found.entries, 1) if isinstance(entry, Calls) and entry.held]
    return holds[-1] if going_back and holds else None


def _asks(store: SegmentJournal, ask: Ask) -> bool:
    """False if `update_state` has changed the call itself."""
    asked = [each for entry in store.entries if isinstance(entry, Calls) for each in entry.asked]
    return all((each.tool, each.args) == (ask.tool, ask.args) for each in asked)
