"""What every framework's tools need on their way into a script."""

import sys
from collections.abc import Callable
from typing import Any, NoReturn

from pydantic import ValidationError

from forkpoint.tools.described import SchemaParameters
from forkpoint.tools.models import describe_problems, restored
from forkpoint.tools.signatures import Schema
from forkpoint.tools.tool import BadArguments, CallFailed


class ParsedParameters(SchemaParameters):
    """Of a tool whose framework parses its arguments with pydantic.

    The framework does that when the tool runs, which is after any approval, so we do it before as well. The
    arguments stay plain values, since hooks see them as they would a model's.
    """

    def __init__(
        self,
        schema: Schema,
        returns: Schema | None,
        parse: Callable[[dict[str, Any]], dict[str, Any]],
        annotation: Any = Any,
    ) -> None:
        """`annotation` is the type of the tool's result."""
        super().__init__(schema, returns)
        self._parse, self._annotation = parse, annotation

    def check(self, args: dict[str, Any]) -> dict[str, Any]:
        self.typed(args)
        return args

    def typed(self, checked: dict[str, Any]) -> dict[str, Any]:
        try:
            return self._parse(_copy(checked))  # validators often change what they are given
        except ValidationError as error:
            raise BadArguments(describe_problems(error.errors())) from None

    def typed_result(self, value: Any) -> Any:
        return restored(self._annotation, value)


class Halt:
    """An error that must end the agent's run, such as a usage limit or a guardrail's tripwire.

    The script is not cut off, since the calls that are running would then be uncertain. They finish, every
    later call fails without reaching its tool, and the error is raised once the script has stopped.
    """

    def __init__(self) -> None:
        self.error: Exception | None = None

    def __call__(self, error: Exception, *, unsure: bool = False) -> NoReturn:
        """In a call, which fails. `unsure`: its tool may have taken effect."""
        self.error = self.error or error
        raise CallFailed(str(error), type(error).__name__, unsure=unsure)

    def check(self) -> None:
        """Before a call reaches its tool."""
        if self.error:
            raise CallFailed(f"This call was not made: {self.error}", type(self.error).__name__)


def went_unanswered(error: BaseException | None) -> bool:
    """Whether this came of an MCP server that timed out or went away. The call may have taken effect."""
    exceptions = sys.modules.get("mcp.shared.exceptions")  # without it, there is no MCP client
    names, seen = ("RequestTimeoutError", "ConnectionClosedError"), set()
    kinds = tuple(getattr(exceptions, name) for name in names if hasattr(exceptions, name))
    while error and error not in seen:
        if isinstance(error, kinds):
            return True
        seen.add(error)
        error = error.__cause__ or error.__context__
    return False


def _copy(value: Any) -> Any:
    if type(value) is dict:
        return {key: _copy(each) for key, each in value.items()}
    return [_copy(each) for each in value] if type(value) is list else value
