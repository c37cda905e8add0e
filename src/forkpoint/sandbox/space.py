"""One sandbox's files and processes, as the host handles them. Nothing here knows about tools."""

import asyncio
import contextlib
import errno
import os
from collections.abc import AsyncIterator
from dataclasses import dataclass, replace
from typing import BinaryIO

from forkpoint.sandbox.channel import Channel, Gone, Refused, Reply, new_identity
from forkpoint.sandbox.errors import SandboxError
from forkpoint.sandbox.family import Family
from forkpoint.sandbox.gateway import Gateway, Handler
from forkpoint.sandbox.inside.wire import close_all
from forkpoint.sandbox.output import Capture, OutputPipe
from forkpoint.sandbox.python_process import Halt, PythonProcess, RunningScript

_SECONDS_TO_START = 120


@dataclass
class Image:
    """A sandbox's files at one moment, and a template of its Python process if it had one."""

    family: Family
    identity: int = 0
    """0 stands for the files that a new sandbox starts with."""
    template: Channel | None = None
    script: RunningScript | None = None

    async def discard(self) -> None:
        await self.family.tidy("discard", frozen=self.identity)
        if self.template:
            self.template.close()
        await self.family.leave()


class Command:
    def __init__(self, shell: Channel, command: str, address: str, output: OutputPipe) -> None:
        self.output = output
        self._shell = shell
        self._identity = new_identity()
        self.ended = shell.expect(self._identity)
        request = {"do": "run", "id": self._identity, "command": command, "address": address}
        shell.send(request, [output.far_end])
        output.handed_over()

    def kill(self) -> None:
        self._shell.send({"do": "kill", "request": self._identity})


class Space:
    """The shell and the Python process each start when first needed, and again if they have died."""

    gateway: Gateway
    python_address: str

    def __init__(self, family: Family, python_calls: Handler) -> None:
        family.join()
        self.family = family
        self.python: PythonProcess | None = None
        self._python_calls = python_calls
        self._identity = new_identity()
        self._shell: Channel | None = None
        self._starting_shell = asyncio.Lock()
        self._pipes: list[OutputPipe] = []
        self._closed = False
        self._listening = False

    async def fill(
        self, image: Image, hint: str | None
    ) -> tuple[asyncio.Future[Reply | None], Capture] | None:
        """If the image was running a script, that runs on here: returns its end and its output."""
        [descriptor] = await self._ask("create", "be made", returning=1, frozen=image.identity, hint=hint)
        if not image.template:
            self._listen(descriptor)
            return None
        try:
            python = self.python = PythonProcess()
            image.template.send({}, [python.channel.far_end, python.output.far_end, descriptor])
        finally:
            os.close(descriptor)
        async with self._greeted(python, "The sandbox could not be forked", processes=2) as processes:
            [listener] = await self._ask("adopt", "be forked", *processes, returning=1, frozen=image.identity)
        self._listen(listener)
        python.channel.send({"address": self.python_address})
        if not image.script:
            return None
        printed = replace(image.script.printed)
        return python.follow(RunningScript(image.script.identity, printed)), printed

    def _listen(self, listener: int) -> None:
        self.gateway = Gateway(listener)
        self._listening = True
        self.python_address = self.gateway.open_address(self._python_calls)

    async def _ask(
        self, do: str, doing: str, *descriptors: int, returning: int = 0, **fields: object
    ) -> list[int]:
        self._require_open()
        return await self.family.ask(
            do, *descriptors, doing=doing, returning=returning, box=self._identity, **fields
        )

    def _require_open(self) -> None:
        if self._closed:
            raise SandboxError("The sandbox was closed.")

    @contextlib.asynccontextmanager
    async def _greeted(self, python: PythonProcess, failure: str, processes: int) -> AsyncIterator[list[int]]:
        """Gives the processes that a new worker names, the last of which is itself."""
        printed = python.output.capture = Capture(2000)
        python.output.handed_over()
        try:
            async with asyncio.timeout(_SECONDS_TO_START):
                descriptors = await python.channel.greeting(descriptors=processes)
        except (Gone, Refused, TimeoutError) as error:
            python.output.drain()
            cause = str(error) or printed.text().strip() or "its Python process ended or never answered"
            raise SandboxError(f"{failure}: {cause}.") from None
        python.output.capture = None
        try:
            python.watch(descriptors[-1])
            yield descriptors
        finally:
            close_all(descriptors)

    async def start_python(self) -> PythonProcess:
        if self.python and self.python.alive:
            python = self.python
            await self._wall_off()
            return python
        if self.python:
            self.python.close()
        python = self.python = PythonProcess()
        try:
            await self._ask("start_python", "start Python", python.channel.far_end, python.output.far_end)
            failure = f"{self.family.settings['python']} did not start in the sandbox"
            async with self._greeted(python, failure, processes=1) as processes:
                await self._ask("limit_python", "start Python", *processes)
        except BaseException:
            python.close()
            raise
        return python

    async def _wall_off(self) -> None:
        """Walls are few, so one goes up only when a script is about to run, and serves all forks so far."""
        if (python := self.python) and python.reaches_copies:
            with contextlib.suppress(SandboxError):
                await self._ask("permit_wall", "be walled off")
                python.wall_off()

    async def stop_python(self) -> None:
        python, self.python = self.python, None
        if python:
            try:
                await self.family.tidy("stop_python", box=self._identity)
            finally:
                python.close()

    async def _started_shell(self) -> Channel:
        async with self._starting_shell:
            if not self._shell or self._shell.closed:
                shell = Channel()
                try:
                    await self._ask("start_shell", "start a shell", shell.far_end)
                    await shell.greeting()
                    self._require_open()
                except BaseException as error:
                    shell.close()
                    if isinstance(error, Gone | Refused):
                        raise SandboxError(f"The sandbox could not start a shell: {error}.") from None
                    raise
                self._shell = shell
            return self._shell

    async def start_command(self, command: str, address: str, capture: Capture) -> Command:
        shell = await self._started_shell()
        self._pipes = [pipe for pipe in self._pipes if not pipe.closed] + [OutputPipe(capture)]
        return Command(shell, command, address, self._pipes[-1])

    async def open_file(self, path: str, *, write: bool) -> BinaryIO:
        shell = await self._started_shell()
        try:
            [descriptor] = await shell.ask("open", returning=1, path=path, write=write)
        except Refused as error:
            raise OSError(error.errno or errno.EINVAL, error.reason, path) from None
        except Gone:
            raise SandboxError("The sandbox was closed.") from None
        return open(descriptor, "wb" if write else "rb")

    async def track(self, *, restored: bool) -> None:
        """Starts noting changes to the files. Call it before any command."""
        await self._ask("track", "save its files", restored=restored)

    async def bundle(self, *, whole: bool) -> BinaryIO:
        """All the files, or what has changed since `mark_saved`."""
        [descriptor] = await self._ask("bundle", "save its files", returning=1, whole=whole)
        os.lseek(descriptor, 0, os.SEEK_SET)
        return open(descriptor, "rb")

    async def mark_saved(self) -> None:
        await self._ask("mark_saved", "save its files")

    @contextlib.asynccontextmanager
    async def halted(self) -> AsyncIterator[Halt | None]:
        settings = {name: self.family.settings[name] for name in ("network", "shared")}
        halt = await self.python.halt(**settings) if self.python and self.python.alive else None
        try:
            yield halt
        except BaseException:
            if halt:
                halt.template.close()
            raise
        finally:
            if halt:
                os.close(halt.template_process)
                halt.thaw.close()

    async def copy(self, halt: Halt | None) -> Image:
        image = Image(self.family, new_identity(), halt.template if halt else None, halt and halt.script)
        self.family.join()
        try:
            process = [halt.template_process] if halt else []
            await self._ask("freeze", "be forked", *process, frozen=image.identity)
            if image.script:
                await self._wall_off()
        except BaseException:
            await asyncio.shield(image.discard())
            raise
        return image

    async def close(self) -> None:
        self._closed = True
        await self.family.tidy("close", box=self._identity)
        for each in (self.python, self._shell, *self._pipes):
            if each:
                each.close()
        if self._listening:
            await self.gateway.close()
        await self.family.leave()
