"""The files of many threads, with their recent history, in a folder that workers share.

Each step of a conversation that changes them makes a new *version*, with a name that its checkpoints
hold. A thread's *head* is the version that its sandbox must have. The head may be ahead of the conversation,
as after a crash, and then it stays. But a conversation that turns up with a name that it had already left
behind has gone back in time, and the head goes back with it.

Every method blocks, and is one transaction, so a kill at any moment leaves a whole version as the head.
"""

import contextlib
import uuid
from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import BinaryIO, NamedTuple

from forkpoint.errors import NotFoundError, StoreError
from forkpoint.sandbox.errors import SandboxError
from forkpoint.sandbox.saving import trees
from forkpoint.sandbox.saving.objects import Objects, transaction

BEGINNING = "beginning"
"""Stands for the first version that a conversation saw, since its first checkpoints hold no name."""


class Version(NamedTuple):
    name: str = ""
    root: str | None = None
    """None if the thread has no files yet, and so starts from its seed."""
    files_id: str | None = None
    """The same for all versions since the seed."""
    number: int = 0


class Overtaken(SandboxError):
    """The head is no longer the version that a sandbox started from."""


class _History:
    """One thread's rows."""

    def __init__(self, objects: Objects, thread: str) -> None:
        self._objects, self._execute, self._thread = objects, objects.database.execute, thread
        row = self._execute(
            "SELECT head, first, seen, since FROM threads WHERE thread = ?", [thread]
        ).fetchone()
        head, first, seen, since = row or ("", None, None, 0)
        self.first: str | None = first
        self.seen: str | None = seen
        """The name that the conversation had last."""
        self.since: int = since
        """Versions with a higher number are ahead of the conversation."""
        self.head = self.find(head) or Version()

    def find(self, name: str) -> Version | None:
        query = "SELECT name, root, files_id, number FROM versions WHERE thread = ? AND name = ?"
        row = self._execute(query, [self._thread, self.first if name == BEGINNING else name]).fetchone()
        return row and Version(*row)

    def head_for(self, name: str) -> Version:
        """What the head must be for a conversation that has this name."""
        if not name or self.seen in (None, name):
            return self.head
        if (version := self.find(name)) is None:
            return Version()
        return self.head if version.number > self.since else version

    def put(self, version: Version, added: int = 0) -> Version:
        """Adds a version, or changes the files of the one with its name."""
        name, old = version.name or uuid.uuid4().hex, self.find(version.name)
        self._execute(
            "INSERT INTO versions VALUES (NULL, ?, ?, ?, ?, ?) ON CONFLICT (thread, name) DO UPDATE "
            "SET root = excluded.root, files_id = excluded.files_id, added = added + excluded.added",
            [self._thread, name, version.root, version.files_id, added],
        )
        self._objects.collect([old and old.root])
        stored = self.find(name)
        assert stored
        return stored

    def see(self, name: str) -> None:
        """Notes that the conversation has this name, and that every version so far is behind it."""
        self.seen = name
        [[self.since]] = self._execute(
            "SELECT coalesce(max(number), 0) FROM versions WHERE thread = ?", [self._thread]
        )

    def keep(self, head: Version, most: int, most_bytes: int) -> Version:
        """Makes this the head, and forgets the oldest versions that are past the limits."""
        row = [self._thread, head.name, self.first, self.seen, self.since]
        self._execute("INSERT OR REPLACE INTO threads VALUES (?, ?, ?, ?, ?)", row)
        query, newer = "SELECT name, root, added FROM versions WHERE thread = ? ORDER BY number DESC", 0
        for count, (name, root, added) in enumerate(self._execute(query, [self._thread]).fetchall()):
            if (count >= most or newer > most_bytes) and name not in (head.name, self.seen):
                self._execute("DELETE FROM versions WHERE thread = ? AND name = ?", [self._thread, name])
                self._objects.collect([root])
            newer += added
        return head


class Versions:
    def __init__(self, folder: Path, most: int, disk_bytes: int) -> None:
        self._path, self._limits, self._disk_bytes = folder / "workspaces.db", (most, disk_bytes), disk_bytes

    @contextlib.contextmanager
    def _open(self, mode: str) -> Iterator[Objects]:
        try:
            if not self._path.exists():
                self._path.parent.mkdir(parents=True, exist_ok=True)
                # Unlike `touch`, this opens no file that exists: closing it would end this process's locks.
                with contextlib.suppress(FileExistsError):
                    self._path.touch(0o600, exist_ok=False)
            is_new = not self._path.stat().st_size
        except OSError as error:
            raise StoreError(f"The state_dir {self._path.parent} cannot be used: {error.strerror}.") from None
        with transaction(self._path, "write" if is_new else mode) as objects:
            yield objects

    def head(self, thread: str) -> Version:
        with self._open("read") as objects:
            return _History(objects, thread).head

    def restore(self, thread: str, root: str, bundle: BinaryIO) -> None:
        with self._open("read") as objects:
            _require_head(_History(objects, thread), root)
            trees.restore(objects, root, bundle, self._disk_bytes)

    def save(self, thread: str, root: str | None, bundle: BinaryIO, *, as_new: bool) -> Version:
        """Stores the changes to the head, whose root is `root`, as a new version or in the head itself."""
        with self._open("write") as objects:
            _require_head(history := _History(objects, thread), root)
            if (changed := trees.store(objects, root, bundle, self._disk_bytes)) == root:
                return history.head
            # A head that the conversation has yet to see is of the step that is still under way.
            name = "" if as_new and history.head.number <= history.since else history.head.name
            files_id = history.head.files_id or uuid.uuid4().hex
            return history.keep(history.put(Version(name, changed, files_id), objects.added), *self._limits)

    def follow(self, thread: str, name: str, *, back: bool) -> Version:
        """Gives the head for a conversation that has this name, or "" if it has none yet.

        `back` says that it was told to go back there, so nothing that is ahead of it counts.
        """
        with self._open("read") as objects:
            history = _History(objects, thread)
            if history.first and name in ("", history.seen) and not back:
                return history.head
        with self._open("write") as objects:
            history = _History(objects, thread)
            named = history.find(name)
            head = (named or Version()) if back and history.first else history.head_for(name)
            head = head if head.name else history.put(head)
            history.first = history.first or head.name
            if named and named.number > history.since and not back:
                history.seen, history.since = name, named.number
            elif named and (back or name != history.seen):
                history.see(name)
            elif name and not named:  # The conversation has yet to learn of the head.
                history.seen, history.since = name, head.number - 1
            return history.keep(head, *self._limits)

    def copy(self, thread: str, into: Sequence[str]) -> None:
        """Changes the head of each thread in `into` to have this one's files."""
        with self._open("write") as objects:
            source = _History(objects, thread).head
            for each in into:
                history = _History(objects, each)
                history.keep(history.put(source._replace(name=history.head.name)), *self._limits)

    def fork(self, thread: str, into: Sequence[str], name: str, *, earlier: bool, or_present: bool) -> None:
        """For threads that take over a conversation with this name. `earlier` is for a past checkpoint.

        If the files of that checkpoint are not kept, `or_present` accepts the head's.
        """
        with self._open("write") as objects:
            source = _History(objects, thread)
            named = source.find(name or BEGINNING) if name or earlier else None
            if earlier and not named and not or_present:
                raise NotFoundError(
                    f"The files that thread {thread!r} had at that checkpoint are not kept. That takes "
                    "SandboxPtcMiddleware, and a checkpoint within max_versions. Fork a later one, or pass "
                    "shared_files=True to start each branch from the present files."
                )
            head = (named or source.head) if earlier else source.head_for(name)
            for each in into:
                history = _History(objects, each)
                if named:
                    history.put(named)
                history.see(name or BEGINNING)
                copied = history.put(head)
                history.first = history.first or (source.first and copied.name)
                history.keep(copied, *self._limits)

    def erase(self, thread: str) -> None:
        with self._open("write") as objects:
            execute = objects.database.execute
            roots = [root for (root,) in execute("SELECT root FROM versions WHERE thread = ?", [thread])]
            execute("DELETE FROM versions WHERE thread = ?", [thread])
            execute("DELETE FROM threads WHERE thread = ?", [thread])
            objects.collect(roots)


def _require_head(history: _History, root: str | None) -> None:
    if history.head.root != root:
        raise Overtaken(
            "The sandbox could not save its files: meanwhile they were changed elsewhere, or erased. The "
            "changes made here are lost, and the next command has the files as they were saved."
        )
