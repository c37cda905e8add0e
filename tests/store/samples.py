"""Entries to fill a store with, without running any script."""

from forkpoint import journal
from forkpoint.journal import Budget, End, Failure, Fork, Open, Paused, Results, Script


def opening(time=1):
    return Open(time, journal.FORMAT, "runtime", "uid")


def script(id="a", source="1", time=2):
    return Script(time, id, source, source, Budget(1, 1, None, 1, True), None)


def tick(time=3):
    return Results(time, [])


def paused(time=4):
    return Paused(time, "", None)


def end(id="a", failed=False, time=5):
    return End(time, id, None, "", Failure("Error", "no") if failed else None, "", [])


def fork(time=6):
    return Fork(time, "branch")


BY_STATUS = {
    "new": [],
    "interrupted": [opening(), script(), tick()],
    "paused": [opening(), script(), paused()],
    "done": [opening(), script(), end()],
    "error": [opening(), script(), end(failed=True)],
}
