"""Getting a script ready to advance: starting it, recording decisions, and finding its records."""

import functools
from collections.abc import Awaitable, Callable, Iterable

from forkpoint import journal
from forkpoint.driver import contexts
from forkpoint.driver.admission import require_tools
from forkpoint.driver.advance import fire_overdue_timers
from forkpoint.driver.decisions import Decisions
from forkpoint.driver.ledger import Ledger
from forkpoint.driver.limits import MAX_SCRIPT_CHARS, budget_of
from forkpoint.driver.matching import Records
from forkpoint.driver.plans import grant_of, terms_of
from forkpoint.driver.record import Call, calls_of
from forkpoint.driver.replica import Replica
from forkpoint.driver.setup import Setup
from forkpoint.driver.surfaces import surface_of
from forkpoint.driver.timeline import Timeline
from forkpoint.driver.world import World
from forkpoint.errors import ConflictError, NotFoundError, UsageError
from forkpoint.journal import (
    Decided,
    End,
    Entry,
    Failure,
    Fork,
    Grant,
    Open,
    Redo,
    Script,
    Span,
    Stage,
    Stopped,
)
from forkpoint.languages import registry
from forkpoint.store.base import Journal, first_position
from forkpoint.tools.toolbox import Toolbox


def opening(world: World, setup: Setup) -> Open:
    runtime = world.latest_runtime(setup.language or registry.DEFAULT)
    return Open(world.now(), journal.FORMAT, runtime, world.token())


def forking(ledger: Ledger, world: World, name: str | None, *, stage: bool, uid: str | None = None) -> Fork:
    """The first entry of a branch of the run called `name`.

    `uid` is that run's, if `ledger` may be from before it was forked itself.
    """
    if ledger.is_reverting or (stage and ledger.to_commit):
        raise ConflictError(
            "Cannot fork there: a revert or a commit was unfinished. Fork before or after it."
        )
    staging = Stage(name, uid or ledger.uid, ledger.position) if stage and not ledger.stage else None
    return Fork(world.now(), world.token(), staging)


async def begin(
    replica: Replica,
    world: World,
    setup: Setup,
    source: str,
    id: str,
    redo: Redo | None = None,
    grant: Grant | None = None,
) -> None:
    if redo and redo.kind == "repair":
        contexts.require(replica.ledger.context_at > (redo.heap or 0))
    if replica.ledger.position == 0:
        await replica.commit(opening(world, setup))
    if redo and redo.kind == "repair" and not redo.record:  # with no call to match, it needs no old time
        redo = redo._replace(clock=(grant and grant.clock) or world.now())
    code = await rewrite(replica, world, source)
    budget = budget_of(setup.limits, keep_value=setup.keep_value, attachment_bytes=world.attachment_bytes())
    described = surface_of(setup.toolbox, await world.runtime(replica.ledger.runtime))
    surface = None if described == replica.ledger.surface else described
    runnable = code if isinstance(code, str) else None
    has_context = contexts.given() is not None
    await replica.begin(
        Script(world.now(), id, _kept(source), runnable, budget, surface, redo, grant, has_context)
    )


async def begin_again(replica: Replica, world: World) -> None:
    """Starts the next script of a commit, as it was when it was staged."""
    span, timeline = replica.ledger.to_commit[0], Timeline()
    await timeline.read(replica.journal, [span])
    [staged] = timeline.scripts
    first, end = staged.script, staged.end
    contexts.require(first.has_context)
    repaired = first.redo.record if first.redo and first.redo.kind == "repair" else ()
    strict = first.redo is None or first.redo.strict
    redo = Redo("commit", None, staged.seed, staged.clock, (*repaired, span), strict, end and end.failure)
    await replica.begin(
        first._replace(time=world.now(), id=f"{first.id}/commit", surface=None, redo=redo, grant=None)
    )


async def record(
    replica: Replica, world: World, setup: Setup, decisions: Decisions | None, *, with_tools: bool
) -> None:
    """Commits decisions, or starts the script of an approved plan. `with_tools`, it is to go on here."""
    ledger, toolbox, now = replica.ledger, setup.toolbox, world.now()
    if decisions:
        decisions.require_in_time(now, ledger)
    if decisions and (plan := decisions.plan):
        grant, terms = grant_of(plan, ledger, decisions.by), terms_of(plan)
        needed = [step.tool for step in terms.steps]
        if terms.clock is None:
            raise UsageError("This is the plan of a staged branch. Give it when you commit that branch.")
        if terms.code is not None:
            if missing := [name for name in needed if toolbox.get(name) is None]:
                raise NotFoundError(f"The plan needs the tool {missing[0]!r}. Provide it; nothing was done.")
            contexts.require(terms.has_context)
            await begin(replica, world, setup, terms.code, plan.id, terms.redo, grant)
            return
        entry: Decided | None = Decided(now, [], [], decisions.by, terms.clock, grant=grant)
    else:
        entry = decisions.entry(now, ledger, toolbox) if decisions else None
        needed = [ledger.calls[release.id].tool for release in entry.released] if entry else []
    if entry:
        require_tools(ledger, toolbox, needed if with_tools else [])
        contexts.require(with_tools and needs_context(ledger))
        await fire_overdue_timers(replica, world, entry.clock)
        await replica.commit(entry)


async def prepare(replica: Replica, world: World, setup: Setup) -> bool:
    """Checks that the unfinished script can go on here. False if it is to stay paused."""
    ledger, script = replica.ledger, replica.ledger.script
    assert script is not None
    if script.code is None and ledger.stopped is None and not ledger.is_reverting:
        refusal = await rewrite(replica, world, script.source)
        if isinstance(refusal, str):
            raise journal.damaged(ledger.script_position, "its script has lost its code")
        await replica.stop(Stopped(world.now(), refusal, ""), rebuild=False)
    if ledger.stopped is None:
        if ledger.paused and ledger.taken_by:
            return False
        ledger.require_not_taken()
        contexts.require(script.has_context)
        unheld = [call.tool for call in ledger.calls.values() if call.state != "held"]
        require_tools(ledger, setup.toolbox, unheld)
    return True


def needs_context(ledger: Ledger) -> bool:
    """Whether what is unfinished began with a context. A commit may have been cut off between two scripts."""
    if ledger.script is None:
        return bool(ledger.to_commit) and ledger.context_at > ledger.staged_from
    return ledger.script.has_context and ledger.stopped is None


def require_free(ledger: Ledger, *, repairing: bool = False) -> None:
    """Raises ConflictError unless a new script can start."""
    if ledger.script is not None:
        state = "paused" if ledger.paused else "unfinished"
        raise ConflictError(f"An earlier script is {state}. Resume or cancel it before running another.")
    if ledger.to_commit and not (repairing and ledger.halted):
        way = "Repair its failed script" if ledger.halted else "Resume it"
        raise ConflictError(f"A commit is unfinished. {way}, or cancel to give up the rest of it.")


def repair_of(ledger: Ledger, store: Journal, *, allow_changed: bool) -> Redo:
    """How a script starts that repairs the latest one. Raises ConflictError if that has not failed."""
    if ledger.latest is None or not ledger.failed:
        why = "this run has had no script" if ledger.last_end is None else "the latest script did not fail"
        if ledger.finished_by is not None:
            why = f"the branch {ledger.finished_by!r} has committed the rest of the latest script"
        elif ledger.latest is None and ledger.last_end and ledger.last_end.span is None:
            why = "an earlier release ran the latest script, and did not keep what a repair needs"
        raise ConflictError(
            f"There is nothing to repair: {why}. Nothing was run. An ordinary script is not matched with "
            "earlier calls, so have it make only those that are missing."
        )
    require_record(store, ledger.latest.heap or 0, *(span.after for span in ledger.latest.record))
    return ledger.latest._replace(strict=not allow_changed)


def require_record(store: Journal, *positions: int) -> None:
    if min(positions) < first_position(store):
        raise ConflictError(
            "This needs the record of earlier calls, which was too large to carry over when the workflow "
            "continued as new or was forked. Nothing was changed."
        )


async def timeline_of(store: Journal, ledger: Ledger, record: Iterable[Span]) -> Timeline:
    """Of these scripts, and of the unfinished one so far."""
    timeline = Timeline(surface=ledger.surface)
    await timeline.read(store, [*record, ledger.span._replace(upto=ledger.position)])
    return timeline


async def records_of(store: Journal, ledger: Ledger, toolbox: Toolbox, redo: Redo | None) -> Records | None:
    if redo is None or not redo.record:
        return None
    unsettled = {call.id for call in ledger.calls.values() if call.state == "asked"}
    timeline = await timeline_of(store, ledger, redo.record)
    return Records(timeline, redo, toolbox, ledger.script_position, unsettled)


async def calls_finder(store: Journal, ledger: Ledger, end: End | None) -> Callable[[], list[Call]]:
    """Fetches what `Result.calls` needs, for a script that has ended or else for the unfinished one."""
    if end is None:
        span = ledger.span._replace(upto=ledger.position)
    else:  # an entry of format 1 does not say where its script began
        span = end.span or Span(0, ledger.position, "")
    after, surface = max(span.after, first_position(store)), ledger.surface
    read_later: Callable[[int, int], Awaitable[Callable[[], list[Entry]]]] | None
    if read_later := getattr(store, "read_later", None):
        entries = await read_later(after, span.upto)
    else:
        entries = functools.partial(list, await store.read(after, span.upto))

    def find() -> list[Call]:
        timeline = Timeline(entries(), after=after, uid=span.uid, surface=surface)
        scripts = [each for each in timeline.scripts if end is None or each.script.id == end.id]
        return calls_of(scripts[-1].calls if scripts else timeline.calls.values())

    return find


async def rewrite(replica: Replica, world: World, source: str) -> str | Failure:
    if len(source) > MAX_SCRIPT_CHARS:
        message = f"A script may have {MAX_SCRIPT_CHARS:,} characters. Fetch large data through a tool."
        return Failure("RangeError", message)
    return await world.rewrite((await replica.ready()).runtime, source)


def require_same(id: str, first: str, again: str) -> None:
    if _kept(first) != _kept(again):
        raise ConflictError(f"The id {id!r} belongs to a script with other code. Use a new id.")


def _kept(source: str) -> str:
    return source[: MAX_SCRIPT_CHARS + 1]


def require_language(ledger: Ledger, wanted: str | None) -> None:
    if wanted and ledger.runtime and (actual := registry.language_of(ledger.runtime)) != wanted:
        raise UsageError(
            f"This run is in {actual}, and a run keeps its language, so it cannot be opened in {wanted}. "
            f"Open it with the language {actual!r}, or start a run under another name."
        )
