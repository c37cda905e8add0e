"""Python functions as tools: the `@tool` decorator, and validation from annotations."""

import functools
import inspect
import typing
from collections.abc import Callable
from dataclasses import dataclass
from typing import Annotated, Any, NotRequired, TypeVar, cast, overload

from forkpoint.driver.limits import check_number
from forkpoint.driver.signatures import Schema
from forkpoint.driver.toolbox import camel_case
from forkpoint.driver.tools import Attempt, BadArguments, Tool, field_path
from forkpoint.errors import UsageError

F = TypeVar("F", bound=Callable[..., Any])

_OPTIONS = "__forkpoint_tool__"
_EMPTY = inspect.Parameter.empty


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
        setattr(wrapper, _OPTIONS, _Options(name or _name_of(target), approval, once, timeout))
        return cast(F, wrapper)

    return decorate if function is None else decorate(function)


def is_decorated(function: object) -> bool:
    return hasattr(function, _OPTIONS)


def as_tool(function: Tool | Callable[..., Any]) -> Tool:
    if isinstance(function, Tool):
        return function
    if not callable(function):
        raise UsageError(f"A tool is a function, not {function!r:.80}.")
    # A partial of a decorated function must keep its need for approval.
    options = getattr(function, _OPTIONS, None) or getattr(_unwrap(function), _OPTIONS, None) or _Options()
    name = options.name or _name_of(function)
    if not name:
        raise UsageError(f"{function!r:.80} has no name. Give it one with tool(name=...)(function).")
    parameters = _Parameters(name, function)
    is_async = _is_async(function)

    async def invoke(arguments: dict[str, Any], attempt: Attempt) -> Any:
        positional = parameters.take_positional(arguments) if parameters.positional else ()
        if is_async:
            return await function(*positional, **arguments)
        result = await attempt.world.call_blocking(function, *positional, **arguments)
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
        fixed = function.keywords if isinstance(function, functools.partial) else {}
        self._named = {
            p.name: p
            for p in every
            if p.kind not in (p.VAR_POSITIONAL, p.VAR_KEYWORD) and p.name not in fixed
        }
        self._fixed = frozenset(fixed)
        self._takes_any = any(p.kind is p.VAR_KEYWORD for p in every)
        self._from_camel = {camel_case(own): own for own in self._named if camel_case(own) not in self._named}
        self.positional = [p for p in every if p.kind is p.POSITIONAL_ONLY]
        self._namespace = getattr(inspect.unwrap(_unwrap(function)), "__globals__", {})

    def validate(self, args: dict[str, Any]) -> dict[str, Any]:
        if self._from_camel:
            args = {
                key if (own := self._from_camel.get(key, key)) in args else own: v for key, v in args.items()
            }
        if self._fixed and not self._fixed.isdisjoint(args):
            raise BadArguments(f"{min(self._fixed.intersection(args))}: no such argument")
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
        wanted = inspect.signature(predicate).parameters
        if any(p.kind is p.VAR_KEYWORD for p in wanted.values()):
            return lambda arguments: predicate(**defaults | arguments)
        if wanted.keys() <= self._named.keys():
            return lambda arguments: predicate(**{name: (defaults | arguments)[name] for name in wanted})
        if len(wanted) == 1:
            return lambda arguments: predicate(defaults | arguments)
        unknown = ", ".join(sorted(wanted.keys() - self._named.keys()))
        raise UsageError(f"The approval predicate of {self._name} takes {unknown}, which the tool does not.")

    def schemas(self) -> tuple[Schema, Schema | None]:
        from pydantic import PydanticUserError, TypeAdapter

        try:
            arguments = self._adapter.json_schema()
        except PydanticUserError:
            arguments = {"type": "object", "properties": {name: {} for name in self._named}}
        try:
            returns = TypeAdapter(self._resolve(self._signature.return_annotation)).json_schema(
                mode="serialization"
            )
        except PydanticUserError:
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
            fields[name] = self._resolve(parameter.annotation)
            if isinstance(parameter.default, FieldInfo):
                fields[name] = Annotated[fields[name], parameter.default]
            elif parameter.default is not _EMPTY:
                fields[name] = NotRequired[fields[name]]
        config = ConfigDict(extra="allow" if self._takes_any else "forbid", arbitrary_types_allowed=True)
        return TypeAdapter(with_config(config)(cast(Any, TypedDict)("Arguments", fields)))

    def _resolve(self, annotation: Any) -> Any:
        if annotation is _EMPTY:
            return Any
        holder = type("Holder", (), {"__annotations__": {"value": annotation}})
        try:
            return typing.get_type_hints(holder, self._namespace, self._namespace, include_extras=True)[
                "value"
            ]
        except NameError:
            return Any  # named only for a type checker


def describe_invalid(error: ValueError) -> str:
    """A pydantic ValidationError in one line that names the fields."""
    problems = error.errors() if hasattr(error, "errors") else [{"loc": (), "type": "", "msg": str(error)}]
    return "; ".join(
        f"{field_path(problem['loc']):.100}: "
        f"{'no such argument' if problem['type'] == 'extra_forbidden' else problem['msg']}"
        for problem in problems[:5]
    )


def _unwrap(function: Callable[..., Any]) -> Callable[..., Any]:
    while isinstance(function, functools.partial):
        function = function.func
    return function


def _name_of(function: Callable[..., Any]) -> str | None:
    name = getattr(_unwrap(function), "__name__", None)
    return None if name == "<lambda>" else name


def _is_async(function: Callable[..., Any]) -> bool:
    return inspect.iscoroutinefunction(function) or inspect.iscoroutinefunction(type(function).__call__)
