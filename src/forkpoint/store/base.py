"""What every store offers. Code above this folder knows these protocols, and no database.

A *journal* is one run's entries. It is all that the driver needs, so a host that keeps entries in a place
of its own, such as a LangGraph checkpointer, supplies only that. A *store* keeps many journals by name.
Nothing here waits for a lock or a server on the event loop's thread, though SQLite reads and writes its file
there. Times are milliseconds since the epoch.
"""

from collections.abc import Mapping, Sequence
from contextlib import AbstractAsyncContextManager
from typing import Any, NamedTuple, Protocol, runtime_checkable

from forkpoint.journal import End, Entry, Script

# Kinds of record.
PLANS = "plans"
NESTED_RUNS = "nested-runs"
REPLIES = "http-receipts"
AGENT_RUNS, AGENT_DECISIONS = "agent-runs", "agent-decisions"

OUTLIVING = (REPLIES, AGENT_RUNS, AGENT_DECISIONS)
"""A record of any other kind that is `about` a run is deleted with it, in the same commit.

A repeated HTTP request gets its reply even if the run has gone, and an agent run may share the name.
"""


class Snapshot(NamedTuple):
    position: int
    base: int | None
    """The position of the snapshot that this one holds changes to."""
    blob: bytes


class Message(NamedTuple):
    id: int
    body: str


class Inbox(Protocol):
    """What others want of a run while it has an owner, such as a cancel. Branches do not inherit it.

    A message stays until it is removed, so the owner acts on it first and removes it then. After a crash
    between the two, the next owner sees it again: a message must say exactly what it refers to.
    """

    async def post(self, body: str) -> int:
        """From any process. Returns the message's id once it is stored."""

    async def read(self) -> list[Message]:
        """The messages that have not been removed, oldest first."""

    async def wait(self) -> list[Message]:
        """`read`, once there is a message. Commits do no work for this, and it can be cancelled."""

    async def remove(self, ids: Sequence[int]) -> None:
        """Ignores those that have gone."""


class Journal(Protocol):
    """One run's entries, including those that it inherited. The first position is 1."""

    async def read(self, after: int, upto: int | None = None) -> list[Entry]:
        """The entries from position `after + 1`, without gaps."""

    async def append(self, position: int, entry: Entry) -> None:
        """Returns once the entry is durable. Raises BusyError if the position is taken."""

    async def find(self, script_id: str) -> tuple[Script, End] | None:
        """A script that has ended."""

    def own(self) -> AbstractAsyncContextManager[Inbox | None]:
        """Held while entries are written. Raises BusyError if the run has an owner who is alive.

        It gives the run's inbox, or None if nobody else can reach this journal.
        """

    async def snapshots(self, upto: int | None) -> list[Snapshot]:
        """The latest snapshot at or before `upto`, after those that it builds on. See `chain`."""

    async def save_snapshot(self, snapshot: Snapshot) -> bool:
        """False if it was not kept, or its base is gone. That only costs time, so this does not raise."""

    async def fork(self, name: str | None, at: int, entries: Sequence[Entry]) -> "Journal":
        """All or nothing: a journal with this one's entries up to `at`, and then `entries`."""


class DeferringJournal(Journal, Protocol):
    """One whose writes are so dear that some entries wait for the next. See `driver/batching.py`."""

    can_defer: bool

    async def defer(self, position: int, entry: Entry) -> None:
        """`read` has it from now on. It is stored by the next `append`, in the same write, or by `flush`."""

    async def flush(self) -> None:
        """Returns once every entry is durable."""


class RunInfo(NamedTuple):
    id: int
    """Grows with each new run, and is never reused."""
    name: str
    parent: str | None
    """The nearest ancestor that has not been deleted."""
    forked_at: int | None
    position: int
    status: str
    """One of new, running, interrupted, paused, done, error, and damaged."""
    created: int
    updated: int
    labels: Mapping[str, str]
    family: int
    """The id of its first ancestor, even if that has been deleted, or else its own."""
    due: int | None
    """When a paused run next has something to do without a decision."""


@runtime_checkable
class StoredJournal(Journal, Protocol):
    """A journal with a name. It stays with its run: if that is deleted, it raises NotFoundError."""

    @property
    def store(self) -> "Store": ...
    @property
    def id(self) -> int: ...
    @property
    def name(self) -> str: ...
    @property
    def parent_id(self) -> int | None:
        """The run that it was forked from, which may have been deleted."""

    @property
    def labels(self) -> Mapping[str, str]: ...
    @property
    def inbox(self) -> Inbox: ...

    async def info(self) -> RunInfo: ...

    async def fork(self, name: str | None, at: int, entries: Sequence[Entry]) -> "StoredJournal":
        """The branch has this run's labels. Raises ConflictError if the name is taken."""


class Record(NamedTuple):
    key: str
    fields: Mapping[str, Any]
    """JSON data."""
    blob: bytes | None = None
    about: str | None = None
    """The name of a run whose data this holds, so that erasing that run can find it."""
    time: int = 0
    """When it was added. The store sets this and `id`."""
    id: int = 0


class Records(Protocol):
    """Small things of one kind that are kept beside the runs, each under a key."""

    async def get(self, key: str) -> Record | None: ...

    async def list(
        self, *, after: int = 0, limit: int | None = None, about: str | None = None
    ) -> list[Record]:
        """Oldest first. `after` is the id of the last record on the previous page."""

    async def add(self, *records: Record) -> bool:
        """All of them, or none and False if a key is taken."""

    async def update(self, record: Record) -> None:
        """Replaces the fields, blob and `about` of the record with that key, if there is one."""

    async def delete(self, *keys: str) -> None: ...

    async def prune(self, *, before: int, max_blob_bytes: int) -> None:
        """Deletes records added before a time. Then drops blobs, oldest first, until the rest fit."""

    def own(self, key: str) -> AbstractAsyncContextManager[object]:
        """As `Journal.own`, for the work that a record stands for. Raises NotFoundError if it has gone."""

    async def is_owned(self, key: str) -> bool:
        """Only looks, and so turns no owner away."""


@runtime_checkable
class Store(Protocol):
    """Get one from `forkpoint.store.open_store`. Any thread and any event loop may use it."""

    @property
    def location(self) -> str | None:
        """For messages, so without a password. None if the store is in memory."""

    async def journal(
        self, name: str, *, create: bool = False, labels: Mapping[str, str] | None = None
    ) -> StoredJournal:
        """Raises NotFoundError unless the run exists or is to be created. Only a new run takes `labels`."""

    async def create(
        self, name: str, *, labels: Mapping[str, str] | None = None, entries: Sequence[Entry] = ()
    ) -> StoredJournal:
        """All or nothing. Raises ConflictError if the name is taken."""

    async def get(self, name: str) -> RunInfo:
        """Raises NotFoundError."""

    async def runs(
        self,
        *,
        after: int = 0,
        limit: int | None = None,
        status: str | None = None,
        labels: Mapping[str, str] | None = None,
        family: int | None = None,
        updated_before: int | None = None,
        due_by: int | None = None,
    ) -> list[RunInfo]:
        """The runs that meet every condition, oldest first. `after` is the last id on the previous page."""

    async def delete(self, *runs: str | RunInfo, erase: bool = False) -> None:
        """All, or none if one is unknown or has an owner. Their branches keep what they inherited.

        Args:
            runs: A `RunInfo` stands for a run as it was then. If that has changed, it is a ConflictError.
            erase: Delete their stored replies too. It is a ConflictError if they would leave a branch.
        """

    async def forget_replies(self, *, unattributed: bool = False) -> None:
        """Deletes the stored replies about runs that no longer exist.

        With `unattributed`, it also drops the blobs of those that do not say which run they are about.
        """

    async def scrub(self) -> None:
        """Makes sure, as far as the database can, that what has been deleted is in none of its files."""

    async def newest_id(self) -> int:
        """Every run that is made from now on has a greater id."""

    async def revision(self) -> object:
        """Cheap. Differs from its last value if any process has written to the store since."""

    async def heads(self) -> dict[int, int]:
        """Each run's id and latest position: a quick way to find which runs have changed."""

    async def unfinished_heads(self) -> dict[int, int]:
        """`heads` of the runs that may be in the middle of a script. The others are *at rest*."""

    async def count_at_rest(self, text: str, labels: Mapping[str, str]) -> dict[str, int]:
        """By status, how many runs at rest have these labels, and this text in their name in either case."""

    async def newest_at_rest(
        self, text: str, labels: Mapping[str, str], *, status: str | None, before: int | None, limit: int
    ) -> list[RunInfo]:
        """Those runs, newest first. `before` is the last id on the previous page."""

    def records(self, kind: str) -> Records: ...

    def share(self) -> "Store":
        """Another handle on this store, which keeps it open until that is closed too."""

    def close(self) -> None:
        """Never waits, since the garbage collector may call it."""


def first_position(journal: Journal) -> int:
    """Entries can be read after this position. It is 0 unless the journal begins with a snapshot."""
    start: int = getattr(journal, "start", 0)
    return start


def chain(bases: dict[int, int | None], upto: int | None) -> list[int]:
    """Given each snapshot's base, the positions of the latest unbroken chain, oldest first."""
    for last in sorted(bases, reverse=True):
        if upto is not None and last > upto:
            continue
        found = [last]
        while (base := bases[found[-1]]) is not None and base in bases and base < found[-1]:
            found.append(base)
        if base is None:
            return found[::-1]
    return []
