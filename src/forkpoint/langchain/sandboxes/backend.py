"""The Linux sandbox as a Deep Agents backend."""

import asyncio
import contextlib
import copy
import errno
import functools
import inspect
import os
import uuid
import weakref
from collections.abc import Awaitable, Callable, Mapping, Sequence
from contextlib import AbstractAsyncContextManager
from pathlib import Path
from typing import Any, BinaryIO, Self

from deepagents.backends.protocol import (
    ExecuteResponse,
    FileDownloadResponse,
    FileUploadResponse,
    GlobResult,
    GrepResult,
)
from deepagents.backends.sandbox import BaseSandbox
from langgraph.config import get_config

from forkpoint.checks import check_number
from forkpoint.errors import StoreError, UsageError
from forkpoint.langchain.sandboxes import loop
from forkpoint.langchain.sandboxes.loss import version_in
from forkpoint.langchain.sandboxes.saved import SavedSandboxes
from forkpoint.langchain.sandboxes.threads import Thread, ThreadSandboxes
from forkpoint.sandbox import Sandbox, SandboxError, SandboxLimits
from forkpoint.sandbox.gateway import Answer, Request
from forkpoint.sandbox.inside.layout import WORKSPACE
from forkpoint.sandbox.sandbox import checked_command
from forkpoint.sandbox.saving.versions import Versions

Seed = str | os.PathLike[str] | Callable[[Thread], str | os.PathLike[str] | None] | None

_UNSAVED = (SandboxError, StoreError)
_CANNOT_EXECUTE = 126
_FILE_ERRORS = {
    errno.ENOENT: "file_not_found",
    errno.EACCES: "permission_denied",
    errno.EPERM: "permission_denied",
    errno.EROFS: "permission_denied",
    errno.EISDIR: "is_directory",
    errno.ENOTDIR: "invalid_path",
    errno.ENAMETOOLONG: "invalid_path",
}


class SandboxBackend(BaseSandbox):
    """Gives each thread of an agent a Linux sandbox of its own, which `fork_agent` forks with the thread.

    A sandbox starts when its thread first needs it. The options not listed are those of `Sandbox`.

    Args:
        seed: As for `Sandbox`, or a function that is given a thread's id and returns that thread's seed.
        max_sandboxes: How many may be open. With a `state_dir` an idle one makes room; otherwise one more
            is refused.
        state_dir: A folder in which each thread's files are saved after every change. They then outlast
            this process, and follow the thread to other workers that have the same folder.
        max_versions: How many earlier states of a thread's files the `state_dir` keeps, to go back to.
    """

    def __init__(
        self,
        *,
        python: str | os.PathLike[str] | None = None,
        seed: Seed = None,
        env: Mapping[str, str] | None = None,
        network: bool = False,
        limits: SandboxLimits = SandboxLimits(),  # noqa: B008 (it is immutable)
        max_sandboxes: int = 128,
        state_dir: str | os.PathLike[str] | None = None,
        max_versions: int = 100,
    ) -> None:
        check_number("max_sandboxes", max_sandboxes, 1)
        check_number("max_versions", max_versions, 1)
        if inspect.iscoroutinefunction(seed) or not (
            callable(seed) or isinstance(seed, str | os.PathLike | None)
        ):
            raise UsageError(f"seed is a path, or a plain function that returns one, not {seed!r:.80}.")
        if not isinstance(state_dir, str | os.PathLike | None) or state_dir == "":
            raise UsageError(f"state_dir is the path of a folder, not {state_dir!r:.80}.")
        make = functools.partial(Sandbox, python=python, env=env, network=network, limits=limits)
        make()  # so that a bad option is refused now
        self._limits, self._network = limits, network
        self._keeps_history, self._seeds_differ = state_dir is not None, callable(seed)
        self._id = f"forkpoint-{uuid.uuid4().hex[:12]}"
        start = functools.partial(_open, make, seed)
        self._sandboxes: ThreadSandboxes | SavedSandboxes
        if state_dir is None:
            self._sandboxes = ThreadSandboxes(start, max_sandboxes)
        else:
            versions = Versions(Path(state_dir).expanduser().absolute(), max_versions, limits.disk_bytes)
            self._sandboxes = SavedSandboxes(start, max_sandboxes, versions)
        self._fixed_thread: Thread = None
        self._owner: SandboxBackend | None = None
        weakref.finalize(self, _abandon, self._sandboxes).atexit = False

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self.close()

    async def __aenter__(self) -> Self:
        return self

    async def __aexit__(self, *_: object) -> None:
        await self.aclose()

    @property
    def id(self) -> str:
        return self._id

    def for_thread(self, thread: str) -> Self:
        """This backend fixed to one thread, for reaching its files from outside the agent."""
        if not isinstance(thread, str | int | uuid.UUID) or thread == "":
            raise UsageError(
                f'Give the thread\'s id, config["configurable"]["thread_id"], not {thread!r:.80}.'
            )
        view = copy.copy(self)
        view._fixed_thread, view._owner = str(thread), self  # the owner closes all when it is collected
        return view

    def close(self) -> None:
        """Ends the sandboxes of all threads. Files in a `state_dir` stay."""
        loop.block_on(self._sandboxes.close())

    async def aclose(self) -> None:
        await loop.run(self._sandboxes.close())

    # Deep Agents' sandbox protocol. Its other file operations are commands.

    def execute(self, command: str, *, timeout: int | None = None) -> ExecuteResponse:
        return loop.block_on(self._execute(command, timeout))

    async def aexecute(self, command: str, *, timeout: int | None = None) -> ExecuteResponse:
        return await loop.run(self._execute(command, timeout))

    def upload_files(self, files: list[tuple[str, bytes]]) -> list[FileUploadResponse]:
        return loop.block_on(self._upload(files))

    async def aupload_files(self, files: list[tuple[str, bytes]]) -> list[FileUploadResponse]:
        return await loop.run(self._upload(files))

    def download_files(self, paths: list[str]) -> list[FileDownloadResponse]:
        return loop.block_on(self._download(paths))

    async def adownload_files(self, paths: list[str]) -> list[FileDownloadResponse]:
        return await loop.run(self._download(paths))

    def glob(self, pattern: str, path: str | None = None) -> GlobResult:
        """From the working directory by default, since the root holds the whole system."""
        return super().glob(pattern, path or WORKSPACE)

    async def aglob(self, pattern: str, path: str | None = None) -> GlobResult:
        return await super().aglob(pattern, path or WORKSPACE)

    def grep(
        self, pattern: str, path: str | None = None, glob: str | None = None, *, max_count: int | None = None
    ) -> GrepResult:
        """Deep Agents' default, `.`, gives relative paths, which its other file tools take from the root."""
        return super().grep(pattern, path or WORKSPACE, glob, max_count=max_count)

    async def agrep(
        self, pattern: str, path: str | None = None, glob: str | None = None, *, max_count: int | None = None
    ) -> GrepResult:
        return await super().agrep(pattern, path or WORKSPACE, glob, max_count=max_count)

    # InteractiveBackend

    async def run_interactive(
        self,
        command: str,
        *,
        call_tool: Callable[[str, str], Awaitable[Any]],
        on_output: Callable[[bytes], object],
    ) -> int:
        command, caller = checked_command(command), asyncio.get_running_loop()

        async def call(request: Request) -> Answer:
            try:
                value = await call_tool(request.tool, request.arguments)
            except Exception as error:
                return Answer("error", str(error))
            return Answer.of(value)

        async def call_there(request: Request) -> Answer:
            return await asyncio.wrap_future(asyncio.run_coroutine_threadsafe(call(request), caller))

        def show_there(chunk: bytes) -> None:
            caller.call_soon_threadsafe(on_output, chunk)

        async def run(calls: Callable[[Request], Awaitable[Answer]], show: Callable[[bytes], object]) -> int:
            status = None
            try:
                async with self._using() as sandbox:
                    status = await sandbox._with_live(lambda live: live.relay_command(command, calls, show))
            except _UNSAVED as error:
                if status is None:
                    raise
                show(f"\n{error}".encode(errors="replace"))
                return status or _CANNOT_EXECUTE
            return status

        if loop.is_current():
            return await run(call, on_output)
        return await loop.run(run(call_there, show_there))

    def files_id(self) -> str | None:
        return self._sandboxes.files_id(self._thread())

    # ForkableBackend

    async def fork_files(self, thread: str, into: Sequence[str]) -> None:
        """Gives each thread of `into` a copy of this thread's sandbox, in place of any it had."""
        await self._prepare_fork(str(thread))
        await loop.run(self._sandboxes.fork(str(thread), list(map(str, into))))

    async def _fork_conversation(
        self, thread: str, into: Sequence[str], state: Mapping[str, Any], *, earlier: bool, or_present: bool
    ) -> None:
        await self._prepare_fork(str(thread))
        fork, name = self._sandboxes.fork_conversation, version_in(state)
        await loop.run(fork(thread, into, name, earlier=earlier, or_present=or_present))

    async def _prepare_fork(self, thread: str) -> None:
        if self._fixed_thread is not None:
            raise UsageError(
                "Branches would share this sandbox. Give the agent the backend, not for_thread()."
            )
        if self._seeds_differ:  # A branch must start from its parent's seed, and not ask for one of its own.
            await loop.run(self._sandboxes.follow(thread, None, None))
            if self._sandboxes.files_id(thread) is None:
                await self.for_thread(thread).adownload_files([])

    async def drop_files(self, thread: str) -> None:
        """Ends a thread's sandbox, if it has one, and erases all that the `state_dir` has of its files."""
        await loop.run(self._sandboxes.drop(str(thread)))

    def _thread(self) -> Thread:
        return _running_thread() if self._fixed_thread is None else self._fixed_thread

    async def _save_at_pause(self) -> None:
        """A failure is reported when the command ends, and its files are saved again."""
        with contextlib.suppress(*_UNSAVED):
            await loop.run(self._sandboxes.save(self._thread(), by_agent=True))

    def _using(self) -> AbstractAsyncContextManager[Sandbox]:
        """Leaving it saves the files, and raises SandboxError or StoreError if that fails."""
        thread = self._thread()
        return self._sandboxes.using(thread, by_agent=thread == _running_thread())

    async def _execute(self, command: str, timeout: int | None) -> ExecuteResponse:
        response = None
        try:
            async with self._using() as sandbox:
                try:
                    result = await sandbox.execute(command, timeout=timeout or None)
                    response = ExecuteResponse(result.output, result.exit_code, result.truncated)
                except (UsageError, SandboxError) as error:
                    response = ExecuteResponse(str(error), _CANNOT_EXECUTE)
        except _UNSAVED as error:
            if response is None:
                raise
            response.output += f"\n{error}"
            response.exit_code = response.exit_code or _CANNOT_EXECUTE
        return response

    async def _upload(self, files: list[tuple[str, bytes]]) -> list[FileUploadResponse]:
        responses = []
        try:
            async with self._using() as sandbox:
                for path, content in files:
                    responses.append(response := FileUploadResponse(path))
                    try:
                        await sandbox.upload(_absolute(path), content)
                    except (OSError, SandboxError) as error:
                        response.error = _describe(error)
        except _UNSAVED as error:
            if not responses:
                raise
            for response in responses:
                response.error = response.error or str(error)
        return responses

    async def _download(self, paths: list[str]) -> list[FileDownloadResponse]:
        responses = []
        try:
            async with self._using() as sandbox:
                for path in paths:
                    responses.append(response := FileDownloadResponse(path))
                    try:
                        response.content = await sandbox.download(_absolute(path))
                    except (OSError, SandboxError) as error:
                        response.error = _describe(error)
        except _UNSAVED:  # Files that cannot be saved can still be rescued.
            if not responses:
                raise
        return responses


def _running_thread() -> Thread:
    try:
        thread = get_config().get("configurable", {}).get("thread_id")
    except RuntimeError:  # outside a graph
        return None
    return None if thread is None else str(thread)


async def _open(
    make: Callable[..., Sandbox], seed: Seed, thread: Thread, restore: Callable[[BinaryIO], object] | None
) -> Sandbox:
    if restore:
        sandbox = make()
        sandbox._restore = restore
        return await sandbox.open()
    path = await asyncio.to_thread(seed, thread) if callable(seed) else seed
    if not isinstance(path, str | os.PathLike | None):
        raise UsageError(f"The seed of thread {thread!r} must be a path or None, not {path!r:.80}.")
    return await make(seed=path).open()


def _absolute(path: str) -> str:
    if not path.startswith("/") or "\0" in path or len(path) > 4096:
        raise NotADirectoryError(errno.ENOTDIR, path)
    return path


def _describe(error: OSError | SandboxError) -> str:
    if isinstance(error, OSError):
        return _FILE_ERRORS.get(error.errno or 0) or error.strerror or str(error)
    return str(error)


def _abandon(sandboxes: ThreadSandboxes | SavedSandboxes) -> None:
    if sandboxes.in_use:
        loop.submit(sandboxes.close())
