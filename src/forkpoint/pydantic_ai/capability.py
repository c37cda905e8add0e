"""The public `CodeMode`."""

import copy
from collections.abc import Callable
from dataclasses import KW_ONLY, dataclass, field, replace
from typing import Any, Self, TypeVar

from pydantic_ai import (
    CallToolsNode,
    DeferredToolRequests,
    ModelRequest,
    RunContext,
    UserPromptNode,
    UserPromptPart,
)
from pydantic_ai.capabilities import AbstractCapability, CapabilityOrdering, ToolSearch
from pydantic_ai.models import ModelRequestContext
from pydantic_ai.tools import ToolSelector
from pydantic_ai.toolsets import AbstractToolset
from pydantic_graph import End

from forkpoint.agents.conversations import Approvals, Conversations
from forkpoint.checks import check_number
from forkpoint.driver.events import OnCall
from forkpoint.driver.limits import Limits
from forkpoint.errors import UsageError
from forkpoint.pydantic_ai import deferred, history
from forkpoint.pydantic_ai.deferred import OURS
from forkpoint.pydantic_ai.toolset import Labels, RunNotes, ScriptToolset
from forkpoint.store import Location
from forkpoint.store.names import check_labels

Deps = TypeVar("Deps")


@dataclass
class CodeMode(AbstractCapability[Deps]):
    """Has the model call an agent's tools from durable scripts, through the one tool `run_code`.

    Args:
        tools: Which tools scripts call: "all", their names, or a function of the context and a tool's
            definition. The model calls the others itself.
        max_retries: How many scripts in a row may fail.
        store: The path of an SQLite file, or a Postgres address. Without one, scripts live in memory.
        language: "python" or "javascript".
        approvals: "each" asks about each call. "plan" asks once about all that the script would still do.
        labels: Say whose a conversation's runs are. They may be a function of the context.
        limits: What each new script may use.
        max_tool_calls: Short for `limits=Limits(max_calls=...)`.
        fsync: Wait for the disk at each commit, so that a power cut loses nothing.
        redact: Takes a tool's name and its exception, and returns the message to record instead.
        on_call: Gets a `CallEvent` as each of a script's calls starts, waits and ends.
    """

    tools: ToolSelector[Deps] = "all"
    max_retries: int = 3
    _: KW_ONLY
    store: Location | None = field(default=None, repr=False)
    language: str = "python"
    approvals: Approvals = "each"
    labels: Labels = None
    limits: Limits = field(default_factory=Limits)
    max_tool_calls: int | None = None
    fsync: bool = False
    redact: Callable[[str, Exception], str] | None = None
    on_call: OnCall | None = None

    def __post_init__(self) -> None:
        check_number("max_retries", self.max_retries, 0)
        if isinstance(self.tools, list | tuple | set) and not all(isinstance(e, str) for e in self.tools):
            raise UsageError("tools lists the names of tools, which are given to the agent itself.")
        if self.defer_loading:
            raise UsageError("CodeMode cannot be loaded later. Give defer_loading to its tools instead.")
        if not callable(self.labels):
            check_labels(self.labels)
        limits = self.limits
        if self.max_tool_calls is not None and isinstance(limits, Limits):
            limits = replace(limits, max_calls=self.max_tool_calls)
        self._notes = RunNotes()
        self._conversations = Conversations(
            store=self.store,
            language=self.language,
            limits=limits,
            approvals=self.approvals,
            fsync=self.fsync,
            redact=self.redact,
            on_call=self.on_call,
        )

    @classmethod
    def get_serialization_name(cls) -> None:
        """A store and functions cannot be written in an agent's spec."""

    def get_ordering(self) -> CapabilityOrdering:
        """Outside the others, so that scripts get the tools as those have left them."""
        return CapabilityOrdering(position="outermost", wraps=[ToolSearch])

    async def for_run(self, ctx: RunContext[Deps]) -> Self:
        own = copy.copy(self)
        own._notes = RunNotes()
        return own

    def get_wrapper_toolset(self, toolset: AbstractToolset[Deps]) -> AbstractToolset[Deps]:
        return ScriptToolset(
            toolset,
            conversations=self._conversations,
            selector=self.tools,
            max_retries=self.max_retries,
            labels=self.labels,
            notes=self._notes,
        )

    async def before_node_run(self, ctx: RunContext[Deps], *, node: Any) -> Any:
        if not isinstance(node, UserPromptNode) or node.deferred_tool_results is None:
            return node
        index = history.last_response(ctx.messages)
        outers = [] if index is None else history.script_calls(ctx.messages[index])
        results = deferred.with_outer_calls(
            node.deferred_tool_results, [each.tool_call_id for each in outers]
        )
        return replace(node, deferred_tool_results=results)

    async def after_node_run(self, ctx: RunContext[Deps], *, node: Any, result: Any) -> Any:
        if isinstance(result, End) and isinstance(result.data.output, DeferredToolRequests):
            deferred.with_inner_calls(result.data.output, self._notes.waiting)
            if self._notes.waiting and isinstance(node, CallToolsNode) and node.user_prompt is not None:
                # It came with the answers. Pydantic AI drops it from a run that pauses again.
                parts = [UserPromptPart(node.user_prompt)]
                ctx.messages.append(
                    ModelRequest(parts, run_id=ctx.run_id, conversation_id=ctx.conversation_id)
                )
        return result

    async def before_model_request(
        self, ctx: RunContext[Deps], request_context: ModelRequestContext
    ) -> ModelRequestContext:
        """If the conversation has gone on without its latest script, tells the model what that had done."""
        for keys, part in history.scripts_in(request_context.messages):
            if part is None or part.outcome == "success":
                break
            if part.outcome == "retried" or history.key_in(part):
                continue
            if given_up := await self._conversations.give_up(keys, ctx.conversation_id or ""):
                theirs = part.metadata if isinstance(part.metadata, dict) else {}
                part.content = f"{part.content}\n{given_up[1].text}"
                part.metadata = theirs | {OURS: {"script": given_up[0]}}
        return request_context
