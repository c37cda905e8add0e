"""The workflows behind the commands: one script each, with the tools of whichever worker takes it."""

import asyncio
import dataclasses
from typing import Any, NotRequired

from temporalio import workflow
from typing_extensions import TypedDict  # pydantic, which decodes it, refuses Python 3.11's own

from forkpoint.driver.endings import Wording
from forkpoint.driver.limits import Limits
from forkpoint.driver.plans import Plan
from forkpoint.driver.results import Result
from forkpoint.errors import ConflictError, NotFoundError, UsageError
from forkpoint.interpreter import Interpreter
from forkpoint.languages import registry
from forkpoint.temporal.wire import answers, names
from forkpoint.temporal.wire.listings import Listing
from forkpoint.temporal.workflows import remote_tools
from forkpoint.temporal.workflows.scripts import ScriptRunner
from forkpoint.temporal.workflows.world import workflow_world

_WORDING = Wording("run it with --repair", "--allow-changed")


class Job(TypedDict):
    code: str | None
    """None: carry on with whatever the state holds, as a fork does."""
    id: NotRequired[str]
    method: NotRequired[str]
    """`repair`, `resume`, `commit` or `revert`, if the job is to call that method of the runner."""
    options: NotRequired[dict[str, Any]]
    """The method's keyword arguments. A plan is given as its text."""
    limits: NotRequired[dict[str, Any]]
    language: NotRequired[str | None]
    token: NotRequired[str]
    """Random. By it a client knows a workflow that it started itself."""
    earlier: NotRequired[list[str]]
    """The ids of this run's scripts that have ended, since continue-as-new forgets their entries."""
    tools: NotRequired[list[Listing]]
    """Listed once for each script, so that its tools stay the same to its end."""


class _JobRunner(ScriptRunner):
    _ends_a_taken_script = False  # as in a store, it waits to be cancelled

    def __init__(self, job: Job, state: bytes | None) -> None:
        limits, labels = Limits(**job.get("limits", {})), workflow.memo_value(names.LABELS_MEMO, None)
        interpreter = Interpreter(limits=limits, language=job.get("language"), labels=labels)
        super().__init__(interpreter, state=state, restart_args=lambda: [job])
        runtime, self.job = self._journal.ledger.runtime, job
        self._language = registry.language_of(runtime) if runtime else job.get("language") or registry.DEFAULT
        self._equip()  # an update may ask for a preview before the workflow's first line

    async def list_tools(self) -> None:
        if "tools" not in self.job:
            self.job["tools"] = await remote_tools.list_tools()
            self._equip()

    def _equip(self) -> None:
        toolbox = remote_tools.toolbox(self.job.get("tools", ()), self._language)
        self._run.setup = dataclasses.replace(self._run.setup, toolbox=toolbox, wording=_WORDING)

    def require_language(self) -> None:
        """So that the command is told, where otherwise the workflow's task would fail in silence."""
        if self._language != registry.DEFAULT:
            self._world.latest_runtime(self._language)

    async def carry_out(self) -> Result:
        job, options = self.job, dict(self.job.get("options", {}))
        if job.get("method", "repair") == "repair":
            return await self._script(job["code"], job.get("id"), **options)
        if options.get("approve"):
            options["approve"] = Plan.load(options["approve"])
        result: Result = await getattr(self, job["method"])(**options)
        return result


@workflow.defn(name=names.JOB_WORKFLOW)
class ScriptWorkflow:
    @workflow.init
    def __init__(self, job: Job, state: bytes | None = None) -> None:
        self._runner = _JobRunner(job, state)
        workflow.set_query_handler(names.JOB, lambda: {**job, "code": None})

    @workflow.run
    async def run(self, job: Job, state: bytes | None = None) -> dict[str, Any] | None:
        runner, world = self._runner, workflow_world()
        job, ledger = runner.job, runner._journal.ledger
        await runner.list_tools()
        is_asked = job["code"] is not None or "method" in job
        if not is_asked and ledger.script is None and ledger.last_end is None:
            return None
        position, outcome = ledger.position, {}
        try:
            if is_asked and ledger.script is None:
                runner.require_language()
            outcome = answers.of_result(await runner.carry_out())
        except asyncio.CancelledError:
            if ledger.script and workflow.cancellation_reason() is not None:
                await runner._run.cancel()  # so that the next script finds the variables as they were
            raise
        except (ConflictError, NotFoundError, UsageError) as error:
            if ledger.script or ledger.position != position or not world.is_revised():
                raise
            # Nothing has changed, so the run keeps its result. Only the command that asked is told.
            outcome = answers.of_result(last) if (last := ledger.result()) else {}
            outcome["refused"] = [type(error).__name__, str(error)]
        if ledger.last_end:
            outcome["id"] = ledger.last_end.id
        if world.is_revised():
            outcome["position"] = ledger.position
        world.require_room("The script has ended, but its result", [outcome])
        return outcome


@workflow.defn(name=names.PREVIEW_WORKFLOW)
class PreviewWorkflow:
    """For a run whose workflow has ended, and so can take no update. It has a copy of the run's state."""

    @workflow.run
    async def run(self, job: Job, state: bytes | None = None) -> dict[str, Any]:
        runner = _JobRunner(job, state)
        await runner.list_tools()
        runner.require_language()
        return await runner._preview_on_request(job["options"])


@workflow.defn(name=names.NOTE_WORKFLOW)
class NoteWorkflow:
    """Does nothing. See `client/notes.py`."""

    @workflow.run
    async def run(self, note: bytes) -> None:
        pass
