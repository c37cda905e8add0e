"""How a user's tool becomes a `Tool`: from its parameters, its handler and its options.

A function, a JSON Schema and a LangChain tool differ only in their `Parameters`. What an option means is
decided here, so it means the same on every host.
"""

import dataclasses
import functools
import inspect
from collections.abc import Awaitable, Callable
from typing import Any

from forkpoint.checks import check_number
from forkpoint.errors import UsageError
from forkpoint.tools.signatures import Schema
from forkpoint.tools.tool import Attempt, Tool

OPTIONS = "__forkpoint_tool__"
"""The attribute in which `@tool` keeps a function's options."""

_MAX_LAYERS = 50
_KINDS = (
    ("read_only", bool, "True or False"),
    ("external", bool, "True or False"),
    ("description", str, "text"),
    ("schema", dict, "a JSON Schema, as a dict"),
    ("returns", dict, "a JSON Schema, as a dict"),
)
_MAX_WAIT_SECONDS = 10**9


@dataclasses.dataclass(frozen=True, kw_only=True)
class Options:
    """The arguments of `@tool`. None is an option that was not given."""

    name: str | None = None
    approval: bool | Callable[..., bool] = False
    approval_timeout: float | None = None
    once: bool | None = None
    timeout: float | None = None
    read_only: bool | None = None
    revert: Callable[..., Any] | None = None
    stand_in: Callable[..., Any] | None = None
    external: bool | None = None
    description: str | None = None
    schema: Schema | None = None
    returns: Schema | None = None

    def __post_init__(self) -> None:
        approval = self.approval
        if not isinstance(approval, bool) and (not callable(approval) or is_async(approval)):
            raise UsageError(
                f"approval is True, False or a sync function of the arguments, not {approval!r}."
            )
        if self.timeout is not None:
            check_number("timeout", self.timeout, 0.001, whole=False)
        if self.approval_timeout is not None:
            check_number("approval_timeout", self.approval_timeout, 0.001, _MAX_WAIT_SECONDS, whole=False)
        for option, kind, wanted in _KINDS:
            if not isinstance(given := getattr(self, option), kind | None):
                raise UsageError(f"{option} is {wanted}, not {given!r:.80}.")
        if self.external and self.timeout is not None:
            raise UsageError(
                "An external call waits for as long as it takes, so it cannot have a timeout. "
                "To give up on one, reject it."
            )
        for option, function in (("revert", self.revert), ("stand_in", self.stand_in)):
            if function is not None and not callable(function):
                raise UsageError(f"{option} is a function, not {function!r:.80}.")
            if function is not None and self.read_only:
                raise UsageError(
                    f"A read-only tool has no effect, so it cannot have a {option}. "
                    f"Remove read_only if the tool changes anything, and otherwise remove {option}."
                )
        if self.revert is not None and not takes(self.revert, 2):
            raise UsageError(
                "revert must take two arguments: a dict of the call's arguments, and its result."
            )

    def over(self, earlier: "Options") -> "Options":
        """These options, and the earlier ones that they do not replace. A need for approval always stays."""
        given = {name: value for name, value in vars(self).items() if value is not None}
        given |= {"name": self.name or earlier.name, "approval": self.approval or earlier.approval}
        return dataclasses.replace(earlier, **given)


class Parameters:
    """How one kind of tool describes, checks and types its arguments."""

    def schemas(self) -> tuple[Schema, Schema | None]:
        raise NotImplementedError

    def own_names(self, args: dict[str, Any]) -> dict[str, Any]:
        """See `Tool.own_names`."""
        raise NotImplementedError

    def check(self, args: dict[str, Any]) -> dict[str, Any]:
        """From what `own_names` returned to what the handler takes. Raises BadArguments."""
        raise NotImplementedError

    def known(self) -> set[str]:
        """The names that a predicate or a stand-in can ask for."""
        raise NotImplementedError

    def defaults(self) -> dict[str, Any]:
        return {}

    def typed(self, checked: dict[str, Any]) -> dict[str, Any]:
        """The arguments as the tool's own code sees them, with its defaults."""
        return self.defaults() | checked

    def typed_result(self, value: Any) -> Any:
        """A recorded result as the tool's own code returned it, as far as that can be told."""
        return value


@dataclasses.dataclass(frozen=True)
class Revert:
    """A `Tool.revert` that is made from a user's function. A host that runs those elsewhere replaces it."""

    function: Callable[..., Any]
    parameters: Parameters

    async def __call__(self, args: dict[str, Any], result: Any, attempt: Attempt) -> Any:
        parameters = self.parameters
        typed = (
            parameters.typed(parameters.check(parameters.own_names(args))),
            parameters.typed_result(result),
        )
        return await _run(functools.partial(self.function, *typed), is_async(self.function), attempt)


def make_tool(
    name: str,
    description: str,
    parameters: Parameters,
    handler: Callable[[dict[str, Any], Attempt], Awaitable[Any]],
    options: Options,
) -> Tool:
    """`name` is the tool's unless the options give another."""
    name = options.name or name
    own_names, check = parameters.own_names, parameters.check

    def validate(args: dict[str, Any]) -> dict[str, Any]:
        return check(own_names(args))

    approval: bool | Callable[[Any], bool] = bool(options.approval)
    if callable(options.approval):
        approval = _by_name(options.approval, parameters, f"approval predicate of {name}")

    stand_in = None
    if options.stand_in:
        pretend = _by_name(options.stand_in, parameters, f"stand-in of {name}")

        async def stand_in(checked: dict[str, Any], attempt: Attempt) -> Any:
            return await _run(functools.partial(pretend, checked), is_async(options.stand_in), attempt)

    def schemas() -> tuple[Schema, Schema | None]:
        return parameters.schemas()[0], options.returns

    return Tool(
        name=name,
        invoke=handler,
        validate=validate,
        own_names=own_names,
        description=description if options.description is None else options.description,
        schemas=parameters.schemas if options.returns is None else schemas,
        approval=approval,
        approval_timeout=options.approval_timeout,
        once=bool(approval and not options.read_only) if options.once is None else options.once,
        timeout=options.timeout,
        read_only=bool(options.read_only),
        external=bool(options.external),
        revert=Revert(options.revert, parameters) if options.revert else None,
        stand_in=stand_in,
    )


def options_of(function: object) -> Options:
    """What `@tool` says of a function, however that has been wrapped since."""
    found = (getattr(layer, OPTIONS, None) for layer in layers(function))
    return next((options for options in found if isinstance(options, Options)), Options())


def layers(function: Any) -> list[Any]:
    """A callable and what it calls in turn, through partials, decorators and `__call__`."""
    found = [function]
    while len(found) < _MAX_LAYERS and callable(outer := found[-1]):
        if isinstance(outer, functools.partial):
            found.append(outer.func)
        elif hasattr(outer, "__wrapped__"):
            found.append(outer.__wrapped__)
        elif inspect.isfunction(method := type(outer).__call__) and not inspect.isclass(outer):
            found.append(method)
        else:
            break
    return found


def is_async(function: Any) -> bool:
    return inspect.iscoroutinefunction(function) or inspect.iscoroutinefunction(type(function).__call__)


async def _run(call: Callable[[], Any], is_async: bool, attempt: Attempt) -> Any:
    result = call() if is_async else await attempt.world.call_blocking(call)
    return await result if inspect.isawaitable(result) else result


def _by_name(function: Callable[..., Any], parameters: Parameters, what: str) -> Callable[[Any], Any]:
    """Calls a function with those of a tool's arguments that it names, or else with one dict of them all."""
    every = [p for p in inspect.signature(function).parameters.values() if p.kind is not p.VAR_POSITIONAL]
    takes_any = any(p.kind is p.VAR_KEYWORD for p in every)
    known = parameters.known()
    wanted = [p for p in every if p.kind is not p.VAR_KEYWORD and (p.name in known or p.default is p.empty)]
    unknown = sorted(p.name for p in wanted if p.name not in known)
    if not takes_any and (unknown or (not wanted and inspect.signature(function).parameters)):
        if len(wanted) > 1:
            raise UsageError(f"The {what} takes {', '.join(unknown)}, which the tool does not.")
        return lambda checked: function(parameters.typed(checked))

    def call(checked: dict[str, Any]) -> Any:
        typed = parameters.typed(checked)
        named = {p.name: typed[p.name] for p in wanted if p.name in typed}
        named = typed | named if takes_any else named
        positional = [named.pop(p.name) for p in wanted if p.kind is p.POSITIONAL_ONLY and p.name in named]
        return function(*positional, **named)

    return call


def takes(function: Callable[..., Any], count: int) -> bool:
    """Whether it can be called with this many positional arguments."""
    try:
        inspect.signature(function).bind(*[None] * count)
    except TypeError:
        return False
    except ValueError:  # a built-in with no signature to read
        return True
    return True
