"""Taking effects back, with the `revert` functions of their tools.

In the journal a revert is a script with no code, whose calls are made one at a time, newest first. So each is
recorded and keyed like any call, and one that was cut off is uncertain and never simply repeated.
"""

from typing import Any

from forkpoint import values
from forkpoint.driver.advance import Cuts, wait, wind_down
from forkpoint.driver.dispatcher import Dispatcher
from forkpoint.driver.endings import Wording, ending
from forkpoint.driver.mailbox import Mailbox
from forkpoint.driver.replica import Replica
from forkpoint.driver.tally import is_unsure
from forkpoint.driver.timeline import CallRecord, Timeline
from forkpoint.driver.world import World
from forkpoint.errors import NotFoundError
from forkpoint.journal import Ask, Calls, Divert, Failure, Hold, Paused
from forkpoint.languages.protocol import Reply
from forkpoint.tools.tool import Attempt, Tool
from forkpoint.tools.toolbox import Toolbox

_LISTED = 10


class Reversal:
    """One revert: what it is to take back, and how far it has got."""

    def __init__(
        self, timeline: Timeline, toolbox: Toolbox, *, position: int, since: int, inherited: int
    ) -> None:
        """The timeline runs to the present. The revert's own calls come after `position`."""
        self._timeline, self._position = timeline, position
        self.due: list[CallRecord] = []
        """Newest last."""
        self.kept: list[tuple[CallRecord, str]] = []
        """The effects that cannot be taken back, each with the reason."""
        ours = {call.earlier for call in self._own_calls()}
        retried = {call.earlier for call in timeline.calls.values() if call.how == "again" and _acted(call)}
        tried = {call.earlier: call for call in timeline.calls.values() if call.how == "revert"}
        self._doubtful = {id for id, call in tried.items() if _may_have_happened(call)}
        """The effects that an earlier revert may have taken back."""
        for call in sorted(timeline.calls.values(), key=lambda each: each.rank):
            tool = toolbox.get(call.tool)
            is_effect = (
                _acted(call) and call.how != "revert" and not (tool.read_only if tool else call.read_only)
            )
            if (
                not is_effect
                or (call.start_position or call.position) <= since
                or call.reverted
                or call.id in ours
                or call.id in retried
            ):
                continue
            if call.outcome is None or not call.outcome.ok:
                if _may_have_happened(call):
                    self.kept.append((call, "it is not known whether it took effect"))
            elif _first_start(call, timeline) <= inherited:
                self.kept.append((call, "it happened before this branch was forked"))
            elif tool is None or tool.revert is None:
                self.kept.append((call, "its tool has no revert" if tool else "its tool is not here"))
            else:
                self.due.append(call)
        self.toolbox = Toolbox([self._reverse(tool) for tool in toolbox.tools.values() if tool.revert], ())

    async def advance(
        self, replica: Replica, dispatcher: Dispatcher, cuts: Cuts, world: World, mailbox: Mailbox | None
    ) -> None:
        ledger = replica.ledger
        for call in ledger.calls.values():
            if self.toolbox.get(call.tool) is None:
                raise NotFoundError(f"The unfinished {call.tool} needs its tool. Provide that, and resume.")
        dispatcher.adopt(list(ledger.calls.values()))
        while ledger.calls or self.due:
            if mailbox and mailbox.has_mail and await mailbox.deliver(replica, dispatcher):
                if ledger.stopped:
                    return await wind_down(replica, dispatcher, cuts, world, Wording(None))
                continue
            asked = []
            if not ledger.calls:
                undone, id = self.due.pop(), ledger.next_call_id
                args = {"call": str(undone.id), "args": values.decode(undone.args) or {}}
                ask = Ask(id, _name(undone.tool), values.encode(args))
                divert = Divert(id, "revert", undone.id, f"{undone.key}-revert")
                if undone.id in self._doubtful:
                    await replica.commit(Calls(world.now(), [ask], [], [Hold(id, "uncertain")], (divert,)))
                else:
                    asked.append(ask)
                    dispatcher.divert(divert)
            await dispatcher.start(asked, launch=not cuts.wanted)
            if dispatcher.idle:
                if not ledger.paused:
                    await replica.commit(Paused(world.now(), "", None))
                return None
            await wait(dispatcher, cuts, None)
            await dispatcher.collect()
        for entry in await replica.journal.read(self._timeline.position):
            self._timeline.add(entry)
        return await replica.commit(ending(world.now(), ledger, self._reply(), "", Wording(None), ran=False))

    def _own_calls(self) -> list[CallRecord]:
        return [call for call in self._timeline.calls.values() if call.position > self._position]

    def _reverse(self, tool: Tool) -> Tool:
        async def invoke(args: dict[str, Any], attempt: Attempt) -> Any:
            outcome = self._timeline.calls[int(args["call"])].outcome
            assert tool.revert is not None and outcome is not None
            return await tool.revert(args["args"], values.decode(outcome.value), attempt)

        return Tool(name=_name(tool.name), invoke=invoke, once=True, timeout=tool.timeout)

    def _reply(self) -> Reply:
        done, failed = [], []
        for call in self._own_calls():
            undone = self._timeline.calls[call.earlier or 0]
            assert call.outcome is not None
            if call.outcome.ok:
                done.append(undone)
            else:
                failed.append(
                    (undone, f"its revert failed: {values.decode(call.outcome.value)['message']:.300}")
                )
        kept = [*failed, *reversed(self.kept)]
        value = {
            "reverted": [str(call.id) for call in done],
            "not_reverted": [{"id": str(call.id), "tool": call.tool, "why": why} for call, why in kept],
        }
        lines = [f"Call {call.id} to {call.tool} was not reverted: {why}." for call, why in kept[:_LISTED]]
        lines += [f"{len(kept) - _LISTED:,} more were not reverted."] * (len(kept) > _LISTED)
        text = f"Reverted {len(done):,} call(s)."
        failure = Failure("RevertError", f"{text} {len(failed):,} failed: revert again to retry them.")
        return Reply(values.encode(value), text, failure if failed else None, lines)


def _name(tool: str) -> str:
    return f"revert({tool})"


def _acted(call: CallRecord) -> bool:
    """It ran, or in a repair a person gave the result of the uncertain call whose place it took."""
    return bool(call.attempts) or (
        call.how == "again" and call.decision == "results" and call.key is not None
    )


def _first_start(call: CallRecord, timeline: Timeline) -> int:
    """Where a call started, or else the earlier one whose result it was given."""
    while not call.attempts and call.earlier in timeline.calls:
        call = timeline.calls[call.earlier]
    return call.start_position


def _may_have_happened(call: CallRecord) -> bool:
    """Of a call that has not succeeded."""
    if call.outcome is None:
        return call.state != "withdrawn" or bool(call.attempts)
    return call.decision == "reject" or is_unsure(call.outcome)
