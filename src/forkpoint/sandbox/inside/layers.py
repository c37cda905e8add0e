"""A sandbox's files: an overlay of frozen layers, shared among branches, under one that it writes.

Each layer is a tmpfs of its own, which is what limits its size. They are mounted only in the keeper's
namespace, so they vanish with it.
"""

from __future__ import annotations

import contextlib
import itertools
import os
import stat
import tarfile
from collections import Counter
from collections.abc import Iterator

from . import bundles, linux
from .layout import HINT, WORKSPACE
from .sparse import copy_content
from .wire import Message

_FOLDERS = ("proc", "etc", "home/sandbox", "workspace", "run")
_SCRATCH_FOLDERS = ("tmp", "var/tmp", "run/shm")
OPEN_FOLDER = os.O_RDONLY | os.O_DIRECTORY | os.O_NOFOLLOW


class Layers:
    """Works in the folder that holds the layers: short names let an overlay list hundreds."""

    def __init__(self, disk_bytes: int) -> None:
        linux.mount("tmpfs", "/layers", "tmpfs")
        os.chdir("/layers")
        self._options = f"size={disk_bytes},nr_inodes={max(disk_bytes // 4096, 1024)},mode=755"
        self._names = (f"{number:x}" for number in itertools.count())
        self._users: Counter[str] = Counter()

    @contextlib.contextmanager
    def _new(self, options: str = "") -> Iterator[str]:
        name = next(self._names)
        os.mkdir(name)
        linux.mount("tmpfs", name, "tmpfs", linux.NO_SETUID | linux.NO_DEVICES, options or self._options)
        self._users[name] = 1
        try:
            yield name
        except BaseException:
            self.release([name])
            raise

    def retain(self, names: list[str]) -> list[str]:
        self._users.update(names)
        return list(names)

    def release(self, names: list[str]) -> None:
        for name in names:
            self._users[name] -= 1
            if not self._users[name]:
                del self._users[name]
                linux.unmount(name)
                os.rmdir(name)

    def skeleton(self, settings: Message, system: str) -> str:
        """The folders that every sandbox has, and the places where the system is mounted."""
        with self._new("mode=755") as name:
            for folder in (*_FOLDERS, *_SCRATCH_FOLDERS):
                os.makedirs(f"{name}/{folder}")
            for folder in _SCRATCH_FOLDERS:
                os.chmod(f"{name}/{folder}", 0o1777)
            for path in (*settings["shared"], *settings["files"], *settings["links"]):
                os.makedirs(os.path.dirname(name + path), exist_ok=True)
            for path in settings["shared"]:
                (os.mkdir if os.path.isdir(system + path) else os.mknod)(name + path)
            for path, text in settings["files"].items():
                with open(name + path, "wb") as file:
                    file.write(text.encode("latin-1"))
                if text.startswith("#!"):
                    os.chmod(name + path, 0o755)
            for path, target in settings["links"].items():
                os.symlink(target, name + path)
            return name

    def unpack(self, archive: int) -> str:
        """A layer with the host's archive of a folder as the working directory."""
        with (
            self._new() as name,
            open(archive, "rb", closefd=False) as stream,
            tarfile.open(fileobj=stream, mode="r|") as members,
        ):
            members.extraction_filter = lambda member, _: member  # The host made it.
            members.extractall(name + WORKSPACE)
            return name

    def restore(self, bundle: int, skeleton: str) -> str:
        """A layer with saved files, whose names and total size the host has checked.

        Nothing is made except in a folder made here, so no link is followed. What would take the place of a
        part of this host's system is left out.
        """
        with self._new("size=0,nr_inodes=0,mode=755") as name, open(bundle, "rb", closefd=False) as stream:
            folders = {""}
            for entry, pieces in bundles.read(stream):
                path, ours = name + entry.path, skeleton + entry.path
                is_like_ours = entry.kind == "folder" and os.path.isdir(ours) and not os.path.islink(ours)
                if entry.path.rpartition("/")[0] not in folders or (
                    os.path.lexists(ours) and not is_like_ours
                ):
                    continue
                if entry.kind == "folder":
                    os.mkdir(path)
                    folders.add(entry.path)
                elif entry.kind == "link":
                    os.symlink(entry.target, path)
                elif entry.kind == "pipe":
                    os.mkfifo(path)
                else:
                    with open(path, "xb") as file:
                        for offset, content in pieces:
                            file.seek(offset)
                            file.write(content)
                        file.truncate(entry.size)
                if entry.kind != "link":
                    os.chmod(path, entry.mode)
                if entry.kind != "folder":
                    os.utime(path, ns=(entry.modified, entry.modified), follow_symlinks=False)
            return name

    def overlay(self, lower: list[str], hint: str | None) -> str:
        """A writable layer, with the merged files mounted at its `root`."""
        with self._new() as name:
            for folder in ("upper", "work", "root"):
                os.mkdir(f"{name}/{folder}")
            if hint is not None:
                os.mkdir(f"{name}/upper{os.path.dirname(HINT)}")
                with open(f"{name}/upper{HINT}", "wb") as file:
                    file.write(hint.encode(errors="replace"))
            options = f"userxattr,upperdir={name}/upper,workdir={name}/work,lowerdir={':'.join(lower)}"
            if len(lower) > 499 or len(options) > 4000:
                raise ValueError("its files are too many generations deep; fork an earlier sandbox")
            linux.mount("overlay", f"{name}/root", "overlay", linux.NO_SETUID | linux.NO_DEVICES, options)
            return name

    def freeze(self, writable: str) -> list[str]:
        """A copy of what a sandbox has changed, as one layer, or as none if it has changed nothing."""
        if not os.listdir(f"{writable}/upper"):
            return []
        with self._new() as name, opened(f"{writable}/upper", OPEN_FOLDER) as source:
            _copy_folder(source, name, {})
            return [name]

    def empty(self, writable: str) -> None:
        """Frees the space of a closed sandbox whose mounts live on for the sake of its branches."""
        for _, _, names, folder in os.fwalk(f"{writable}/upper"):
            for name in names:
                with contextlib.suppress(OSError):
                    os.unlink(name, dir_fd=folder)


@contextlib.contextmanager
def opened(path: str, flags: int, folder: int | None = None) -> Iterator[int]:
    descriptor = os.open(path, flags, dir_fd=folder)
    try:
        yield descriptor
    finally:
        os.close(descriptor)


def _copy_folder(source: int, target: str, copied: dict[int, str]) -> None:
    """Background processes may be changing the source, so it is read by descriptor, never through a link."""
    for name in os.listdir(source):
        with (
            contextlib.suppress(FileNotFoundError),
            opened(name, os.O_PATH | os.O_NOFOLLOW, source) as entry,
        ):
            _copy_entry(entry, f"{target}/{name}", copied)


def _copy_entry(entry: int, target: str, copied: dict[int, str]) -> None:
    status = os.fstat(entry)
    if status.st_ino in copied and not stat.S_ISDIR(status.st_mode):
        os.link(copied[status.st_ino], target, follow_symlinks=False)
        return
    if stat.S_ISLNK(status.st_mode):
        os.symlink(os.readlink("", dir_fd=entry), target)
    elif stat.S_ISDIR(status.st_mode) or stat.S_ISREG(status.st_mode):
        with opened(f"/proc/self/fd/{entry}", os.O_RDONLY | os.O_NONBLOCK) as source:
            if stat.S_ISDIR(status.st_mode):
                os.mkdir(target)
                _copy_folder(source, target, copied)
            else:
                with opened(target, os.O_WRONLY | os.O_CREAT | os.O_EXCL) as destination:
                    copy_content(source, destination)
            for attribute in os.listxattr(source):
                if attribute == "user.overlay.opaque" or not attribute.startswith("user.overlay."):
                    os.setxattr(target, attribute, os.getxattr(source, attribute))
    else:
        # Named pipes, and the devices numbered 0 by which an overlay marks a deleted file.
        os.mknod(target, status.st_mode, status.st_rdev)
    if not stat.S_ISLNK(status.st_mode):
        os.chmod(target, stat.S_IMODE(status.st_mode))
    os.utime(target, ns=(status.st_atime_ns, status.st_mtime_ns), follow_symlinks=False)
    if status.st_nlink > 1:
        copied[status.st_ino] = target
