"""What `revert_thread` has taken back, which a repair must not take for done.

A thread's reverts have a journal of their own, so a script's journal does not know of them.
"""

from collections.abc import Container, Mapping
from typing import Any

from forkpoint.driver import scripts
from forkpoint.driver.run import Run
from forkpoint.driver.timeline import CallRecord, Timeline
from forkpoint.errors import ConflictError
from forkpoint.langchain.journal.records import Records
from forkpoint.langchain.journal.segments import SegmentJournal, first_record
from forkpoint.langchain.scripts.effect_classes import UNKNOWN
from forkpoint.langchain.scripts.scope import digest

REVERTS = "_forkpoint_reverts"
"""The state key with the names of such journals. By these a fork finds its ancestors'."""


def journal_of(thread: str) -> str:
    return f"revert-{digest(thread)}"


class Reverted:
    def __init__(self) -> None:
        self._reverts: list[CallRecord] = []

    async def read(self, records: Records, state: Mapping[str, Any]) -> None:
        names, own = set(state.get(REVERTS, ())), journal_of(records.checkpointer.thread)
        # The state lacks it after a crash in a revert, or after going back to before one.
        if own not in names and await records.exists(first_record(own)):
            names.add(own)
        for name in names:
            await (store := SegmentJournal(records, name, "reader", 0)).open_segment(0)
            self._reverts += [call for call in Timeline(store.entries).calls.values() if call.state == "done"]

    @property
    def keys(self) -> frozenset[str]:
        """The idempotency keys of the calls that were taken back."""
        return frozenset((call.key or "").removesuffix("-revert") for call in self._reverts)

    async def require_answers_hold(
        self, run: Run, delegating: Container[str], effects: Container[str]
    ) -> None:
        """Raises ConflictError if the sub-agents on a repair's record may have had effects taken back.

        A sub-agent can only give its recorded answer or start afresh, and neither would be right.
        """
        theirs = [
            call.ended or 0
            for call in self._reverts
            if UNKNOWN in effects or call.tool.removeprefix("revert(").removesuffix(")") in effects
        ]
        if not theirs or (ledger := await run.ledger()).latest is None:
            return
        timeline = await scripts.timeline_of(run.journal, ledger, ledger.latest.record)
        for call in timeline.calls.values():
            if call.tool in delegating and call.started and call.started <= max(theirs):
                raise ConflictError(
                    "This script cannot be repaired, because effects of its sub-agents have been reverted. "
                    "Nothing was run. Send an ordinary script that makes only the calls that are missing."
                )
