"""A new message or `update_state` has passed over a script. The model must learn what that script had done.

LangGraph discards the script's task, and the model would be told nothing, or only that the call did not
complete. If the script has had effects, it is cancelled in its journal instead, and the model gets that
reply. From then on it is a failed script like any other: it can be repaired, and repeats are pointed out.
"""

import logging
from collections import Counter
from collections.abc import Mapping, Sequence
from typing import Any

from langchain_core.messages import AIMessage, AnyMessage, HumanMessage, RemoveMessage, ToolCall, ToolMessage
from langgraph.checkpoint.serde.base import SerializerProtocol
from langgraph.checkpoint.serde.jsonplus import JsonPlusSerializer
from langgraph.graph.message import REMOVE_ALL_MESSAGES

from forkpoint.agents.offer import Offer
from forkpoint.driver.ledger import Ledger
from forkpoint.driver.results import Result
from forkpoint.driver.run import Run, Setup
from forkpoint.driver.world import current_world
from forkpoint.errors import StoreError
from forkpoint.journal import Calls, End, Fork
from forkpoint.langchain.internals import GraphTask, discarded
from forkpoint.langchain.journal.records import Records
from forkpoint.langchain.journal.segments import Head, SegmentJournal
from forkpoint.langchain.scripts import standing
from forkpoint.langchain.scripts.attempts import read_waiting, unpack
from forkpoint.langchain.scripts.calls import delegated_in
from forkpoint.langchain.scripts.effect_classes import UNKNOWN
from forkpoint.langchain.scripts.running import shown, with_subagents
from forkpoint.langchain.scripts.sessions import Home, home
from forkpoint.langchain.scripts.standing import Failed
from forkpoint.tools.toolbox import Toolbox

_logger = logging.getLogger("forkpoint")

_ABANDONED = "{} before this script had ended, so it was cancelled."
_UNHEARD = (
    "{} before this script's reply. It had ended, and its effects remain. Do not run it again. Its reply was:"
)
_UNREADABLE = (
    "{} before this script had ended. Calls that it had made remain in effect, and it is not known which. "
    "Do not run it again: tell the user."
)


def open_scripts(state: Mapping[str, Any], tool: str) -> list[ToolCall]:
    """The scripts in the model's last message, if it never went on from that."""
    latest = next((each for each in reversed(state["messages"]) if isinstance(each, AIMessage)), None)
    return [call for call in latest.tool_calls if call["name"] == tool] if latest else []


class Abandonment:
    def __init__(self, task: GraphTask, state: Mapping[str, Any], offer: Offer, key: bytes | None) -> None:
        self._task, self._state, self._offer, self._key = task, state, offer, key
        self._serde: SerializerProtocol = (
            task.checkpointer.saver.serde if task.checkpointer else JsonPlusSerializer()
        )
        self._setup = Setup(toolbox=Toolbox(()), limits=offer.limits, keep_value=False, wording=offer.wording)
        self._told: dict[str | None, str] = {}
        self._update: dict[str, Any] = {}
        self._cause = "A new message came"

    async def update(self, scripts: Sequence[ToolCall]) -> dict[str, Any]:
        """At the start of a turn: for the graph's state. Empty if nothing had happened."""
        if (kept := home.get()) is not None:
            await self._at_home(kept, scripts)
        else:
            await self._stored(scripts, await discarded.by_new_input(self._task))
        if not self._told:
            return {}
        return self._update | {
            "messages": [RemoveMessage(id=REMOVE_ALL_MESSAGES), *self.told_in(self._state["messages"])]
        }

    async def before_model(self, scripts: Sequence[ToolCall]) -> dict[str, Any]:
        """For the graph's state. Its `messages` are only the replies that have changed or are new."""
        self._cause = "The application moved on"
        await self._stored(scripts, await discarded.by_update(self._task))
        if not self._told:
            return {}
        known = set(map(id, before := self._state["messages"]))
        return self._update | {"messages": [each for each in self.told_in(before) if id(each) not in known]}

    async def _at_home(self, kept: Home, scripts: Sequence[ToolCall]) -> None:
        call = next((each for each in scripts if kept.script.endswith(f":{each['id']}")), None)
        # A host may invoke the agent again in the middle of a turn.
        is_new = isinstance(self._state["messages"][-1], HumanMessage)
        if call and is_new and kept.run and current_world().is_revised():
            ledger = await kept.run.ledger()
            delegated = self._delegated(ledger, kept.effects)
            if ledger.script and (delegated or _has_effects(ledger)):
                kept.run.setup = self._setup
                self._cancelled(call, await kept.run.cancel(), "", kept.effects, delegated)

    async def _stored(self, scripts: Sequence[ToolCall], left: Sequence[discarded.Discarded]) -> None:
        if (checkpointer := self._task.checkpointer) is None:
            return
        records, world = Records(checkpointer, self._key), current_world()
        text = standing.head_in(self._state, self._offer.lifetime)
        effects: list[str] = []

        async def opened(task_id: str) -> SegmentJournal:
            store = SegmentJournal(records, task_id, world.token(), 0)
            await store.open(Head.parse(text) if text else None)
            return store

        for call in scripts:
            try:
                tasks = [each for each in left if each.call.get("id") == call["id"]]
                stores = [await opened(each.task) for each in tasks]
                if (store := next((each for each in stores if each.entries), None)) is None:
                    continue
                run = Run(store, world, self._setup)
                ledger, effects = await run.ledger(), effects + store.effects
                delegated = self._delegated(ledger, store.effects)
                if ledger.script is None:
                    if not tasks[stores.index(store)].seems_complete:  # else the user has gone back in time
                        self._ended(call, store, ledger, delegated)
                    text = "" if self._offer.lifetime == "call" and not ledger.failed else str(store.head)
                elif delegated or _has_effects(ledger):
                    # In a segment of its own, so that going back to the pause finds the script as it was.
                    if not (ours := await opened(self._task.id)).entries:
                        ours.take_over(store, store.position)
                        await ours.append(ours.position + 1, Fork(world.now(), world.token()))
                    run.move(ours, self._setup)
                    result = await (run.resume() if isinstance(ours.entries[-1], End) else run.cancel())
                    self._cancelled(call, result, str(ours.head), effects, delegated)
                run.close()
            except StoreError as error:
                _logger.warning("What an abandoned script had done cannot be read. %s", error)
                self._told[call["id"]] = _UNREADABLE.format(self._cause)

    def _ended(self, call: ToolCall, store: SegmentJournal, ledger: Ledger, delegated: Counter[str]) -> None:
        """A call beside it was still waiting, so its step never ended."""
        started = any(isinstance(entry, Calls) and entry.started for entry in store.entries)
        if started and (result := ledger.result()):
            self._told[call["id"]] = f"{_UNHEARD.format(self._cause)}\n{shown(result, self._offer)}"

    def _cancelled(
        self, call: ToolCall, result: Result, head: str, effects: Sequence[str], delegated: Counter[str]
    ) -> None:
        result = with_subagents(result, delegated, self._offer) if delegated else result
        self._told[call["id"]] = f"{_ABANDONED.format(self._cause)}\n{shown(result, self._offer)}"
        before = standing.failed_in(self._state)
        unapplied = before.get("unapplied", []) if call["args"].get("repair") else []
        failed = Failed(
            delegated=dict(delegated + Counter(before.get("delegated", {}))), unapplied=[*unapplied, *effects]
        )
        self._update = standing.after(self._state, self._offer.lifetime, head, failed)

    def _delegated(self, ledger: Ledger, effects: Sequence[str]) -> Counter[str]:
        counts = Counter[str]()
        for effect in effects:
            counts.update(delegated_in(unpack(self._serde, effect)))
        for call in ledger.calls.values():
            if call.detail:
                counts.update(read_waiting(self._serde, call.detail).effects)
            if call.state == "running" and call.tool in ("task", "spawnAgent"):
                counts[UNKNOWN] = 1
        return counts

    def told_in(self, conversation: Sequence[AnyMessage]) -> list[AnyMessage]:
        """Each reply comes straight after the model's message, or is added to one that is there."""
        messages = list(conversation)
        if not (asked := [index for index, each in enumerate(messages) if isinstance(each, AIMessage)]):
            return messages  # other middleware has cut it out of a request
        at = asked[-1] + 1
        told = dict(self._told)
        for index, each in enumerate(messages[at:], at):
            if isinstance(each, ToolMessage) and (text := told.pop(each.tool_call_id, None)):
                messages[index] = each.model_copy(update={"content": f"{each.text}\n\n{text}"})
        name = self._offer.name
        messages[at:at] = [
            ToolMessage(text, tool_call_id=id, name=name, status="error") for id, text in told.items()
        ]
        return messages


def _has_effects(ledger: Ledger) -> bool:
    """Those of the script that it repairs count too, or their record would be lost with it."""
    reads = ledger.surface.reads if ledger.surface else ()
    repairs = bool(ledger.script and ledger.script.redo and ledger.script.redo.record)
    return repairs or any(tool not in reads for tool in ledger.ran)
