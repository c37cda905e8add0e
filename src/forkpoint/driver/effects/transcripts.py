"""A run as a test: one file that holds its journal, and running it again from that with no tools."""

import contextlib
import hashlib
import json
from collections.abc import Sequence
from dataclasses import dataclass

from forkpoint import journal, values
from forkpoint.driver import scripts
from forkpoint.driver.limits import Limits
from forkpoint.driver.replica import Replica
from forkpoint.driver.results import Result
from forkpoint.driver.run import Run
from forkpoint.driver.setup import Setup
from forkpoint.driver.steering import DIFFERENCE, UNANSWERED
from forkpoint.driver.timeline import ScriptRecord, Timeline
from forkpoint.driver.world import World
from forkpoint.errors import ConflictError, ReplayError, StoreError
from forkpoint.journal import Commit, End, Entry, Failure, Redo, Span
from forkpoint.store.base import Journal
from forkpoint.store.memory import MemoryJournal
from forkpoint.tools.toolbox import Toolbox

_KIND = "forkpoint-run"
_VERSION = 1
_SHOWN_CHARS = 300


@dataclass(frozen=True, kw_only=True)
class Replayed:
    """How a run went when it was run again from its record."""

    difference: str | None
    """The first one, in words. None if all was as recorded."""
    scripts: int
    calls: int
    """How many of each the record has."""
    result: Result | None
    """Of the last script."""


async def export(store: Journal, name: str) -> str:
    """The file's text: a line that says what it is, and then one for each entry."""
    scripts.require_record(store, 0)
    body = "".join(f"{journal.dump(entry)}\n" for entry in await store.read(0))
    head = {"kind": _KIND, "version": _VERSION, "name": name, "sha256": _digest(body.splitlines())}
    return f"{values.dump_json(head)}\n{body}"


def entries_in(text: str) -> list[Entry]:
    """Raises StoreError unless the whole file is sound."""
    first, *lines = [line for line in text.splitlines() if line.strip()] or [""]
    try:
        head = json.loads(first)
        is_ours, is_newer = head["kind"] == _KIND, head["version"] > _VERSION
    except values.UNREADABLE:
        is_ours = is_newer = False
    if not is_ours:
        raise StoreError("This is not a file that `forkpoint export` wrote, or its first line is damaged.")
    if is_newer:
        raise StoreError("This run was exported by a newer release of forkpoint. Upgrade forkpoint.")
    if head.get("sha256") != _digest(lines):
        raise StoreError(
            "This exported run is damaged, cut short or edited: its checksum fails. Export it again."
        )
    return [journal.load(line, position) for position, line in enumerate(lines, 1)]


async def replay(text: str, script: str | None = None, *, world: World | None = None) -> Replayed:
    """Runs an exported run again. `script` takes the place of its last script."""
    entries, world = entries_in(text), world or World()
    store, timeline = MemoryJournal(), Timeline(entries)
    for position, entry in enumerate(entries, 1):
        store.add(position, entry)
    replica = Replica(store, world)
    try:
        # One script at a time, or a repair would have the script that it repairs skipped.
        for each in timeline.scripts:
            await replica.catch_up(each.end_position)
        difference, result = None, replica.ledger.result()
    except ReplayError as error:
        difference, result = str(error).partition(" Nothing was changed")[0], None
    counts = len(timeline.scripts), len(timeline.calls)
    if script is not None and difference is None:
        difference, result = await _try_instead(script, replica, timeline, world)
    return Replayed(difference=difference, scripts=counts[0], calls=counts[1], result=result)


async def _try_instead(
    source: str, replica: Replica, timeline: Timeline, world: World
) -> tuple[str | None, Result]:
    last = next((each for each in reversed(timeline.scripts) if each.kind != "revert"), None)
    if last is None:
        raise ConflictError("This run has had no script, so there is none to replace.")
    span = Span(last.position - 1, last.end_position or timeline.position, last.uid)
    setup = Setup(toolbox=Toolbox(()), limits=Limits())
    with contextlib.closing(Run(replica.journal, world, setup, replica)) as run:
        if replica.ledger.script is not None:
            await run.cancel()
        async with run.writing() as replica:
            await replica.begin(Commit(world.now(), None, []))  # neither staging nor a commit is tested
            code = await scripts.rewrite(replica, world, source)
            entry = last.script._replace(
                time=world.now(),
                id=world.token(),
                source=source,
                code=code if isinstance(code, str) else None,
                surface=None,
                redo=Redo("test", last.heap, last.seed, last.clock, (span,)),
                grant=None,
                has_context=False,  # no tool runs
            )
            await replica.begin(entry)
            result = await run.carry_on(replica)
            end = replica.ledger.last_end
    assert end is not None
    for each in await replica.journal.read(timeline.position):
        timeline.add(each)
    return _difference(last, timeline.scripts[-1], end), result


def _difference(before: ScriptRecord, after: ScriptRecord, end: End) -> str | None:
    if end.failure and end.failure.type == DIFFERENCE:
        return " ".join(filter(None, [end.failure.message, end.failure.stack.strip()]))
    if end.failure and end.failure.type != UNANSWERED and not _same(end.failure, before.end):
        return f"The script fails with {end.failure.type}: {end.failure.message:.{_SHOWN_CHARS}}"
    claimed = {call.earlier for call in after.calls}
    if missed := next((call for call in before.calls if call.id not in claimed), None):
        args = missed.asked_args[:_SHOWN_CHARS]
        return f"The script does not call {missed.tool} with {args}, as the record does."
    if before.end is None or before.stopped or (end.failure and end.failure.type != UNANSWERED):
        return None
    if before.end.failure:
        return f"The script ends well. In the record it fails with {before.end.failure.type}."
    for what, now, then in (
        ("result is", end.text, before.end.text),
        ("output is", end.stdout, before.end.stdout),
    ):
        if now != then:
            ours, theirs = _from_difference(now, then), _from_difference(then, now)
            return f"The script's {what} {ours}. In the record it is {theirs}."
    return None


def _same(failure: Failure, end: End | None) -> bool:
    return end is not None and end.failure is not None and failure[:2] == end.failure[:2]


def _from_difference(text: str, other: str) -> str:
    at = next(
        (index for index, pair in enumerate(zip(text, other, strict=False)) if pair[0] != pair[1]),
        min(len(text), len(other)),
    )
    start = max(at - _SHOWN_CHARS // 3, 0)
    return repr("…" * bool(start) + text[start : start + _SHOWN_CHARS])


def _digest(lines: Sequence[str]) -> str:
    """Of the lines alone, since git and editors change line endings."""
    return hashlib.sha256("\n".join(lines).encode("utf-8", "replace")).hexdigest()
