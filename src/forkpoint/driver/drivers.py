"""Choosing what takes an unfinished script on: the plain dispatcher, a steering one, or a revert's."""

from collections.abc import Awaitable, Callable
from typing import Any

from forkpoint.driver import scripts
from forkpoint.driver.advance import Cuts, advance
from forkpoint.driver.batching import Batcher
from forkpoint.driver.dispatcher import Dispatcher
from forkpoint.driver.mailbox import Mailbox
from forkpoint.driver.replica import Replica
from forkpoint.driver.reverting import Reversal
from forkpoint.driver.setup import Setup
from forkpoint.driver.steering import Steering
from forkpoint.driver.world import World
from forkpoint.languages import registry
from forkpoint.store.base import first_position
from forkpoint.tools.tool import Caller

Loop = Callable[[Cuts, Mailbox | None], Awaitable[None]]


async def driver_for(
    replica: Replica, world: World, setup: Setup, caller: Caller, *, previewing: bool
) -> tuple[Dispatcher, Loop]:
    ledger, store, toolbox = replica.ledger, replica.journal, setup.toolbox
    assert ledger.script is not None
    redo = None if ledger.stopped else ledger.script.redo
    common: dict[str, Any] = {
        "ledger": ledger,
        "commit": replica.commit,
        "limits": setup.limits,
        "world": world,
        "redact": setup.redact,
        "caller": caller,
        "language": registry.language_of(ledger.runtime),
    }
    if redo and redo.kind == "revert":
        reversal = Reversal(
            await scripts.timeline_of(store, ledger, redo.record),
            toolbox,
            position=ledger.script_position,
            since=redo.since,
            inherited=ledger.forked_at if setup.inherited is None else setup.inherited,
        )
        reverter = Dispatcher(toolbox=reversal.toolbox, **common)
        return reverter, lambda cuts, mailbox: reversal.advance(replica, reverter, cuts, world, mailbox)

    if getattr(store, "can_defer", False):
        common["commit"] = Batcher(replica, toolbox).commit
    records, past, latest = await scripts.records_of(store, ledger, toolbox, redo), None, ledger.latest
    # Without a record of its own, what the ledger keeps is that of the failed scripts before it.
    if records is None and latest and latest.record and latest.record[0].after >= first_position(store):
        past = await scripts.records_of(store, ledger, toolbox, latest)
    if records or past or previewing or ledger.stage or ledger.plan:
        allow_changed = setup.wording.allow_changed
        dispatcher: Dispatcher = Steering(
            records=records,
            past=past,
            previewing=previewing,
            allow_changed=allow_changed,
            toolbox=toolbox,
            **common,
        )
    else:
        dispatcher = Dispatcher(toolbox=toolbox, **common)
    return dispatcher, lambda cuts, mailbox: advance(
        replica, dispatcher, cuts, world, mailbox, setup.wording, setup.expires_calls
    )
