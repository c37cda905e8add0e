"""A staged branch's plan, and committing it.

In a staged branch, effects get stand-ins. To commit, the branch first claims its fork in the parent's
journal, so that its siblings cannot. It then goes back to the variables that it had before any stand-in, and
runs its scripts again: reads come from its record, and effects run.
"""

import contextlib
from collections.abc import Awaitable, Callable, Sequence
from typing import Literal, NamedTuple

from forkpoint.driver import contexts, scripts
from forkpoint.driver.admission import require_tools
from forkpoint.driver.decisions import check_by
from forkpoint.driver.ledger import Ledger
from forkpoint.driver.matching import key_of, origin_of
from forkpoint.driver.plans import Plan, Terms, doubts_about, grant_of, steps_of, terms_of
from forkpoint.driver.replica import Replica
from forkpoint.driver.results import Result
from forkpoint.driver.run import Run
from forkpoint.driver.timeline import ScriptRecord, Timeline
from forkpoint.driver.world import World
from forkpoint.errors import ConflictError, NotFoundError, UsageError
from forkpoint.journal import Claimed, Commit, End, Entry, Fork, Script, Span, Stage
from forkpoint.store.base import Journal, StoredJournal

Effects = Literal["run", "stage"]


class Claim(NamedTuple):
    """What a branch asks of its parent."""

    stage: Stage
    uid: str
    name: str
    script_at: int | None
    """If the branch finishes or repairs a script of the parent's: the position at which that began."""


def is_staging(effects: object) -> bool:
    """Reads the `effects` argument of a fork."""
    if effects not in ("run", "stage"):
        raise UsageError(f'effects is "run" or "stage", not {effects!r:.80}.')
    return effects == "stage"


async def plan(run: Run) -> Plan:
    """The effects that committing this branch would have."""
    ledger = await run.ledger()
    return (await survey(run.journal, ledger.clone())).plan


async def commit(
    run: Run,
    name: str,
    *,
    approve: Plan | None = None,
    by: str | None = None,
    ask_parent: Callable[[Claim], Awaitable[None]] | None = None,
) -> Result:
    """Runs the plan of the branch called `name`, or carries on with a commit that is unfinished.

    A host whose parent runs are not in the branch's store gives `ask_parent`, which has `claim` called there.
    """
    check_by(by)
    if not isinstance(approve, Plan | None):
        raise UsageError(f"approve takes the branch's plan, not {approve!r:.80}.")
    async with run.writing() as replica:
        ledger = replica.ledger
        redo = ledger.script and ledger.script.redo
        if ledger.committed and (ledger.to_commit or (redo and redo.kind == "commit")):
            return await run.carry_on(replica)
        if ledger.committed:
            raise ConflictError("This branch has been committed already. Nothing was done again.")
        found = await survey(run.journal, ledger)
        if ledger.script is not None:
            raise ConflictError("This branch's script has not ended. Resume it to its end, and then commit.")
        assert ledger.stage is not None
        grant = grant_of(approve, ledger, by) if approve else None
        require_tools(ledger, run.setup.toolbox, [step.tool for step in terms_of(found.plan).steps])
        contexts.require(any(each.script.has_context for each in found.kept))
        script_at = found.reach + 1 if found.reach < ledger.stage.position else None
        wanted = Claim(ledger.stage, ledger.uid, name, script_at)
        await (ask_parent(wanted) if ask_parent else _ask_parent(run, wanted))
        await replica.begin(Commit(run.world.now(), found.heap, found.scripts, grant))
        if not found.scripts:
            return Result(status="done", notes=["The branch had nothing to commit."], _text="undefined")
        return await run.carry_on(replica)


async def claim(parent: Run, wanted: Claim) -> None:
    """Records which branch of a fork commits. Raises ConflictError if another does, or if it is too late."""
    async with parent.writing() as replica:
        if entry := claiming(parent.world.now(), replica.ledger, wanted):
            await replica.commit(entry)


def claiming(time: int, ledger: Ledger, wanted: Claim) -> Claimed | None:
    """The parent's entry for a claim, or None if it has it already."""
    at, script_at = wanted.stage.position, wanted.script_at
    if ledger.position and ledger.uid != wanted.stage.uid:
        raise orphaned(wanted.stage)
    for other in ledger.claims.values():
        if other.uid == wanted.uid:
            return None
        if other.at == at or (other.took_script and script_at is not None and other.at >= script_at):
            raise rival_committed(other.name)
    if script_at is not None and ledger.started_at > at:
        raise ConflictError(
            "The parent has gone on since the fork and has made calls, and this branch finishes or repairs "
            "one of its scripts. Committing could repeat them, so nothing was done. Fork the parent again."
        )
    return Claimed(time, at, wanted.uid, wanted.name, script_at is not None)


def rival_committed(name: str) -> ConflictError:
    return ConflictError(
        f"The branch {name!r} of this fork has been committed, and only one may be. "
        "Nothing was done. To do more, fork that branch."
    )


def opening(world: World, ledger: Ledger) -> Fork | None:
    """The entry that stages a journal from here on, for a host that keeps track of its forks itself."""
    uid = world.token()
    return None if ledger.stage else Fork(world.now(), uid, Stage(None, uid, ledger.position))


async def leave(run: Run, replica: Replica) -> None:
    """For such a host, within `writing`: ends the staging with no commit. No variable keeps a stand-in."""
    found = await survey(run.journal, replica.ledger)
    await replica.begin(Commit(run.world.now(), found.heap if found.has_stand_ins else None, []))


def has_halted(entries: Sequence[Entry]) -> bool:
    """Whether the rest of a commit must wait, given the entries of one of its scripts."""
    script, end = next(each for each in entries if isinstance(each, Script)), entries[-1]
    return isinstance(end, End) and Ledger(script=script).halts_at(end.failure)


async def _ask_parent(run: Run, wanted: Claim) -> None:
    if not isinstance(run.journal, StoredJournal):
        if run.staged_parent is None:
            raise orphaned(wanted.stage)
        return await claim(run.staged_parent.usable(), wanted)
    try:
        found = await run.journal.store.journal(wanted.stage.name or "")
    except NotFoundError:
        raise orphaned(wanted.stage) from None
    with contextlib.closing(Run(found, run.world, run.setup)) as parent:
        if (await parent.ledger()).uid != wanted.stage.uid:
            raise orphaned(wanted.stage)
        return await claim(parent, wanted)


def orphaned(stage: Stage) -> ConflictError:
    return ConflictError(
        f"The parent {stage.name or 'run'!r} has been deleted, and only it knew whether another branch "
        "of this fork has been committed. Nothing was done."
    )


class Survey(NamedTuple):
    plan: Plan
    heap: int
    """The position of the last variables that saw no stand-in."""
    scripts: list[Span]
    reach: int
    """The position before the earliest script that the branch finishes or repairs."""
    kept: list[ScriptRecord]
    """The scripts that a commit runs again."""
    keys: dict[int, str | None]
    """By id, the idempotency key under which each call ran, perhaps in a script that has been repaired."""
    failures: list[str]
    has_stand_ins: bool


async def survey(store: Journal, ledger: Ledger) -> Survey:
    if ledger.stage is None:
        why = "has been committed, and has no plan any more" if ledger.committed else "is not a staged branch"
        raise ConflictError(f'This run {why}. Fork with effects="stage" to get one.')
    scripts.require_record(store, ledger.staged_from)
    timeline = Timeline(surface=ledger.surface)
    await timeline.read(store, [Span(ledger.staged_from, ledger.position, ledger.stage.uid)])
    # A script that was undone or repaired has left nothing that the later ones need.
    repaired = _replaced(timeline.scripts)
    kept = [each for each in timeline.scripts if not each.stopped and each.position - 1 not in repaired]
    steps = steps_of(call for each in kept for call in each.calls if call.is_staged)
    doubts = doubts_about(steps, ledger.result() if ledger.script else None)
    doubts += ["its script has not run to its end."] * (ledger.script is not None and not ledger.paused)
    failures = [
        f"a script ended with {each.end.failure.type}: {each.end.failure.message:.300}"
        for each in timeline.scripts
        if each.end and each.end.failure and each.position - 1 not in repaired and _planned_any(each)
    ]
    terms = Terms(ledger.uid, ledger.position, steps, doubts + failures)
    heap = min((each.heap for each in timeline.scripts), default=ledger.position)
    spans = [each.end.span for each in kept if each.end and each.end.span]
    reach = min([heap, ledger.staged_from, *(span.after for each in kept for span in _record_of(each))])
    keys = {id: origin_of(call, timeline).key for id, call in timeline.calls.items()}
    has_stand_ins = any(map(_planned_any, timeline.scripts))
    return Survey(Plan(terms, ledger.result()), heap, spans, reach, kept, keys, failures, has_stand_ins)


def _replaced(staged: Sequence[ScriptRecord]) -> set[int]:
    """The position before each script whose place a repair has taken.

    A repair's record also has scripts that failed before the one that it repairs. It starts with their
    variables, so they stay, unless it makes their calls itself.
    """
    planned = {
        each.position - 1: {key_of(call.tool, call.asked_args) for call in each.calls if call.is_staged}
        for each in staged
    }
    replaced = set()
    for repair in staged:
        for span in _record_of(repair):
            if span.after >= repair.heap or planned.get(span.after, set()) & planned[repair.position - 1]:
                replaced.add(span.after)
    return replaced


def _record_of(script: ScriptRecord) -> tuple[Span, ...]:
    return script.script.redo.record if script.script.redo else ()


def _planned_any(script: ScriptRecord) -> bool:
    return any(call.is_staged for call in script.calls)
