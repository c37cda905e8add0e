"""Decisions and cancels that reach a run while its script is advancing, through the store's inbox.

Only a run's owner writes its journal. So anyone else posts the entry that they want, and the owner commits it
if it still applies. A request says what its sender saw, so one that is read late or twice does no harm.
"""

import asyncio
import json
from collections.abc import Callable

from forkpoint import journal, values
from forkpoint.driver.dispatcher import Dispatcher
from forkpoint.driver.ledger import Ledger
from forkpoint.driver.replica import Replica
from forkpoint.errors import ForkpointError
from forkpoint.journal import Decided, Stopped
from forkpoint.store.base import Inbox, Message

# Most scripts are over by then, and never pay for watching.
_WATCH_AFTER_SECONDS = 0.05
_RETRY_SECONDS = 1


def request(ledger: Ledger, entry: Decided | Stopped) -> str:
    return values.dump_json([ledger.position, journal.dump(entry)])


class Mailbox:
    def __init__(self, inbox: Inbox) -> None:
        self._inbox = inbox
        self._mail: list[Message] = []
        self._watcher: asyncio.TimerHandle | asyncio.Task[None] | None = None
        self._wake: Callable[[], None] | None = None

    @property
    def has_mail(self) -> bool:
        return bool(self._mail)

    async def empty(self, replica: Replica) -> None:
        """Deals with what was posted while nobody was advancing the script."""
        self._mail = await self._inbox.read()
        if self._mail:
            await self.deliver(replica)

    def watch(self, wake: Callable[[], None], after: float = _WATCH_AFTER_SECONDS) -> None:
        """Until `close`: calls `wake` when there is mail."""
        loop = asyncio.get_running_loop()

        async def wait() -> None:
            try:
                self._mail = await self._inbox.wait()
            except ForkpointError:  # if the store is really gone, the next commit says so
                return self.watch(wake, _RETRY_SECONDS)
            return wake()

        def begin() -> None:
            self._watcher = loop.create_task(wait())

        self._wake, self._watcher = wake, loop.call_later(after, begin)

    def close(self) -> None:
        watcher, self._watcher, self._wake = self._watcher, None, None
        if watcher and not (isinstance(watcher, asyncio.Task) and watcher.get_loop().is_closed()):
            watcher.cancel()

    async def deliver(self, replica: Replica, dispatcher: Dispatcher | None = None) -> bool:
        """Commits the requests that still apply. False if there were none."""
        mail, self._mail = self._mail, []
        position = replica.ledger.position
        for message in mail:
            entry = _if_it_applies(message, replica.ledger)
            if isinstance(entry, Stopped):
                machine = None if replica.ledger.is_reverting else replica.machine
                await replica.stop(entry._replace(stdout=machine.stdout if machine else ""))
            elif entry:
                await replica.commit(entry)
                if dispatcher:
                    dispatcher.adopt([replica.ledger.calls[release.id] for release in entry.released])
        await self._inbox.remove([message.id for message in mail])
        if self._wake:
            self.watch(self._wake, 0)
        return replica.ledger.position != position


def _if_it_applies(message: Message, ledger: Ledger) -> Decided | Stopped | None:
    try:
        seen, text = json.loads(message.body)
        entry = journal.load(text, seen)
        is_current = ledger.script is not None and not ledger.stopped and ledger.script_position <= seen
    except (ForkpointError, *values.UNREADABLE):
        return None  # its sender finds that it was not recorded
    if isinstance(entry, Decided) and is_current:
        ids = [*(each.id for each in entry.released), *(each.id for each in entry.outcomes)]
        calls = [ledger.calls.get(id) for id in ids]
        # A call that has begun to wait anew, as after a crash, is not the one that was decided on.
        return (
            entry if all(call and call.state == "held" and call.held_at <= seen for call in calls) else None
        )
    return entry if isinstance(entry, Stopped) and is_current else None
