"""Python functions as tools: the `@tool` decorator, and validation from annotations."""

import dataclasses
import functools
import inspect
import itertools
import sys
from collections.abc import AsyncIterator, Awaitable, Callable, Iterator
from typing import Annotated, Any, NotRequired, TypeVar, cast, overload

from forkpoint.errors import UsageError
from forkpoint.tools.annotations import checkable
from forkpoint.tools.described import schema_tool
from forkpoint.tools.models import (
    accepted_schema,
    describe_problems,
    restored,
    returned_schema,
    shown_schema,
    with_defaults,
)
from forkpoint.tools.names import Names
from forkpoint.tools.options import (
    OPTIONS,
    Options,
    Parameters,
    is_async,
    layers,
    make_tool,
    options_of,
    takes,
)
from forkpoint.tools.schemas import tidy
from forkpoint.tools.signatures import Schema
from forkpoint.tools.tool import Attempt, BadArguments, CallFailed, Tool
from forkpoint.tools.toolbox import camel_case

F = TypeVar("F", bound=Callable[..., Any])

_EMPTY = inspect.Parameter.empty
_MAX_ITEMS = 1_000_000


@overload
def tool(function: F, /) -> F: ...
@overload
def tool(
    *,
    name: str | None = None,
    approval: bool | Callable[..., bool] = False,
    approval_timeout: float | None = None,
    once: bool | None = None,
    timeout: float | None = None,
    read_only: bool | None = None,
    revert: Callable[[dict[str, Any], Any], object] | None = None,
    stand_in: Callable[..., object] | None = None,
    external: bool | None = None,
    description: str | None = None,
    schema: Schema | None = None,
    returns: Schema | None = None,
) -> Callable[[F], F]: ...
def tool(
    function: F | None = None,
    /,
    *,
    name: str | None = None,
    approval: bool | Callable[..., bool] = False,
    approval_timeout: float | None = None,
    once: bool | None = None,
    timeout: float | None = None,
    read_only: bool | None = None,
    revert: Callable[[dict[str, Any], Any], object] | None = None,
    stand_in: Callable[..., object] | None = None,
    external: bool | None = None,
    description: str | None = None,
    schema: Schema | None = None,
    returns: Schema | None = None,
) -> F | Callable[[F], F]:
    """Sets a tool's options. The function can still be called as before.

    On a function that has options already, those that are not given stay, and so does its approval.

    Args:
        name: The tool's name, if not the function's.
        approval: Whether a call waits for a person. A predicate takes the validated arguments that it
            names, as in `lambda amount: amount > 100`, or else one dict of them all.
        approval_timeout: Seconds after which a call that still waits for approval is rejected.
        once: Never retry a call that was running at a crash without asking. By default, true for a tool
            that has `approval` and is not `read_only`.
        timeout: Seconds after which a call fails. A sync function cannot be stopped, and runs on.
        read_only: The tool has no effect, so it is free to run in a preview, in a staged branch, or again.
        revert: Takes a call back. It gets a dict of the call's arguments and the call's result, both with
            the types that the tool declares. It may be async.
        stand_in: Gives the result that a preview goes on with, without the effect. It takes the tool's
            arguments, as a predicate does. It may be async.
        external: The application makes the call, and the function never runs. The call is pending until it
            is given a result or rejected.
        description: What the model is told, if not the docstring.
        schema: A JSON Schema of the arguments, in place of annotations. The function then takes one dict.
        returns: A JSON Schema of the result, in place of an annotation.
    """
    given = Options(
        name=name,
        approval=approval,
        approval_timeout=approval_timeout,
        once=once,
        timeout=timeout,
        read_only=read_only,
        revert=revert,
        stand_in=stand_in,
        external=external,
        description=description,
        schema=schema,
        returns=returns,
    )

    def decorate(target: F) -> F:
        if not callable(target):
            raise UsageError(
                f"@tool goes on a function, not {target!r}. To name a tool, use @tool(name=...)."
            )

        # A wrapper, because one function may be several tools and a bound method takes no attributes.
        def plain(*args: Any, **kwargs: Any) -> Any:
            return target(*args, **kwargs)

        async def awaiting(*args: Any, **kwargs: Any) -> Any:
            return await target(*args, **kwargs)

        wrapper = functools.wraps(target)(awaiting if is_async(target) else plain)
        if not hasattr(target, "__name__"):  # a partial, or an object
            wrapper.__name__, wrapper.__doc__ = _name_of(target) or "<lambda>", _unwrap(target).__doc__
        setattr(wrapper, OPTIONS, given.over(options_of(target)))
        return cast(F, wrapper)

    return decorate if function is None else decorate(function)


def is_decorated(function: object) -> bool:
    return hasattr(function, OPTIONS)


def as_tool(function: Tool | Callable[..., Any]) -> Tool:
    if isinstance(function, Tool):
        return function
    if hasattr(function, "args_schema") and not callable(function):
        raise UsageError(
            f"{getattr(function, 'name', 'This')} is a LangChain tool. Pass a plain function, with "
            "forkpoint's @tool if it needs options, or give it to an agent: see forkpoint.langchain."
        )
    if not callable(function):
        raise UsageError(f"A tool is a function, not {function!r:.80}.")
    options = options_of(function)
    name = options.name or _name_of(function)
    if not name:
        raise UsageError(f"{function!r:.80} has no name. Give it one with tool(name=...)(function).")
    description, awaits = inspect.getdoc(_unwrap(function)) or "", is_async(function)

    if options.schema is not None:
        if not takes(function, 1):
            raise UsageError(
                f"The tool {name} has a schema, so its function must take one dict of arguments."
            )

        def handle(arguments: dict[str, Any], attempt: Attempt) -> Awaitable[Any]:
            return function(arguments) if awaits else _call_sync(attempt, function, arguments)

        made = schema_tool(name, options.schema, handle, description=description, options=options)
        return dataclasses.replace(made, source=function)

    parameters = _Parameters(name, function)

    async def invoke(arguments: dict[str, Any], attempt: Attempt) -> Any:
        positional = parameters.take_positional(arguments) if parameters.positional else ()
        if awaits:
            return await function(*positional, **arguments)
        return await _call_sync(attempt, function, *positional, **arguments)

    made = make_tool(name, description, parameters, invoke, options)
    return dataclasses.replace(made, source=function, validate_as_0_1=parameters.validate_as_0_1)


async def _call_sync(attempt: Attempt, function: Callable[..., Any], /, *args: Any, **kwargs: Any) -> Any:
    result = await attempt.world.call_blocking(_call_and_drain, function, *args, **kwargs)
    if isinstance(result, AsyncIterator):
        return await _drain(result)
    return await result if inspect.isawaitable(result) else result


class _Parameters(Parameters):
    def __init__(self, name: str, function: Callable[..., Any]) -> None:
        try:
            self._signature = inspect.signature(function)
        except (TypeError, ValueError) as error:
            raise UsageError(f"The tool {name} has no signature to read. Wrap it in a function.") from error
        every = self._signature.parameters.values()
        wrapped = layers(function)
        fixed: dict[str, Any] = {}
        for layer in wrapped:
            fixed = layer.keywords | fixed if isinstance(layer, functools.partial) else fixed
        self._named = {
            p.name: p
            for p in every
            if p.kind not in (p.VAR_POSITIONAL, p.VAR_KEYWORD) and p.name not in fixed
        }
        self._fixed = fixed
        self._takes_any = any(p.kind is p.VAR_KEYWORD for p in every)
        self.positional = [p for p in every if p.kind is p.POSITIONAL_ONLY]
        module = sys.modules.get(getattr(wrapped[-1], "__module__", None) or "")
        self._namespace = getattr(wrapped[-1], "__globals__", None) or getattr(module, "__dict__", {})

    def own_names(self, args: dict[str, Any]) -> dict[str, Any]:
        for name, value in args.items():
            if name not in self._named or type(value) in (dict, list):
                return self._names.convert(args)
        return args  # as for most calls, which thus never need a schema

    def validate_as_0_1(self, args: dict[str, Any]) -> dict[str, Any]:
        own = {camel_case(name): name for name in self._named if camel_case(name) not in self._named}
        return self.check({key if own.get(key, key) in args else own[key]: v for key, v in args.items()})

    def check(self, args: dict[str, Any]) -> dict[str, Any]:
        if self._fixed and (taken := self._fixed.keys() & args):
            raise BadArguments(f"{min(taken)}: no such argument")
        validator = self._adapter.validator
        try:
            validated: dict[str, Any] = validator.validate_python(args)
        except ValueError as error:
            raise BadArguments(describe_invalid(error)) from None
        return validated

    def take_positional(self, arguments: dict[str, Any]) -> list[Any]:
        return [arguments.pop(parameter.name, parameter.default) for parameter in self.positional]

    def known(self) -> set[str]:
        return self._named.keys() | self._fixed.keys()

    def defaults(self) -> dict[str, Any]:
        return {name: p.default for name, p in self._named.items() if p.default is not _EMPTY} | self._fixed

    def typed_result(self, value: Any) -> Any:
        return restored(checkable(self._signature.return_annotation, self._namespace), value)

    def schemas(self) -> tuple[Schema, Schema | None]:
        # A type that has no schema only makes the signature less exact.
        try:
            arguments = shown_schema(self._adapter)
        except Exception:
            arguments = {"type": "object", "properties": {name: {} for name in self._named}}
        returns = returned_schema(checkable(self._signature.return_annotation, self._namespace))
        return with_defaults(arguments, self.defaults()), returns

    @functools.cached_property
    def _names(self) -> Names:
        # The adapter's leave to take any keyword would pass down to dataclasses and TypedDicts.
        adapter = self._new_adapter(takes_any=False) if self._takes_any else self._adapter
        try:
            schema = accepted_schema(adapter)
        except Exception:  # from a type's own `__get_pydantic_json_schema__`
            schema = {"properties": dict.fromkeys(self._named, True)}
        return Names(tidy(schema | {"additionalProperties": self._takes_any}))

    @functools.cached_property
    def _adapter(self) -> Any:
        # Built on first use: importing pydantic takes longer than running a script.
        return self._new_adapter(takes_any=self._takes_any)

    def _new_adapter(self, *, takes_any: bool) -> Any:
        from pydantic import ConfigDict, TypeAdapter, with_config
        from pydantic.fields import FieldInfo
        from typing_extensions import TypedDict

        fields: dict[str, Any] = {}
        for name, parameter in self._named.items():
            fields[name] = checkable(parameter.annotation, self._namespace)
            if isinstance(parameter.default, FieldInfo):
                fields[name] = Annotated[fields[name], parameter.default]
            elif parameter.default is not _EMPTY:
                fields[name] = NotRequired[fields[name]]
        config = ConfigDict(extra="allow" if takes_any else "forbid", arbitrary_types_allowed=True)
        return TypeAdapter(with_config(config)(cast(Any, TypedDict)("Arguments", fields)))


def describe_invalid(error: ValueError) -> str:
    """A pydantic ValidationError in one line that names the fields."""
    problems = error.errors() if hasattr(error, "errors") else [{"loc": (), "type": "", "msg": str(error)}]
    return describe_problems(problems)


def _call_and_drain(function: Callable[..., Any], /, *args: Any, **kwargs: Any) -> Any:
    result = function(*args, **kwargs)
    if not isinstance(result, Iterator) or inspect.isawaitable(result):
        return result
    return _bounded(list(itertools.islice(result, _MAX_ITEMS + 1)))


async def _drain(iterator: AsyncIterator[Any]) -> list[Any]:
    items = []
    async for item in iterator:
        items.append(item)
        _bounded(items)
    return items


def _bounded(items: list[Any]) -> list[Any]:
    if len(items) > _MAX_ITEMS:
        raise CallFailed(f"The tool yielded more than {_MAX_ITEMS:,} items.")
    return items


def _unwrap(function: Callable[..., Any]) -> Callable[..., Any]:
    while isinstance(function, functools.partial):
        function = function.func
    return function


def _name_of(function: Callable[..., Any]) -> str | None:
    name = getattr(_unwrap(function), "__name__", None)
    return None if name == "<lambda>" else name
