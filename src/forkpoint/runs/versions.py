"""A run's *version*, which names one state of one run, so that a request can say what it was shown.

It has two numbers. The first tells the run from a later one of the same name. The second grows with each
change, and is what `driver/seen.py` calls `seen`.
"""

from forkpoint.driver.seen import StaleError, require_unchanged
from forkpoint.runs.kinds import Handle, RunRecord


def version_of(run: RunRecord) -> str:
    return f"{_identity(run)}-{_step(run)}"


async def position_seen(run: Handle, version: str | None) -> int | None:
    """The second number of a version, which must be one of this run."""
    return None if version is None else _step_in(version, await run.record())


async def require_current(run: Handle, version: str | None) -> None:
    if version is not None:
        record = await run.record()
        require_unchanged(_step(record), _step_in(version, record))


def _step_in(version: str, run: RunRecord) -> int:
    identity, step = map(int, version.split("-"))
    if identity != _identity(run):
        raise StaleError(f"The run that was shown has been deleted, and {run.name!r} is now another.")
    return step


def _identity(run: RunRecord) -> int:
    return round(run.created.timestamp() * 1000)


def _step(run: RunRecord) -> int:
    return run.position if run._report is None else run._report
