"""Choosing by pattern which tools need approval, for tools whose definition the user does not own."""

import dataclasses
from collections.abc import Sequence
from fnmatch import fnmatchcase

from forkpoint.driver.run import Run
from forkpoint.driver.toolbox import camel_case
from forkpoint.driver.tools import Tool
from forkpoint.errors import ConflictError, UsageError
from forkpoint.journal import Calls

_ENTRIES_AT_ONCE = 100  # a script's results may not fit in memory together


def matches(name: str, pattern: str) -> bool:
    """By its own name or its camelCase one, with or without its server, in any case: when in doubt, ask."""
    names = [name, *(name[at + 1 :] for at, each in enumerate(name) if each == ".")]
    return any(fnmatchcase(each.lower(), pattern.lower()) for own in names for each in (own, camel_case(own)))


def require_matches(tools: Sequence[Tool], patterns: Sequence[str]) -> None:
    """A misspelt pattern would let the calls that it was meant for run unasked."""
    for pattern in patterns:
        if not any(matches(tool.name, pattern) for tool in tools):
            names = ", ".join(tool.name for tool in tools[:10]) + (", ..." if len(tools) > 10 else "")
            raise UsageError(
                f"The approval pattern {pattern!r} matches no tool. The tools are: {names or 'none'}."
            )


def gated(tool: Tool, patterns: Sequence[str]) -> Tool:
    """The tool, as if it had `approval=True` if a pattern matches it."""
    if any(matches(tool.name, pattern) for pattern in patterns):
        return dataclasses.replace(tool, approval=True, once=True)
    return tool


async def require_same_gates(run: Run) -> None:
    """Before carrying a script on: a forgotten pattern would let its later calls run unasked.

    A journal does not hold patterns, so this knows only of tools for which the script has already waited.
    """
    ledger = await run.ledger()
    if ledger.script is None or ledger.stopped:
        return
    names: dict[int, str] = {}
    for after in range(ledger.script_position, ledger.position, _ENTRIES_AT_ONCE):
        for entry in await run.journal.read(after, after + _ENTRIES_AT_ONCE):
            if not isinstance(entry, Calls):
                continue
            names.update((ask.id, ask.tool) for ask in entry.asked)
            for name in {names[hold.id] for hold in entry.held if hold.reason == "approval"}:
                if (tool := run.setup.toolbox.get(name)) and not tool.approval:
                    raise ConflictError(
                        f"The tool {tool.name!r} needed approval earlier in this script, and now would not. "
                        "Give the same --ask as when the script started; the run is unchanged."
                    )
