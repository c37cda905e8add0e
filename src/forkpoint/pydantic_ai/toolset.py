"""The toolset that hides an agent's tools behind the script tool."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field, replace
from typing import Any

from pydantic_ai import (
    ApprovalRequired,
    BinaryContent,
    DeferredToolRequests,
    ModelRetry,
    RunContext,
    ToolDefinition,
    ToolReturn,
)
from pydantic_ai.messages import InstructionPart
from pydantic_ai.tools import ToolSelector, matches_tool_selector
from pydantic_ai.toolsets import ToolsetTool, WrapperToolset
from pydantic_core import SchemaValidator, core_schema

from forkpoint.agents.conversations import NAME, Conversations, Offered
from forkpoint.agents.reviews import Question
from forkpoint.errors import UsageError
from forkpoint.pydantic_ai import deferred, history
from forkpoint.pydantic_ai.calls import InnerCalls, Tools
from forkpoint.pydantic_ai.deferred import OURS, Answered

Labels = Mapping[str, str] | Callable[[RunContext[Any]], Mapping[str, str]] | None

# The offer checks the model's arguments itself, and says what to send instead.
_ANY_ARGUMENTS = SchemaValidator(core_schema.dict_schema(core_schema.str_schema()))


@dataclass
class RunNotes:
    """What the steps of one agent run leave for each other."""

    instructions: str = ""
    waiting: dict[str, DeferredToolRequests] = field(default_factory=dict)
    """What a paused script asks, by the id of the model's call."""
    has_answers: bool = False
    """The run began with answers for a script."""


@dataclass(kw_only=True)
class _ScriptTool(ToolsetTool[Any]):
    inner: Tools
    offered: Offered


@dataclass(kw_only=True)
class ScriptToolset(WrapperToolset[Any]):
    conversations: Conversations
    selector: ToolSelector[Any]
    max_retries: int
    labels: Labels
    notes: RunNotes

    async def get_tools(self, ctx: RunContext[Any]) -> dict[str, ToolsetTool[Any]]:
        tools = await self.wrapped.get_tools(ctx)
        if NAME in tools:
            raise UsageError(f"The agent has a tool named {NAME!r} already. Rename it, or give one CodeMode.")
        inner = {name: tool for name, tool in tools.items() if await self._is_inner(ctx, tool.tool_def)}
        offer, definitions = self.conversations.offer, [tool.tool_def for tool in inner.values()]
        offered = self.conversations.offered(definitions, InnerCalls(ctx, self.wrapped, inner).tools)
        self.notes.instructions = offered.instructions
        definition = ToolDefinition(
            name=NAME,
            description=offer.description,
            parameters_json_schema=offer.input_schema,
            sequential=True,
            metadata={"code_arg_name": "code", "code_arg_language": offer.language},
        )
        script_tool = _ScriptTool(
            toolset=self,
            tool_def=definition,
            max_retries=self.max_retries,
            args_validator=_ANY_ARGUMENTS,
            inner=inner,
            offered=offered,
        )
        return {name: tool for name, tool in tools.items() if name not in inner} | {NAME: script_tool}

    async def get_instructions(self, ctx: RunContext[Any]) -> list[str | InstructionPart]:
        theirs = await super().get_instructions(ctx) or []
        listed = [theirs] if isinstance(theirs, str | InstructionPart) else theirs
        return [*listed, InstructionPart(self.notes.instructions, dynamic=True)]

    async def call_tool(
        self, name: str, tool_args: dict[str, Any], ctx: RunContext[Any], tool: ToolsetTool[Any]
    ) -> Any:
        if not isinstance(tool, _ScriptTool):
            return await self.wrapped.call_tool(name, tool_args, ctx, tool)
        if ctx.durability.active:
            raise UsageError(
                "CodeMode keeps its own journal, and cannot run under Pydantic AI's durable execution. "
                "Give it a store, and run the agent outside the workflow."
            )
        outer, calls = ctx.tool_call_id or "", InnerCalls(ctx, self.wrapped, tool.inner)

        def taken(answered: Answered) -> Answered:
            calls.metadata |= {id.partition("-")[0]: each for id, each in answered.metadata.items()}
            return answered

        async def ask_handlers(questions: Sequence[Question]) -> Answered:
            assert ctx.tool_manager is not None
            results = await ctx.tool_manager.resolve_deferred_tool_calls(
                deferred.requests_of(outer, questions)
            )
            return taken(deferred.answers_in(results, outer)) if results else Answered()

        given = (ctx.tool_call_metadata or {}).get(OURS)
        answers = taken(given) if isinstance(given, Answered) else Answered()
        labels = self.labels(ctx) if callable(self.labels) else self.labels
        sent = history.sent_in(ctx, labels or {}, has_begun=bool(answers))
        self.notes.has_answers |= sent.has_begun
        sent = replace(sent, is_after_answers=self.notes.has_answers)
        outcome = await self.conversations.advance(
            sent,
            tool_args,
            calls.tools(),
            tool.offered,
            answers=answers,
            ask=ask_handlers,
            halt=calls.halt,
        )
        reply, about = outcome.reply, {OURS: {"run": outcome.run, "script": sent.key}}
        if reply.status == "paused":
            self.notes.waiting[outer] = deferred.requests_of(outer, outcome.questions)
            history.note_pause(ctx)
            raise ApprovalRequired(about)
        if reply.is_error:
            calls.count_retries(reply.text)
            raise ModelRetry(reply.text)
        files = [BinaryContent(a.data, media_type=a.media_type) for a in reply.attachments if a.is_readable]
        told = [reply.text, *files] if files else reply.text
        return ToolReturn(told, content=calls.content or None, metadata=about, tools=calls.revealed or None)

    async def _is_inner(self, ctx: RunContext[Any], definition: ToolDefinition) -> bool:
        """The model alone calls tools that steer the agent, run code, or are yet to be found."""
        steers = definition.annotations and definition.annotations.model_facing
        runs_code = "code_arg_name" in (definition.metadata or {})
        if steers or runs_code or definition.unless_native or not ctx.is_tool_available(definition):
            return False
        return await matches_tool_selector(self.selector, ctx, definition)
