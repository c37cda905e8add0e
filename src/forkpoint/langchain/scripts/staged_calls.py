"""A model's call in a staged branch, or in the turn that commits one. `staging.phases` explains both."""

import dataclasses
from collections.abc import Sequence
from typing import Any

from langchain.agents.middleware import ToolCallRequest
from langchain_core.messages import ToolMessage

from forkpoint import values
from forkpoint.driver.dispatcher import Dispatcher
from forkpoint.driver.effects import staging
from forkpoint.driver.endings import Wording, ending
from forkpoint.driver.limits import Limits
from forkpoint.driver.plans import steps_of
from forkpoint.driver.steering import Steering
from forkpoint.driver.timeline import Timeline
from forkpoint.errors import UsageError
from forkpoint.journal import Decided, Outcome
from forkpoint.langchain.internals import GraphTask, guards
from forkpoint.langchain.internals.hooks import Halt, NodeCall
from forkpoint.langchain.journal.records import Records
from forkpoint.langchain.scripts import calls
from forkpoint.langchain.scripts.call_journals import ID, CallJournal
from forkpoint.langchain.scripts.effect_classes import is_task_tool
from forkpoint.langchain.scripts.model_calls import ModelCall
from forkpoint.langchain.scripts.scope import Scope, digest
from forkpoint.langchain.staging import items, phases
from forkpoint.langchain.staging.items import Item
from forkpoint.langchain.staging.phases import STAGED, Committing, Staging, Step
from forkpoint.languages.protocol import Reply
from forkpoint.tools.tool import Attempt, Tool
from forkpoint.tools.toolbox import Toolbox

_NOT_AGAIN = "This call of the plan belongs to another timeline or copy of the thread, and is not made again."


def model_call(
    arrived: NodeCall,
    task: GraphTask,
    outer: Scope,
    tool: Tool,
    middleware: Sequence[object],
    *,
    is_script: bool,
) -> ModelCall | None:
    """None for a call that goes its usual way."""
    phase, own = phases.phase_in(arrived.runtime.state), arrived.node.tools_by_name.get(tool.name)
    if isinstance(phase, Committing) and (step := phase.step_for(arrived.call)) and not is_script:
        return _Committed(arrived, task, outer, tool, middleware).of(phase, step)
    if not isinstance(phase, Staging):
        return None
    is_gated = bool(_asking(arrived, middleware))
    if not is_gated and (is_script or (tool.read_only and not tool.approval and not is_task_tool(own))):
        return None
    if phase.level == "read":
        if tool.read_only:
            return None
        raise Halt(_under_a_read(tool.name))
    return _Staged(arrived, task, outer, tool, middleware).of(phase, tool, is_gated=is_gated)


def _under_a_read(tool: str) -> UsageError:
    return UsageError(
        f"Cannot stage effects: a read_only tool runs a graph that calls {tool}, which is not. "
        "The call did not run. Declare both read_only, or neither."
    )


def inside(arrived: NodeCall, *, is_script: bool) -> phases.Phase:
    """The phase within a call that goes its usual way."""
    phase = phases.phase_in(arrived.runtime.state)
    if is_script:
        return phase
    return Staging("read") if isinstance(phase, Staging) else None


async def refusal(arrived: NodeCall, task: GraphTask) -> ToolMessage | None:
    """For a step of a plan that comes again, as after time travel. Only the first task to ask may make it."""
    phase, id = phases.phase_in(arrived.runtime.state), str(arrived.call["id"])
    if not (isinstance(phase, Committing) and phase.is_outermost and phase.step_for(arrived.call)):
        return None
    if task.checkpointer and task.thread == phase.commit["thread"]:
        await task.checkpoint_stored()
        first = [task.id, *await task.former_ids(id)][-1]
        if await Records(task.checkpointer).write(f"{id}:begun", first.encode()):
            return None
    return ToolMessage(_NOT_AGAIN, name=arrived.call["name"], tool_call_id=id, status="error")


def _asking(arrived: NodeCall, middleware: Sequence[object]) -> list[tuple[guards.Guard, Any]]:
    """The guards that would ask about the call, outside any plan."""
    tool, runtime = arrived.node.tools_by_name.get(arrived.call["name"]), arrived.runtime
    request = ToolCallRequest(tool_call=arrived.call, tool=tool, state=runtime.state, runtime=runtime)
    with phases.entered(Staging("read")):  # where nothing is waived
        rules = guards.rules_for(middleware, arrived.call["name"])
        return [(guard, rule) for guard, rule in rules if guards.asks_about(guard, rule, request)]


class _Steered(ModelCall):
    def _steering(self, journal: CallJournal, toolbox: Toolbox) -> Dispatcher:
        return Steering(
            records=None,
            past=None,
            previewing=False,
            allow_changed="",
            ledger=journal.ledger,
            commit=journal.commit,
            toolbox=toolbox,
            limits=Limits(),
            world=self._world,
            caller=self._outer.caller,
        )


class _Staged(_Steered):
    def of(self, phase: Staging, tool: Tool, *, is_gated: bool) -> "_Staged":
        self._is_outermost, self._was_approved = phase.level == "agent", False
        self._delegates = is_task_tool(self._arrived.node.tools_by_name.get(tool.name)) and not is_gated
        if not self._delegates:
            self._tool = dataclasses.replace(tool, invoke=self._invoke, approval=is_gated or tool.approval)
        return self

    async def run(self) -> Any:
        reply = await super().run()
        assert self._journal.ledger.script is not None
        steps = steps_of(Timeline(self._journal.entries).calls.values())
        if (step := next((each for each in steps if each.verb != "reject"), None)) or self._delegates:
            item = Item(
                "call" if step else "task",
                self._journal.ledger.script.source,
                "" if self._is_outermost else self._outer.namespace,
                self.task.rank,
                self._tool.name,
                step.args if step else self._args,
                step=step,
            )
            await note(self.task, self._keeper, item)
        return reply

    async def _dispatcher(self, journal: CallJournal, toolbox: Toolbox) -> Dispatcher:
        if self._delegates:
            return await super()._dispatcher(journal, toolbox)
        if entry := staging.opening(self._world, journal.ledger):
            await journal.commit(entry)
        return self._steering(journal, toolbox)

    async def _invoke(self, args: dict[str, Any], attempt: Attempt) -> str:
        with phases.entered(Staging("subagent" if self._delegates else "read")):
            return await super()._invoke(args, attempt)

    def _reply(self, outcome: Outcome, by_person: bool) -> Any:
        tally = self._journal.ledger.tally
        if not (outcome.ok and tally.counts.get("staged")):
            return super()._reply(outcome, by_person)
        value = values.decode(outcome.value)
        text = value if isinstance(value, str) else values.dump_json(values.to_json(value))
        told = ending(0, self._journal.ledger, Reply(None, "", None, []), "", Wording(None)).told
        return self._message("\n\n".join([text, *told]))


class _Committed(_Steered):
    def of(self, phase: Committing, step: Step) -> "_Committed":
        self._phase, self._step = phase, step
        self._guards = _asking(self._arrived, self.middleware)
        may_approve = all("approve" in rule["allowed_decisions"] for _, rule in self._guards)
        self._grant = phase.grant(step) if may_approve else None
        if self._grant and self._guards:
            self._tool = dataclasses.replace(self._tool, approval=True)
        return self

    async def _dispatcher(self, journal: CallJournal, toolbox: Toolbox) -> Dispatcher:
        if self._grant and journal.ledger.next_call_id == ID and not journal.ledger.plan:
            await journal.commit(Decided(self._world.now(), [], [], self._grant.by, grant=self._grant))
        return self._steering(journal, toolbox)

    async def _invoke(self, args: dict[str, Any], attempt: Attempt) -> str:
        if self._grant and attempt.is_approved:
            calls.approve(
                next((each for each, _ in self._guards if each.interrupt_mode != "batched"), None), self._call
            )
        under = None
        if self._step["kind"] == "task":
            under = self._phase.under(self._step, f"plan{digest(self._namespace):.12}")
        with phases.entered(under):
            return await super()._invoke(args, attempt)


async def note(task: GraphTask, keeper: GraphTask, item: Item) -> None:
    """`keeper` is the innermost task that has a checkpointer."""
    assert keeper.checkpointer is not None  # a thread with none cannot be forked
    try:
        await items.write(keeper.checkpointer, keeper.id, item)
    except Exception as error:  # the checkpointer's, so not for a script or a model to catch
        raise Halt(error) from None
    if not item.within:
        task.send([(STAGED, [item.namespace])])
