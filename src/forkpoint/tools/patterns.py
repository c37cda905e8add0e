"""Choosing by pattern which tools need approval or only read, where the user does not own them."""

import dataclasses
from collections.abc import Sequence
from fnmatch import fnmatchcase

from forkpoint.errors import UsageError
from forkpoint.tools.tool import Tool
from forkpoint.tools.toolbox import camel_case


def matches(name: str, pattern: str) -> bool:
    """By its own name or its camelCase one, with or without its server, in any case: when in doubt, ask."""
    names = [name, *(name[at + 1 :] for at, each in enumerate(name) if each == ".")]
    return any(fnmatchcase(each.lower(), pattern.lower()) for own in names for each in (own, camel_case(own)))


def require_matches(tools: Sequence[Tool], patterns: Sequence[str], what: str = "approval") -> None:
    """A misspelt pattern would let the calls that it was meant for run unasked."""
    for pattern in patterns:
        if not any(matches(tool.name, pattern) for tool in tools):
            names = ", ".join(tool.name for tool in tools[:10]) + (", ..." if len(tools) > 10 else "")
            raise UsageError(
                f"The {what} pattern {pattern!r} matches no tool. The tools are: {names or 'none'}."
            )


def gated(tool: Tool, patterns: Sequence[str]) -> Tool:
    """The tool, as if it had `approval=True` if a pattern matches it."""
    if any(matches(tool.name, pattern) for pattern in patterns):
        return dataclasses.replace(tool, approval=True, once=tool.once or not tool.read_only)
    return tool


def reading(tool: Tool, patterns: Sequence[str]) -> Tool:
    """The tool, as if it had `read_only=True` if a pattern matches it."""
    for pattern in patterns:
        if matches(tool.name, pattern):
            if tool.revert or tool.stand_in:
                raise UsageError(
                    f"The read-only pattern {pattern!r} matches {tool.name}, which has a "
                    f"{'revert' if tool.revert else 'stand_in'} and so has an effect. Narrow the pattern."
                )
            return dataclasses.replace(tool, read_only=True)
    return tool
