"""Beginning a revert. `driver/reverting.py` makes its calls."""

from forkpoint.checks import check_number
from forkpoint.driver import contexts, scripts
from forkpoint.driver.decisions import check_by
from forkpoint.driver.limits import Limits, budget_of
from forkpoint.driver.results import Result
from forkpoint.driver.run import Run
from forkpoint.driver.seen import require_unchanged
from forkpoint.driver.world import World
from forkpoint.errors import ConflictError, NotFoundError
from forkpoint.journal import Grant, Redo, Script, Span
from forkpoint.store.base import first_position


async def revert(
    run: Run, *, since: int | None = None, by: str | None = None, seen: int | None = None
) -> Result:
    """Takes back the latest script's effects, or all after a position. An unfinished revert goes on."""
    check_by(by)
    if since is not None:
        check_number("since", since, 0)
    async with run.writing() as replica:
        ledger = replica.ledger
        if ledger.is_reverting:
            return await run.carry_on(replica)
        require_unchanged(ledger.position, seen)
        scripts.require_free(ledger, repairing=True)
        if ledger.stage is not None:
            raise ConflictError("There is nothing to revert: a staged branch has had no effects.")
        if ledger.last_end is None:
            raise ConflictError("There is nothing to revert: this run has had no script.")
        if since is not None and since > ledger.position:
            raise NotFoundError(f"There is no position {since} in this run's history.")
        if since is None and ledger.latest is None and ledger.last_end.span is None:
            raise ConflictError(
                "An earlier release ran the latest script, and did not note where it began. Nothing was "
                "reverted. Find its position in the run's history, and revert since that."
            )
        if since is None and ledger.latest:
            since = ledger.latest.heap or 0
            record = tuple(span for span in ledger.latest.record if span.after >= since)
        else:
            since = ledger.position if since is None else since
            record = (Span(first_position(run.journal), ledger.position, ledger.uid),)
        scripts.require_record(run.journal, since)
        contexts.require(ledger.context_at > since)
        await replica.begin(opening(run.world, run.setup.limits, record, since, by))
        return await run.carry_on(replica)


def opening(world: World, limits: Limits, record: tuple[Span, ...], since: int, by: str | None) -> Script:
    now, budget = world.now(), budget_of(limits, keep_value=True)
    redo = Redo("revert", None, "", now, record, since=since)
    has_context = contexts.given() is not None
    return Script(now, world.token(), "revert()", None, budget, None, redo, Grant([], by, None), has_context)
