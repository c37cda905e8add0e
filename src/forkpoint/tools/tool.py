"""A tool as the driver sees it, and what a tool can know about the call that it serves."""

import contextvars
from collections.abc import Awaitable, Callable, Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any, Protocol

from forkpoint.errors import UsageError
from forkpoint.journal import Question
from forkpoint.languages.registry import DEFAULT
from forkpoint.tools.questions import Dialogue
from forkpoint.tools.signatures import Schema


@dataclass(frozen=True, kw_only=True)
class CurrentCall:
    """The call that a tool is serving."""

    id: str
    idempotency_key: str
    """The same on every attempt at this call, and different for every other call, in any run or branch."""
    labels: Mapping[str, str] = field(default_factory=dict, compare=False)
    """Of the run."""
    context: Any = field(default=None, repr=False, compare=False)
    """What was passed as `context=` by whoever is advancing the script. It is never stored."""
    in_branch: bool = field(default=False, compare=False)
    """Whether the run was forked from another."""

    @property
    def state(self) -> dict[str, Any]:
        """Stored with each question, and given back when the tool runs again. Empty at first."""
        return dialogue_of(self).state

    def ask(self, question: Any) -> Any:
        """Pauses the call until the question is answered. The tool then runs again, and this returns.

        Given a pending call of a nested run, it shows that call as pending here, and returns the decision
        as keyword arguments for that run's `resume`.
        """
        return dialogue_of(self).ask(question)


def with_dialogue(call: CurrentCall, dialogue: Dialogue | None) -> CurrentCall:
    vars(call)["_dialogue"] = dialogue  # it is no field, so that a tool can return its call as data
    return call


def dialogue_of(call: CurrentCall) -> Dialogue:
    dialogue: Dialogue | None = vars(call).get("_dialogue")
    if dialogue is None:
        raise UsageError(
            "This call cannot ask a question or have a nested run. Only a script's call to a function can: "
            "not a stand-in, a revert, an activity of your own, or a model's direct call in LangChain, "
            "which has LangGraph's interrupt()."
        )
    return dialogue


@dataclass(frozen=True, slots=True)
class Caller:
    """For whom a script is running. See `CurrentCall`."""

    labels: Mapping[str, str] = field(default_factory=dict)
    context: Any = field(default=None, repr=False)
    in_branch: bool = False
    run: tuple[str | None, str] | None = None
    """The location of its store and its name, if it has those."""

    def making(self, id: str, key: str, dialogue: Dialogue | None = None) -> CurrentCall:
        labels = dict(self.labels)  # a tool may change its own copy
        call = CurrentCall(
            id=id,
            idempotency_key=key,
            labels=labels,
            context=self.context,
            in_branch=self.in_branch,
        )
        vars(call)["_run"] = self.run  # for a run that is nested in this call
        return with_dialogue(call, dialogue)


class Surroundings(Protocol):
    """What a tool needs from the place where it is called: an ordinary process, or a workflow."""

    deterministic: bool

    def now(self) -> int: ...

    async def call_blocking(self, function: Callable[..., Any], /, *args: Any, **kwargs: Any) -> Any: ...


@dataclass(slots=True)
class Attempt:
    """One attempt at a call, as a host's `Tool.invoke` gets it."""

    id: int
    tool: str
    args: str
    owner: str
    world: Surroundings
    detail: str | None = None
    """From the call's own earlier `CallPaused`."""
    answer: str | None = None
    """What the host answered to that."""
    is_first: bool = True
    given_key: str | None = None
    """Its idempotency key, if that is an earlier call's."""
    is_approved: bool = False
    """A person has approved this very attempt, so a guard of the host's need not ask again."""
    language: str = DEFAULT
    """That of the script, for a message that shows how a call is written."""
    caller: Caller = field(default_factory=Caller)
    dialogue: Dialogue | None = None
    """None where the tool cannot ask."""

    @property
    def key(self) -> str:
        return self.given_key or f"{self.owner}-{self.id}"


serving: contextvars.ContextVar[Attempt | CurrentCall] = contextvars.ContextVar("forkpoint_call")


def current_call() -> CurrentCall:
    """Inside a tool: the call that it is serving, with its idempotency key, and whose run that is."""
    call = serving.get(None)
    if call is None:
        raise UsageError("current_call() works only inside a tool that a script has called.")
    return (
        call if isinstance(call, CurrentCall) else call.caller.making(str(call.id), call.key, call.dialogue)
    )


class BadArguments(Exception):
    """Raised by `Tool.validate`. The message names the fields."""


class CallFailed(Exception):
    """Raised by `Tool.invoke` to choose the name of the error that the script sees."""

    def __init__(
        self, message: str, name: str = "ToolError", *, unsure: bool = False, content: Sequence[Any] = ()
    ) -> None:
        """`unsure`: the call may have taken effect all the same, so a repair asks before trying again.

        `content`: JSON values that came with the message, such as a screenshot of what went wrong.
        """
        super().__init__(message)
        self.name, self.unsure, self.content = name, unsure, content


class CallPaused(Exception):
    """Raised by `Tool.invoke`, as when a sub-agent needs an approval. Once released, it runs again."""

    def __init__(
        self, detail: object = None, reason: str = "approval", question: Question | None = None
    ) -> None:
        super().__init__(reason)
        self.detail, self.reason, self.question = detail, reason, question


class AbortRun(BaseException):
    """Raised by `Tool.invoke` if the host cannot go on. The run raises `cause`, and is as after a crash."""

    def __init__(self, cause: BaseException) -> None:
        super().__init__(cause)
        self.cause = cause


@dataclass(frozen=True, kw_only=True, slots=True)
class Tool:
    name: str
    invoke: Callable[[Any, Attempt], Awaitable[Any]]
    """Takes what `validate` returned. Any other exception than those above is the script's to catch."""
    validate: Callable[[dict[str, Any]], Any] = lambda args: args
    """From a script's arguments to those of `invoke`. Raises BadArguments."""
    own_names: Callable[[dict[str, Any]], dict[str, Any]] = lambda args: args
    """The first step of `validate`: the same values under the tool's own names. A person is shown these."""
    validate_as_0_1: Callable[[dict[str, Any]], Any] | None = None
    """The laxer `validate` of release 0.1.0, for replaying a Temporal history that it wrote."""
    description: str = ""
    schemas: Callable[[], tuple[Schema, Schema | None]] = lambda: ({"type": "object"}, None)
    """Of the arguments, and of the result if that is known."""
    approval: bool | Callable[[Any], bool] = False
    """A predicate takes what `validate` returned."""
    screen: Callable[[Any], Awaitable[bool]] | None = None
    """Instead of `approval`, where only another process can tell. If it raises, the call fails."""
    approval_timeout: float | None = None
    """Seconds after which a call that still waits for approval is rejected."""
    once: bool = False
    timeout: float | None = None
    read_only: bool = False
    """It has no effect, so it is free to run in a preview, in a staged branch, or again."""
    delegates: bool = False
    """It runs a sub-agent, whose effects are recorded under this call's key. So the call is stored first."""
    external: bool = False
    """The application makes the call. `invoke` is not used: the call waits for its result."""
    revert: Callable[[dict[str, Any], Any, Attempt], Awaitable[Any]] | None = None
    """Takes a call back, given the arguments that it ran with and its result, both as they were recorded."""
    stand_in: Callable[[Any, Attempt], Awaitable[Any]] | None = None
    """Like `invoke`, but without the effect: the result that a preview goes on with."""
    staged_under: frozenset[str] = frozenset()
    """In a commit: the keys of calls to this read under which effects were staged, as by a sub-agent. Those
    run again, and are not answered from the record."""
    reverted: frozenset[str] = frozenset()
    """The keys of calls that the host has taken back in another journal. They are no longer records."""
    alias: str | None = None
    """Another name by which it is found, but not listed."""
    hidden: bool = False
    """Reached through a shortcut such as `task()`, and not listed in `tools`."""
    search: Any = field(default=None, repr=False)
    """If it is our own search tool: the tools that it knows, and how it ranks them. See `catalog`."""
    source: Any = field(default=None, repr=False)
    """The function that it was made from."""


def schema_validator(schema: Schema) -> Callable[[Any], Any]:
    """Checks a value exactly against a schema that is known to be sound. For a tool's, see `schema_tool`."""
    import jsonschema  # slow to import
    import referencing
    from referencing.exceptions import Unresolvable

    checker = jsonschema.validators.validator_for(schema, jsonschema.Draft202012Validator)
    validator = checker(schema, registry=referencing.Registry())

    def validate(args: Any) -> Any:
        try:
            error = jsonschema.exceptions.best_match(validator.iter_errors(args))
        except Unresolvable:
            return args  # the tool is the judge of what its schema does not say
        if error is not None:
            raise BadArguments(f"{field_path(error.absolute_path)}: {error.message:.300}")
        return args

    return validate


def field_path(steps: Any) -> str:
    return (
        "".join(f"[{step}]" if isinstance(step, int) else f".{step}" for step in steps).lstrip(".") or "args"
    )
