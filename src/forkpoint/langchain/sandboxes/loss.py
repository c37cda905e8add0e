"""Noticing that a thread's sandbox is gone, and telling the model.

The graph's state names the files that the conversation is about. When the backend names others, every later
request has a notice at that point of the history. Like a hint, the notice is never stored as a message.
"""

from collections.abc import Mapping
from typing import Annotated, Any, NotRequired

from langchain.agents.middleware import ModelRequest
from langchain.agents.middleware.types import PrivateStateAttr
from langchain_core.messages import AnyMessage, HumanMessage

from forkpoint.langchain.internals import Write
from forkpoint.langchain.sandboxes import prompts
from forkpoint.langchain.sandboxes.protocol import InteractiveBackend
from forkpoint.langchain.scripts.middleware import ScriptState

_FILES = "_forkpoint_files"
_LOSSES = "_forkpoint_losses"
VERSION = "_forkpoint_files_version"


def _last(old: str, new: str) -> str:
    """Tool calls side by side may each write."""
    return new


def _newest(old: list[Any], new: list[Any]) -> list[Any]:
    """Of tool calls side by side, the one that ended last saw all their changes."""
    return max(old, new)


class SandboxState(ScriptState):
    _forkpoint_files_version: NotRequired[Annotated[list[Any], PrivateStateAttr, _newest]]
    """How many steps have written this, the time within the step, and the version's name."""
    _forkpoint_files: NotRequired[Annotated[str, PrivateStateAttr, _last]]
    _forkpoint_losses: NotRequired[Annotated[list[str], PrivateStateAttr]]
    """The ids of the messages after which a sandbox was found to be gone."""


def version_in(state: Mapping[str, Any]) -> str:
    return str((state.get(VERSION) or [""])[-1])


def has_files(state: Mapping[str, Any]) -> bool:
    return bool(state.get(_FILES))


def files_lost(backend: InteractiveBackend, state: Mapping[str, Any]) -> bool:
    """And the model has yet to be told."""
    return bool(state.get(_FILES)) and state[_FILES] != backend.files_id()


def after_tool(backend: InteractiveBackend, state: Mapping[str, Any]) -> list[Write]:
    """Notes a sandbox in the step that started it, since the process may not live to the next."""
    files = None if state.get(_FILES) else backend.files_id()
    return [(_FILES, files)] if files else []


def before_model(
    backend: InteractiveBackend, request: ModelRequest[Any]
) -> tuple[ModelRequest[Any], dict[str, Any]]:
    """The request with its notices, and what to write to the state."""
    state: Mapping[str, Any] = request.state
    known, files = state.get(_FILES, ""), backend.files_id() or ""
    update: dict[str, Any] = {_FILES: files} if files != known else {}
    losses = state.get(_LOSSES, [])
    messages: list[AnyMessage] = []
    for message in request.messages:
        messages += [message, HumanMessage(prompts.GONE)] if message.id in losses else [message]
    if known and files != known:
        messages.append(HumanMessage(prompts.GONE))
        # From the state, since earlier middleware may add messages to the request that will not last.
        update[_LOSSES] = [*losses, *(message.id for message in state["messages"][-1:] if message.id)]
    return request.override(messages=messages), update
