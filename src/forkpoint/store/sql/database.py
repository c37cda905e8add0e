"""What the store needs of a database. docs/format.md describes the tables."""

from collections.abc import Callable, Collection, Sequence
from contextlib import AbstractAsyncContextManager
from typing import Any, NamedTuple, Protocol, TypeVar

from forkpoint.errors import BusyError
from forkpoint.store.doorbell import Doorbell

T = TypeVar("T")

SPAN = 2**32
"""The key of an entry or a snapshot is `run * SPAN + position`, so that a run's rows lie together."""
LAST = SPAN - 1

UNKNOWN = "unknown"
"""The state of a run that was last written by a release which kept no index."""


class Query(Protocol):
    def __call__(self, sql: str, parameters: Sequence[object] = (), /) -> list[Any]:
        """Runs one statement, whose parameters are marked with `?`."""


Row = tuple[int, int, bytearray, str | None]
"""A stored entry: its key, its checksum, its text, and the id of a script that it begins or ends."""


class Change(NamedTuple):
    """A run's new row in `states`."""

    state: str
    due: int | None
    time: int
    position: int
    """Of the entry that brought the state about. A journal that ends before it has lost entries."""
    run: int


CHANGE_STATE = "UPDATE states SET state = ?, due = ?, changed = ?, reached = ? WHERE run = ?"


class Database(Protocol):
    """`work` is a plain function. It may run on another thread, and again if it has been rolled back."""

    @property
    def location(self) -> str: ...
    @property
    def doorbell(self) -> Doorbell: ...

    async def read(self, work: Callable[[Query], T]) -> T:
        """With one consistent view."""

    async def write(self, work: Callable[[Query], T], *, fsync: bool, alone: bool = True) -> T:
        """In one transaction. No two that are `alone` overlap."""

    async def append(self, row: Row, change: Change | None, owner: object, *, fsync: bool) -> None:
        """A commit. `owner` is what `own` gave, if anything. Raises BusyError if it has been overtaken."""

    def own(self, slot: int, refusal: Callable[[], BusyError]) -> AbstractAsyncContextManager[object]:
        """A slot is a number that stands for a run or a record. It has one owner at a time."""

    def owned(self, query: Query, slots: Collection[int]) -> set[int]:
        """Those that have an owner who is alive."""

    async def revision(self) -> object: ...

    async def shrink(self, spare: float = 0) -> None:
        """Gives free space back, if that is cheap and it is more than the `spare` part of the whole."""

    async def scrub(self) -> None: ...

    def retain(self) -> None:
        """Counts one more user, who will call `close`."""

    def close(self) -> None: ...


def with_mail(query: Query) -> list[int]:
    return [run for (run,) in query("SELECT DISTINCT run FROM inbox")]


def listed(ids: Collection[int]) -> str:
    """Numbers, for `IN (...)`."""
    return ", ".join(f"{id:d}" for id in ids) or "NULL"
