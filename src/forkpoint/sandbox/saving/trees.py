"""Turning a bundle of a sandbox's files into objects, and objects into a bundle."""

import json
from collections.abc import Iterator
from typing import Annotated, BinaryIO, Literal, NamedTuple

from pydantic import Field, TypeAdapter

from forkpoint.errors import UsageError
from forkpoint.sandbox.errors import SandboxError
from forkpoint.sandbox.inside import bundles
from forkpoint.sandbox.inside.bundles import PIECE_BYTES, Entry
from forkpoint.sandbox.inside.layout import DEEPEST_FOLDER, LONGEST_PATH
from forkpoint.sandbox.saving.objects import Damaged, Objects

_Size = Annotated[int, Field(ge=0, lt=2**63)]
_PAGE = 4096
_LARGEST_FOLDER = 2**27


class _Record(NamedTuple):
    """One entry of a folder. Names and targets are bytes, written as Latin-1, since they may not be text."""

    kind: Literal["folder", "file", "link", "pipe"]
    mode: Annotated[int, Field(ge=0, le=0o7777)]
    modified: Annotated[int, Field(ge=-(2**92), lt=2**92)] = 0
    size: _Size = 0
    target: str = ""
    """Where a link leads, or a folder's object."""
    pieces: tuple[tuple[_Size, str], ...] = ()
    weight: _Size = 0
    """The bytes of a file's pieces, or of all that is in a folder."""
    entries: _Size = 1
    """How many files and folders it stands for."""


_Folder = dict[str, _Record]
_FOLDER = TypeAdapter(_Folder)


def _most(disk_bytes: int) -> tuple[int, int]:
    """Bytes and entries. A sandbox can hold a seed of the disk limit, and write as much again."""
    return 2 * disk_bytes, 2 * max(disk_bytes // _PAGE, 1024) + 256


def store(objects: Objects, root: str | None, bundle: BinaryIO, disk_bytes: int) -> str:
    """The root of the files at `root` with a bundle's changes. Only their folders are read."""
    changed: dict[str, _Folder] = {"": _read(objects, root)}

    def folder(path: str) -> _Folder:
        if path not in changed:
            above, _, name = path.rpartition("/")
            changed[path] = _read(objects, folder(above)[name].target)
        return changed[path]

    for entry, pieces in bundles.read(bundle):
        above, _, name = _bytes(entry.path).rpartition("/")
        records = folder(above)
        if entry.kind == "gone":
            records.pop(name, None)
        elif entry.kind == "folder":
            old = records.get(name)
            records[name] = (old if old and old.kind == "folder" else _Record("folder", 0))._replace(
                mode=entry.mode
            )
            folder(f"{above}/{name}")
        else:
            stored = [(offset, objects.put(content), len(content)) for offset, content in pieces]
            places, weight = tuple(each[:2] for each in stored), sum(each[2] for each in stored)
            records[name] = _Record(
                entry.kind, entry.mode, entry.modified, entry.size, _bytes(entry.target), places, weight
            )

    for path in sorted(changed, key=len, reverse=True):
        above, _, name = path.rpartition("/")
        written = _write(objects, changed[path])
        if path and (old := changed[above].get(name)) and old.kind == "folder":
            changed[above][name] = written._replace(mode=old.mode)
    most_bytes, most_entries = _most(disk_bytes)
    if written.weight > most_bytes or written.entries > most_entries:
        raise SandboxError(
            f"The sandbox could not save its files: it may keep {most_bytes:,} bytes in {most_entries:,} "
            f"files, and has {written.weight:,} in {written.entries:,}. Delete some."
        )
    return written.target


def restore(objects: Objects, root: str, bundle: BinaryIO, disk_bytes: int) -> None:
    """Nothing that is stored is trusted: not its names, and not what it says of its size."""
    bytes_left, entries_left = _most(disk_bytes)

    def spend(size: int, entries: int) -> None:
        nonlocal bytes_left, entries_left
        bytes_left, entries_left = bytes_left - size, entries_left - entries
        if bytes_left < 0 or entries_left < 0:
            raise UsageError(
                f"The saved files take more than twice the disk limit of {disk_bytes:,} bytes. "
                "Raise SandboxLimits.disk_bytes."
            )

    def pieces(record: _Record) -> Iterator[tuple[int, bytes]]:
        end = 0
        for offset, name in record.pieces:
            content = objects.get(name, PIECE_BYTES)
            if offset < end or not offset < (end := offset + len(content)) <= record.size:
                raise Damaged("a file's pieces do not fit it")
            # Memory is taken by the page, so all but a file's last piece count as that at least.
            spend(len(content) if end == record.size else max(len(content), _PAGE), 0)
            yield offset, content

    def walk(path: str, folder: str) -> None:
        for name, record in _read(objects, folder).items():
            inner = f"{path}/{name}"
            if name in ("", ".", "..") or "/" in name or "\0" in name + record.target:
                raise Damaged(f"no file can be named {name!r:.80}")
            if len(inner) > LONGEST_PATH or inner.count("/") > DEEPEST_FOLDER or len(record.target) > _PAGE:
                raise Damaged("a path is too long")
            spend(0, 1)
            entry = Entry(
                _text(inner), record.kind, record.mode, record.modified, record.size, _text(record.target)
            )
            bundles.write(bundle, entry, pieces(record))
            if record.kind == "folder":
                walk(inner, record.target)

    walk("", root)


def _read(objects: Objects, name: str | None) -> _Folder:
    try:
        return _FOLDER.validate_json(objects.get(name, _LARGEST_FOLDER, is_folder=True)) if name else {}
    except ValueError:
        raise Damaged("a folder cannot be read") from None


def _write(objects: Objects, records: _Folder) -> _Record:
    children = [each.target for each in records.values() if each.kind == "folder"]
    children += [name for each in records.values() for _, name in each.pieces]
    content = json.dumps(records, sort_keys=True, separators=(",", ":")).encode()
    if len(content) > _LARGEST_FOLDER:
        raise SandboxError("The sandbox could not save its files: one folder holds too many. Delete some.")
    weight, entries = (
        sum(each.weight for each in records.values()),
        sum(each.entries for each in records.values()),
    )
    return _Record("folder", 0, target=objects.put(content, children), weight=weight, entries=1 + entries)


def _bytes(path: str) -> str:
    return path.encode(errors="surrogateescape").decode("latin-1")


def _text(path: str) -> str:
    try:
        return path.encode("latin-1").decode(errors="surrogateescape")
    except UnicodeEncodeError:
        raise Damaged(f"no file can be named {path!r:.80}") from None
