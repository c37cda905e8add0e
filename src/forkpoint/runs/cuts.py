"""What a fork at a position would do to a run's calls, so that a person knows before making it."""

from typing import Any

from forkpoint.driver.timeline import CallRecord
from forkpoint.runs import printing
from forkpoint.runs.views import View

_NAMED = 8


def before(call: CallRecord) -> int | None:
    """The last position at which a fork would still make this call itself. None if it has yet to start."""
    taken_up = call.start_position or call.end_position
    return taken_up - 1 if taken_up else None


async def consequences(view: View, at: int) -> dict[str, Any]:
    """The calls that were running there and keep their results, and those that a branch may make again."""
    started = [call for call in view.timeline.calls.values() if call.start_position]
    groups = {
        "kept": [call for call in started if call.start_position <= at < (call.end_position or at + 1)],
        "together": [call for call in started if call.start_position == at + 1],
        "later": [call for call in started if call.start_position > at + 1],
    }
    return {
        name: {
            "count": len(calls),
            "effects": sum(not call.read_only for call in calls),
            "first": [
                {
                    "id": str(call.id),
                    "tool": call.tool,
                    "args": printing.preview((await view.whole(call)).args),
                }
                for call in calls[:_NAMED]
            ],
        }
        for name, calls in groups.items()
    }
