"""Steering a branch: its hint is read again before every model call and added to the request only."""

import contextlib
import contextvars
from collections.abc import Awaitable, Callable, Iterator
from typing import Annotated, Any, NotRequired, TypedDict, get_args, get_type_hints

from langchain.agents.middleware import (
    AgentMiddleware,
    AgentState,
    ModelRequest,
    ModelResponse,
    ToolCallRequest,
)
from langchain.agents.middleware.types import PrivateStateAttr
from langchain_core.messages import ToolMessage
from langgraph.checkpoint.base import BaseCheckpointSaver, CheckpointTuple
from langgraph.config import get_config
from langgraph.constants import CONFIG_KEY_CHECKPOINTER
from langgraph.types import Command

from forkpoint.errors import UsageError
from forkpoint.langchain.hints import activity, notes, placing
from forkpoint.langchain.hints.placing import Placement as Placement
from forkpoint.langchain.internals import server
from forkpoint.langchain.internals.layout import CONFIG_KEY_SEND

MAX_HINT_CHARS = 100_000

# An agent may list two middlewares that apply hints. The outer one does it.
_applied: contextvars.ContextVar[bool] = contextvars.ContextVar("hint_applied", default=False)


def _latest(old: Any, new: Any) -> Any:
    """A model call that other middleware retries writes again."""
    return new


class HintState(AgentState[Any]):
    _forkpoint_hints: NotRequired[Annotated[list[Any], PrivateStateAttr, _latest]]


class HintMiddleware(AgentMiddleware[Any, Any, Any]):
    """Shows the model its branch's hint. The script middlewares do this too.

    It also notes which calls are running, so that a fork of a running agent repeats none of them.

    Args:
        hint_placement: `"history"` puts the hint after the messages that came before it, so a provider's
            prompt cache still serves those. `"turn"` does too, and first ends the model's turn if the hint
            follows a tool's result, as some providers require. `"system"` puts it before the system prompt.
    """

    state_schema: Any = HintState

    def __init__(self, *, hint_placement: Placement = "history") -> None:
        super().__init__()
        if hint_placement not in get_args(Placement):
            raise UsageError(f'hint_placement is "history", "turn" or "system", not {hint_placement!r:.80}.')
        self._hint_placement = hint_placement
        if placing.SHOWN not in self.state_schema.__annotations__:  # a user's subclass has state of its own
            own, ours = (get_type_hints(each, include_extras=True) for each in (self.state_schema, HintState))
            make: Any = TypedDict
            self.state_schema = make(self.state_schema.__name__, ours | own)

    def wrap_model_call(
        self, request: ModelRequest[Any], handler: Callable[[ModelRequest[Any]], ModelResponse[Any]]
    ) -> ModelResponse[Any]:
        if _applied.get():
            return handler(request)
        call = _ModelCall(request, self._hint_placement)
        stored = call.saver.get_tuple(call.place) if call.saver else None
        with activity.Call(call.config).tracked(), call.hinted(stored) as hinted:
            return handler(hinted)

    async def awrap_model_call(
        self,
        request: ModelRequest[Any],
        handler: Callable[[ModelRequest[Any]], Awaitable[ModelResponse[Any]]],
    ) -> ModelResponse[Any]:
        if _applied.get():
            return await handler(request)
        call = _ModelCall(request, self._hint_placement)
        stored = await call.saver.aget_tuple(call.place) if call.saver else None
        async with activity.Call(call.config).atracked():
            with call.hinted(stored) as hinted:
                return await handler(hinted)

    def wrap_tool_call(
        self, request: ToolCallRequest, handler: Callable[[ToolCallRequest], ToolMessage | Command[Any]]
    ) -> ToolMessage | Command[Any]:
        with activity.Call(configurable(), request.tool_call["name"]).tracked():
            return handler(request)

    async def awrap_tool_call(
        self,
        request: ToolCallRequest,
        handler: Callable[[ToolCallRequest], Awaitable[ToolMessage | Command[Any]]],
    ) -> ToolMessage | Command[Any]:
        async with activity.Call(configurable(), request.tool_call["name"]).atracked():
            return await handler(request)


def check_hint(hint: object, owner: str = "A hint") -> str | None:
    """The hint as it is stored. A blank one is no hint."""
    if hint is not None and not isinstance(hint, str):
        raise UsageError(f"{owner} must be a string or None, not {hint!r:.80}.")
    if hint and len(hint) > MAX_HINT_CHARS:
        raise UsageError(f"{owner} has {len(hint):,} characters. The most is {MAX_HINT_CHARS:,}.")
    return hint if hint and hint.strip() else None


def configurable() -> dict[str, Any]:
    try:
        return get_config().get("configurable", {})
    except RuntimeError:  # called outside a graph
        return {}


class _ModelCall:
    """All of applying a hint but the I/O, which is sync or async."""

    def __init__(self, request: ModelRequest[Any], placement: Placement) -> None:
        self._request, self._placement = request, placement
        self.config = configurable()
        self._thread = str(self.config.get("thread_id"))
        self.saver: BaseCheckpointSaver[Any] | None = self.config.get(CONFIG_KEY_CHECKPOINTER)
        server.mend_copy(self.saver, self._thread)
        self.place = notes.place(self._thread, self.config)

    @contextlib.contextmanager
    def hinted(self, stored: CheckpointTuple | None) -> Iterator[ModelRequest[Any]]:
        """`stored` is what the checkpointer has at `place`."""
        state: Any = self._request.state or {}
        hint = (notes.note_in(stored) or notes.Note()).hint
        graph = self.config.get("checkpoint_ns", "").rpartition("|")[0]
        anchor = notes.anchor_in(stored, graph) if stored else None
        shown = placing.updated(state, self._thread, hint, self._placement, anchor)
        token = _applied.set(True)
        try:
            yield placing.placed(self._request, shown, self._placement)
        finally:
            with contextlib.suppress(ValueError):  # a coroutine that is collected ends in another context
                _applied.reset(token)
        if shown != (state.get(placing.SHOWN) or []) and CONFIG_KEY_SEND in self.config:
            self.config[CONFIG_KEY_SEND]([(placing.SHOWN, shown)])  # it is stored together with the reply
