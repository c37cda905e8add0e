"""Which pending calls may be shown to a person.

A worker may answer a query from a workflow task that the server has not recorded, and that will run again
at another time. An argument computed from `Date` would then differ from the one that was shown. So a call is
shown only after a timer that was started with it has fired, which proves that its task is in history.
"""

import asyncio
import contextlib
import sys
from collections.abc import Callable, Iterator
from typing import Any, NoReturn

from temporalio import workflow

from forkpoint.temporal.workflows.world import WorkflowWorld


class Notices:
    def __init__(self, world: WorkflowWorld, newest: Callable[[], int]) -> None:
        """`newest` gives the highest id that a pending call has. Ids count up."""
        self._world, self._newest = world, newest
        self._certain = newest()
        """Calls up to this id are in history for good. Those that came with the state are."""

    def shown(self, pending: list[dict[str, Any]]) -> list[dict[str, Any]]:
        return [call for call in pending if int(call["id"].partition(".")[0]) <= self._certain]

    def are_all_shown(self) -> bool:
        return self._newest() <= self._certain

    @contextlib.contextmanager
    def kept_up(self) -> Iterator[None]:
        if not self._world.is_revised():
            self._certain = sys.maxsize  # its history has no such timers
            yield
            return
        task = asyncio.ensure_future(self._confirm())
        try:
            yield
        finally:
            if not isinstance(sys.exception(), GeneratorExit):  # collected without having been evicted
                task.cancel()

    async def _confirm(self) -> NoReturn:
        while True:
            await workflow.wait_condition(lambda: not self.are_all_shown())
            newest = self._newest()
            self._world.note_command()
            await workflow.sleep(0.001)
            self._certain = max(self._certain, newest)
