"""An agent's tools as a script's. Each call goes through a `ToolManager`, as the model's own would."""

import asyncio
import contextlib
import dataclasses
import functools
import inspect
import re
import weakref
from collections.abc import AsyncIterator, Callable, Mapping, Sequence
from typing import Any

from pydantic import ValidationError
from pydantic_ai import (
    ApprovalRequired,
    BinaryContent,
    CallDeferred,
    ModelRetry,
    RunContext,
    RunUsage,
    ToolCallPart,
    ToolReturn,
    UnexpectedModelBehavior,
    UsageLimitExceeded,
    UserContent,
)
from pydantic_ai.capabilities import AbstractCapability, CombinedCapability
from pydantic_ai.tool_manager import ToolManager
from pydantic_ai.tools import ToolAnnotations
from pydantic_ai.toolsets import AbstractToolset, ToolsetTool, WrapperToolset
from pydantic_core import to_jsonable_python

from forkpoint.agents.foreign import Halt, ParsedParameters, went_unanswered
from forkpoint.journal import EXTERNAL, GUARD
from forkpoint.pydantic_ai.deferred import inner_id
from forkpoint.tools.annotations import checkable
from forkpoint.tools.described import SchemaParameters
from forkpoint.tools.models import describe_problems, returned_schema
from forkpoint.tools.options import Options, Parameters, make_tool, options_of
from forkpoint.tools.signatures import Schema
from forkpoint.tools.tool import Attempt, CallFailed, CallPaused, Tool

Tools = Mapping[str, ToolsetTool[Any]]

_HOOKS = [
    name for name in vars(AbstractCapability) if re.fullmatch(r"\w+_tool_(validate|execute)(_error)?", name)
]
_MENDING_HOOKS = ("wrap_tool_validate", "before_tool_validate", "on_tool_validate_error")
_results = weakref.WeakKeyDictionary[Callable[..., Any], tuple[Any, Schema | None]]()


class InnerCalls:
    """Those of one call of the script tool."""

    def __init__(self, ctx: RunContext[Any], toolset: AbstractToolset[Any], tools: Tools) -> None:
        self._ctx, self._toolset, self._tools = ctx, toolset, tools
        self.halt = Halt()
        self.metadata: dict[str, Any] = {}
        """By the number of a call: what the application gave with its approval."""
        self.content: list[UserContent] = []
        self.revealed: list[str] = []
        """With `content`: what tools have returned for the model rather than for the script."""
        self._retries: dict[str, ModelRetry] = {}
        self._returned: set[str | None] = set()
        self._may_mend = _has_hooks(ctx.root_capability, _MENDING_HOOKS)
        self._running = 0
        self._turn, self._idle = asyncio.Lock(), asyncio.Event()

    def tools(self) -> list[Tool]:
        return [self._described(name, tool) for name, tool in self._tools.items()]

    def count_retries(self, failure: str) -> None:
        """A `ModelRetry` uses up one of its tool's retries only if it has ended the script."""
        assert self._ctx.tool_manager is not None
        for name, retry in self._retries.items():
            if retry.message in failure:
                if self._ctx.retries.get(name, 0) >= (most := self._tools[name].max_retries):
                    raise UnexpectedModelBehavior(
                        f"Tool {name!r} exceeded max retries count of {most}"
                    ) from retry
                self._ctx.tool_manager.failed_tools.add(name)

    def _described(self, name: str, tool: ToolsetTool[Any]) -> Tool:
        definition, function = tool.tool_def, _function_of(tool)
        hints = definition.annotations or ToolAnnotations()
        # An MCP server is not given a call's key, so it cannot tell a second attempt from a second call.
        is_remote = function is None and definition.kind != "external"
        once = not (hints.read_only or hints.idempotent) if is_remote else None
        declared = Options(approval=definition.kind == "unapproved", read_only=hints.read_only, once=once)
        options = dataclasses.replace(options_of(function).over(declared), name=None)
        invoke = functools.partial(self._invoke, name)
        return make_tool(
            name, definition.description or "", self._parameters(tool, function, options), invoke, options
        )

    def _parameters(
        self, tool: ToolsetTool[Any], function: Callable[..., Any] | None, options: Options
    ) -> Parameters:
        schema, returns = tool.tool_def.parameters_json_schema, tool.tool_def.return_schema or None
        if function is None or getattr(tool.args_validator, "title", None) == "any":  # it has only a schema
            return SchemaParameters(schema, returns)
        parse = functools.partial(tool.args_validator.validate_python, context=self._ctx.validation_context)
        annotation, exact = _result_of(function) if returns else (Any, None)
        is_shown = options.approval or options.external  # a person is never asked about bad arguments
        kind = _Mendable if self._may_mend and not is_shown else ParsedParameters
        return kind(schema, exact or returns, parse, annotation)

    async def _invoke(self, name: str, args: dict[str, Any], attempt: Attempt) -> Any:
        if self._has_barriers:
            async with self._in_turn(name):
                return await self._call(name, args, attempt)
        return await self._call(name, args, attempt)

    async def _call(self, name: str, args: dict[str, Any], attempt: Attempt) -> Any:
        self.halt.check()
        ctx, manager = self._ctx, self._manager
        call = ToolCallPart(name, args, inner_id(ctx.tool_call_id or "", attempt.id))
        validated = None

        def may_have_happened(error: Exception) -> bool:
            """As when a hook refuses the result of a tool that has run."""
            return call.tool_call_id in self._returned or went_unanswered(error)

        self._running += 1
        try:
            if ctx.usage_limits and ctx.usage_limits.tool_calls_limit is not None:
                # A call is counted when it ends, and so is the script tool's own.
                projected = RunUsage(tool_calls=ctx.usage.tool_calls + self._running + 1)
                ctx.usage_limits.check_before_tool_call(projected)
            validated = await manager.validate_tool_call(
                call,
                approved=attempt.is_approved,
                metadata=self.metadata.get(str(attempt.id)),
                wrap_validation_errors=False,
            )
            if self._tools[name].tool_def.kind == "external":
                raise validated.deferral or CallDeferred()
            result = await manager.execute_tool_call(validated, wrap_validation_errors=False)
        except (ApprovalRequired, CallDeferred) as deferral:
            metadata = to_jsonable_python(deferral.metadata, serialize_unknown=True, bytes_mode="base64")
            if isinstance(deferral, ApprovalRequired):
                so_far = attempt.dialogue.so_far() if attempt.dialogue else None
                raise CallPaused({GUARD: metadata}, question=so_far) from None
            raise CallPaused({EXTERNAL: metadata}, EXTERNAL) from None
        except UsageLimitExceeded as error:
            self.halt(error)
        except ModelRetry as retry:
            self._retries[name] = retry
            if isinstance(retry.__context__, TimeoutError):  # as from a tool's `timeout`
                raise CallFailed(retry.message, "TimeoutError") from retry
            if may_have_happened(retry):
                raise CallFailed(retry.message, unsure=True) from retry
            raise
        except ValidationError as error:
            problems = describe_problems(error.errors())
            if validated is None:
                raise CallFailed(f"Bad arguments for {name}: {problems}.", "TypeError") from error
            raise CallFailed(f"{error.title}: {problems}", unsure=may_have_happened(error)) from error
        except Exception as error:
            if may_have_happened(error):
                raise CallFailed(str(error), unsure=True) from error
            raise
        finally:
            self._running -= 1
            if not self._running:
                self._idle.set()
        manager.succeeded_tools.add(name)
        if isinstance(result, ToolReturn):
            self.content += [result.content] if isinstance(result.content, str) else result.content or []
            self.revealed += result.tools or []
            result = result.return_value
        return [_plain(each) for each in result] if type(result) in (list, tuple) else _plain(result)

    @contextlib.asynccontextmanager
    async def _in_turn(self, name: str) -> AsyncIterator[None]:
        """A `sequential` tool runs while no other does."""
        async with self._turn:
            if self._tools[name].tool_def.sequential or self._is_sequential:
                while self._running:
                    self._idle.clear()
                    await self._idle.wait()
                yield
                return
        yield

    @functools.cached_property
    def _has_barriers(self) -> bool:
        return self._is_sequential or any(tool.tool_def.sequential for tool in self._tools.values())

    @functools.cached_property
    def _is_sequential(self) -> bool:
        return self._manager.get_parallel_execution_mode() == "sequential"

    @functools.cached_property
    def _manager(self) -> ToolManager[Any]:
        """It shares the step's count of retries."""
        manager = self._ctx.tool_manager
        assert manager is not None
        # Going through hooks that do nothing takes longer than all else in a call.
        root = manager.root_capability if _has_hooks(manager.root_capability, _HOOKS) else None
        toolset = _Noting(self._toolset, self._returned) if root else self._toolset
        return dataclasses.replace(
            manager, toolset=toolset, tools=dict(self._tools), ctx=self._ctx, root_capability=root
        )


@dataclasses.dataclass
class _Noting(WrapperToolset[Any]):
    returned: set[str | None]
    """The ids of the calls whose tools have returned."""

    async def call_tool(
        self, name: str, tool_args: dict[str, Any], ctx: RunContext[Any], tool: ToolsetTool[Any]
    ) -> Any:
        result = await self.wrapped.call_tool(name, tool_args, ctx, tool)
        self.returned.add(ctx.tool_call_id)
        return result


class _Mendable(ParsedParameters):
    """A hook may yet mend arguments that do not fit, so they are the `ToolManager`'s to refuse."""

    def check(self, args: dict[str, Any]) -> dict[str, Any]:
        return args


def _has_hooks(root: AbstractCapability[Any] | None, names: Sequence[str]) -> bool:
    listed = root.capabilities if type(root) is CombinedCapability else [root] if root else []
    return any(
        getattr(getattr(capability, name), "__func__", None) is not getattr(AbstractCapability, name)
        for capability in listed
        for name in names
    )


def _function_of(tool: Any) -> Callable[..., Any] | None:
    """That which a tool was made from, through any wrappers. It may have `@tool`'s options."""
    while hasattr(tool, "source_tool"):
        tool = tool.source_tool
    return getattr(getattr(getattr(tool, "call_func", None), "__self__", None), "function", None)


def _result_of(function: Callable[..., Any]) -> tuple[Any, Schema | None]:
    """Its type, and a schema in which a `Decimal` can be told from text, as in Pydantic AI's it cannot."""
    function = getattr(function, "__func__", function)
    if not inspect.isfunction(function):
        return Any, None
    if function not in _results:
        annotation = checkable(
            inspect.signature(function).return_annotation,
            getattr(inspect.unwrap(function), "__globals__", {}),
        )
        is_wrapped = any(name in repr(annotation) for name in ("ToolReturn", "Binary"))
        _results[function] = (Any, None) if is_wrapped else (annotation, returned_schema(annotation))
    return _results[function]


def _plain(value: Any) -> Any:
    if not isinstance(value, BinaryContent):
        return value
    return {"type": "image" if value.is_image else "file", "data": value.data, "mimeType": value.media_type}
