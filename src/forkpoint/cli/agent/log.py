"""Scripts and their calls, shown on stderr as they happen."""

import json
import textwrap
from typing import Any
from uuid import UUID

from langchain_core.callbacks import BaseCallbackHandler
from langchain_core.messages import ToolMessage
from langgraph.errors import GraphBubbleUp

from forkpoint.cli.agent.build import SCRIPT_TOOL
from forkpoint.cli.agent.columns import call_text, clip
from forkpoint.cli.terminal import say

_REPLY_CHARS = 1000


class Log(BaseCallbackHandler):
    run_inline = True

    def __init__(self, opening: str | None) -> None:
        """`opening` is said once the model has answered, and so there is something to carry on with."""
        self._opening = opening
        self._calls: dict[UUID, str] = {}

    def on_llm_end(self, response: Any, **_: Any) -> None:
        if self._opening:
            say(self._opening)
            self._opening = None

    def on_tool_start(
        self, serialized: dict[str, Any], input_str: str, *, run_id: UUID, inputs: Any = None, **_: Any
    ) -> None:
        if serialized["name"] == SCRIPT_TOOL:
            say(f"Script:\n{_quoted(str((inputs or {}).get('code', input_str)))}")
        else:
            self._calls[run_id] = call_text(serialized["name"], inputs)
            say(f"  call {self._calls[run_id]}")

    def on_tool_end(self, output: Any, *, run_id: UUID, **_: Any) -> None:
        if call := self._calls.pop(run_id, None):
            content = output.content if isinstance(output, ToolMessage) else ""
            text = content if isinstance(content, str) else json.dumps(content, default=repr)
            say(f"  done {call}{f': {clip(text, 100)}' if text else ''}")
        elif isinstance(output, ToolMessage):
            text = output.text
            say(f"Reply:\n{_quoted(text if len(text) <= _REPLY_CHARS else f'{text[:_REPLY_CHARS]}...')}")

    def on_tool_error(self, error: BaseException, *, run_id: UUID, **_: Any) -> None:
        call = self._calls.pop(run_id, None)
        if call and isinstance(error, Exception) and not isinstance(error, GraphBubbleUp):
            say(f"  failed {call}: {clip(str(error), 200)}")


def _quoted(text: str) -> str:
    """So that no line of it can pass for one of ours."""
    return textwrap.indent(text, "  | ", lambda _: True)
