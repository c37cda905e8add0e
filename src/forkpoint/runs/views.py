"""Runs as their journals describe them, kept up to date without running any script."""

import asyncio
import bisect
from collections import OrderedDict, defaultdict
from collections.abc import Awaitable, Callable
from typing import Any

import xxhash

from forkpoint import journal, values
from forkpoint.driver.attachments import Attachment, attachments_json
from forkpoint.driver.history import summary
from forkpoint.driver.ledger import Ledger, OpenCall
from forkpoint.driver.record import source_of
from forkpoint.driver.results import pending_json
from forkpoint.driver.timeline import CallRecord, ScriptRecord, Timeline
from forkpoint.errors import NotFoundError
from forkpoint.journal import (
    BRANCH_TOOL,
    Calls,
    Decided,
    End,
    Entry,
    Failure,
    Fork,
    Open,
    Results,
    Stage,
    Stopped,
)
from forkpoint.runs import failures, printing

_KEPT_VIEWS = 32
# How much is held at once, and done between two turns of the event loop.
_BATCH = 50
_KEPT_CHARS_OF_A_CALL = 500

Read = Callable[[int, int], Awaitable[list[Entry]]]
"""A journal's `read`."""


class View:
    """Its size follows the number of calls and not what they carried, which is read again when wanted."""

    def __init__(self, read: Read) -> None:
        self.ledger = Ledger()
        self._read = read
        self.timeline = Timeline()
        self._moments: list[tuple[str, int, str]] = []
        self._changes: defaultdict[int, list[int]] = defaultdict(list)
        """The positions at which each call changed."""
        self._reverted: dict[int, int] = {}
        """By a script's position, the last position at which one of its calls was taken back."""
        self.forks: list[tuple[int, str]] = []
        """The position and uid of the run's first entry, and of each fork on the way to it."""
        self.stage: Stage | None = None
        """As the ledger's, but it outlasts the commit."""
        self._cancelled_by: dict[int, str | None] = {}
        self._previews: dict[int, dict[str, str | None]] = {}
        """What is left of the calls whose arguments and results were let go."""

    async def catch_up(self) -> None:
        while True:
            position = self.ledger.position
            entries = await self._read(position, position + _BATCH)
            for entry in entries[self.ledger.position - position :]:  # another task may have added some
                self._add(entry)
            if len(entries) < _BATCH:
                return
            await asyncio.sleep(0)

    def moments(self, after: int, limit: int) -> list[dict[str, Any]]:
        return [
            {"position": position, "kind": kind, "time": time, "summary": line}
            for position, (kind, time, line) in enumerate(self._moments[after : after + limit], after + 1)
        ]

    async def scripts(self, after: int) -> dict[str, Any]:
        """The scripts and calls that have changed since a position."""
        position, found = self.ledger.position, []
        for record in list(self.timeline.scripts):
            # Once a script has ended, only a revert changes its calls.
            if (record.end_position or position) <= after and self._reverted.get(record.position, 0) <= after:
                continue
            script, calls = self._script(record), list[dict[str, Any]]()
            for call in [call for call in record.calls if self._changes[call.id][-1] > after]:
                calls.append(self._call(call))
                if len(calls) % _BATCH == 0:
                    await asyncio.sleep(0)
            found.append({**script, "calls": calls})
        return {"position": position, "scripts": found}

    async def call(self, id: str) -> dict[str, Any]:
        known = id.isascii() and id.isdigit() and len(id) < 20
        if not known or (call := self.timeline.calls.get(int(id))) is None:
            raise NotFoundError(f"There is no call with the id {id!r:.80} in this run.")
        whole = await self.whole(call)
        outcome = whole.outcome
        return {
            "question": _question(self.ledger.calls.get(call.id)),
            **self._call(call),
            "args": _as_json(whole.args),
            "original_args": _as_json(whole.asked_args),
            "result": _as_json(outcome.value) if outcome else None,
            "args_text": printing.exact(whole.args),
            "original_args_text": printing.exact(whole.asked_args),
            "result_text": printing.exact(outcome.value) if outcome else None,
        }

    async def whole(self, call: CallRecord) -> CallRecord:
        """A call of the timeline, with any arguments and result that were let go. Rely on no other field."""
        if call.id not in self._previews:
            return call
        entries = [entry for at in self._changes[call.id] for entry in await self._read(at - 1, at)]
        return Timeline(entries).calls[call.id]

    async def attachment(self, id: str) -> Attachment:
        for script in reversed(self.timeline.scripts):
            if script.end and any(each.id == id for each in script.end.attachments):
                end = await self.end_of(script)
                assert end is not None
                return Attachment._of(next(each for each in end.attachments if each.id == id))
        raise NotFoundError(f"There is no attachment with the id {id!r:.80} in this run.")

    def likeness(self, id: int) -> tuple[str | None, ...] | None:
        """Equal in two runs if their calls with this id went the same way."""
        if (call := self.timeline.calls.get(id)) is None:
            return None
        return (call.tool, call.state, (self._previews.get(id) or _previews(call))["digest"])

    async def end_of(self, script: ScriptRecord) -> End | None:
        """With its value, which the timeline lacks."""
        if script.end_position is None:
            return None
        [end] = await self._read(script.end_position - 1, script.end_position)
        return end if isinstance(end, End) else None

    def _add(self, entry: Entry) -> None:
        unfinished = list(self.ledger.calls) if isinstance(entry, End | Fork) else []
        self.ledger.apply(entry)
        self.timeline.add(_lightened(entry) if isinstance(entry, End) else entry)
        self._moments.append((journal.KINDS[type(entry)], entry.time, summary(entry, self.timeline)))
        if isinstance(entry, Open | Fork):
            self.forks.append((self.ledger.position, entry.uid))
        self.stage = self.ledger.stage or (None if isinstance(entry, Fork) else self.stage)
        if isinstance(entry, Stopped):
            self._cancelled_by[self.ledger.script_position] = entry.by
        for id in {*unfinished, *_calls_in(entry)}:
            self._changes[id].append(self.ledger.position)
            call = self.timeline.calls[id]
            if call.how == "revert" and call.state == "done" and call.earlier:
                self._note_revert(self.timeline.calls[call.earlier])
            size = max(len(call.args), len(call.asked_args))
            if (outcome := call.outcome) and size + len(outcome.value) > _KEPT_CHARS_OF_A_CALL:
                self._previews[id] = _previews(call)
                call.args, call.asked_args, call.outcome = "", "", outcome._replace(value="")

    def _note_revert(self, call: CallRecord) -> None:
        scripts = self.timeline.scripts
        script = scripts[bisect.bisect(scripts, call.position, key=lambda each: each.position) - 1]
        self._changes[call.id].append(self.ledger.position)
        self._reverted[script.position] = self.ledger.position

    def _call(self, call: CallRecord) -> dict[str, Any]:
        waiting = self.ledger.calls.get(call.id)
        return {
            "id": str(call.id),
            "tool": "branch" if call.tool == BRANCH_TOOL else call.tool,
            "state": call.state,
            "position": call.position,
            "end_position": call.end_position,
            "asked": call.asked,
            "started": call.started,
            "ended": call.ended,
            "attempts": call.attempts,
            "line": call.line,
            "read_only": call.read_only,
            "source": source_of(call),
            "idempotency_key": call.key,
            "decision": call.decision,
            "decided_by": call.decided_by,
            "decided": call.decided,
            "earlier": None if call.earlier is None else str(call.earlier),
            "reverted": call.reverted,
            "repeats": str(waiting.repeats) if waiting and waiting.repeats else None,
            **(self._previews.get(call.id) or _previews(call)),
        }

    def _script(self, record: ScriptRecord) -> dict[str, Any]:
        end = record.end
        failure = end and end.failure
        return {
            "id": record.script.id,
            "kind": record.kind,
            "code": record.script.source,
            "position": record.position,
            "started": record.script.time,
            "end_position": record.end_position,
            "ended": end.time if end else None,
            "stdout": end.stdout if end else self.ledger.stdout,
            "result_text": end.shown or end.text if end and not failure else None,
            "attachments": attachments_json(end.attachments if end else ()),
            "error": failure._asdict() if failure else None,
            "notes": [*end.notes, *end.told] if end else [],
            "cancelled_by": self._cancelled_by.get(record.position),
            "failed_line": failure and failures.line_of(failure),
            "failed_call": failure and self._failed_call(record, failure),
        }

    def _failed_call(self, record: ScriptRecord, failure: Failure) -> str | None:
        text = values.visible(f"{failure.type}: {failure.message}")
        for call in reversed(record.calls):
            if call.state == "failed":
                preview = (self._previews.get(call.id) or _previews(call))["result_preview"] or ""
                if text.startswith(preview.removesuffix("…")):
                    return str(call.id)
        return None


class Views:
    """Keeps the views that were used last, so that following a long run costs only what is new."""

    def __init__(self) -> None:
        self._views: OrderedDict[int, View] = OrderedDict()

    async def of(self, run_id: int, read: Read) -> View:
        view = self._views.pop(run_id, None) or View(read)
        self._views[run_id] = view
        if len(self._views) > _KEPT_VIEWS:
            self._views.popitem(last=False)
        await view.catch_up()
        return view


def _lightened(end: End) -> End:
    return end._replace(value=None, attachments=tuple(each._replace(base64="") for each in end.attachments))


def _calls_in(entry: Entry) -> list[int]:
    if isinstance(entry, Calls):
        return [
            *entry.started,
            *(each.id for some in (entry.asked, entry.held, entry.diverted) for each in some),
        ]
    released = [release.id for release in entry.released] if isinstance(entry, Decided) else []
    return released + [each.id for each in entry.outcomes] if isinstance(entry, Results | Decided) else []


def _previews(call: CallRecord) -> dict[str, str | None]:
    whole = f"{call.args}\n{call.outcome.value if call.outcome else ''}"
    return {
        "args_preview": printing.preview(call.args),
        "result_preview": printing.outcome_preview(call.outcome) if call.outcome else None,
        "digest": xxhash.xxh3_64_hexdigest(whole.encode(errors="surrogatepass")),
    }


def _question(call: OpenCall | None) -> dict[str, Any] | None:
    if not (call and call.question and call.state == "held" and call.reason == journal.QUESTION):
        return None
    return pending_json([call.pending()])[0] | {"args_text": printing.exact(call.question.args)}


def _as_json(text: str) -> Any:
    try:
        return values.to_json(values.decode(text))
    except values.UNREADABLE:
        return None
