"""What both script middlewares do: show the model a script tool, and run its scripts.

The script tool is an ordinary tool call, which all middleware sees. On its way down we note the request and
the handler, so that the tool can send the script's own calls down the same way.
"""

import contextlib
import contextvars
import dataclasses
import functools
import operator
from collections.abc import Awaitable, Callable, Coroutine, Iterator, Mapping, Sequence
from typing import Annotated, Any, Literal, NamedTuple, NotRequired

from langchain.agents.middleware import (
    ExtendedModelResponse,
    ModelRequest,
    ModelResponse,
    ToolCallRequest,
)
from langchain.agents.middleware.types import PrivateStateAttr, TracePolicy, omit_payload
from langchain_core.messages import HumanMessage, SystemMessage, ToolMessage
from langchain_core.tools import BaseTool, StructuredTool
from langgraph.config import get_config
from langgraph.errors import GraphInterrupt
from langgraph.types import Command, Overwrite
from pydantic import ValidationError

from forkpoint.agents.offer import Lifetime, Offer
from forkpoint.driver.world import current_world
from forkpoint.errors import UsageError
from forkpoint.langchain.blocking import block_on
from forkpoint.langchain.hints import activity
from forkpoint.langchain.hints.middleware import HintMiddleware, HintState, Placement
from forkpoint.langchain.internals import GraphTask, Write, discarded
from forkpoint.langchain.journal import fitness
from forkpoint.langchain.scripts import pictures, seam, standing
from forkpoint.langchain.scripts.abandoning import Abandonment, open_scripts
from forkpoint.langchain.scripts.calls import Handler, InnerCalls
from forkpoint.langchain.scripts.exposed import Exposed, always_asked
from forkpoint.langchain.scripts.overlay import DEFERRED
from forkpoint.langchain.scripts.running import Visit, shown
from forkpoint.langchain.scripts.sessions import Sessions, home, untried
from forkpoint.langchain.scripts.standing import HEAD as HEAD
from forkpoint.langchain.staging import replies
from forkpoint.tools.tool import BadArguments
from forkpoint.tools.toolbox import Toolbox

Mode = Lifetime
Approvals = Literal["each", "plan"]

_WITHHELD = "_forkpoint_withheld"
_QUICKJS = "_quickjs_slot_id"


def _latest(old: Any, new: Any) -> Any:
    """Two scripts in one step both write, in their order."""
    return new


def _merged(old: dict[str, Any], new: dict[str, Any]) -> dict[str, Any]:
    return old | new if new else {}


class ScriptState(HintState):
    _forkpoint_head: NotRequired[Annotated[str, PrivateStateAttr, _latest]]
    _forkpoint_failed: NotRequired[Annotated[dict[str, Any], PrivateStateAttr, _latest]]
    _forkpoint_reverts: NotRequired[Annotated[list[str], PrivateStateAttr]]
    _forkpoint_branch: NotRequired[Annotated[bool, PrivateStateAttr]]
    _forkpoint_stage: NotRequired[Annotated[bool, PrivateStateAttr]]
    _forkpoint_staged: NotRequired[Annotated[list[str], PrivateStateAttr, operator.add]]
    _forkpoint_commit: NotRequired[Annotated[dict[str, Any], PrivateStateAttr, _latest]]
    _forkpoint_deferred: NotRequired[Annotated[dict[str, Any], PrivateStateAttr, _merged]]
    _forkpoint_memories: NotRequired[Annotated[dict[str, str], PrivateStateAttr, _merged]]
    _forkpoint_withheld: NotRequired[Annotated[list[str], PrivateStateAttr]]
    """Tools that earlier middleware took out of the latest model request. Scripts do not get them either."""
    _quickjs_slot_id: NotRequired[Annotated[str, PrivateStateAttr, _latest]]
    """Set in a thread that was begun under langchain-quickjs."""


class Outer(NamedTuple):
    """The script's own tool call."""

    task: GraphTask
    request: ToolCallRequest
    handler: Handler
    earlier: list[Write]
    """What the scripts before it in the same model turn wrote."""
    writes: list[Write]
    """Receives what it writes."""


_outer: contextvars.ContextVar[Outer] = contextvars.ContextVar("forkpoint_outer")


class ScriptMiddleware(HintMiddleware):
    """A subclass says which tools scripts get, under what names, and what the model is told."""

    state_schema = ScriptState
    trace_policy = TracePolicy(process_inputs=omit_payload)

    def __init__(
        self, *, offer: Offer, sessions: Sessions, approvals: Approvals, hint_placement: Placement
    ) -> None:
        if approvals not in ("each", "plan"):
            raise UsageError(f'approvals is "each" or "plan", not {approvals!r:.80}.')
        self._plans = approvals == "plan"
        super().__init__(hint_placement=hint_placement)
        self._offer, self._sessions = offer, sessions
        self._tool_name, self._limits, self._mode = offer.name, offer.limits, offer.lifetime
        self.claim = seam.Claim(offer.name, sessions._key)
        seam.install()
        self._known: dict[int, Exposed] = {}
        self._prompts: dict[tuple[tuple[int, bool | None], ...], str] = {}

        def run(**arguments: Any) -> ToolMessage:
            return block_on(self._script(arguments))

        async def arun(**arguments: Any) -> ToolMessage:
            return await self._script(arguments)

        def explain(error: ValidationError) -> str:
            if error.title != offer.arguments.__name__:
                raise error  # such as a bad answer to an interrupt, after which the script must still wait
            return offer.explain(error)

        self.tools = [
            StructuredTool(
                name=offer.name,
                description=offer.description,
                func=run,
                coroutine=arun,
                args_schema=offer.arguments,
                handle_validation_error=explain,  # type: ignore[arg-type]
                metadata={"ls_code_input_language": offer.language},
            )
        ]

    def _select(self, tools: Mapping[str, BaseTool]) -> list[BaseTool]:
        """The tools for scripts, given the agent's. Raises UsageError."""
        raise NotImplementedError

    def _toolbox(self, exposed: Sequence[Exposed], calls: InnerCalls) -> Toolbox:
        raise NotImplementedError

    def _prompt(self, exposed: Sequence[Exposed]) -> str:
        raise NotImplementedError

    def _unstageable(self) -> str | None:
        """Why the effects of its scripts cannot be staged, if they cannot."""
        return None

    def _hides(self) -> bool:
        """Whether the model loses the tools that scripts get."""
        return False

    # A new turn

    def before_agent(self, state: Any, runtime: Any) -> dict[str, Any] | None:
        abandoning = self._abandoning(state, sync=True)
        return self._new_turn(state, block_on(abandoning) if abandoning else {})

    async def abefore_agent(self, state: Any, runtime: Any) -> dict[str, Any] | None:
        abandoning = self._abandoning(state, sync=False)
        return self._new_turn(state, await abandoning if abandoning else {})

    def _abandoning(self, state: Any, *, sync: bool) -> Coroutine[Any, Any, dict[str, Any]] | None:
        if not (scripts := open_scripts(state, self._tool_name)) or not in_graph():
            return None
        if not (task := GraphTask(get_config(), sync=sync)).is_root:
            return None
        return Abandonment(task, state, self._offer, self.claim.signing_key).update(scripts)

    def _new_turn(self, state: Any, update: dict[str, Any]) -> dict[str, Any] | None:
        if self._mode != "turn":
            return update or None
        if (kept := home.get()) and GraphTask(get_config(), sync=False).is_root:
            # A host may invoke the agent again in the middle of a turn.
            if not (state["messages"] and isinstance(state["messages"][-1], HumanMessage)):
                return update or None
            if not (standing.failed_in(state | update) and current_world().is_revised()):
                kept.reset()
        return update | standing.without_variables(state | update) or None

    # The model's request

    def wrap_model_call(  # type: ignore[override]
        self, request: ModelRequest[Any], handler: Callable[[ModelRequest[Any]], ModelResponse[Any]]
    ) -> ModelResponse[Any] | ExtendedModelResponse[Any]:
        request, update = self._prepare(request)
        if in_graph() and (checkpointer := untried(get_config(), self._mode, sync=True)):
            block_on(fitness.require_journals(checkpointer))
        if passed_over := self._passed_over(request, update, sync=True):
            request, update = block_on(passed_over)
        planned, ending = replies.for_agent(request.state or {}, request.tools)
        response = ModelResponse([planned]) if planned else super().wrap_model_call(request, handler)
        return _updating(response, update | ending, request.state)

    async def awrap_model_call(  # type: ignore[override]
        self,
        request: ModelRequest[Any],
        handler: Callable[[ModelRequest[Any]], Awaitable[ModelResponse[Any]]],
    ) -> ModelResponse[Any] | ExtendedModelResponse[Any]:
        request, update = self._prepare(request)
        if in_graph() and (checkpointer := untried(get_config(), self._mode, sync=False)):
            await fitness.require_journals(checkpointer)
        if passed_over := self._passed_over(request, update, sync=False):
            request, update = await passed_over
        planned, ending = replies.for_agent(request.state or {}, request.tools)
        response = ModelResponse([planned]) if planned else await super().awrap_model_call(request, handler)
        return _updating(response, update | ending, request.state)

    def _passed_over(
        self, request: ModelRequest[Any], update: dict[str, Any], *, sync: bool
    ) -> Coroutine[Any, Any, tuple[ModelRequest[Any], dict[str, Any]]] | None:
        """`update_state` may have led straight here from a script that had not ended."""
        if not in_graph() or not discarded.may_follow_update(task := GraphTask(get_config(), sync=sync)):
            return None
        if not task.is_root or home.get() or not (scripts := open_scripts(request.state, self._tool_name)):
            return None

        async def tell() -> tuple[ModelRequest[Any], dict[str, Any]]:
            abandonment = Abandonment(task, request.state, self._offer, self.claim.signing_key)
            told = await abandonment.before_model(scripts)
            return request.override(messages=abandonment.told_in(request.messages)), update | told

        return tell()

    def _prepare(self, request: ModelRequest[Any]) -> tuple[ModelRequest[Any], dict[str, Any]]:
        if not in_graph():  # as in a user's unit test, where the request's tools are all that is known
            tools = {tool.name: tool for tool in request.tools if isinstance(tool, BaseTool)}
            return self._prompted(request, [Exposed(tool) for tool in self._select(tools)], []), {}
        task = GraphTask(get_config(), sync=False)
        task.unseeing_guards(self)  # so that a set-up is refused before the model is paid
        if len(both := [each.name for each in task.middleware if isinstance(each, ScriptMiddleware)]) > 1:
            # One's scripts could call the other's tool, and so get round the middleware between them.
            raise UsageError(f"An agent takes one script middleware, not {' and '.join(both)}. Remove one.")
        state: Any = request.state
        offered = {tool.name for tool in request.tools if isinstance(tool, BaseTool)}
        withheld = [name for name in task.tools if name not in offered]
        update: dict[str, Any] = {_WITHHELD: withheld} if withheld != state.get(_WITHHELD, []) else {}
        if deferred := state.get(DEFERRED):
            update |= {**deferred, DEFERRED: {}}
            applied = {
                key: each.value if isinstance(each, Overwrite) else each for key, each in deferred.items()
            }
            request = request.override(state=state | applied)
        if self._tool_name in withheld:
            return request, update

        return self._prompted(request, self._exposed(task, withheld), task.middleware), update

    def _prompted(
        self, request: ModelRequest[Any], exposed: Sequence[Exposed], middleware: Sequence[object]
    ) -> ModelRequest[Any]:
        key = tuple((id(each.tool), always_asked(middleware, each.tool.name)) for each in exposed)
        if key not in self._prompts:
            # An `Exposed` holds its tool, so the id cannot come to mean another.
            kept = [self._known.setdefault(id(each.tool), each) for each in exposed]
            self._prompts[key] = self._prompt(
                [each.guarded(asked) for each, (_, asked) in zip(kept, key, strict=True)]
            )
        hidden = {each.tool.name for each in exposed} if self._hides() else ()
        tools = [tool for tool in request.tools if getattr(tool, "name", None) not in hidden]
        system = _extended(request.system_message, self._prompts[key])
        messages = pictures.as_model_takes_them(request.messages, request.model, self._tool_name)
        return request.override(system_message=system, tools=tools, messages=messages)

    def _exposed(self, task: GraphTask, withheld: Sequence[str]) -> list[Exposed]:
        if task.tools.get(self._tool_name) is not self.tools[0]:
            raise UsageError(f"Two tools are named {self._tool_name!r}. Rename one of them.")
        tools = [tool for tool in self._select(task.tools) if tool.name not in withheld]
        # An `Exposed` holds its tool, so the id cannot come to mean another.
        return [self._known.setdefault(id(tool), Exposed(tool)) for tool in tools]

    # The script's tool call

    def wrap_tool_call(
        self, request: ToolCallRequest, handler: Callable[[ToolCallRequest], ToolMessage | Command[Any]]
    ) -> ToolMessage | Command[Any]:
        return super().wrap_tool_call(request, lambda request: self._serve(request, handler))

    def _serve(self, request: ToolCallRequest, handler: Handler) -> Any:
        if request.tool_call["name"] != self._tool_name:
            return handler(request)
        task = GraphTask(request.runtime.config, sync=True)
        before = task.earlier_calls(self._tool_name)
        outer = _after(block_on(_in_turn(task, before)) if before else [], task, request, handler)
        with _serving(outer):
            return handler(request)

    async def awrap_tool_call(
        self,
        request: ToolCallRequest,
        handler: Callable[[ToolCallRequest], Awaitable[ToolMessage | Command[Any]]],
    ) -> ToolMessage | Command[Any]:
        return await super().awrap_tool_call(request, lambda request: self._aserve(request, handler))

    async def _aserve(self, request: ToolCallRequest, handler: Handler) -> Any:
        if request.tool_call["name"] != self._tool_name:
            return await handler(request)
        task = GraphTask(request.runtime.config, sync=False)
        before = task.earlier_calls(self._tool_name)
        outer = _after(await _in_turn(task, before) if before else [], task, request, handler)
        with _serving(outer):
            return await handler(request)

    def _inner_calls(self) -> tuple[Outer, InnerCalls, list[Exposed]]:
        """Inside the script's tool: its own call, the way to make others, and the tools that it gets."""
        if (outer := _outer.get(None)) is None:
            raise UsageError(f"{self._tool_name} works only in an agent that has its middleware.")
        calls = InnerCalls(self, outer.task, outer.request, outer.handler, get_config())
        calls.overlay.apply(calls.overlay.relevant(outer.earlier), ours=False)
        return outer, calls, self._exposed(outer.task, calls.overlay.state.get(_WITHHELD, ()))

    async def _script(self, arguments: dict[str, Any]) -> ToolMessage:
        outer, calls, exposed = self._inner_calls()
        state, id = calls.overlay.state, outer.request.tool_call["id"]
        try:
            request = self._offer.read(arguments)
        except BadArguments as error:
            return ToolMessage(str(error), tool_call_id=id, name=self._tool_name, status="error")
        toolbox_of = functools.partial(self._toolbox, exposed)
        visit = Visit(self._offer, request, calls, toolbox_of, plans=self._plans)
        result, update = await visit.run(self._sessions)

        outer.writes[:] = [*calls.overlay.merged(), *update.items()]
        if state.get(_QUICKJS):
            outer.writes.append((_QUICKJS, ""))
            if self._mode == "thread" and any(self._is_our_reply(each) for each in state["messages"]):
                result.notes.append("The interpreter was replaced: variables from earlier scripts are gone.")
        status = "error" if visit.phase.halts else "success"
        fields = pictures.reply_fields(shown(result, self._offer), result.attachments)
        return ToolMessage(**fields, tool_call_id=id, name=self._tool_name, status=status)

    def _is_our_reply(self, message: object) -> bool:
        return isinstance(message, ToolMessage) and message.name == self._tool_name


async def _in_turn(task: GraphTask, before: Sequence[Any]) -> list[Write] | None:
    """Waits for the earlier scripts of the step, and returns what they wrote."""
    async with activity.Call(get_config()["configurable"]).queued():
        return await task.writes_of(before)


def _after(earlier: list[Write] | None, task: GraphTask, request: ToolCallRequest, handler: Handler) -> Outer:
    if earlier is None:
        raise GraphInterrupt(())  # with nothing to ask: this script waits for the one before it
    return Outer(task, request, handler, earlier, [])


@contextlib.contextmanager
def _serving(outer: Outer) -> Iterator[None]:
    token = _outer.set(outer)
    try:
        yield
    finally:
        with contextlib.suppress(ValueError):  # a coroutine that is collected ends in another context
            _outer.reset(token)
    # Not a `Command`, which holds one value for each key, and which the tool node would copy whole.
    outer.task.send(outer.writes)


def in_graph() -> bool:
    try:
        return "checkpoint_ns" in get_config().get("configurable", {})
    except RuntimeError:
        return False


def _updating(
    response: ModelResponse[Any], update: dict[str, Any], state: Any
) -> ModelResponse[Any] | ExtendedModelResponse[Any]:
    if told := update.get("messages"):  # one that replaces no other must come before the model's answer
        known = {each.id for each in state["messages"]}
        missing = [each for each in told if each.id not in known]
        response = dataclasses.replace(response, result=[*missing, *response.result])
        update = update | {"messages": [each for each in told if each.id in known]}
    return ExtendedModelResponse(response, Command(update=update)) if update else response


def _extended(system: SystemMessage | None, text: str) -> SystemMessage:
    if system is None or not system.content:
        return SystemMessage(text)
    if isinstance(system.content, str):
        return system.model_copy(update={"content": f"{system.content}\n\n{text}"})
    return system.model_copy(update={"content": [*system.content, {"type": "text", "text": f"\n\n{text}"}]})
