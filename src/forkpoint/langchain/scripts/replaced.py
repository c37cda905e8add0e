"""`update_state` has changed the code of a script that had begun. The model must learn what it had done."""

from collections import Counter

from forkpoint.driver import tally
from forkpoint.driver.run import Run
from forkpoint.driver.timeline import Timeline
from forkpoint.journal import Calls
from forkpoint.langchain.journal.records import Records
from forkpoint.langchain.journal.segments import Head, SegmentJournal
from forkpoint.langchain.scripts.calls import InnerCalls, delegated_in
from forkpoint.langchain.scripts.effect_classes import UNKNOWN


async def notes_on_old_code(
    calls: InnerCalls, run: Run, records: Records, head: str, script_id: str
) -> list[str]:
    """For the reply of the script that took its place. Both began at `head`."""
    seen, effects = {script_id}, Counter[str]()
    for task in await calls.task.former_ids(calls.request.tool_call["id"]):
        await (store := SegmentJournal(records, task, "reader", 0)).open(Head.parse(head) if head else None)
        timeline = Timeline(store.entries, after=store.position - len(store.entries))
        if not timeline.scripts or timeline.scripts[0].script.id in seen:
            continue
        seen.add(timeline.scripts[0].script.id)
        for call in timeline.calls.values():
            tool = run.setup.toolbox.get(call.tool)
            if call.attempts and not call.is_staged and not (tool and (tool.read_only or tool.delegates)):
                effects[call.tool] += 1
        holds = {hold.id: hold for each in store.entries if isinstance(each, Calls) for hold in each.held}
        for id, hold in holds.items():
            if hold.detail and timeline.calls[id].outcome is None:  # a sub-agent that was waiting
                effects.update(calls.waiting(hold.detail).effects)
        for effect in store.effects:
            effects.update(delegated_in(calls.unpack(effect)))
    del effects[UNKNOWN]
    opening = "This script's code was changed after it had begun. The old code's calls remain in effect"
    return [tally.sentence(opening, effects)] if effects else []
