"""How much computing one history may hold.

A worker that takes a workflow over computes its whole history again, within one workflow task. If that
outlasts the task timeout, the next attempt starts from the beginning, and so on for ever. So a runner
continues as new, with the heap in place of the work that built it, long before that.

These numbers decide where a history ends, so they can change only behind a `workflow.patched`.
"""

from datetime import timedelta

from temporalio import workflow

from forkpoint.driver.run import Run
from forkpoint.languages.protocol import FUEL_PER_SECOND
from forkpoint.temporal.workflows.world import WorkflowWorld

LONG_TASK_TIMEOUT = timedelta(minutes=2)
"""The server's maximum. Not our default, since it is also how long a dead worker's task stays untaken."""

MODEL_CALL_FUEL = 50_000_000
"""LangGraph's work for one step of an agent."""

_MARGIN = 20
"""A replay should take this part of the timeout: the worker may be slow, and be replaying many at once."""

_FUEL_PER_HEAP_BYTE = 25
"""Taking a heap and restoring it, which the next history has to pay for too."""


class ReplayBudget:
    def __init__(self, world: WorkflowWorld) -> None:
        self._world = world
        self._timeout = workflow.info().task_timeout
        self._allowance = self._timeout.total_seconds() * FUEL_PER_SECOND / _MARGIN
        self._forgiven = 0

    def is_spent(self, run: Run | None) -> bool:
        machine = run and run._replica and run._replica.machine
        heap = machine.heap_bytes if machine else 0
        # In mid-step, wait a while for the step to end.
        allowance = self._allowance * (2 if self._world.is_resting else 1)
        return self._world.burnt - self._forgiven > allowance + heap * _FUEL_PER_HEAP_BYTE

    def needs_longer_tasks(self) -> bool:
        return self._world.is_resting and self._timeout < LONG_TASK_TIMEOUT

    def renew(self) -> None:
        """The state was too large to carry. Do not take it again before as much has been computed again."""
        self._forgiven = self._world.burnt
