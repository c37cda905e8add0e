"""The one place through which every tool call of a model passes: our agent's, or a sub-agent's at any depth.

An agent is ours if it has a script middleware. The calls of any other go on untouched, unless one of our
calls is running it. There are three ways on from here:

- A script runs as it is. It has a journal of its own.
- A sub-agent's call gets a journal (`model_calls`). So does a direct call that needs one: to `task`, or to a
  tool that is guarded or has options.
- Any other direct call only gets its idempotency key, which costs no write.

In a staged branch, and in the turn that commits one, `staged_calls` takes the effects first.
"""

import contextlib
import dataclasses
import functools
import weakref
from collections.abc import Iterator
from dataclasses import dataclass, field
from typing import Any, NamedTuple

from langchain_core.messages import AIMessage
from langgraph.config import get_config
from langgraph.prebuilt import ToolNode

from forkpoint.driver.world import current_world
from forkpoint.errors import BusyError, StoreError, UsageError
from forkpoint.langchain.blocking import block_on
from forkpoint.langchain.internals import GraphTask, guards, hooks, memory, steps
from forkpoint.langchain.internals.hooks import Halt, NodeCall
from forkpoint.langchain.journal import connections
from forkpoint.langchain.journal.succession import Claims
from forkpoint.langchain.scripts import pauses, reviews, scope, staged_calls
from forkpoint.langchain.scripts.calls import describe, is_approved
from forkpoint.langchain.scripts.effect_classes import classified, is_task_tool
from forkpoint.langchain.scripts.exposed import Exposed, uncallable
from forkpoint.langchain.scripts.model_calls import ModelCall
from forkpoint.langchain.scripts.replacements import require_same_options
from forkpoint.langchain.scripts.scope import Scope, digest
from forkpoint.langchain.staging import phases, replies
from forkpoint.tools.stand_ins import has_marker
from forkpoint.tools.tool import Tool, serving


class Claim(NamedTuple):
    """A middleware makes its agent ours by having one of these as `claim`."""

    script_tool: str
    signing_key: bytes | None


@functools.cache
def install() -> None:
    hooks.around_tool_calls(_serve, _aserve)
    hooks.around_tools(lambda: scope.current.get() is not None, require_same_options)
    hooks.fit_answers_to_guards(_in_our_agent, pauses.fit_to_guard, _heard)
    hooks.let_approved_calls_pass(is_approved)
    hooks.waive_questions(phases.waives)
    hooks.replace_model_nodes(replies.for_subagent)
    hooks.notice_ctrl_c()
    memory.follow_timelines()
    steps.gate_resumed_agents(_needs_claims, Claims, block_on)


@dataclass
class _Node:
    """What never changes about a tool node."""

    middleware: list[object]
    claim: Claim | None
    tools: dict[str, Tool] = field(default_factory=dict)


_nodes: weakref.WeakKeyDictionary[ToolNode, _Node] = weakref.WeakKeyDictionary()


def _about(node: ToolNode) -> _Node:
    if (known := _nodes.get(node)) is None:
        try:
            chain = guards.middleware_of(node)
        except UsageError:  # a node made by hand. An agent of ours is refused before its model is called
            chain = []
        claims = (getattr(each, "claim", None) for each in chain)
        known = _nodes[node] = _Node(chain, next((each for each in claims if isinstance(each, Claim)), None))
    return known


def _needs_claims(node: ToolNode) -> bool:
    """A sub-agent's steps are under the lease of its call, and a workflow is its thread's only worker."""
    return bool(_about(node).claim) and scope.current.get() is None and not current_world().deterministic


def _in_our_agent() -> bool:
    if scope.current.get():
        return True
    try:
        return _about(GraphTask(get_config(), sync=False).node).claim is not None
    except (UsageError, RuntimeError, TypeError):
        return False


def _heard(question: Any, answer: Any) -> None:
    if "review_configs" in question:
        config = get_config()
        task = GraphTask(config, sync=GraphTask(config, sync=False).under_invoke)
        owner = scope.current.get() or _about(task.node).claim
        reviews.note(task, owner.signing_key if owner else None, question, answer)


def _serve(arrived: NodeCall) -> Any:
    if (call := _Call.of(arrived, sync=True)) is None:
        return arrived.proceed(arrived.call, arrived.runtime)
    with call.halting(), contextlib.ExitStack() as phase:
        if phases.phase_in(arrived.runtime.state):
            if refused := block_on(staged_calls.refusal(arrived, call.task)):
                return refused
            if planned := call.planned(phase):
                return block_on(planned.run())
        if call.is_script:
            with call.around_script():
                return arrived.proceed(arrived.call, arrived.runtime)
        if journalled := call.journalled():
            return block_on(journalled.run())
        key, protection = block_on(call.preparations())
        with protection, call.keyed(key) as inner:
            output = arrived.proceed(arrived.call, arrived.runtime)
        if inner.memories and inner.memories.loops:
            call.task.send(block_on(inner.remembered(call.outer, resumed=True)))
        return output


async def _aserve(arrived: NodeCall) -> Any:
    if (call := _Call.of(arrived, sync=False)) is None:
        return await arrived.proceed(arrived.call, arrived.runtime)
    with call.halting(), contextlib.ExitStack() as phase:
        if phases.phase_in(arrived.runtime.state):
            if refused := await staged_calls.refusal(arrived, call.task):
                return refused
            if planned := call.planned(phase):
                return await planned.run()
        if call.is_script:
            with call.around_script():
                return await arrived.proceed(arrived.call, arrived.runtime)
        if journalled := call.journalled():
            return await journalled.run()
        key, protection = await call.preparations()
        with protection, call.keyed(key) as inner:
            output = await arrived.proceed(arrived.call, arrived.runtime)
        if inner.memories and inner.memories.loops:
            call.task.send(await inner.remembered(call.outer, resumed=True))
        return output


class _Call:
    def __init__(
        self, arrived: NodeCall, node: _Node, task: GraphTask, outer: Scope, *, direct: bool
    ) -> None:
        """`direct` is false for a sub-agent's call."""
        self._arrived, self._node, self._direct = arrived, node, direct
        self.task, self.outer = task, outer
        self._effective = guards.as_edited(arrived.call, arrived.runtime.state)
        self.is_script = node.claim is not None and node.claim.script_tool == self._effective["name"]

    @classmethod
    def of(cls, arrived: NodeCall, *, sync: bool) -> "_Call | None":
        """None for a call that is none of our business."""
        node, outer = _about(arrived.node), scope.current.get()
        if outer is None and node.claim is None:
            return None
        try:
            task = GraphTask(arrived.runtime.config, sync=sync, node=arrived.node)
        except UsageError:
            if node.claim:
                raise
            return None  # a tool node that is called by itself, in no graph
        # An agent of ours that a tool runs in a thread of its own is no sub-agent.
        if node.claim and (outer is None or task.is_root):
            own = Scope(node.claim.signing_key, task, task.namespace, caller=scope.caller_of(arrived.runtime))
            return cls(arrived, node, task, own, direct=True)
        assert outer is not None
        return cls(arrived, node, task, outer, direct=False)

    @contextlib.contextmanager
    def halting(self) -> Iterator[None]:
        try:
            if self.task.abandoned:
                raise Halt(KeyboardInterrupt())
            yield
        except Halt as halt:
            # Whoever abandoned the invocation is raising already, and an event loop would stop at that cause.
            if self._direct and isinstance(halt.cause, Exception):
                raise halt.cause from halt.cause.__cause__
            raise

    @contextlib.contextmanager
    def around_script(self) -> Iterator[None]:
        try:
            with self.outer.entered():
                yield
        except (BusyError, StoreError) as error:
            raise Halt(error) from None

    def planned(self, stack: contextlib.ExitStack) -> ModelCall | None:
        """For a staged call, or a step of a plan. Any other goes on in the phase put on `stack`."""
        arrived, middleware = self._arrived, self._node.middleware
        found = staged_calls.model_call(
            arrived, self.task, self.outer, self._tool(), middleware, is_script=self.is_script
        )
        if found is None:
            stack.enter_context(phases.entered(staged_calls.inside(arrived, is_script=self.is_script)))
        return found

    def journalled(self) -> ModelCall | None:
        tool, own = self._tool(), self._arrived.node.tools_by_name.get(self._effective["name"])
        has_options = _has_options(tool)
        if current_world().deterministic:  # a workflow's history already records each call once
            needs_journal = has_options and current_world().is_revised()
        elif self._direct:
            is_guarded = bool(guards.rules_for(self._node.middleware, self._arrived.call["name"]))
            needs_journal = has_options or tool.once or bool(tool.revert) or is_guarded or is_task_tool(own)
        else:
            needs_journal = has_options or tool.once or not self.task.is_root
        # The driver has a person look at an effect into which the model has copied a made-up result.
        if not (needs_journal or tool.read_only or current_world().deterministic):
            needs_journal = has_marker(str(self._effective["args"]))
        if not needs_journal:
            return None
        return ModelCall(self._arrived, self.task, self.outer, tool, self._node.middleware)

    async def preparations(self) -> tuple[str, contextlib.AbstractContextManager[None]]:
        """For a call with no journal: its key, and a block in which it may read the checkpointer's files."""
        key, checkpointer = await self._key(), self.task.checkpointer
        return key, await connections.protection(checkpointer) if checkpointer else contextlib.nullcontext()

    async def _key(self) -> str:
        """Like a task's id, it lasts once the task's checkpoint is stored."""
        task, call = self.task, self._arrived.call
        if current_world().deterministic:  # where a task's id changes at each replay
            state = self._arrived.runtime.state
            messages = state.get("messages", ()) if isinstance(state, dict) else ()
            place = next((str(each.id) for each in reversed(messages) if isinstance(each, AIMessage)), "")
        elif task.checkpointer:
            await task.checkpoint_stored()
            place = [task.id, *await task.former_ids(call["id"])][-1]
        elif not self._direct:
            keeper = self.outer.keeper
            return digest(keeper.thread, self.outer.name_for(call["name"], ascii(call["args"])))
        else:
            place = task.id
        return digest(task.thread, place, str(call["id"]))

    @contextlib.contextmanager
    def keyed(self, key: str) -> Iterator[Scope]:
        inner = self.outer.inner(self.task, self.task.namespace, self._arrived.runtime.state)
        if not self._direct and not self._tool().read_only:
            self.outer.count_effect(self._effective["name"])
        token = serving.set(self.outer.caller.making(str(self._arrived.call["id"]), key))
        try:
            with inner.entered():
                yield inner
        finally:
            with contextlib.suppress(ValueError):  # a coroutine that is collected ends in another context
                serving.reset(token)

    def _tool(self) -> Tool:
        name, node = self._effective["name"], self._node
        if (own := self._arrived.node.tools_by_name.get(name)) is None:
            # Middleware may yet supply it. If none does, the tool node tells the model.
            return Tool(name=name if name.isprintable() and name else ascii(name), invoke=uncallable)
        if name not in node.tools:
            tool = classified(describe(Exposed(own), as_text=False), own, node.middleware)
            node.tools[name] = dataclasses.replace(tool, name=name, alias=None)  # as the model knows it
        tool = node.tools[name]
        return current_world().adapt(tool) if _has_options(tool) else tool  # a workflow may predate them


def _has_options(tool: Tool) -> bool:
    return bool(tool.approval or tool.approval_timeout) or tool.timeout is not None or tool.external
