"""A LangChain tool as scripts see it: a `Tool` with its options, and a twin that shows us its raw result."""

import asyncio
import contextlib
import contextvars
import copy
import dataclasses
import functools
import inspect
import typing
from collections.abc import Awaitable, Callable, Sequence
from dataclasses import dataclass
from typing import Any

from langchain_core.messages import ToolMessage, convert_to_messages
from langchain_core.runnables import RunnableConfig
from langchain_core.tools import BaseTool, StructuredTool, Tool
from langgraph.prebuilt.tool_node import msg_content_output
from langgraph.types import Command
from pydantic import ValidationError

from forkpoint.errors import UsageError
from forkpoint.langchain.internals import guards, swapping
from forkpoint.langchain.scripts import whole_files
from forkpoint.langchain.scripts.parameters import parameters_of
from forkpoint.langchain.scripts.wrapped import Wrapped
from forkpoint.tools import tool as ours
from forkpoint.tools.options import Options, make_tool, options_of
from forkpoint.tools.signatures import Schema
from forkpoint.tools.tool import Attempt, CallFailed, Surroundings

NOTHING: Any = object()

_METADATA_KEYS = ("approval_timeout", "external", "once", "read_only", "revert", "stand_in")
_FILE_READERS = ("ls", "read_file", "glob", "grep")

originals: list[Callable[[BaseTool], BaseTool | None]] = []
"""A host whose tools are proxies adds a function that returns the tool behind one, for its options."""


@dataclass(slots=True)
class Observed:
    """What went on in the tool, below all middleware."""

    config: RunnableConfig
    world: Surroundings
    loop: asyncio.AbstractEventLoop
    admit: Callable[[], None] | None = None
    """Raises if the tool must not run."""
    entered: bool = False
    value: Any = NOTHING
    content: Any = NOTHING
    """Of the message that LangChain made of the value."""
    invalid: ValidationError | None = None


observed: contextvars.ContextVar[Observed] = contextvars.ContextVar("forkpoint_observed")


class Exposed:
    def __init__(self, tool: BaseTool) -> None:
        self.tool = tool
        _use_our_threads()

    @functools.cached_property
    def _for_scripts(self) -> BaseTool:
        return whole_files.extended(self.tool)

    @functools.cached_property
    def options(self) -> Options:
        """What `@forkpoint.tool` and the tool's metadata say. Raises UsageError."""
        original = next((found for find in originals if (found := find(self.tool))), self.tool)
        try:
            return _options(self.tool).over(_options(original))
        except UsageError as error:
            raise UsageError(f"The tool {self.tool.name} has options that cannot work. {error}") from None

    @functools.cached_property
    def described(self) -> ours.Tool:
        """The tool with all but an `invoke`. Its `validate` returns plain arguments, for a tool call."""
        tool = self.tool
        if isinstance(tool, Wrapped):
            return dataclasses.replace(tool.with_plain_arguments(), invoke=uncallable)
        made = make_tool(
            tool.name, tool.description, parameters_of(self._for_scripts), uncallable, self.options
        )
        alias = None if made.name == tool.name else tool.name
        return dataclasses.replace(made, alias=alias, validate_as_0_1=self._validate_as_0_1)

    @property
    def arguments(self) -> Schema:
        return self.described.schemas()[0]

    @property
    def returns(self) -> Schema | None:
        return self.described.schemas()[1]

    def guarded(self, always: bool | None) -> "Exposed":
        """For a prompt: this tool, marked with the approval that `always_asked` found."""
        if always is None or self.described.approval is True:
            return self
        marked = copy.copy(self)
        marked.described = dataclasses.replace(self.described, approval=always or (lambda args: True))
        return marked

    def _validate_as_0_1(self, args: dict[str, Any]) -> Any:
        schema = self.tool.args_schema
        return ours.schema_validator(schema)(args) if isinstance(schema, dict) else args

    @functools.cached_property
    def twin(self) -> BaseTool:
        """The tool, reporting to `observed`.

        The tool node would give it the script's config rather than the call's, and hands back only text.
        """
        tool = _bare(self._for_scripts)
        twin = copy.copy(tool)
        only_async = isinstance(tool, StructuredTool | Tool) and tool.func is None
        only_sync = _is_only_sync(tool)

        @_posing_as(tool, tool._run)
        def run(*args: Any, **kwargs: Any) -> Any:
            seen = observed.get()
            seen.entered = True
            seen.value = value = tool._run(*args, **kwargs)
            return value

        @_posing_as(tool, tool._arun)
        async def arun(*args: Any, **kwargs: Any) -> Any:
            seen = observed.get()
            seen.entered = True
            seen.value = value = await tool._arun(*args, **kwargs)
            return value

        def invoke(input: Any, config: Any = None, **kwargs: Any) -> Any:
            seen = observed.get()
            if seen.admit:
                seen.admit()
            if only_async and not only_sync:
                return asyncio.run_coroutine_threadsafe(ainvoke(input, **kwargs), seen.loop).result()
            try:
                return _noted(seen, input, type(tool).invoke(twin, input, seen.config, **kwargs))
            except ValidationError as error:
                seen.invalid = None if seen.entered else error
                raise

        async def ainvoke(input: Any, config: Any = None, **kwargs: Any) -> Any:
            seen = observed.get()
            if seen.admit:
                seen.admit()
            if only_sync and not seen.world.deterministic:
                # LangChain would use the loop's own pool, whose few threads would undo `Promise.all`.
                return await seen.world.call_blocking(invoke, input, **kwargs)
            try:
                return _noted(seen, input, await type(tool).ainvoke(twin, input, seen.config, **kwargs))
            except ValidationError as error:
                seen.invalid = None if seen.entered else error
                raise

        vars(twin).update(_run=run, _arun=arun, invoke=invoke, ainvoke=ainvoke)
        return twin


def always_asked(middleware: Sequence[object], tool: str) -> bool | None:
    """Whether the agent's guards ask about every call to a tool, or only some. None if it has no guard."""
    rules = guards.rules_for(middleware, tool)
    return any(rule.get("when") is None for _, rule in rules) if rules else None


@functools.cache
def _use_our_threads() -> None:
    """For a model's calls that the driver runs. In the loop's own pool, a hung one would stop the exit."""
    swapping.swap_async_tools(_in_our_threads)


def _in_our_threads(tool: BaseTool) -> BaseTool:
    attempt = ours.serving.get(None)
    if not isinstance(attempt, Attempt) or attempt.world.deterministic:
        return tool
    if "ainvoke" in vars(tool) or not _is_only_sync(tool):
        return tool
    threaded = copy.copy(tool)
    vars(threaded)["ainvoke"] = functools.partial(attempt.world.call_blocking, tool.invoke)
    return threaded


def uncallable(args: Any, attempt: Attempt) -> Awaitable[Any]:
    raise CallFailed(f"{attempt.tool} can be called only from a running script.")


def _options(tool: BaseTool) -> Options:
    functions = [getattr(tool, name, None) for name in ("func", "coroutine", "_run", "_arun")]
    options = Options()
    for function in functions:
        found = options_of(function)
        # A name that LangChain was given is the later word, unless it is only the function's own.
        if isinstance(tool, StructuredTool | Tool) and tool.name != getattr(function, "__name__", None):
            found = dataclasses.replace(found, name=None)
        options = found.over(options)
    if options.schema is not None:
        raise UsageError("LangChain gives it its schema. Use args_schema, or put the function itself in ptc.")
    metadata = tool.metadata or {}
    given = {key: metadata[key] for key in _METADATA_KEYS if metadata.get(key) is not None}
    if "once" in given:
        given["once"] = bool(given["once"])
    options = Options(**given).over(options)
    # langchain-mcp-adapters copies a server's hints into the metadata.
    reads = metadata.get("readOnlyHint") is True or (
        tool.name in _FILE_READERS
        and getattr(functions[0], "__module__", None) == "deepagents.middleware.filesystem"
    )
    if reads and options.read_only is None and not (options.revert or options.stand_in):
        return dataclasses.replace(options, read_only=True)
    return options


def _bare(tool: BaseTool) -> BaseTool:
    """Middleware may have made a tool by copying a twin, whose methods would still run the original."""
    if getattr(vars(tool).get("invoke"), "__module__", None) == __name__:
        tool = copy.copy(tool)
        for name in ("_run", "_arun", "invoke", "ainvoke"):
            del vars(tool)[name]
    return tool


def _posing_as(tool: BaseTool, method: Callable[..., Any]) -> Callable[[Any], Callable[..., Any]]:
    """Like `functools.wraps`. LangChain inspects the method at every call, so its answers are kept ready."""

    def decorate(function: Any) -> Any:
        functools.update_wrapper(function, method)
        if tool.args_schema is None:  # LangChain reads the schema from these very annotations
            return function
        with contextlib.suppress(NameError, TypeError):  # an annotation that exists only for type checkers
            hints, function.__signature__ = typing.get_type_hints(method), inspect.signature(method)
            function.__annotations__ = {name: hint for name, hint in hints.items() if hint is RunnableConfig}
        return function

    return decorate


def _noted(seen: Observed, request: Any, output: Any) -> Any:
    if isinstance(request, dict) and request.get("type") == "tool_call":
        output = _addressed(output, request["id"])
    # A copy, since middleware may redact a block in place.
    is_message = isinstance(output, ToolMessage)
    seen.content = copy.deepcopy(msg_content_output(output.content)) if is_message else NOTHING
    return output


def _is_only_sync(tool: BaseTool) -> bool:
    if isinstance(tool, StructuredTool | Tool):
        return tool.coroutine is None
    return all(getattr(type(tool), name) is getattr(BaseTool, name) for name in ("_arun", "arun", "ainvoke"))


def _addressed(output: Any, id: str) -> Any:
    """A reply that answers this call. The tool node refuses one with a made-up id, or with none."""
    parts = output if isinstance(output, list) else [output]
    if not all(isinstance(part, ToolMessage | Command) for part in parts):
        return output
    messages = [message for part in parts for message in _messages(part)]
    replies = [each for each in messages if isinstance(each, ToolMessage)]
    if any(each.tool_call_id == id for each in replies) or any(getattr(p, "graph", None) for p in parts):
        return output
    if replies:
        reply = replies[-1].model_copy(update={"tool_call_id": id})
    else:
        reply = ToolMessage(messages[-1].content if messages else "", tool_call_id=id)
    if isinstance(output, ToolMessage):
        return reply
    return [*(part for part in parts if isinstance(part, Command)), reply]


def _messages(part: ToolMessage | Command[Any]) -> list[Any]:
    if isinstance(part, ToolMessage):
        return [part]
    update = part.update
    found = update.get("messages") if isinstance(update, dict) else getattr(update, "messages", None)
    return convert_to_messages(found if isinstance(found, list) else [found] if found else [])
