"""Timing and counting the model and tool calls of one branch, those of its sub-agents included."""

import time
from collections.abc import Callable
from typing import Any
from uuid import UUID

from langchain_core.callbacks import BaseCallbackHandler
from langchain_core.messages import AIMessage, BaseMessage
from langchain_core.messages.utils import count_tokens_approximately
from langchain_core.outputs import LLMResult

from forkpoint.langchain.branching.record import Step

# LangChain's names for providers, where the price table has another.
_PROVIDERS = {
    "amazon_bedrock": "aws",
    "google_genai": "google",
    "google_vertexai": "google",
    "xai": "x-ai",
}


class Meter(BaseCallbackHandler):
    run_inline = True

    def __init__(self, epoch: float, check_budget: Callable[[], None]) -> None:
        self.steps: list[Step] = []
        self.model_calls = 0
        self.tokens = 0
        """Estimated from the text for a model that reports none, so that a budget still holds."""
        self._epoch, self._check_budget = epoch, check_budget
        self._open: dict[UUID, tuple[Step, list[BaseMessage]]] = {}

    def on_chain_start(self, serialized: Any, inputs: Any, *, name: str | None = None, **_: Any) -> None:
        # A graph stops at the end of the node that is running, so a step's tools still answer its calls.
        if name == "tools":
            self._check_budget()

    def on_chat_model_start(
        self,
        serialized: dict[str, Any],
        messages: list[list[BaseMessage]],
        *,
        run_id: UUID,
        metadata: dict[str, Any] | None = None,
        **_: Any,
    ) -> None:
        self._check_budget()
        self.model_calls += 1
        about = metadata or {}
        step = self._begin(run_id, "model", about.get("ls_model_name") or serialized.get("name"), messages[0])
        step.provider = _PROVIDERS.get(about.get("ls_provider", ""), about.get("ls_provider"))

    def on_llm_end(self, response: LLMResult, *, run_id: UUID, **_: Any) -> None:
        if run_id not in self._open:
            return
        step, request = self._end(run_id)
        reply = getattr(response.generations[0][0], "message", None)
        if not isinstance(reply, AIMessage):
            return
        step.name = reply.response_metadata.get("model_name") or step.name
        if usage := reply.usage_metadata:
            details = usage.get("input_token_details", {})
            step.input_tokens, step.output_tokens = usage["input_tokens"], usage["output_tokens"]
            step.cached_tokens = details.get("cache_read") or 0
            step.cache_write_tokens = details.get("cache_creation") or 0
            self.tokens += usage["input_tokens"] + usage["output_tokens"]
        else:
            self.tokens += count_tokens_approximately([*request, reply])

    def on_llm_error(self, error: BaseException, *, run_id: UUID, **_: Any) -> None:
        if run_id in self._open:
            step, _request = self._end(run_id)
            step.input_tokens = step.output_tokens = step.cached_tokens = 0

    def on_tool_start(self, serialized: dict[str, Any], input_str: str, *, run_id: UUID, **_: Any) -> None:
        self._begin(run_id, "tool", serialized.get("name"), [])

    def on_tool_end(self, output: Any, *, run_id: UUID, **_: Any) -> None:
        if run_id in self._open:
            self._end(run_id)

    def on_tool_error(self, error: BaseException, *, run_id: UUID, **_: Any) -> None:
        self.on_tool_end(None, run_id=run_id)

    def _begin(self, run_id: UUID, kind: str, name: str | None, request: list[BaseMessage]) -> Step:
        step = Step(kind=kind, name=name or kind, start_ms=self._now(), wall_ms=0)
        self.steps.append(step)
        self._open[run_id] = step, request
        return step

    def _end(self, run_id: UUID) -> tuple[Step, list[BaseMessage]]:
        step, request = self._open.pop(run_id)
        step.wall_ms = round(self._now() - step.start_ms, 3)
        return step, request

    def _now(self) -> float:
        return round((time.perf_counter() - self._epoch) * 1000, 3)
