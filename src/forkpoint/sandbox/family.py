"""The host's handle on a keeper: the process that holds one sandbox and all that descend from it."""

import asyncio
import contextlib
import os
import subprocess
import sys
import tarfile
from collections.abc import Callable
from pathlib import Path
from typing import Any, BinaryIO

from forkpoint.errors import UsageError
from forkpoint.sandbox.channel import Channel, Gone, Refused
from forkpoint.sandbox.errors import SandboxError, SandboxUnavailableError
from forkpoint.sandbox.inside import handles

# The package is loaded under a name of its own, so that none of forkpoint is imported.
_START_KEEPER = """
import sys
package = sys.modules["_forkpoint"] = type(sys)("_forkpoint")
package.__path__ = [sys.argv.pop()]
from _forkpoint.startup import main
main()
"""
_WHAT_TO_ENABLE = """\
This system does not allow a sandbox ({cause}), and code is never run without one. It needs Linux 5.12 or \
later with unprivileged user namespaces:
- everywhere: sysctl user.max_user_namespaces must be above 0
- Ubuntu 23.10 and later: sysctl -w kernel.apparmor_restrict_unprivileged_userns=0
- older Debian: sysctl -w kernel.unprivileged_userns_clone=1
- Docker: --security-opt seccomp=unconfined --security-opt apparmor=unconfined \
--security-opt systempaths=unconfined"""


def require_linux() -> None:
    if sys.platform != "linux" or os.uname().machine not in ("x86_64", "aarch64"):
        raise SandboxUnavailableError(
            "A sandbox needs Linux on x86-64 or ARM64, and code is never run without one. Use a Linux "
            "virtual machine or WSL 2, or forkpoint.Interpreter, which runs JavaScript on any system."
        )


class Family:
    """Lives while any of its sandboxes or snapshots is open."""

    def __init__(self, settings: dict[str, Any]) -> None:
        self.settings = settings
        # A sandbox that is being made holds twice the host's descriptors that it will need.
        self.spawning = asyncio.Semaphore(16)
        self._members = 1
        self._channel = Channel()
        self._process: subprocess.Popen[bytes] | None = None

    def _launch(self) -> None:
        """Blocks until the program has been loaded."""
        package = Path(__file__).with_name("inside")
        self._process = subprocess.Popen(
            [sys.executable, "-I", "-S", "-Xutf8", "-c", _START_KEEPER, str(self._channel.far_end), package],
            stdin=subprocess.DEVNULL,
            stdout=subprocess.DEVNULL,
            pass_fds=[self._channel.far_end],
            # Commands descend from the keeper, so it must hold none of the host's variables.
            env={name: os.environ[name] for name in ["LD_LIBRARY_PATH"] if name in os.environ},
            cwd="/",
            start_new_session=True,
        )

    @property
    def alive(self) -> bool:
        return not self._channel.closed

    async def start(self) -> None:
        launching = asyncio.ensure_future(asyncio.to_thread(self._launch))
        try:
            await asyncio.shield(launching)
        finally:
            await asyncio.wait([launching])  # also when cancelled, so that `leave` finds the process
        try:
            host = handles.open_process(os.getpid())
            self._channel.send(self.settings, [host])
            os.close(host)
            await self._channel.greeting()
        except (OSError, Refused, Gone) as error:
            cause = str(error) or "its first process ended"
            raise SandboxUnavailableError(_WHAT_TO_ENABLE.format(cause=cause)) from None

    async def restore(self, write: Callable[[BinaryIO], object]) -> None:
        """Starts its sandboxes from saved files. `write` puts those in a bundle, in another thread."""

        def fill(descriptor: int) -> None:
            with open(descriptor, "wb") as stream:
                write(stream)

        bundle = handles.memory_file("bundle")
        try:
            await asyncio.to_thread(fill, os.dup(bundle))
            os.lseek(bundle, 0, os.SEEK_SET)
            await self.ask("restore", bundle, doing="restore its saved files")
        finally:
            os.close(bundle)

    async def seed(self, folder: Path) -> None:
        archive = handles.memory_file("seed")
        try:
            await asyncio.to_thread(_pack, folder, os.dup(archive), self.settings["disk_bytes"])
            os.lseek(archive, 0, os.SEEK_SET)
            await self.ask("seed", archive, doing=f"copy {folder}")
        finally:
            os.close(archive)

    async def ask(
        self, do: str, *descriptors: int, doing: str, returning: int = 0, **fields: object
    ) -> list[int]:
        try:
            return await self._channel.ask(do, *descriptors, returning=returning, **fields)
        except Refused as error:
            raise SandboxError(f"The sandbox could not {doing}: {error}.") from None
        except Gone:
            raise SandboxError("The sandbox's processes were ended from outside. Start a new one.") from None

    async def tidy(self, do: str, **fields: object) -> None:
        """Asks for something to be ended, which it has been if the keeper is gone."""
        with contextlib.suppress(Gone, Refused):
            await self._channel.ask(do, returning=0, **fields)

    def join(self) -> None:
        self._members += 1

    async def leave(self) -> None:
        self._members -= 1
        if not self._members:
            self._channel.close()
            if self._process:
                await asyncio.to_thread(self._process.wait)


def _pack(folder: Path, archive: int, disk_bytes: int) -> None:
    total = 0

    def prepare(member: tarfile.TarInfo) -> tarfile.TarInfo | None:
        nonlocal total
        total += member.size
        if total > disk_bytes:
            raise UsageError(
                f"{folder} holds more than the disk limit of {disk_bytes:,} bytes. "
                "Seed from a smaller folder, or raise SandboxLimits.disk_bytes."
            )
        member.mode = member.mode & 0o777 | (0o700 if member.isdir() else 0o600)
        return None if member.isdev() else member

    try:
        with open(archive, "wb") as stream, tarfile.open(fileobj=stream, mode="w|") as members:
            members.add(folder.resolve(), ".", filter=prepare)
    except OSError as error:
        raise SandboxError(f"The sandbox could not copy {folder}: {error}.") from None
