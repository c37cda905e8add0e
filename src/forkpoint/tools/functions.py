"""Python functions as tools: the `@tool` decorator, and validation from annotations."""

import functools
import inspect
import itertools
import sys
from collections.abc import AsyncIterator, Callable, Iterator
from dataclasses import dataclass
from typing import Annotated, Any, NotRequired, TypeVar, cast, overload

from forkpoint.checks import check_number
from forkpoint.errors import UsageError
from forkpoint.tools.annotations import checkable
from forkpoint.tools.signatures import Schema
from forkpoint.tools.tool import Attempt, BadArguments, CallFailed, Tool, field_path
from forkpoint.tools.toolbox import camel_case

F = TypeVar("F", bound=Callable[..., Any])

_OPTIONS = "__forkpoint_tool__"
_EMPTY = inspect.Parameter.empty
_MAX_ITEMS = 1_000_000
_MAX_LAYERS = 50


@dataclass(frozen=True)
class _Options:
    name: str | None = None
    approval: bool | Callable[..., bool] = False
    once: bool | None = None
    timeout: float | None = None


@overload
def tool(function: F, /) -> F: ...
@overload
def tool(
    *,
    name: str | None = None,
    approval: bool | Callable[..., bool] = False,
    once: bool | None = None,
    timeout: float | None = None,
) -> Callable[[F], F]: ...
def tool(
    function: F | None = None,
    /,
    *,
    name: str | None = None,
    approval: bool | Callable[..., bool] = False,
    once: bool | None = None,
    timeout: float | None = None,
) -> F | Callable[[F], F]:
    """Sets a tool's options. The function can still be called as before.

    On a function that has options already, those that are not given stay, and so does its approval.

    Args:
        name: The tool's name, if not the function's.
        approval: Whether a call waits for a person. A predicate takes the validated arguments that it
            names, as in `lambda amount: amount > 100`, or else one dict of them all.
        once: Never retry a call that was running at a crash without asking. By default, true for a tool
            that has `approval`.
        timeout: Seconds after which a call fails. A sync function cannot be stopped, and runs on.
    """
    if not isinstance(approval, bool) and (not callable(approval) or inspect.iscoroutinefunction(approval)):
        raise UsageError(f"approval is True, False or a sync function of the arguments, not {approval!r}.")
    if timeout is not None:
        check_number("timeout", timeout, 0.001, whole=False)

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

        wrapper = functools.wraps(target)(awaiting if _is_async(target) else plain)
        if not hasattr(target, "__name__"):  # a partial, or an object
            wrapper.__name__, wrapper.__doc__ = _name_of(target) or "<lambda>", _unwrap(target).__doc__
        earlier = _options_of(target)
        options = _Options(
            name or earlier.name,
            approval or earlier.approval,
            earlier.once if once is None else once,
            timeout or earlier.timeout,
        )
        setattr(wrapper, _OPTIONS, options)
        return cast(F, wrapper)

    return decorate if function is None else decorate(function)


def is_decorated(function: object) -> bool:
    return hasattr(function, _OPTIONS)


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
    options = _options_of(function)
    name = options.name or _name_of(function)
    if not name:
        raise UsageError(f"{function!r:.80} has no name. Give it one with tool(name=...)(function).")
    parameters = _Parameters(name, function)
    is_async = _is_async(function)

    async def invoke(arguments: dict[str, Any], attempt: Attempt) -> Any:
        positional = parameters.take_positional(arguments) if parameters.positional else ()
        if is_async:
            return await function(*positional, **arguments)
        result = await attempt.world.call_blocking(_call_and_drain, function, *positional, **arguments)
        if isinstance(result, AsyncIterator):
            return await _drain(result)
        return await result if inspect.isawaitable(result) else result

    return Tool(
        name=name,
        invoke=invoke,
        validate=parameters.validate,
        description=inspect.getdoc(_unwrap(function)) or "",
        schemas=parameters.schemas,
        approval=options.approval
        if isinstance(options.approval, bool)
        else parameters.bind(options.approval),
        once=options.approval is not False if options.once is None else options.once,
        timeout=options.timeout,
        source=function,
    )


class _Parameters:
    def __init__(self, name: str, function: Callable[..., Any]) -> None:
        self._name = name
        try:
            self._signature = inspect.signature(function)
        except (TypeError, ValueError) as error:
            raise UsageError(f"The tool {name} has no signature to read. Wrap it in a function.") from error
        every = self._signature.parameters.values()
        layers = _layers(function)
        fixed: dict[str, Any] = {}
        for layer in layers:
            fixed = layer.keywords | fixed if isinstance(layer, functools.partial) else fixed
        self._named = {
            p.name: p
            for p in every
            if p.kind not in (p.VAR_POSITIONAL, p.VAR_KEYWORD) and p.name not in fixed
        }
        self._fixed = fixed
        self._takes_any = any(p.kind is p.VAR_KEYWORD for p in every)
        self._from_camel = {camel_case(own): own for own in self._named if camel_case(own) not in self._named}
        self.positional = [p for p in every if p.kind is p.POSITIONAL_ONLY]
        module = sys.modules.get(getattr(layers[-1], "__module__", None) or "")
        self._namespace = getattr(layers[-1], "__globals__", None) or getattr(module, "__dict__", {})

    def validate(self, args: dict[str, Any]) -> dict[str, Any]:
        if self._from_camel:
            args = {
                key if (own := self._from_camel.get(key, key)) in args else own: v for key, v in args.items()
            }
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

    def bind(self, predicate: Callable[..., bool]) -> Callable[[dict[str, Any]], bool]:
        defaults = {name: p.default for name, p in self._named.items() if p.default is not _EMPTY}
        defaults |= self._fixed
        known = self._named.keys() | self._fixed.keys()
        every = inspect.signature(predicate).parameters.values()
        if any(p.kind is p.VAR_KEYWORD for p in every):
            return lambda arguments: predicate(**defaults | arguments)
        wanted = {p.name for p in every if p.name in known or p.default is _EMPTY}
        if wanted <= known and (wanted or not every):
            return lambda arguments: predicate(**{name: (defaults | arguments)[name] for name in wanted})
        if len(wanted) <= 1:
            return lambda arguments: predicate(defaults | arguments)
        unknown = ", ".join(sorted(wanted - known))
        raise UsageError(f"The approval predicate of {self._name} takes {unknown}, which the tool does not.")

    def schemas(self) -> tuple[Schema, Schema | None]:
        from pydantic import TypeAdapter

        # A type that has no schema only makes the signature less exact.
        try:
            arguments = self._adapter.json_schema()
        except Exception:
            arguments = {"type": "object", "properties": {name: {} for name in self._named}}
        try:
            returned = checkable(self._signature.return_annotation, self._namespace)
            returns = TypeAdapter(returned).json_schema(mode="serialization")
        except Exception:
            returns = None
        return arguments, returns or None

    @functools.cached_property
    def _adapter(self) -> Any:
        # Built on first use: importing pydantic takes longer than running a script.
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
        config = ConfigDict(extra="allow" if self._takes_any else "forbid", arbitrary_types_allowed=True)
        return TypeAdapter(with_config(config)(cast(Any, TypedDict)("Arguments", fields)))


def describe_invalid(error: ValueError) -> str:
    """A pydantic ValidationError in one line that names the fields."""
    problems = error.errors() if hasattr(error, "errors") else [{"loc": (), "type": "", "msg": str(error)}]
    return "; ".join(
        f"{field_path(problem['loc']):.100}: "
        f"{'no such argument' if problem['type'] == 'extra_forbidden' else problem['msg']}"
        for problem in problems[:5]
    )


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


def _layers(function: Any) -> list[Any]:
    """A callable and what it calls in turn, through partials, decorators and `__call__`."""
    layers = [function]
    while len(layers) < _MAX_LAYERS:
        if isinstance(outer := layers[-1], functools.partial):
            layers.append(outer.func)
        elif hasattr(outer, "__wrapped__"):
            layers.append(outer.__wrapped__)
        elif inspect.isfunction(method := type(outer).__call__) and not inspect.isclass(outer):
            layers.append(method)
        else:
            break
    return layers


def _options_of(function: Callable[..., Any]) -> _Options:
    """However a tool has been wrapped, it must keep its need for approval."""
    found = (getattr(layer, _OPTIONS, None) for layer in _layers(function))
    return next((options for options in found if isinstance(options, _Options)), _Options())


def _unwrap(function: Callable[..., Any]) -> Callable[..., Any]:
    while isinstance(function, functools.partial):
        function = function.func
    return function


def _name_of(function: Callable[..., Any]) -> str | None:
    name = getattr(_unwrap(function), "__name__", None)
    return None if name == "<lambda>" else name


def _is_async(function: Callable[..., Any]) -> bool:
    return inspect.iscoroutinefunction(function) or inspect.iscoroutinefunction(type(function).__call__)
