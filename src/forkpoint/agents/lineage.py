"""Finds the run for a script from its conversation's history, so that variables follow that history.

A framework keeps the messages, and its user may rewind or branch them at will. So each script that a model
sends has a *key*, which the framework's adapter can tell from the history, and a record says in which run it
is. A new script goes where the one before it ended. The first to come there goes on in that run. Any other is
a rewind or a branch, and gets a fork of the run as it was then.

A script that a crash cut off is never left behind like that, since the model has not heard of its effects. A
new script in its place carries it on if the code is the same, and otherwise only gets its report. The same
goes for a script that has dropped out of a history which then went on, because it paused or its agent raised.
And it goes for any script after a pause, since answers that are sent twice have the model go on twice.
"""

import contextlib
import hashlib
import json
from collections import Counter
from collections.abc import Awaitable, Callable, Iterable, Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any, NamedTuple

from forkpoint.driver import names
from forkpoint.driver.run import Run
from forkpoint.driver.world import World
from forkpoint.errors import BusyError, ConflictError, NotFoundError
from forkpoint.store.base import Record, Store, StoredJournal
from forkpoint.store.names import MAX_NAME_CHARS, require_labels

KEY_CHARS = 24

# A key may be shown to a model, among its script's output. Without digits it cannot be taken for a result.
_LETTERS = str.maketrans("0123456789ae", "ghjkmnpqrstv")


def key_of(*parts: object) -> str:
    text = json.dumps(parts, sort_keys=True, default=str)
    return hashlib.sha256(text.encode()).hexdigest()[:KEY_CHARS].translate(_LETTERS)


@dataclass(frozen=True, kw_only=True)
class Sent:
    """A call of the script tool, and where it stands in its conversation."""

    key: str
    alias: str | None = None
    """Another key for it, by which a history that has lost some of its fields knows it."""
    conversation: str
    """It names the run, as far as that name is free."""
    is_named: bool = True
    """False if the adapter made `conversation` up. A script then belongs with the one before it."""
    earlier: Iterable[str] = ()
    """The keys of the scripts before it, newest first. Those that never ran are passed over."""
    together: frozenset[str] = frozenset()
    """Those of them that the model sent in the same message."""
    said: Sequence[object] = ()
    """The user's messages so far, under a framework that drops a call which was never answered."""
    unanswered: frozenset[int] = frozenset()
    """Those of them, counted from 1, to which the model gave no final answer."""
    copy_of: str | None = None
    """In a new branch of a conversation that was waiting at this very script: its key in the old one."""
    copy_at: int | None = None
    """The position to which the new branch goes back. By default it has the script as that stands."""
    has_begun: bool = False
    """It is being answered, so if it is unknown here, it must not be taken for a new script."""
    is_after_answers: bool = False
    """Its agent's run began with the answers to a pause. Another such run is a repeat, and no rewind."""
    labels: Mapping[str, str] = field(default_factory=dict)


class Place(NamedTuple):
    """Where a script is."""

    run: str
    run_id: int
    """Another run may take the name of one that was deleted."""
    script: str
    conversation: str
    language: str | None
    said: Sequence[Any]
    """How many messages the user had sent by then, and a digest of them."""
    start: int
    """The run's position before the script."""
    reports: bool = False
    """The script is one that the model has not heard of. It gets that report instead of its own being run."""


class Lineage:
    def __init__(self, store: Store, running: Callable[[StoredJournal], Run], language: str | None) -> None:
        """Scripts in another language, as of an agent that has handed over, are passed over."""
        self._language = language
        self._store, self._records, self._running = store, store.records("conversation-scripts"), running

    async def find(self, key: str) -> Place | None:
        record = await self._records.get(key)
        return record and Place(**record.fields)

    async def run_at(self, place: Place, labels: Mapping[str, str]) -> Run | None:
        """None if it has been deleted."""
        with contextlib.suppress(NotFoundError):
            if (journal := await self._store.journal(place.run)).id == place.run_id:
                require_labels(journal.name, journal.labels, labels)
                return self._running(journal)
        return None

    async def place(self, sent: Sent, code: str) -> Place | None:
        """None if it must wait for a script that was sent with it."""
        if known := await self.find(sent.key):
            return known
        place = await self._new_place(sent, code)
        if place and sent.alias:
            await self._add(place, sent.alias)
        return place

    async def _new_place(self, sent: Sent, code: str) -> Place | None:
        source = await self.find(sent.copy_of) if sent.copy_of else None
        if source and (copy := await self._copy(sent, source)):
            return copy
        if sent.has_begun:
            raise NotFoundError(
                "These answers are for a script that this store does not have. Give the same store as when "
                "it paused, and its messages unchanged. Without a store, a script lasts only in its process."
            )
        for key in sent.earlier:
            if (before := await self.find(key)) and before.language == self._language:
                return await self._after(sent, code, before, waits=key in sent.together)
        return await self._beside(
            sent, code, key_of("first", sent.conversation, self._language), sent.conversation
        )

    async def left_behind(self, keys: Iterable[str], conversation: str, key: str) -> tuple[str, Place] | None:
        """The key and the place of a script that a conversation has gone on without, if that ever began.

        If it is paused in another conversation, which may yet answer it, this one gets a copy under `key`.
        """
        for each in keys:
            if (place := await self.find(each)) and (run := await self.run_at(place, {})):
                ledger = await run.ledger()
                waits = ledger.paused and ledger.script and ledger.script.id == place.script
                if waits and place.conversation != conversation:
                    sent = Sent(key=key, conversation=conversation, copy_at=ledger.position)
                    return key, await self.find(key) or await self._copy(sent, place) or place
                return each, place
        return None

    async def _after(self, sent: Sent, code: str, before: Place, *, waits: bool) -> Place | None:
        conversation = sent.conversation if sent.is_named else before.conversation
        slot = key_of("after", before.run_id, before.script, conversation)
        if (run := await self.run_at(before, sent.labels)) is None:
            return await self._beside(sent, code, slot, conversation)
        ledger = await run.ledger()
        if ledger.script and ledger.script.id == before.script:
            return None if waits else await self._keep(sent.key, before._replace(reports=True))
        ours = before._replace(
            script=sent.key,
            conversation=conversation,
            said=_digest(sent.said),
            start=ledger.position,
            reports=False,
        )
        if conversation == before.conversation and await self._add(ours, sent.key, slot):
            return ours
        if known := await self.find(sent.key):  # another worker has been given the same script
            return known

        async def fork(name: str) -> StoredJournal:
            ended = await run.journal.find(before.script)
            end = ended[1].span.upto if ended and ended[1].span else before.start  # or it was refused
            if end == 0:
                return await self._store.create(name, labels=_stored(run).labels)
            return _stored(await run.fork(name, end))

        return await self._beside(sent, code, slot, conversation, fork)

    async def _beside(
        self,
        sent: Sent,
        code: str,
        slot: str,
        conversation: str,
        make: Callable[[str], Awaitable[StoredJournal]] | None = None,
    ) -> Place:
        """In a run of its own. The record `slot` is that of the latest script that came to this point."""
        rival = await self.find(slot)
        run = rival and await self.run_at(rival, {})
        if rival and run and _fits(run, sent.labels):
            if (source := await _unheard_source(run, rival, sent)) is not None:
                return await self._keep(sent.key, rival._replace(reports=source != code))
            if sent.is_after_answers and (source := await _settled_source(run, rival, code)) is not None:
                return await self._keep(sent.key, rival._replace(reports=source != code))
            if await _has_ended_unheard(run, rival, sent):
                return await self._keep(sent.key, rival._replace(reports=True))
        make = make or (lambda name: self._store.create(name, labels=sent.labels))
        place = await self._make(
            sent.key, make, conversation, script=sent.key, language=self._language, said=_digest(sent.said)
        )
        if not await self._add(place, slot):
            await self._records.update(Record(slot, place._asdict(), about=place.run))
        return place

    async def _copy(self, sent: Sent, source: Place) -> Place | None:
        """None if there is nothing to copy."""
        if (run := await self.run_at(source, sent.labels)) is None:
            return None
        at = sent.copy_at
        if at is None and (ended := await run.journal.find(source.script)) and ended[1].span:
            at = ended[1].span.upto
        if at is None and await _cut_off_source(run, source.script) is not None:
            raise ConflictError(
                "This script was cut off, and a copy would repeat the calls that were running. Carry it on "
                f"in its own conversation, {source.conversation!r}, and branch after that."
            )

        async def fork(name: str) -> StoredJournal:
            return _stored(await run.fork(name, at))

        return await self._make(
            sent.key,
            fork,
            sent.conversation,
            script=source.script,
            language=source.language,
            said=source.said,
            reports=source.reports,
        )

    async def _make(
        self, key: str, make: Callable[[str], Awaitable[StoredJournal]], conversation: str, **fields: Any
    ) -> Place:
        fits = 0 < len(conversation) <= MAX_NAME_CHARS and conversation.isprintable()
        name = conversation if fits else key_of(conversation)
        try:
            journal = await make(name)
        except ConflictError:
            journal = await make(names.new_branch_name(World(), name))
        fields |= {"conversation": conversation, "start": (await journal.info()).position}
        place = await self._keep(key, Place(journal.name, journal.id, **fields))
        if place.run_id != journal.id:
            await self._store.delete(journal.name)
        return place

    async def _keep(self, key: str, place: Place) -> Place:
        """The place that counts, which is another worker's if that was first."""
        return place if await self._add(place, key) else await self.find(key) or place

    async def _add(self, place: Place, *keys: str) -> bool:
        return await self._records.add(*(Record(key, place._asdict(), about=place.run) for key in keys))


async def _cut_off_source(run: Run, id: str) -> str | None:
    """The code of a script, if it is neither paused nor ended, and no live process is running it."""
    ledger = await run.ledger()
    if ledger.script and ledger.script.id == id and not ledger.paused:
        with contextlib.suppress(BusyError):
            async with run.journal.own():  # only this tells a dead owner's lease from a live one's
                ledger = await run.ledger()
                if ledger.script and ledger.script.id == id and not ledger.paused:
                    return ledger.script.source
    return None


async def _unheard_source(run: Run, place: Place, sent: Sent) -> str | None:
    """The code of a script that was cut off, or that was paused when the user wrote again."""
    ledger = await run.ledger()
    if ledger.paused and ledger.script and ledger.script.id == place.script:
        return ledger.script.source if _goes_on_from(place, sent) else None
    return await _cut_off_source(run, place.script)


async def _settled_source(run: Run, place: Place, code: str) -> str | None:
    """The code of a script, if it has begun. One that is running is not stopped for the sake of a report."""
    ledger = await run.ledger()
    if ledger.script and ledger.script.id == place.script:
        if not ledger.paused and ledger.script.source != code:
            raise BusyError(
                f"These answers were sent before, and the run {place.run!r} is still going on from them. "
                "Wait for that request's result."
            )
        return ledger.script.source
    ended = await run.journal.find(place.script)
    return ended and ended[0].source


async def _has_ended_unheard(run: Run, place: Place, sent: Sent) -> bool:
    """It had effects, and then its agent's run raised, as at a guardrail's tripwire."""
    if place.said[0] not in sent.unanswered or not _goes_on_from(place, sent):
        return False
    ledger = await run.ledger()
    is_last = ledger.script is None and ledger.last_end is not None and ledger.last_end.id == place.script
    return is_last and bool(await effects_of(run, place))


async def effects_of(run: Run, place: Place) -> Counter[str]:
    """By tool, how many calls with effects the script has started."""
    ended = await run.journal.find(place.script)
    span = ended and ended[1].span
    calls = (call for call in await run.calls() if span and span.after < call.position <= span.upto)
    return Counter(call.tool for call in calls if call.attempts and not call.read_only)


def _goes_on_from(place: Place, sent: Sent) -> bool:
    """The history has all that the user had said by that script, and more. So it is no rewind."""
    count = place.said[0]
    return bool(0 < count < len(sent.said)) and _digest(sent.said[:count]) == list(place.said)


def _digest(said: Sequence[object]) -> list[Any]:
    return [len(said), key_of(said)]


def _fits(run: Run, labels: Mapping[str, str]) -> bool:
    return labels.items() <= _stored(run).labels.items()


def _stored(run: Run) -> StoredJournal:
    assert isinstance(run.journal, StoredJournal)
    return run.journal
