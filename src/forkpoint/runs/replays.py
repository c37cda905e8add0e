"""Replaying an exported run for somebody else: within our limits, and with the outcome as data."""

from collections.abc import Callable
from typing import Any

from forkpoint.driver.effects import transcripts
from forkpoint.driver.effects.transcripts import Replayed
from forkpoint.driver.limits import Limits, budget_of
from forkpoint.driver.results import Result, result_json
from forkpoint.errors import StoreError, UsageError
from forkpoint.journal import Script


async def replay_within(limits: Limits, text: str, script: str | None) -> Replayed:
    """Scripts replay under the limits that the file records, so a file that has higher ones is refused."""
    ours = budget_of(limits, keep_value=True)
    try:
        for entry in transcripts.entries_in(text):
            theirs = entry.budget if isinstance(entry, Script) else ours
            if theirs.fuel > ours.fuel or theirs.memory_bytes > ours.memory_bytes:
                raise UsageError(
                    "This run had more compute or memory than is allowed here. Use `forkpoint replay`."
                )
        return await transcripts.replay(text, script)
    except StoreError as error:  # the fault is in what we were given, and not in a store of ours
        raise UsageError(str(error)) from error


def replayed_json(replayed: Replayed, as_json: Callable[[Result], Any] = result_json) -> dict[str, Any]:
    return vars(replayed) | {"result": replayed.result and as_json(replayed.result)}
