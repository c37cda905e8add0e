"""A tool call that a model makes, sent through the driver as if it were a script's only call.

So the driver's rules hold for it too: it has a key, an approval counts once, a crash leaves it uncertain if
its tool is `once`, and a finished call is answered from its journal. `call_journals` says where that is.
"""

import dataclasses
from collections.abc import Callable, Sequence
from typing import Any

from langchain.agents.middleware import ToolCallRequest
from langchain_core.messages import ToolCall, ToolMessage
from langchain_core.runnables.config import var_child_runnable_config
from langgraph.errors import GraphInterrupt, is_invalid_resume
from langgraph.types import Command

from forkpoint import values
from forkpoint.driver import expiry
from forkpoint.driver.decisions import Decision, Decisions
from forkpoint.driver.dispatcher import Dispatcher
from forkpoint.driver.ledger import Ledger, OpenCall
from forkpoint.driver.limits import Limits
from forkpoint.driver.world import current_world
from forkpoint.journal import Ask, Calls, Outcome
from forkpoint.langchain.internals import GraphTask, Write, guards, interrupt_id
from forkpoint.langchain.internals.hooks import Halt, NodeCall
from forkpoint.langchain.internals.task import without_answers
from forkpoint.langchain.scripts import attempts, call_journals, pauses, reviews
from forkpoint.langchain.scripts.attempts import Waiting
from forkpoint.langchain.scripts.call_journals import ID, CallJournal
from forkpoint.langchain.scripts.scope import Scope, digest
from forkpoint.tools.tool import AbortRun, Attempt, Tool
from forkpoint.tools.toolbox import Toolbox


class ModelCall(attempts.Calls):
    def __init__(
        self, arrived: NodeCall, task: GraphTask, outer: Scope, tool: Tool, middleware: Sequence[object]
    ) -> None:
        """`tool` has the options of the tool that will run, which a reviewer's edit may have changed."""
        self._keeper = keeper = task if task.checkpointer else outer.keeper
        super().__init__(task, middleware, keeper.checkpointer)
        self._arrived, self._outer, self._world = arrived, outer, current_world()
        self._call = guards.as_edited(arrived.call, arrived.runtime.state)
        self._ask = Ask(ID, tool.name, values.encode(arrived.call["args"], "args"))
        self._args = values.encode(self._call["args"], "args")
        """After any edit at a guard that asked after the model's reply."""
        self._is_whole_task = keeper is task and task.is_one_call
        if self._is_whole_task:
            self._name, self._namespace = task.id, task.namespace
        elif keeper is task:
            own = digest(task.namespace, str(arrived.call["id"]))
            self._name, self._namespace = f"{task.id}.{own}", task.call_namespace(own)
        else:
            own = outer.name_for(task.graph if not task.is_root else "", tool.name, self._args)
            self._name, self._namespace = f"{keeper.id}.{own}", f"{outer.namespace}|call:{own}"

        request = ToolCallRequest(
            tool_call=arrived.call,
            tool=arrived.node.tools_by_name.get(arrived.call["name"]),
            state=arrived.runtime.state,
            runtime=arrived.runtime,
        )
        rules = guards.rules_for(middleware, arrived.call["name"])
        modes = {guard.interrupt_mode for guard, rule in rules if guards.asks_about(guard, rule, request)}
        self._was_approved = "batched" in modes
        """A guard asked after the model's reply, so the call would not be here without an approval."""
        self._is_late = self._was_approved and reviews.came_late(arrived.runtime.state, tool)
        # LangChain would drop a name that the tool does not have, such as `dryRun` for `dry_run`.
        is_strict = rules or tool.approval or tool.once or tool.timeout is not None
        # An edit was checked when it was given, and may mend the very names that the model got wrong.
        own_names = tool.own_names if is_strict and self._call is arrived.call else lambda args: args
        self._tool = dataclasses.replace(
            tool,
            invoke=self._invoke,
            # LangChain checks the arguments itself, but only after a person has been asked.
            validate=tool.validate if tool.external or (tool.approval and not modes) else own_names,
            own_names=own_names,
            # A guard that asks at the call does so in place of the driver. An external call never reaches it.
            approval=self._was_approved or (tool.external if modes else tool.approval),
        )
        self._has_guard = bool(modes)
        self._holds = 0
        self._finished: tuple[Any, list[Write]] | None = None

    def tool_call_id(self, call: int) -> str:
        return str(self._call["id"])

    def question_id(self, ledger: Ledger, call: OpenCall) -> str:
        # Each hold has its own, because a script that is retried hands its sub-agent the same answers again.
        assert ledger.script is not None
        return interrupt_id(f"{ledger.script.id}|{call.reason}", self._holds)

    def revisits(self, ledger: Ledger, waiting: Waiting) -> bool:
        return not waiting.asks_itself  # as LangGraph would: the application may have updated the sub-agent

    async def run(self) -> Any:
        """What the tool node would return. A pause is raised."""
        opened = call_journals.opened(
            self._keeper,
            self._outer.signing_key,
            self._name,
            self._ask,
            namespace=self._namespace,
            renamed=await self.task.former_ids(self._call["id"]) if self._is_whole_task else (),
            going_back=self._outer.memories is None and self.task.superseded,
            read_only=self._tool.read_only,
        )
        try:
            async with opened as journal:
                self._journal = journal
                if journal.decided is None:
                    await self._advance(journal)
        except AbortRun as abort:
            raise abort.cause from abort.cause.__cause__
        except Exception as error:
            if isinstance(error, Halt) or is_invalid_resume(error):
                raise
            raise Halt(error) from None  # it is the journal's, since what a tool raises comes as above
        if journal.decided is None:
            self._count_holds(journal)
            raise self.refused or GraphInterrupt(pauses.interrupts(self, journal.ledger))
        reply = self._reply(*journal.decided)
        # A guard tells the model of an edit itself.
        edits = [] if self._has_guard or journal.decided[1] else journal.ledger.tally.edits
        return self._with_messages(reply, lambda each: _with_notice(each, edits[-1])) if edits else reply

    async def _advance(self, journal: CallJournal) -> None:
        ledger, toolbox = journal.ledger, Toolbox([self._tool], ())
        assert ledger.script is not None
        self._namespace = ledger.script.source  # as it was before any `update_state`
        dispatcher = await self._dispatcher(journal, toolbox)

        async def decide(decisions: Decisions) -> None:
            if entry := decisions.entry(self._world.now(), ledger, toolbox):
                await journal.commit(entry)
            dispatcher.adopt(list(ledger.calls.values()))

        if self._keeper.checkpointer and not self._world.deterministic:
            await self._keeper.checkpoint_stored()
        try:
            if not journal.is_new:
                self._count_holds(journal)
                if expired := expiry.rejections(ledger, self._world.now()):
                    await journal.commit(expired)
                answers = await self.task.answers([each.id for each in pauses.interrupts(self, ledger)])
                with pauses.keeping_questions_open():
                    await decide(pauses.decisions(self, ledger, answers))
            if ledger.next_call_id == ID:
                await dispatcher.start([self._ask])
                # From here on the approval is the ledger's, which has a branch ask for its own.
                if journal.is_new and self._is_late and ledger.held():
                    await journal.commit(expiry.rejecting(ledger.held(), self._world.now()))
                elif journal.is_new and self._was_approved and ledger.held():
                    is_edited = self._call is not self._arrived.call
                    decision = Decision("edit", self._call["args"]) if is_edited else Decision("approve")
                    by = reviews.decided_by(self._arrived.runtime.state, self._call)
                    await decide(Decisions.of([(str(ID), decision)], by=by))
            while not dispatcher.idle:
                await dispatcher.start()
                if not dispatcher.idle:
                    await dispatcher.wait()
                    await dispatcher.collect()
        except BaseException as error:
            if not isinstance(error, GeneratorExit):
                await dispatcher.abandon()
            raise

    async def _dispatcher(self, journal: CallJournal, toolbox: Toolbox) -> Dispatcher:
        return Dispatcher(
            ledger=journal.ledger,
            commit=journal.commit,
            toolbox=toolbox,
            limits=Limits(),
            world=self._world,
            caller=self._outer.caller,
        )

    async def _invoke(self, args: dict[str, Any], attempt: Attempt) -> str:
        task, runtime, call = self.task, self._arrived.runtime, self._arrived.call
        resumed = self.resume(attempt, self._namespace)
        attempt.dialogue = None  # a guard below us would ask again at each attempt, and lose the answer
        writes: list[Write] = []
        has_not_asked = attempt.is_first or resumed.before == Waiting(resumed.namespace, [], [])
        if has_not_asked and resumed.namespace == task.namespace:
            settings = task.first_settings(writes, resumed.answered)
        else:
            settings = task.call_settings(
                namespace=resumed.namespace,
                channels=task.channels,
                writes=writes,
                answered=resumed.answered,
                answers=resumed.answers,
                resuming=not attempt.is_first,
                by_script=False,
            )
        config = runtime.config.copy()
        config["configurable"], state = settings, runtime.state
        # Edited at the driver's question, or its names were converted: what was judged is what runs.
        args = resumed.args(args)
        if values.encode(args) != self._args:
            call = ToolCall(**{**self._call, "args": args})
            state = guards.without_edits(state)
        runtime = dataclasses.replace(runtime, config=config, state=state)
        var_child_runnable_config.set(config)  # the attempt is an asyncio task, so this is its own

        inner = self._outer.inner(self._keeper, resumed.namespace, state)
        try:
            with inner.entered():
                if task.sync:
                    output = await self._world.call_blocking(self._arrived.proceed, call, runtime)
                else:
                    output = await self._arrived.proceed(call, runtime)
            writes = without_answers(writes) + await inner.remembered(
                self._outer, resumed=not attempt.is_first
            )
        except GraphInterrupt as pause:
            raise self.pause(resumed.paused(pause.args[0], args)) from None
        except Exception as error:
            if is_invalid_resume(error):
                self.refused = error
                raise self.pause(resumed.before or Waiting(resumed.namespace, [], [])) from None
            self._count_effect()
            # LangGraph ends the agent, and the next invocation finds the call as a crash would leave it.
            # The dispatcher raises the inner one, which tells `run` that this is no failure of the journal.
            raise AbortRun(AbortRun(error)) from None
        self._finished = output, writes
        if not (isinstance(output, ToolMessage) and output.status == "error"):
            self._count_effect()
        return self._packed(output, writes) if self._keeper.checkpointer else ""

    def _count_effect(self) -> None:
        if not self._tool.read_only:
            self._outer.count_effect(self._tool.name)

    def _packed(self, output: Any, writes: list[Write]) -> str:
        try:
            return self.pack([output, writes])
        except (TypeError, ValueError):  # it holds something that LangGraph does not store either
            text = output.text if isinstance(output, ToolMessage) else f"{self._call['name']} has finished."
            return self.pack([self._message(text), []])

    def _reply(self, outcome: Outcome, by_person: bool) -> Any:
        value = values.decode(outcome.value)
        if (
            by_person
            and self._has_guard
            and not self._tool.external
            and (isinstance(value, str) or not outcome.ok)
        ):  # in its own words
            said = value if outcome.ok else value["message"].partition(" was rejected: ")[2]
            return guards.answer_message(
                self._call, {"type": "respond" if outcome.ok else "reject", "message": said}
            )
        if not outcome.ok:
            return self._message(value["message"], status="error")
        if by_person:
            return self._message(value if isinstance(value, str) else values.dump_json(values.to_json(value)))
        output, writes = self._finished or self.unpack(value)
        self.task.send([(key, value) for key, value in writes])
        return output if self._finished or self._keeper is self.task else self._readdressed(output)

    def _readdressed(self, output: Any) -> Any:
        """A sub-agent that stores nothing has asked its model again, and got another id for the same call."""
        address = {"tool_call_id": self._call["id"]}
        return self._with_messages(output, lambda message: message.model_copy(update=address))

    def _with_messages(self, output: Any, change: Callable[[ToolMessage], ToolMessage]) -> Any:
        if isinstance(output, ToolMessage):
            return change(output)
        if isinstance(output, list):
            return [self._with_messages(each, change) for each in output]
        if isinstance(output, Command) and isinstance(output.update, dict) and "messages" in output.update:
            update = output.update | {"messages": self._with_messages(output.update["messages"], change)}
            return dataclasses.replace(output, update=update)
        return output

    def _message(self, text: str, **fields: Any) -> ToolMessage:
        return ToolMessage(text, name=self._call["name"], tool_call_id=self._call["id"], **fields)

    def _count_holds(self, journal: CallJournal) -> None:
        self._holds = sum(len(entry.held) for entry in journal.entries if isinstance(entry, Calls))


def _with_notice(message: ToolMessage, edit: str) -> ToolMessage:
    """Or the model would report the arguments that it had asked for."""
    notice = f"{edit} The call ran with the new arguments. Do not make the original call again."
    if isinstance(message.content, str):
        return message.model_copy(update={"content": f"{message.content}\n\n{notice}"})
    return message.model_copy(update={"content": [*message.content, {"type": "text", "text": notice}]})
