"""A store that lives as long as its process, and otherwise behaves like any other."""

import contextlib
import itertools
import json
import threading
from collections import Counter
from collections.abc import AsyncIterator, Callable, Iterator, Mapping, Sequence
from typing import Any, Self

from forkpoint.errors import BusyError
from forkpoint.journal import Entry
from forkpoint.store import names, status
from forkpoint.store.base import AGENT_RUNS, OUTLIVING, REPLIES, Inbox, Message, Record, RunInfo
from forkpoint.store.doorbell import Doorbell
from forkpoint.store.memory import MemoryJournal


class MemoryStore:
    location = None

    def __init__(self) -> None:
        self.mutex = threading.RLock()
        self.doorbell = Doorbell()
        self.writes = 0
        self._runs: dict[str, NamedJournal] = {}
        self._newest = 0
        self._records: dict[str, MemoryRecords] = {}

    async def journal(
        self, name: str, *, create: bool = False, labels: Mapping[str, str] | None = None
    ) -> "NamedJournal":
        names.check_labels(labels)
        with self.mutex:
            names.check_name(name)
            return self.add(name, labels) if create and name not in self._runs else self._named(name)

    async def create(
        self, name: str, *, labels: Mapping[str, str] | None = None, entries: Sequence[Entry] = ()
    ) -> "NamedJournal":
        names.check_labels(labels)
        return self.add(name, labels, entries)

    async def get(self, name: str) -> RunInfo:
        return await self._named(name).info()

    async def runs(self, *, after: int = 0, limit: int | None = None, **conditions: Any) -> list[RunInfo]:
        wanted = status.Conditions(**conditions)
        with self.mutex:
            infos = (run.describe() for run in self._runs.values() if run.id > after)
            return list(itertools.islice(filter(wanted.hold_for, infos), limit))

    async def delete(self, *runs: str | RunInfo, erase: bool = False) -> None:
        with self.mutex:
            doomed = {self._named(run.name if isinstance(run, RunInfo) else run) for run in runs}
            for run in doomed:
                if run.owner.locked():
                    raise names.owned(run.name)
            for seen in (run for run in runs if isinstance(run, RunInfo)):
                if (self._runs[seen.name].id, self._runs[seen.name].position) != (seen.id, seen.position):
                    raise names.changed(seen.name)
            for left in {*self._runs.values()} - doomed if erase else ():
                if (parent := left.describe().parent) and self._runs[parent] in doomed:
                    raise names.changed(parent)
            for run in doomed:
                run.deleted = True
                run.inbox.messages.clear()
                del self._runs[run.name]
            gone = {run.name for run in doomed}
            for kind, records in self._records.items():
                if kind not in OUTLIVING or (erase and kind == REPLIES):
                    records.forget(gone.__contains__)
            self.writes += 1

    async def forget_replies(self, *, unattributed: bool = False) -> None:
        replies, agents = self.records(REPLIES), {each.key for each in await self.records(AGENT_RUNS).list()}
        with self.mutex:
            replies.forget(lambda name: name not in self._runs and name not in agents)
        for reply in await replies.list() if unattributed else ():
            if reply.about is None and reply.blob:
                await replies.update(reply._replace(blob=None))

    async def scrub(self) -> None:
        """There are no files."""

    async def newest_id(self) -> int:
        return self._newest

    async def revision(self) -> object:
        return self.writes

    async def heads(self) -> dict[int, int]:
        with self.mutex:
            return {run.id: run.position for run in self._runs.values()}

    async def unfinished_heads(self) -> dict[int, int]:
        return {run.id: run.position for run in await self.runs() if run.status in status.UNFINISHED}

    async def count_at_rest(self, text: str, labels: Mapping[str, str]) -> dict[str, int]:
        return Counter(run.status for run in await self._at_rest(text, labels))

    async def newest_at_rest(
        self, text: str, labels: Mapping[str, str], *, status: str | None, before: int | None, limit: int
    ) -> list[RunInfo]:
        found = [run for run in await self._at_rest(text, labels) if before is None or run.id < before]
        return [run for run in reversed(found) if status in (None, run.status)][:limit]

    async def _at_rest(self, text: str, labels: Mapping[str, str]) -> list[RunInfo]:
        runs = [run for run in await self.runs(labels=labels) if text.lower() in run.name.lower()]
        return [run for run in runs if run.status not in status.UNFINISHED]

    def records(self, kind: str) -> "MemoryRecords":
        return self._records.setdefault(kind, MemoryRecords(self))

    def share(self) -> Self:
        return self

    def close(self) -> None:
        """Its runs are freed with the last reference to it."""

    def add(
        self,
        name: str,
        labels: Mapping[str, str] | None,
        entries: Sequence[Entry] = (),
        origin: "tuple[NamedJournal, int, status.State] | None" = None,
    ) -> "NamedJournal":
        names.check_name(name)
        with self.mutex:
            if name in self._runs:
                raise names.taken(name)
            self._newest += 1
            self.writes += 1
            run = self._runs[name] = NamedJournal(self, self._newest, name, labels, entries, origin)
            return run

    def _named(self, name: str) -> "NamedJournal":
        names.check_name(name)
        if (run := self._runs.get(name)) is None:
            raise names.unknown(name, None)
        return run


class NamedJournal(MemoryJournal):
    def __init__(
        self,
        store: MemoryStore,
        id: int,
        name: str,
        labels: Mapping[str, str] | None,
        entries: Sequence[Entry],
        origin: "tuple[NamedJournal, int, status.State] | None",
    ) -> None:
        """A branch's `origin` is its parent, the position of the fork, and the parent's state there."""
        super().__init__()
        self.store, self.id, self.name, self.labels = store, id, name, dict(labels or {})
        self.inbox, self.owner, self.deleted = MemoryInbox(self), threading.Lock(), False
        self._created = status.now()
        self.parent_id: int | None = None
        self._family, self._first_state = id, status.NEW
        if origin:
            parent, at, self._first_state = origin
            self.parent_id, self._family = parent.id, parent._family
            self._inherit(parent, at, ())
        for entry in entries:
            self.add(self.position + 1, entry)

    @property
    def position(self) -> int:
        return self._inherited + len(self._entries)

    async def read(self, after: int, upto: int | None = None) -> list[Entry]:
        self.require_alive()
        return await super().read(after, upto)

    async def append(self, position: int, entry: Entry) -> None:
        with self.store.mutex:
            self.add(position, entry)
            self.store.writes += 1

    @contextlib.asynccontextmanager
    async def own(self) -> AsyncIterator[Inbox]:
        with _holding(self.owner, names.owned(self.name)):
            yield self.inbox

    async def fork(self, name: str | None, at: int, entries: Sequence[Entry]) -> "NamedJournal":
        assert name is not None, "a stored run has a name"
        self.require_alive()
        return self.store.add(name, self.labels, entries, (self, at, self._state_at(at)))

    async def info(self) -> RunInfo:
        self.require_alive()
        return self.describe()

    def describe(self) -> RunInfo:
        parent, at = self._parent, self._inherited
        while isinstance(parent, NamedJournal) and parent.deleted:
            at, parent = min(at, parent._inherited), parent._parent
        state, due = self._state_at(self.position)
        return RunInfo(
            id=self.id,
            name=self.name,
            parent=parent.name if isinstance(parent, NamedJournal) else None,
            forked_at=None if self._parent is None else at if parent else self._inherited,
            position=self.position,
            status=status.status_of(state, owned=self.owner.locked()),
            created=self._created,
            updated=self._entries[-1].time if self._entries else self._created,
            labels=dict(self.labels),
            family=self._family,
            due=due,
        )

    def require_alive(self) -> None:
        if self.deleted:
            raise names.deleted(self.name)

    def _state_at(self, position: int) -> status.State:
        run = self
        while position < run._inherited and isinstance(run._parent, NamedJournal):
            run = run._parent
        for index in reversed(range(position - run._inherited)):
            if state := status.state_after(run._entries[index]):
                return state
        return run._first_state


class MemoryInbox:
    def __init__(self, run: NamedJournal) -> None:
        self.messages: dict[int, str] = {}
        self._run, self._ids = run, itertools.count(1)

    async def post(self, body: str) -> int:
        self._run.require_alive()
        self.messages[id := next(self._ids)] = body
        self._run.store.doorbell.ring(self._run.id)
        return id

    async def read(self) -> list[Message]:
        return [Message(*each) for each in sorted(self.messages.items())]

    async def wait(self) -> list[Message]:
        return await self._run.store.doorbell.wait(self._run.id, self)

    async def remove(self, ids: Sequence[int]) -> None:
        for id in ids:
            self.messages.pop(id, None)


class MemoryRecords:
    def __init__(self, store: MemoryStore) -> None:
        self._mutex, self._ids = store.mutex, itertools.count(1)
        self._kept: dict[str, Record] = {}
        self._owners: dict[str, threading.Lock] = {}

    async def get(self, key: str) -> Record | None:
        record = self._kept.get(key)
        return record and _copied(record)

    async def list(
        self, *, after: int = 0, limit: int | None = None, about: str | None = None
    ) -> list[Record]:
        with self._mutex:
            found = (each for each in self._kept.values() if each.id > after and about in (None, each.about))
            return [_copied(each) for each in itertools.islice(found, limit)]

    async def add(self, *records: Record) -> bool:
        with self._mutex:
            new = {each.key: _copied(each) for each in records if each.key not in self._kept}
            if len(new) < len(records):
                return False
            for key, record in new.items():
                self._kept[key] = record._replace(time=status.now(), id=next(self._ids))
                self._owners[key] = threading.Lock()
            return True

    async def update(self, record: Record) -> None:
        with self._mutex:
            if old := self._kept.get(record.key):
                self._kept[record.key] = _copied(record)._replace(time=old.time, id=old.id)

    async def delete(self, *keys: str) -> None:
        with self._mutex:
            for key in self._kept.keys() & keys:
                del self._kept[key], self._owners[key]

    def forget(self, is_gone: Callable[[str], bool]) -> None:
        """Deletes the records about some runs. The caller holds the mutex."""
        for key in [key for key, record in self._kept.items() if record.about and is_gone(record.about)]:
            del self._kept[key], self._owners[key]

    async def prune(self, *, before: int, max_blob_bytes: int) -> None:
        with self._mutex:
            for record in [*reversed(self._kept.values())]:
                if record.time < before:
                    del self._kept[record.key], self._owners[record.key]
                elif (max_blob_bytes := max_blob_bytes - len(record.blob or b"")) < 0:
                    self._kept[record.key] = record._replace(blob=None)

    @contextlib.asynccontextmanager
    async def own(self, key: str) -> AsyncIterator[None]:
        if (owner := self._owners.get(key)) is None:
            raise names.unknown_record(key)
        with _holding(owner, names.owned_record(key)):
            yield

    async def is_owned(self, key: str) -> bool:
        return (owner := self._owners.get(key)) is not None and owner.locked()


@contextlib.contextmanager
def _holding(lock: threading.Lock, refusal: BusyError) -> Iterator[None]:
    if not lock.acquire(blocking=False):
        raise refusal
    try:
        yield
    finally:
        lock.release()


def _copied(record: Record) -> Record:
    """As a database would give it back, so that nobody changes what is stored by accident."""
    return record._replace(fields=json.loads(json.dumps(dict(record.fields))))
