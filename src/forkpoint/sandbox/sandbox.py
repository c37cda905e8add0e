"""The public Linux sandbox."""

import asyncio
import copy
import errno
import functools
import os
from collections.abc import Awaitable, Callable, Iterable, Mapping
from pathlib import Path
from typing import Any, BinaryIO, Self, TypeVar

from forkpoint.driver.decisions import Decisions
from forkpoint.driver.results import Result
from forkpoint.driver.run import FORK_TIMEOUT
from forkpoint.errors import UsageError
from forkpoint.sandbox import environment
from forkpoint.sandbox.calls import SandboxToolbox
from forkpoint.sandbox.family import Family, require_linux
from forkpoint.sandbox.jobs import CommandResult
from forkpoint.sandbox.limits import SandboxLimits, check_seconds
from forkpoint.sandbox.live import LiveSandbox, Moment, outcome
from forkpoint.sandbox.saving import files
from forkpoint.sandbox.space import Image
from forkpoint.tools.functions import as_tool
from forkpoint.tools.tool import Tool

T = TypeVar("T")

_LONGEST_SOURCE = 32 * 2**20
_LONGEST_HINT = 2**18


class Sandbox:
    """An isolated Linux system whose programs can call tools, and which can be forked while it runs.

    Args:
        tools: Sync or async functions that programs in it can call.
        python: An interpreter or an environment's folder, whose packages it can import. By default this one.
        seed: A host folder to copy into its working directory, or a file that `save` wrote.
        env: Environment variables to set. It has none of the host's.
        network: Share the host's network.
        limits: What it may use.
    """

    def __init__(
        self,
        *,
        tools: Iterable[Callable[..., Any] | Tool] = (),
        python: str | os.PathLike[str] | None = None,
        seed: str | os.PathLike[str] | None = None,
        env: Mapping[str, str] | None = None,
        network: bool = False,
        limits: SandboxLimits = SandboxLimits(),  # noqa: B008 (it is immutable)
    ) -> None:
        if isinstance(tools, str | Mapping) or not isinstance(tools, Iterable):
            raise UsageError("tools is a list of functions. To rename one, use tool(name=...)(function).")
        if not isinstance(limits, SandboxLimits):
            raise UsageError(f"limits must be a SandboxLimits, not {limits!r:.80}.")
        if not isinstance(network, bool):
            raise UsageError(f"network is True or False, not {network!r:.80}.")
        self._variables = dict(env or {})
        for name, text in self._variables.items():
            if (
                not (isinstance(name, str) and isinstance(text, str))
                or not name
                or "=" in name
                or "\0" in name + text
            ):
                raise UsageError(f"env cannot set {name!r:.80}. Names and values are text with no NUL.")
        self._toolbox = SandboxToolbox(map(as_tool, tools), shortcuts=())
        self._python, self._seed, self._network, self._limits = python, seed, network, limits
        self._restore: Callable[[BinaryIO], object] | None = None
        """In place of a seed: writes the bundle of files that it starts with."""
        self._home: asyncio.AbstractEventLoop | None = None
        self._live: LiveSandbox | None = None
        self._closed = False

    async def __aenter__(self) -> Self:
        return await self.open()

    async def __aexit__(self, *_: object) -> None:
        await self.close()

    async def open(self) -> Self:
        """Starts the sandbox, unless it is open already. `async with` does this."""
        if not self._live and not self._closed:
            live = await self._start()
            if self._live or self._closed:  # Another task got there first.
                await live.close()
            else:
                self._live, self._home = live, asyncio.get_running_loop()
        self._opened()
        return self

    async def execute(self, command: str, *, timeout: float | None = None) -> CommandResult:
        """Runs a bash command until it ends, or pauses for an approval."""
        command = checked_command(command)
        _check_timeout(timeout)

        async def run(live: LiveSandbox) -> CommandResult:
            return await outcome(await live.start_command(command, timeout))

        return await self._with_live(run)

    async def python(self, code: str, *, timeout: float | None = None) -> Result:
        """Runs a script in the persistent Python process until it ends, or pauses for an approval."""
        _check_text("code", code, _LONGEST_SOURCE)
        _check_timeout(timeout)

        async def run(live: LiveSandbox) -> Result:
            return await outcome(await live.start_script(code.removeprefix("\ufeff"), timeout))

        return await self._with_live(run)

    async def wait(self) -> Result:
        """The result of the latest Python script, which in a branch may be one that its parent began."""
        return await self._with_live(lambda live: live.latest_script().result())

    async def resume(
        self,
        *,
        approve: Iterable[str] = (),
        reject: Iterable[str] | Mapping[str, str] = (),
        edit: Mapping[str, Mapping[str, Any]] | None = None,
        results: Mapping[str, Any] | None = None,
    ) -> Result | CommandResult:
        """Decides on pending calls, by id, and carries on the script or command that made them.

        Args:
            approve: Calls to run.
            reject: Calls that fail in the program. A mapping gives each a reason.
            edit: Calls to run with other arguments.
            results: Calls to answer without running the tool.
        """
        decisions = Decisions(approve=approve, reject=reject, edit=edit, results=results)
        result: Result | CommandResult = await self._with_live(lambda live: outcome(live.resume(decisions)))
        return result

    async def cancel(self) -> None:
        """Stops every command and script that is running or paused. Calls awaiting approval never run."""
        await self._with_live(LiveSandbox.cancel)

    async def upload(self, path: str | os.PathLike[str], content: bytes | str) -> None:
        """Writes a file, making any missing folders. A relative path starts at the working directory."""
        if not isinstance(content, bytes | bytearray | memoryview | str):
            raise UsageError(f"A file's content is bytes or text, not {content!r:.80}.")
        data = content.encode() if isinstance(content, str) else content
        if len(data) > self._limits.disk_bytes:
            raise OSError(errno.ENOSPC, os.strerror(errno.ENOSPC), os.fspath(path))

        def write(file: BinaryIO) -> None:
            with file:
                file.write(data)

        await asyncio.to_thread(write, await self._open_file(path, write=True))

    async def download(self, path: str | os.PathLike[str]) -> bytes:
        """Reads a file. A relative path starts at the working directory."""

        def read(file: BinaryIO) -> bytes:
            with file:
                # A file with holes can be far larger than the disk that it is on.
                size = os.fstat(file.fileno()).st_size
                if size > self._limits.disk_bytes:
                    raise OSError(errno.EFBIG, os.strerror(errno.EFBIG), os.fspath(path))
                return file.read(size)

        return await asyncio.to_thread(read, await self._open_file(path, write=False))

    async def save(self, path: str | os.PathLike[str]) -> None:
        """Writes its files to one file of the host, from which `Sandbox(seed=path)` starts.

        Processes and Python's variables are not saved. A file that is already there is replaced whole.
        """
        if not isinstance(path, str | os.PathLike):
            raise UsageError(f"Give the path of the file to write, not {path!r:.80}.")
        bundle = await self._with_live(lambda live: live.space.bundle(whole=True))
        await asyncio.to_thread(files.save, bundle, Path(path), self._limits.disk_bytes)

    async def fork(self, *, hint: str | None = None, timeout: float = FORK_TIMEOUT) -> "Sandbox":
        """An open copy of this sandbox, in which a running script carries on.

        Args:
            hint: Text that the branch finds in the file /run/hint.
            timeout: Seconds to wait for running tools to finish and for Python to stop.
        """
        _check_hint(hint)
        check_seconds("timeout", timeout)
        return self._branch(await self._with_live(lambda live: live.fork(hint, timeout)))

    async def snapshot(self, *, timeout: float = FORK_TIMEOUT) -> "Snapshot":
        """Keeps this moment, frozen, to make branches from later. It waits as `fork` does."""
        check_seconds("timeout", timeout)
        return Snapshot(self, await self._with_live(lambda live: live.moment(timeout)))

    async def close(self) -> None:
        """Ends its processes and frees its files. Its branches and snapshots live on."""
        self._closed = True
        if self._live:
            await self._at_home(self._live.close)

    async def _start(self) -> LiveSandbox:
        require_linux()
        seed, restore = None if self._seed is None else Path(self._seed).expanduser(), self._restore
        if seed and seed.is_file():
            restore = functools.partial(files.load, seed, self._limits.disk_bytes)
        elif seed and not seed.is_dir():
            raise UsageError(f"The seed {seed} is not a folder, nor a file that Sandbox.save wrote.")
        settings = await asyncio.to_thread(environment.describe, self._python, self._variables, self._network)
        limits = {name: getattr(self._limits, name) for name in ("disk_bytes", "memory_bytes", "processes")}
        family = Family({**settings, **limits, "network": self._network})
        try:
            await family.start()
            if restore:
                await family.restore(restore)
            elif seed:
                await family.seed(seed)
            return await LiveSandbox.spawn(Moment(Image(family), self._toolbox, self._limits))
        finally:
            await family.leave()

    @property
    def _alive(self) -> bool:
        """Open, and not ended from outside."""
        return self._live is not None and not self._closed and self._live.space.family.alive

    def _branch(self, live: LiveSandbox) -> "Sandbox":
        branch = copy.copy(self)
        branch._live, branch._closed = live, False
        return branch

    def _opened(self) -> LiveSandbox:
        if self._closed:
            raise UsageError("The sandbox is closed. Start another with Sandbox(...).")
        if not self._live:
            raise UsageError(
                "The sandbox is not open. Use `async with Sandbox() as box`, or `await box.open()`."
            )
        return self._live

    async def _with_live(self, action: Callable[[LiveSandbox], Awaitable[T]]) -> T:
        """Runs `action` on the sandbox's own loop. Integrations use this to reach what is not public."""
        self._opened()
        return await self._at_home(lambda: action(self._opened()))

    async def _at_home(self, action: Callable[[], Awaitable[T]]) -> T:
        if self._home is asyncio.get_running_loop():
            return await action()
        if not self._home or not self._home.is_running():
            raise UsageError("The event loop that opened this sandbox has stopped. Keep it running.")

        async def run() -> T:
            return await action()

        return await asyncio.wrap_future(asyncio.run_coroutine_threadsafe(run(), self._home))

    async def _open_file(self, path: str | os.PathLike[str], *, write: bool) -> BinaryIO:
        name = os.fspath(path) if isinstance(path, os.PathLike) else path
        _check_text("path", name, 4096)
        return await self._with_live(lambda live: live.space.open_file(name, write=write))


class Snapshot:
    """A sandbox at one moment, from `Sandbox.snapshot`. It outlives that sandbox, until it is closed."""

    def __init__(self, source: Sandbox, moment: Moment) -> None:
        self._source, self._moment = source, moment
        self._closed = False

    @property
    def pause_ms(self) -> float:
        """How long the sandbox stood still to be copied."""
        return self._moment.pause_ms

    async def __aenter__(self) -> Self:
        return self

    async def __aexit__(self, *_: object) -> None:
        await self.close()

    async def spawn(self, *, hint: str | None = None) -> Sandbox:
        """An open sandbox that starts from this moment, with `hint` in the file /run/hint."""
        _check_hint(hint)
        if self._closed:
            raise UsageError("The snapshot is closed. Take another with Sandbox.snapshot().")
        live = await self._source._at_home(lambda: LiveSandbox.spawn(self._moment, hint))
        return self._source._branch(live)

    async def close(self) -> None:
        """Frees the snapshot. The sandboxes that were made from it live on."""
        if not self._closed:
            self._closed = True
            await self._source._at_home(lambda: asyncio.shield(self._moment.image.discard()))


def checked_command(command: str) -> str:
    _check_text("command", command, _LONGEST_SOURCE)
    return command.removeprefix("\ufeff")


def _check_text(name: str, text: object, longest: int) -> None:
    if not isinstance(text, str):
        raise UsageError(f"The {name} must be text, not {text!r:.80}.")
    if len(text) > longest:
        raise UsageError(f"The {name} may have {longest:,} characters. Put large data in a file.")
    if "\0" in text:
        raise UsageError(f"The {name} has a NUL character. Remove it, or put the data in a file.")


def _check_hint(hint: object) -> None:
    if hint is not None:
        _check_text("hint", hint, _LONGEST_HINT)


def _check_timeout(timeout: object) -> None:
    if timeout is not None:
        check_seconds("timeout", timeout)
