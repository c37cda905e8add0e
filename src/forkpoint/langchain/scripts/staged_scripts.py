"""A script in a staged branch, or in the turn that commits one. `staging.phases` explains both."""

import dataclasses
from typing import Any

from forkpoint import journal, values
from forkpoint.driver import scripts
from forkpoint.driver.effects import staging
from forkpoint.driver.results import Result
from forkpoint.driver.run import Run
from forkpoint.errors import UsageError
from forkpoint.journal import Commit, Span
from forkpoint.langchain.internals.hooks import Halt
from forkpoint.langchain.journal.segments import SegmentJournal
from forkpoint.langchain.scripts import scope, staged_calls
from forkpoint.langchain.scripts.calls import InnerCalls
from forkpoint.langchain.scripts.standing import HEAD
from forkpoint.langchain.staging import phases
from forkpoint.langchain.staging.items import Item
from forkpoint.langchain.staging.phases import Committing, Staging
from forkpoint.tools.tool import AbortRun, Attempt, Tool
from forkpoint.tools.toolbox import Toolbox


class ScriptPhase:
    """What the phase means for one script. With no phase, it only leaves any stand-ins behind."""

    def __init__(self, calls: InnerCalls) -> None:
        self._calls, phase = calls, phases.current.get()
        self._staging = phase if isinstance(phase, Staging) else None
        self._committing = phase if isinstance(phase, Committing) else None
        step = self._committing and self._committing.step_for(calls.request.tool_call)
        self.step = step if step and step["kind"] == "script" else None
        """The step of a plan that this script is."""
        self.halts = False
        """Whether the rest of that plan must wait."""
        self.is_usual = not (self._staging or self.step)
        if self._staging and (self._staging.level == "read" or calls.task.checkpointer is None):
            why = "a sub-agent's scripts have no checkpointer, or run under a read_only tool"
            raise Halt(UsageError(f"Cannot stage effects: {why}. The script did not run."))

    def head(self, usual: str) -> str:
        """Where the script's journal goes on from."""
        return self.step.get("head") or self._calls.overlay.state[HEAD] if self.step else usual

    def hand_down(self, toolbox: Toolbox) -> None:
        """Has each tool run in the phase that is right for the sub-agents under it."""
        if self._staging or self._committing:
            toolbox.tools = {name: self._handing_down(tool) for name, tool in toolbox.tools.items()}

    async def prepare(self, run: Run, script_id: str) -> None:
        """Before a script that has not ended goes on: its journal is staged just if its branch is."""
        if self.step or bool(self._staging) == bool((await run.ledger()).stage):
            return
        if await run.journal.find(script_id):
            return
        async with run.writing() as replica:
            if not self._staging:
                await staging.leave(run, replica)
                return
            if replica.ledger.position == 0:
                await replica.commit(scripts.opening(run.world, run.setup))
            if entry := staging.opening(run.world, replica.ledger):
                await replica.commit(entry)

    async def commit(self, run: Run) -> Result:
        step, store = self.step, run.journal
        assert step and self._committing and isinstance(store, SegmentJournal)
        async with run.writing() as replica:
            if not any(isinstance(entry, Commit) for entry in store.entries):
                spans = [journal.parse(Span, step["span"])]
                await replica.begin(
                    Commit(run.world.now(), step["heap"], spans, self._committing.grant(step))
                )
            result = await run.carry_on(replica)
        self.halts = staging.has_halted(store.entries)
        return result

    async def ended(self, before: str, after: str) -> dict[str, Any]:
        """Takes where the journal stood before the script and after it. Returns an update for the state."""
        task, call = self._calls.task, self._calls.request.tool_call
        if self._staging and before != after:
            outer = scope.current.get()
            within = outer.namespace if outer and self._staging.level == "subagent" else ""
            args = values.encode({"code": call["args"]["code"]})
            item = Item(
                "script", task.namespace, within, task.rank, call["name"], args, heads=(before, after)
            )
            await staged_calls.note(task, task, item)
        return {HEAD: after} if self.step else {}

    def _handing_down(self, tool: Tool) -> Tool:
        calls, tasks = self._calls, self.step.get("tasks", {}) if self.step else {}
        delegates = tool.name in calls.delegating

        async def invoke(args: dict[str, Any], attempt: Attempt) -> Any:
            if self._committing and (task := tasks.get(attempt.key)):
                id = f"plan{scope.digest(calls.task.namespace, attempt.key):.12}"
                with phases.entered(self._committing.under(task, id)):
                    await tool.invoke(
                        {name: args[name] for name in args if name != "responseSchema"}, attempt
                    )
                return values.decode(task["answer"])
            with phases.entered(self._staging and Staging("subagent" if delegates else "read")):
                answer = await tool.invoke(args, attempt)
            if self._staging and delegates:
                await self._note_subagent(attempt, answer)
            return answer

        # While it is staged, a sub-agent has no effects, even in the repair of a script whose sub-agents had.
        read_only = tool.read_only or (delegates and not self.is_usual)
        return dataclasses.replace(tool, invoke=invoke, read_only=read_only, staged_under=frozenset(tasks))

    async def _note_subagent(self, attempt: Attempt, answer: Any) -> None:
        calls, task = self._calls, self._calls.task
        namespace = calls.resume(attempt, task.call_namespace(attempt.key)).namespace
        text = values.encode(answer)
        item = Item(
            "task", namespace, task.namespace, (0, 0), attempt.tool, "null", key=attempt.key, answer=text
        )
        try:
            await staged_calls.note(task, task, item)
        except Halt as halt:
            raise AbortRun(halt) from None
