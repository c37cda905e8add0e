"""A staged branch's plan: its items in order, as lines for a person and as steps for a commit."""

from collections import Counter
from collections.abc import Mapping, Sequence
from typing import Any, NamedTuple

from forkpoint.driver import plans
from forkpoint.driver.effects import staging
from forkpoint.driver.ledger import Ledger
from forkpoint.driver.plans import Plan, Terms
from forkpoint.driver.timeline import ScriptRecord
from forkpoint.errors import ConflictError
from forkpoint.langchain.branching.parts import script_middleware
from forkpoint.langchain.journal import listing
from forkpoint.langchain.journal.records import Checkpointer, Records, damaged
from forkpoint.langchain.journal.savers import Agent, Saver, address, namespace_of
from forkpoint.langchain.journal.segments import Head, SegmentJournal
from forkpoint.langchain.staging import items
from forkpoint.langchain.staging.items import Item
from forkpoint.langchain.staging.phases import STAGE, STAGED, Step

_DELEGATING = ("task", "spawnAgent")


class Planned(NamedTuple):
    plan: Plan
    steps: list[Step]
    is_finished: bool


async def planned(agent: Agent, saver: Saver, thread: str) -> Planned:
    """Raises ConflictError if the thread is not a staged branch."""
    state = await agent.aget_state(address(thread))
    if not state.values.get(STAGE):
        raise ConflictError(
            f'Thread {thread!r} is not a staged branch. Fork with effects="stage" to get one.'
        )
    checkpointer = Checkpointer(saver, thread)
    found = await items.read(checkpointer, map(namespace_of, await listing.read_all(saver, thread)))
    outermost = {each.namespace: each for each in found if not each.within}
    if missing := set(state.values.get(STAGED, ())) - outermost.keys():
        raise damaged(f"the record of the staged call {missing.pop()} is missing")
    opaque = {*_DELEGATING, *(each.claim.script_tool for each in script_middleware(agent))}
    planner = _Planner(checkpointer, found, opaque)
    steps = await planner.steps([outermost[each] for each in dict.fromkeys(state.values.get(STAGED, ()))])

    is_finished = not (state.next or state.tasks)
    doubts = list(dict.fromkeys([*plans.doubts_about(planner.lines, None), *planner.doubts]))
    doubts += ["the branch has not run to its end."] * (not is_finished)
    name = f"{thread}@{state.config['configurable']['checkpoint_id']}"
    terms = Terms(name, 0, _with_distinct_ids(planner.lines), doubts)
    return Planned(Plan(terms), steps if planner.lines else [], is_finished)


class _Planner:
    def __init__(self, checkpointer: Checkpointer, found: Sequence[Item], opaque: set[str]) -> None:
        """`opaque` names the tools that make calls of their own."""
        self._records, self._opaque = Records(checkpointer), opaque
        self._within: dict[str, list[Item]] = {}
        for item in sorted(found, key=lambda each: each.rank):
            self._within.setdefault(item.within, []).append(item)
        self._by_key = {item.key: item for item in found if item.key}
        self.lines: list[plans.Step] = []
        self.doubts: list[str] = []

    async def steps(self, made: Sequence[Item]) -> list[Step]:
        """For the items of one agent."""
        scripts, steps = await self._scripts([each for each in made if each.kind == "script"]), []
        for item in made:
            if item.step:
                lines = self._add([item.step])
                if item.tool in self._opaque:  # no line shows what it will do, so it is asked about
                    lines = []
                steps.append(Step(kind="call", tool=item.tool, args=item.args, lines=lines))
            elif item.kind == "task":
                steps += [step] if (step := await self._task(item)) else []
            elif item.namespace in scripts:
                steps.append(await self._script(item, *scripts[item.namespace]))
        return steps

    def _add(self, lines: Sequence[plans.Step]) -> list[Any]:
        """Returns what approving them grants, as plain data."""
        self.lines += lines
        for tool in {each.tool for each in lines} & self._opaque:
            self._doubt_about(tool)
        return [list(line) for line in plans.approvals(lines)]

    def _doubt_about(self, tool: str) -> None:
        self.doubts.append(f"a call to {tool} was not run, so the calls that it will make are not listed.")

    async def _task(self, item: Item) -> Step | None:
        before = len(self.lines)
        steps = await self.steps(self._within.get(item.namespace, []))
        if len(self.lines) == before:
            return None
        return Step(kind="task", tool=item.tool, args=item.args, steps=steps, answer=item.answer)

    async def _script(
        self, item: Item, script: ScriptRecord, start: Step, keys: Mapping[int, str | None]
    ) -> Step:
        assert script.end is not None and script.end.span is not None
        lines, tasks = [], {}
        for call in script.calls:
            if call.is_staged:
                lines += self._add(plans.steps_of([call]))
                if call.tool in _DELEGATING:
                    self._doubt_about(call.tool)
            elif (
                (key := keys[call.id])
                and key in self._by_key
                and (task := await self._task(self._by_key[key]))
            ):
                tasks[key] = task
        span = list(script.end.span)
        return start | Step(
            kind="script", tool=item.tool, args=item.args, lines=lines, span=span, tasks=tasks
        )

    async def _scripts(
        self, made: Sequence[Item]
    ) -> dict[str, tuple[ScriptRecord, Step, dict[int, str | None]]]:
        """By namespace: those to run again, each with where it starts and the keys of its calls."""
        chains: list[list[Item]] = []  # the scripts of one interpreter
        for item in made:
            if not (chains and chains[-1][-1].heads[1] == item.heads[0]):
                chains.append([])
            chains[-1].append(item)
        found = {}
        for chain in chains:
            store, ledger = SegmentJournal(self._records, "reader", "", 0), Ledger()
            await store.open(Head.parse(head := chain[-1].heads[1]))
            for entry in await store.read(0):
                ledger.apply(entry)
            if ledger.stage is None:  # its one script had ended before the fork
                continue
            survey = await staging.survey(store, ledger)
            self.doubts += survey.failures
            ends = {Head.parse(item.heads[1]).place.position: item for item in chain}
            start = Step(head=head, heap=survey.heap)
            for script in survey.kept:
                if script.kind == "plan":  # it began with no variables
                    start["heap"] = script.heap
                if script.end_position in ends:
                    found[ends[script.end_position].namespace] = script, start, survey.keys
                    start = Step(heap=None)
        return found


def _with_distinct_ids(lines: Sequence[plans.Step]) -> list[plans.Step]:
    """Each journal knows only its own. The second line p12 is p12-2."""
    seen, distinct = Counter[str](), []
    for line in lines:
        seen[line.id] += 1
        distinct.append(line if seen[line.id] == 1 else line._replace(id=f"{line.id}-{seen[line.id]}"))
    return distinct
