"""The Linux sandbox as a Deep Agents backend."""

import asyncio
import copy
import errno
import functools
import os
import uuid
import weakref
from collections.abc import Awaitable, Callable, Mapping, Sequence
from typing import Any, Self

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
from forkpoint.errors import UsageError
from forkpoint.langchain.sandboxes import loop
from forkpoint.langchain.sandboxes.threads import Thread, ThreadSandboxes
from forkpoint.sandbox import Sandbox, SandboxError, SandboxLimits
from forkpoint.sandbox.gateway import Answer, Request
from forkpoint.sandbox.inside.layout import WORKSPACE
from forkpoint.sandbox.sandbox import checked_command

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

    A sandbox starts when its thread first needs it. One past `max_sandboxes` is refused. The other options
    are those of `Sandbox`.
    """

    def __init__(
        self,
        *,
        python: str | os.PathLike[str] | None = None,
        seed: str | os.PathLike[str] | None = None,
        env: Mapping[str, str] | None = None,
        network: bool = False,
        limits: SandboxLimits = SandboxLimits(),  # noqa: B008 (it is immutable)
        max_sandboxes: int = 128,
    ) -> None:
        check_number("max_sandboxes", max_sandboxes, 1)
        make = functools.partial(Sandbox, python=python, seed=seed, env=env, network=network, limits=limits)
        make()  # so that a bad option is refused now
        self._limits = limits
        self._id = f"forkpoint-{uuid.uuid4().hex[:12]}"
        self._sandboxes = ThreadSandboxes(make, max_sandboxes)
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
        """Ends the sandboxes of all threads."""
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
            sandbox = await self._sandbox()
            return await sandbox._with_live(lambda live: live.relay_command(command, calls, show))

        if loop.is_current():
            return await run(call, on_output)
        return await loop.run(run(call_there, show_there))

    def files_id(self) -> str | None:
        return self._sandboxes.files_id(self._thread())

    # ForkableBackend

    async def fork_files(self, thread: str, into: Sequence[str]) -> None:
        """Gives each thread of `into` a copy of this thread's sandbox, in place of any it had."""
        if self._fixed_thread is not None:
            raise UsageError(
                "Branches would share this sandbox. Give the agent the backend, not for_thread()."
            )
        await loop.run(self._sandboxes.fork(str(thread), list(map(str, into))))

    async def drop_files(self, thread: str) -> None:
        """Ends a thread's sandbox, if it has one."""
        await loop.run(self._sandboxes.drop(str(thread)))

    def _thread(self) -> Thread:
        if self._fixed_thread is not None:
            return self._fixed_thread
        try:
            thread = get_config().get("configurable", {}).get("thread_id")
        except RuntimeError:  # outside a graph
            return None
        return None if thread is None else str(thread)

    async def _sandbox(self) -> Sandbox:
        return await self._sandboxes.get(self._thread())

    async def _execute(self, command: str, timeout: int | None) -> ExecuteResponse:
        sandbox = await self._sandbox()
        try:
            result = await sandbox.execute(command, timeout=timeout or None)
        except (UsageError, SandboxError) as error:
            return ExecuteResponse(str(error), _CANNOT_EXECUTE)
        return ExecuteResponse(result.output, result.exit_code, result.truncated)

    async def _upload(self, files: list[tuple[str, bytes]]) -> list[FileUploadResponse]:
        sandbox, responses = await self._sandbox(), []
        for path, content in files:
            responses.append(response := FileUploadResponse(path))
            try:
                await sandbox.upload(_absolute(path), content)
            except (OSError, SandboxError) as error:
                response.error = _describe(error)
        return responses

    async def _download(self, paths: list[str]) -> list[FileDownloadResponse]:
        sandbox, responses = await self._sandbox(), []
        for path in paths:
            responses.append(response := FileDownloadResponse(path))
            try:
                response.content = await sandbox.download(_absolute(path))
            except (OSError, SandboxError) as error:
                response.error = _describe(error)
        return responses


def _absolute(path: str) -> str:
    if not path.startswith("/") or "\0" in path or len(path) > 4096:
        raise NotADirectoryError(errno.ENOTDIR, path)
    return path


def _describe(error: OSError | SandboxError) -> str:
    if isinstance(error, OSError):
        return _FILE_ERRORS.get(error.errno or 0) or error.strerror or str(error)
    return str(error)


def _abandon(sandboxes: ThreadSandboxes) -> None:
    if sandboxes.in_use:
        loop.submit(sandboxes.close())
