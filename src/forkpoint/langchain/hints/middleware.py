"""Steering a branch: its hint is read again before every model call and added to that request only."""

import contextlib
import contextvars
from collections.abc import Awaitable, Callable, Iterator
from typing import Any, Literal

from langchain.agents.middleware import AgentMiddleware, ModelRequest, ModelResponse, ToolCallRequest
from langchain_core.messages import AIMessage, HumanMessage, SystemMessage, ToolMessage
from langgraph.checkpoint.base import BaseCheckpointSaver, CheckpointTuple
from langgraph.config import get_config
from langgraph.constants import CONFIG_KEY_CHECKPOINTER
from langgraph.types import Command

from forkpoint.errors import UsageError
from forkpoint.langchain.hints import activity, notes

MAX_HINT_CHARS = 100_000

Placement = Literal["history", "system"]

# An agent may list two middlewares that apply hints. The outer one does it.
_applied: contextvars.ContextVar[bool] = contextvars.ContextVar("hint_applied", default=False)


class HintMiddleware(AgentMiddleware[Any, Any, Any]):
    """Shows the model its branch's hint. The script middlewares do this too.

    It also notes which calls are running, so that a fork of a running agent repeats none of them.

    Args:
        hint_placement: `"history"` puts the hint after the messages that came before it, so a provider's
            prompt cache still serves those. `"system"` puts it in front of the system prompt.
    """

    def __init__(self, *, hint_placement: Placement = "history") -> None:
        super().__init__()
        if hint_placement not in ("history", "system"):
            raise UsageError(f'hint_placement is "history" or "system", not {hint_placement!r:.80}.')
        self._hint_placement = hint_placement

    def wrap_model_call(
        self, request: ModelRequest[Any], handler: Callable[[ModelRequest[Any]], ModelResponse[Any]]
    ) -> ModelResponse[Any]:
        if _applied.get():
            return handler(request)
        call = _ModelCall(request, self._hint_placement)
        if call.saver and (anchor := call.read(call.saver.get_tuple(notes.place(call.thread, call.config)))):
            call.saver.put_writes(*anchor)
        with activity.Call(call.config).tracked(), call.hinted() as hinted:
            return handler(hinted)

    async def awrap_model_call(
        self,
        request: ModelRequest[Any],
        handler: Callable[[ModelRequest[Any]], Awaitable[ModelResponse[Any]]],
    ) -> ModelResponse[Any]:
        if _applied.get():
            return await handler(request)
        call = _ModelCall(request, self._hint_placement)
        if call.saver and (
            anchor := call.read(await call.saver.aget_tuple(notes.place(call.thread, call.config)))
        ):
            await call.saver.aput_writes(*anchor)
        async with activity.Call(call.config).atracked():
            with call.hinted() as hinted:
                return await handler(hinted)

    def wrap_tool_call(
        self, request: ToolCallRequest, handler: Callable[[ToolCallRequest], ToolMessage | Command[Any]]
    ) -> ToolMessage | Command[Any]:
        with activity.Call(_configurable(), request.tool_call["name"]).tracked():
            return handler(request)

    async def awrap_tool_call(
        self,
        request: ToolCallRequest,
        handler: Callable[[ToolCallRequest], Awaitable[ToolMessage | Command[Any]]],
    ) -> ToolMessage | Command[Any]:
        async with activity.Call(_configurable(), request.tool_call["name"]).atracked():
            return await handler(request)


def check_hint(hint: object, owner: str = "A hint") -> str | None:
    """The hint as it is stored. A blank one is no hint."""
    if hint is not None and not isinstance(hint, str):
        raise UsageError(f"{owner} must be a string or None, not {hint!r:.80}.")
    if hint and len(hint) > MAX_HINT_CHARS:
        raise UsageError(f"{owner} has {len(hint):,} characters. The most is {MAX_HINT_CHARS:,}.")
    return hint if hint and hint.strip() else None


def _configurable() -> dict[str, Any]:
    try:
        return get_config().get("configurable", {})
    except RuntimeError:  # called outside a graph
        return {}


class _ModelCall:
    """All of applying a hint but the I/O, which is sync or async."""

    def __init__(self, request: ModelRequest[Any], placement: Placement) -> None:
        self._request, self._placement = request, placement
        self.config = _configurable()
        self.thread = str(self.config.get("thread_id"))
        self.saver: BaseCheckpointSaver[Any] | None = self.config.get(CONFIG_KEY_CHECKPOINTER)
        self._hint: str | None = None
        self._anchor: str | None = None

    def read(self, stored: CheckpointTuple | None) -> tuple[Any, Any, str] | None:
        """Takes the stored hint. The first time, returns the write that fixes its place in the history."""
        if stored is None or (note := notes.note_in(stored)) is None:
            return None
        self._hint = note.hint
        graph = self.config.get("checkpoint_ns", "").rpartition("|")[0]
        self._anchor = notes.anchor_in(stored, graph)
        # From the state, since earlier middleware may add messages to the request that will not last.
        history = self._request.state.get("messages") or ()
        if self._hint and self._anchor is None:
            # A reply, since Deep Agents gives no id to a message that was passed as a bare string.
            replies = (each.id for each in reversed(history) if isinstance(each, AIMessage))
            return notes.anchor_write(stored, graph, next(replies, "") or "")
        return None

    @contextlib.contextmanager
    def hinted(self) -> Iterator[ModelRequest[Any]]:
        token = _applied.set(True)
        try:
            if self._hint is None:
                yield self._request
            elif self._placement == "system":
                yield self._before_system_prompt(self._hint)
            else:
                yield self._in_history(self._hint)
        finally:
            with contextlib.suppress(ValueError):  # a coroutine that is collected ends in another context
                _applied.reset(token)

    def _before_system_prompt(self, hint: str) -> ModelRequest[Any]:
        system = self._request.system_message or SystemMessage("")
        content: str | list[Any]
        if isinstance(system.content, str):
            content = f"{hint}\n\n{system.content}" if system.content else hint
        else:
            content = [{"type": "text", "text": f"{hint}\n\n"}, *system.content]
        return self._request.override(system_message=system.model_copy(update={"content": content}))

    def _in_history(self, hint: str) -> ModelRequest[Any]:
        """It stays before the first reply that followed it, so each request extends the one before."""
        messages = self._request.messages
        ids = ["", *(message.id for message in messages)]
        after = ids.index(self._anchor) if self._anchor is not None and self._anchor in ids else len(messages)
        replies = (at for at in range(after, len(messages)) if isinstance(messages[at], AIMessage))
        place = next(replies, len(messages))
        return self._request.override(messages=[*messages[:place], HumanMessage(hint), *messages[place:]])
