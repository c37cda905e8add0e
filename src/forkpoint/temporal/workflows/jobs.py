"""The workflow behind `forkpoint run --temporal`: one script, with the tools of whichever worker takes it."""

import asyncio
import dataclasses
from typing import Any, NotRequired

from temporalio import workflow
from typing_extensions import TypedDict  # pydantic, which decodes it, refuses Python 3.11's own

from forkpoint.driver.limits import Limits
from forkpoint.driver.results import result_json
from forkpoint.interpreter import Interpreter
from forkpoint.temporal.wire import names
from forkpoint.temporal.wire.listings import Listing
from forkpoint.temporal.workflows import remote_tools
from forkpoint.temporal.workflows.scripts import ScriptRunner
from forkpoint.temporal.workflows.world import workflow_world


class Job(TypedDict):
    code: str | None
    """None: carry on with whatever the state holds, as a fork does."""
    id: NotRequired[str]
    limits: NotRequired[dict[str, Any]]
    earlier: NotRequired[list[str]]
    """The ids of this run's scripts that have ended, since continue-as-new forgets their entries."""
    tools: NotRequired[list[Listing]]
    """Listed once for each script, so that its tools stay the same to its end."""


@workflow.defn(name=names.JOB_WORKFLOW)
class ScriptWorkflow:
    @workflow.init
    def __init__(self, job: Job, state: bytes | None = None) -> None:
        self._job = job
        self._runner = ScriptRunner(
            Interpreter(limits=Limits(**job.get("limits", {}))), state=state, restart_args=lambda: [job]
        )
        workflow.set_query_handler(names.JOB, lambda: {**job, "code": None})

    @workflow.run
    async def run(self, job: Job, state: bytes | None = None) -> dict[str, Any] | None:
        job, run, ledger = self._job, self._runner._run, self._runner._journal.ledger
        if "tools" not in job:
            job["tools"] = await remote_tools.list_tools()
        run.setup = dataclasses.replace(run.setup, toolbox=remote_tools.toolbox(job["tools"]))
        if job["code"] is None and ledger.script is None and ledger.last_end is None:
            return None
        try:
            result = await self._runner._to_end(
                job["code"], ledger.script.id if ledger.script else job.get("id")
            )
        except asyncio.CancelledError:
            if ledger.script and workflow.cancellation_reason() is not None:
                await run.cancel()  # so that the next script finds the variables as they were
            raise
        assert ledger.last_end is not None
        outcome = {**result_json(result), "text": ledger.last_end.text, "id": ledger.last_end.id}
        if workflow_world().is_revised():
            outcome["position"] = ledger.position
        workflow_world().require_room("The script has ended, but its result", [outcome])
        return outcome
