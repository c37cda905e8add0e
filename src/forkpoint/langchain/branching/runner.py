"""Running one thread until it answers, pauses, fails or has spent its budget."""

import contextlib
from collections import Counter
from collections.abc import Awaitable, Callable
from dataclasses import dataclass, field
from typing import Any, Literal

from langchain_core.messages import BaseMessage, convert_to_messages, convert_to_openai_messages
from langchain_core.runnables import RunnableConfig
from langchain_core.runnables.config import merge_configs
from langgraph.errors import GraphDrained
from langgraph.runtime import RunControl
from langgraph.types import Interrupt

from forkpoint.checks import check_number
from forkpoint.driver.plans import Plan
from forkpoint.langchain.branching.meter import Meter
from forkpoint.langchain.branching.record import totals
from forkpoint.langchain.branching.threads import Agent


@dataclass(frozen=True, kw_only=True)
class Usage:
    """What a branch spent after the cut, sub-agents included. None stands for unknown."""

    model_calls: int
    input_tokens: int | None
    output_tokens: int | None
    cached_tokens: int | None
    """The part of `input_tokens` that the provider's cache served."""
    cost_usd: float | None


@dataclass(frozen=True, kw_only=True)
class BranchResult:
    name: str
    config: RunnableConfig
    """Continues the branch."""
    status: Literal["done", "paused", "stopped", "error"]
    """`"paused"` waits for an answer to `interrupts`; `"stopped"` has spent its budget."""
    answer: str | None
    """The text of the last message, if the branch is done."""
    error: Exception | None
    interrupts: tuple[Interrupt, ...] = field(repr=False)
    messages: list[BaseMessage] = field(repr=False)
    """Those after the cut."""
    state: dict[str, Any] = field(repr=False)
    """The agent's whole state: all messages, files, todos, a structured response."""
    _meter: Meter = field(repr=False)
    plan: Plan | None = None
    """For a staged branch: the effects that adopting it would have."""

    @property
    def usage(self) -> Usage:
        return Usage(**totals(self._meter.steps))


@dataclass(frozen=True, kw_only=True)
class Budget:
    """For each branch. It is checked between steps, so the step that exceeds it is finished."""

    max_steps: int | None = None
    max_tokens: int | None = None

    def __post_init__(self) -> None:
        for name, limit in vars(self).items():
            if limit is not None:
                check_number(name, limit, 1)

    def spent_by(self, meter: Meter) -> bool:
        limits = ((meter.model_calls, self.max_steps), (meter.tokens, self.max_tokens))
        return any(limit is not None and used >= limit for used, limit in limits)


@dataclass(frozen=True, kw_only=True)
class Runner:
    agent: Agent
    epoch: float
    """The `perf_counter` reading that steps are timed from."""
    budget: Budget = Budget()
    context: Any = None
    on_message: Callable[[str, BaseMessage], object] | None = None
    on_question: Callable[[Interrupt], Awaitable[None]] | None = None
    """Hears of a waiting call at once, though the agent pauses only when its other calls have ended."""

    async def run(
        self,
        name: str,
        config: RunnableConfig,
        input: Any = None,
        *,
        shared: Counter[str | None] | None = None,
        spent: Meter | None = None,
    ) -> BranchResult:
        """`shared` counts the ids of the messages before the cut. `spent` counts against the budget."""
        shared = shared or Counter()
        control = RunControl()

        def stop_if_spent() -> None:
            if self.budget.spent_by(meter):
                control.request_drain("budget")

        meter = Meter(self.epoch, check_budget=stop_if_spent)
        if spent:
            meter.model_calls, meter.tokens = spent.model_calls, spent.tokens
        error, stopped = None, False
        asked: set[str] = set()
        try:
            stream: Any = self.agent.astream(
                input,
                merge_configs(config, {"callbacks": [meter]}),
                context=self.context,
                stream_mode=["updates", "custom"],
                control=control,
            )
            async with contextlib.aclosing(stream):
                async for item in stream:
                    match item:
                        case "updates", update:
                            asked.update(each.id for each in update.get("__interrupt__", ()))
                            self._show(name, update, shared)
                        case "custom", {"type": "interrupt", "id": id, "value": value} if self.on_question:
                            await self.on_question(Interrupt(value, id))
        except GraphDrained:
            stopped = True
        except Exception as failure:
            error = failure

        state: dict[str, Any] = {}
        interrupts: tuple[Interrupt, ...] = ()
        status: Literal["done", "paused", "stopped", "error"] = "done"
        try:
            snapshot = await self.agent.aget_state(config)
            state, interrupts = snapshot.values, snapshot.interrupts
            if stopped or error:  # a step that was cut short still lists the questions that were answered
                interrupts = tuple(each for each in interrupts if each.id in asked)
            if interrupts or snapshot.next:
                status = "stopped" if stopped and not interrupts else "paused"
        except Exception as failure:
            error = error or failure
        history = state.get("messages", [])
        return BranchResult(
            name=name,
            config=config,
            status="error" if error else status,
            answer=history[-1].text if history and status == "done" and not error else None,
            error=error,
            interrupts=interrupts,
            messages=_own(history, shared),
            state=state,
            _meter=meter,
        )

    def _show(self, name: str, update: dict[str, Any], shared: Counter[str | None]) -> None:
        if self.on_message:
            for message in messages_in(update):
                if message.id is None or message.id not in shared:
                    self.on_message(name, message)


def messages_in(update: dict[str, Any]) -> list[BaseMessage]:
    """What the model and the tools said in one item of a stream of updates."""
    found: list[Any] = []
    for node in ("model", "tools"):
        changes = update.get(node)
        for change in changes if isinstance(changes, list) else [changes]:
            written = change.get("messages") if isinstance(change, dict) else None
            found += written if isinstance(written, list) else [written] * isinstance(written, BaseMessage)
    return [message for message in convert_to_messages(found) if message.type in ("ai", "tool")]


def track_of(result: BranchResult, hint: str | None) -> dict[str, Any]:
    """A result as `write_record` takes it."""
    return {
        "messages": transcript(result.messages),
        "steps": result._meter.steps,
        "hint": hint,
        "status": result.status,
        "answer": result.answer,
        "error": result.error and f"{type(result.error).__name__}: {result.error}",
    }


def transcript(messages: list[BaseMessage]) -> list[dict[str, Any]]:
    """In OpenAI's chat format, which most tools can read."""
    return [line for message in messages for line in _in_chat_format(message)]


def _in_chat_format(message: BaseMessage) -> list[dict[str, Any]]:
    try:
        return list(convert_to_openai_messages([message]))
    except (ValueError, KeyError):  # a block that the format has no place for is kept as it is
        [line] = convert_to_openai_messages([message.model_copy(update={"content": ""})])
        return [line | {"content": message.content}]


def _own(history: list[BaseMessage], shared: Counter[str | None]) -> list[BaseMessage]:
    """Counted, since several messages may have no id."""
    left, own = shared.copy(), []
    for message in history:
        left[message.id] -= 1
        if left[message.id] < 0:
            own.append(message)
    return own
