"""The host's handle on a sandbox's persistent Python process."""

import asyncio
import contextlib
import itertools
import os
from collections.abc import Iterator
from dataclasses import replace
from typing import NamedTuple

from forkpoint.sandbox.channel import Channel, Gone, Refused, Reply, new_identity
from forkpoint.sandbox.errors import SandboxError
from forkpoint.sandbox.output import Capture, OutputPipe

_FIRST_NUDGE_SECONDS = 0.3


class RunningScript(NamedTuple):
    """What a branch needs to carry on a script."""

    identity: int
    printed: Capture


class Halt(NamedTuple):
    """A process that has made a template and waits until `thaw` is closed."""

    template: Channel
    template_process: int
    thaw: Channel
    script: RunningScript | None


class PythonProcess:
    def __init__(self) -> None:
        self.channel = Channel()
        self.output = OutputPipe()
        self.reaches_copies = False
        self._process = -1
        self._script: tuple[int, asyncio.Future[Reply | None]] | None = None

    @property
    def alive(self) -> bool:
        return not self.channel.closed

    def watch(self, process: int) -> None:
        """The channel alone would stay open after a crash if a child of the script held it."""
        self._process = os.dup(process)
        asyncio.get_running_loop().add_reader(self._process, self._on_exit)

    def _on_exit(self) -> None:
        asyncio.get_running_loop().remove_reader(self._process)
        self.channel.read()
        self.channel.close()

    def run(self, code: str, address: str, capture: Capture) -> asyncio.Future[Reply | None]:
        self.output.drain()
        script = RunningScript(new_identity(), capture)
        ended = self.follow(script)
        request = {"do": "run", "id": script.identity, "code": code, "address": address}
        self.channel.send({**request, "limit": capture.limit})
        return ended

    def follow(self, script: RunningScript) -> asyncio.Future[Reply | None]:
        self.output.capture = script.printed
        self._script = script.identity, self.channel.expect(script.identity)
        return self._script[1]

    def interrupt(self) -> None:
        self.channel.send({"do": "interrupt"})

    def wall_off(self) -> None:
        self.channel.send({"do": "wall_off"})
        self.reaches_copies = False

    async def halt(self, *, network: bool, shared: list[str]) -> Halt:
        """If this is cancelled, a process that answers late finds both its descriptors closed."""
        with contextlib.ExitStack() as undo:
            template = Channel()
            undo.callback(template.close)
            thaw = Channel()
            undo.callback(thaw.close)
            try:
                with self._nudging():
                    await self.channel.ask(
                        "freeze", template.far_end, thaw.far_end, network=network, shared=shared
                    )
                process = (await template.greeting(descriptors=1))[0]
            except (Gone, Refused) as error:
                cause = str(error) or "the process or its copy ended"
                raise SandboxError(f"The sandbox's Python process could not be copied: {cause}.") from None
            undo.pop_all()
        self.reaches_copies = True
        self.output.drain()
        script = None
        if self._script and not self._script[1].done() and self.output.capture:
            script = RunningScript(self._script[0], replace(self.output.capture))
        return Halt(template, process, thaw, script)

    @contextlib.contextmanager
    def _nudging(self) -> Iterator[None]:
        """Python misses a signal that lands just before a blocking call, until another ends that call."""

        async def nudge() -> None:
            for sent in itertools.count():
                await asyncio.sleep(_FIRST_NUDGE_SECONDS * 2**sent)
                self.channel.send({"do": "nothing"})

        nudges = asyncio.create_task(nudge())
        try:
            yield
        finally:
            nudges.cancel()

    def close(self) -> None:
        if self._process >= 0:
            asyncio.get_running_loop().remove_reader(self._process)
            os.close(self._process)
            self._process = -1
        self.channel.close()
        self.output.drain()
        self.output.close()
