"""A LangChain tool as scripts see it: its schemas, and a twin that shows us its raw result."""

import asyncio
import contextlib
import contextvars
import copy
import functools
import inspect
import typing
from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

from langchain_core.messages import ToolMessage
from langchain_core.runnables import RunnableConfig
from langchain_core.tools import BaseTool, StructuredTool, Tool
from langchain_core.utils.pydantic import model_json_schema
from langgraph.prebuilt.tool_node import msg_content_output
from pydantic import PydanticUserError, TypeAdapter, ValidationError

from forkpoint.tools.signatures import Schema
from forkpoint.tools.tool import Surroundings, schema_validator

NOTHING: Any = object()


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

    @functools.cached_property
    def arguments(self) -> Schema:
        if isinstance(self.tool, Tool) and self.tool.args_schema is None:  # it takes one string
            return {"type": "object", "properties": self.tool.args, "required": list(self.tool.args)}
        schema = self.tool.tool_call_schema
        try:
            return schema if isinstance(schema, dict) else model_json_schema(schema)
        except PydanticUserError:
            return {"type": "object"}

    @functools.cached_property
    def returns(self) -> Schema | None:
        tool = self.tool
        function = getattr(tool, "coroutine", None) or getattr(tool, "func", None) or tool._run
        try:
            returned = typing.get_type_hints(function).get("return", Any)
            if tool.response_format == "content_and_artifact":
                returned = typing.get_args(returned)[0]
            if any(_is_envelope(each) for each in (returned, *typing.get_args(returned))):
                return {"type": "string"}
            return TypeAdapter(returned).json_schema(mode="serialization") or None
        except (PydanticUserError, NameError, TypeError, IndexError):
            return None

    @functools.cached_property
    def validate(self) -> Callable[[dict[str, Any]], Any]:
        """LangChain checks arguments against a model itself, but not against a JSON schema."""
        schema = self.tool.args_schema
        return schema_validator(schema) if isinstance(schema, dict) else lambda args: args

    @functools.cached_property
    def twin(self) -> BaseTool:
        """The tool, reporting to `observed`.

        The tool node would give it the script's config rather than the call's, and hands back only text.
        """
        tool = _bare(self.tool)
        twin = copy.copy(tool)
        plain = isinstance(tool, StructuredTool | Tool)
        only_async = plain and getattr(tool, "func", None) is None
        only_sync = getattr(tool, "coroutine", None) is None if plain else _inherits_async(tool)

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
                return _noted(seen, type(tool).invoke(twin, input, seen.config, **kwargs))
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
                return _noted(seen, await type(tool).ainvoke(twin, input, seen.config, **kwargs))
            except ValidationError as error:
                seen.invalid = None if seen.entered else error
                raise

        vars(twin).update(_run=run, _arun=arun, invoke=invoke, ainvoke=ainvoke)
        return twin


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


def _noted(seen: Observed, output: Any) -> Any:
    # A copy, since middleware may redact a block in place.
    is_message = isinstance(output, ToolMessage)
    seen.content = copy.deepcopy(msg_content_output(output.content)) if is_message else NOTHING
    return output


def _inherits_async(tool: BaseTool) -> bool:
    return all(getattr(type(tool), name) is getattr(BaseTool, name) for name in ("_arun", "arun", "ainvoke"))


def _is_envelope(annotation: Any) -> bool:
    """A `Command` or a message, of which a script gets the text."""
    return getattr(annotation, "__name__", "") in ("Command", "ToolMessage")
