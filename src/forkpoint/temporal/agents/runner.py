"""Runs an agent's turns to their end in a workflow, however long they wait or many calls they make.

The conversation is in an in-memory checkpointer and the interpreter in a `Home`, and history rebuilds both.
They can be handed on between two steps of the graph, at a pause, or while a script is all that is running.
"""

import contextlib
from collections.abc import AsyncIterator, Callable, Sequence
from typing import Any

from langchain.agents.middleware import HumanInTheLoopMiddleware
from langchain_core.runnables import RunnableConfig
from langgraph.checkpoint.memory import InMemorySaver
from langgraph.errors import is_invalid_resume
from langgraph.pregel import Pregel
from langgraph.store.memory import InMemoryStore
from langgraph.types import Command
from temporalio import workflow

from forkpoint.driver.limits import Limits
from forkpoint.driver.replica import Replica
from forkpoint.driver.run import Run, Setup
from forkpoint.errors import ConflictError, ForkpointError, UsageError
from forkpoint.langchain.branching.parts import middleware_of
from forkpoint.langchain.branching.threads import Agent, open_calls, task_statuses
from forkpoint.langchain.hints.middleware import HintMiddleware, check_hint
from forkpoint.langchain.journal.savers import address
from forkpoint.langchain.scripts.middleware import ScriptMiddleware
from forkpoint.langchain.scripts.sessions import Home, home
from forkpoint.temporal.agents import conversations
from forkpoint.temporal.agents.questions import Questions
from forkpoint.temporal.wire import journals
from forkpoint.temporal.wire.state import State
from forkpoint.temporal.workflows.runner import Runner
from forkpoint.temporal.workflows.world import workflow_world
from forkpoint.tools.toolbox import Toolbox

_KIND = "agent"


class AgentRunner(Runner):
    """Gives a workflow's agent a conversation, approvals by update or signal, forks, and continue-as-new.

    Args:
        agent: From `create_temporal_deep_agent`. It needs no checkpointer.
        state: The workflow's last argument: None at first, and afterwards what forkpoint passed.
        restart_args: Returns the workflow's other arguments, such that it gets back to where it is now.
        continue_as_new_after: A number of history events. By default, when the server suggests it.
        shared_files: Allow forks although the agent's files are outside its state, so that they share them.
    """

    def __init__(
        self,
        agent: Agent,
        *,
        state: bytes | None,
        restart_args: Callable[[], Sequence[Any]],
        continue_as_new_after: int | None = None,
        shared_files: bool = False,
    ) -> None:
        world, carried = workflow_world(), State.load(state, _KIND)
        self._saver, self._thread = _saver_for(agent), workflow.info().workflow_id
        self._agent = agent.copy({"checkpointer": self._saver})
        self._middleware, self._shared_files = middleware_of(agent), shared_files
        self._script_tools = [
            each.tools[0].name for each in self._middleware if isinstance(each, ScriptMiddleware)
        ]

        fields = carried.fields
        self._home = Home(
            script=fields.get("script", ""), effects=fields.get("effects", []), plans=fields.get("plans", {})
        )
        self._questions = Questions(fields.get("questions"))
        self._in_turn: bool = fields.get("in_turn", False)
        self._paused: bool = fields.get("paused", False)
        if carried.blobs:
            conversations.unpack(carried.blobs[0], self._saver, self._thread)
        if carried.blobs[1:]:
            store = journals.CarriedJournal(State.load(carried.blobs[1], journals.KIND))
            self._home.run = Run(store, world, Setup(toolbox=Toolbox(()), limits=Limits()))

        self._running: dict[str, str] = {}
        """For each task of the present step that has not ended: "script", "model", or another node's name."""
        self._holds, self._held, self._has_stepped = 0, False, False
        self._quiet: Replica | None = None
        super().__init__(carried, restart_args, continue_as_new_after)

    async def run(self, input: Any, config: RunnableConfig | None = None, *, context: Any = None) -> Any:
        """One turn, as `agent.ainvoke` would run it, but waiting for decisions on the way.

        If the state was taken in the middle of a turn, this continues that turn, and `input` is not used.
        """
        config = {**(config or {})}
        config["configurable"] = {**config.get("configurable", {}), "thread_id": self._thread}
        return await self._supervise(self._turn(input, config, context))

    async def _turn(self, input: Any, config: RunnableConfig, context: Any) -> Any:
        home.set(self._home)
        input, self._in_turn = None if self._in_turn else input, True
        try:
            while True:
                if self._paused:
                    input = Command(resume=await self._await_answers())
                output = await self._invoke(input, config, context)
                statuses = self._statuses().values()
                if not (interrupts := [each for task in statuses for each in task.pending_interrupts]):
                    return output
                self._questions.replace(interrupts)
                self._paused = True
                self._world.pin_task()
        finally:
            self._in_turn = self._paused = False
            self._questions.replace([])
            self._decisions = []

    async def _await_answers(self) -> dict[str, Any]:
        while True:
            # While the state is being taken, a new decision stays where that will look last.
            await workflow.wait_condition(
                lambda: not self._holds and bool(self._applicable(self._decisions).answers())
            )
            if not self._holds:
                self._questions, self._decisions = self._applicable(self._decisions), []
                self._questions.close(answers := self._questions.answers())
                self._paused = False
                return answers

    async def _invoke(self, input: Any, config: RunnableConfig, context: Any) -> Any:
        """Streams, since the graph stands still while an event is being looked at."""
        finished = {task for task, status in self._statuses().items() if status.finished}
        # After answers, not before the calls that they approve have run: a fork would run those too.
        can_stop, output = not isinstance(input, Command), None
        events: Any = self._agent.astream(
            input, config, context=context, stream_mode=["checkpoints", "tasks", "values"], durability="sync"
        )
        try:
            async for mode, event in events:
                if mode == "values":
                    output = event
                elif mode == "checkpoints":
                    self._running.clear()
                    if can_stop:
                        await self._between_steps()
                elif "result" in event:
                    if self._running.pop(event["id"], "") in ("model", "tools", "script"):
                        self._has_stepped = can_stop = True
                elif event["id"] not in finished:
                    calls = event["input"] if isinstance(event["input"], list) else [{}]
                    is_script = calls[0].get("name") in self._script_tools
                    self._running[event["id"]] = "script" if is_script else event["name"]
        except Exception as error:
            if not is_invalid_resume(error):
                raise
            workflow.logger.warning(f"A decision was refused, so its call is pending again: {error}")
        finally:
            self._running.clear()
            await events.aclose()
        return output

    async def _between_steps(self) -> None:
        if self._is_due():  # conditions are checked only once the next step has gone as far as it can
            await workflow.wait_condition(lambda: bool(self._holds) or not self._is_due())
        while self._holds:
            self._held = True
            try:
                await workflow.wait_condition(lambda: not self._holds)
            finally:
                self._held = False

    @contextlib.asynccontextmanager
    async def _still(self, *, forking: bool) -> AsyncIterator[bool]:
        def stands() -> bool:
            # A fork does not wait for the model: the branch asks for itself, with its own hint.
            thinking = forking and list(self._running.values()) == ["model"]
            return self._work is None or self._work.done() or self._paused or self._held or thinking

        self._holds += 1
        try:
            while True:
                await workflow.wait_condition(lambda: stands() or self._script_advances())
                async with (
                    self._home.run.quiet(None) if self._home.run else contextlib.nullcontext() as self._quiet
                ):
                    if self._script_advances():  # any other script is waiting for this one
                        await workflow.wait_condition(lambda: set(self._running.values()) <= {"script"})
                    elif not stands():
                        continue
                    yield not (self._work and self._work.done())
                    return
        finally:
            self._holds -= 1

    async def _capture(self, with_record: bool) -> State:
        return await self._state(await self._heap(with_record))

    async def _capture_branch(self, hint: str | None, stage: bool, with_record: bool) -> State:
        if self._approved_script_waits():
            raise ConflictError(
                "Cannot fork: an approved script is waiting for the one before it, and an approval counts "
                "once. Let the step end."
            )
        heap = await self._heap(with_record)
        heap = heap and await journals.as_branch(heap, self._world, self._thread)
        return await self._state(heap, check_hint(hint), branch=True)

    async def _heap(self, with_record: bool) -> State | None:
        return await journals.pack_heap(self._quiet, with_record=with_record) if self._quiet else None

    def _approved_script_waits(self) -> bool:
        """No other call can be approved and not begun at a cut. Its question may be in an earlier history."""
        head = self._saver.get_tuple(address(self._thread, ""))
        if not (head and self._quiet and self._quiet.ledger.script):
            return False
        guards = [each for each in self._middleware if isinstance(each, HumanInTheLoopMiddleware)]
        guarded = [name for name in self._script_tools if any(name in each.interrupt_on for each in guards)]
        asking = {task for task, status in task_statuses(head).items() if status.pending_interrupts}
        scripts = [task for task, tool in open_calls(head).items() if tool in guarded]
        return not asking.issuperset(scripts[1:])

    async def _around(self, interpreter: State) -> State | None:
        if not (self._script_advances() and set(self._running.values()) <= {"script"}):
            return None
        return await self._state(interpreter)

    async def _state(self, heap: State | None, hint: str | None = None, *, branch: bool = False) -> State:
        fields = {
            "in_turn": self._in_turn,
            "paused": self._paused,
            "questions": self._questions.dump(branch=branch),
            "script": self._home.script,
            "effects": self._home.effects,
            "plans": self._home.plans,
        }
        blobs = [await conversations.pack(self._agent, self._saver, self._thread, hint=hint, branch=branch)]
        return State(kind=_KIND, fields=fields, blobs=[*blobs, heap.dump()] if heap else blobs)

    def _weight(self, size: int) -> int:
        return 2**19 - 2**13  # two fit in a task. The true size varies with LangGraph's random ids

    def _has_advanced(self) -> bool:
        return self._has_stepped or bool(self._home.run and journals.has_results(self._home.run.journal))

    def _script_advances(self) -> bool:
        return self._home.run is not None and self._home.run._cuts.dispatcher is not None

    def _statuses(self) -> dict[str, Any]:
        head = self._saver.get_tuple(address(self._thread, ""))
        return task_statuses(head) if head else {}

    def _pending(self) -> list[dict[str, Any]]:
        return self._applicable(self._decisions).pending()

    def _newest_question(self) -> int:
        return max((int(each["id"]) for each in self._questions.pending()), default=0)

    def _interpreter(self) -> Run | None:
        return self._home.run

    def _applicable(self, decisions: Sequence[dict[str, Any]]) -> Questions:
        questions = self._questions
        for each in decisions:
            with contextlib.suppress(ForkpointError):  # its call was withdrawn after it was accepted
                questions = questions.decided([each])
        return questions

    def _check(self, decisions: dict[str, Any], earlier: Sequence[dict[str, Any]]) -> None:
        self._applicable(earlier).decided([decisions])

    def _check_branch(self, hint: object, stage: bool) -> None:
        if stage:
            raise UsageError(
                "On Temporal only a script's workflow can be staged, and this one runs an agent."
            )
        if check_hint(hint) and not any(isinstance(each, HintMiddleware) for each in self._middleware):
            raise UsageError("This agent would ignore a hint. Give it a script middleware or HintMiddleware.")
        if not self._shared_files and (name := conversations.outside_backend(self._middleware)):
            raise UsageError(
                f"The files of this agent's {name} cannot be forked, so branches would see each other's "
                "changes. Use StateBackend, or pass shared_files=True to AgentRunner to accept that."
            )


def _saver_for(agent: object) -> InMemorySaver:
    if not isinstance(agent, Pregel):
        raise UsageError(f"AgentRunner takes an agent from create_temporal_deep_agent, not {agent!r:.80}.")
    if isinstance(agent.store, InMemoryStore):
        raise UsageError(
            "Continue-as-new and forks would lose what is in this agent's InMemoryStore. Keep files in "
            "StateBackend, and reach a lasting store through activities."
        )
    if isinstance(agent.checkpointer, InMemorySaver):
        return InMemorySaver(serde=agent.checkpointer.serde)
    if agent.checkpointer:
        raise UsageError("In a workflow, history keeps the conversation. Leave out `checkpointer`.")
    return InMemorySaver()
