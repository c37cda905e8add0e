"""The record of an exploration: transcripts, the answers side by side, and a timeline with costs.

It is written from plain data, so an agent that ran anywhere can have one.
"""

import json
import os
import re
import uuid
from collections.abc import Iterable, Mapping
from pathlib import Path
from typing import Any

from pydantic import BaseModel, ConfigDict, Field, ValidationError

from forkpoint.errors import StoreError, UsageError

_FORMAT = 1
_TIMELINE = "timeline.json"
_COUNTS = ("input_tokens", "output_tokens", "cached_tokens")


class Step(BaseModel):
    """One call to a model or a tool."""

    model_config = ConfigDict(extra="forbid", allow_inf_nan=False)

    kind: str = Field(pattern="^(model|tool)$")
    name: str
    start_ms: float = 0
    """Since the exploration began."""
    wall_ms: float
    provider: str | None = None
    input_tokens: int | None = Field(default=None, ge=0)
    """Cached ones included. None if the model did not say."""
    output_tokens: int | None = Field(default=None, ge=0)
    cached_tokens: int | None = Field(default=None, ge=0)
    cache_write_tokens: int | None = Field(default=None, ge=0)

    def cost(self) -> float | None:
        """In US dollars, from the table that ships in genai-prices."""
        if self.kind != "model":
            return 0.0
        if self.input_tokens is None or self.output_tokens is None:
            return None
        import genai_prices  # here, since loading its table would slow every import of the package

        usage = genai_prices.Usage(
            input_tokens=self.input_tokens,
            output_tokens=self.output_tokens,
            cache_read_tokens=self.cached_tokens or 0,
            cache_write_tokens=self.cache_write_tokens or 0,
        )
        try:
            return float(genai_prices.calc_price(usage, self.name, provider_id=self.provider).total_price)
        except (LookupError, ValueError):  # an unknown model, or counts that contradict each other
            return None


class Track(BaseModel):
    """What the parent or one child did."""

    model_config = ConfigDict(extra="forbid")

    messages: list[dict[str, Any]]
    steps: list[Step] = []
    hint: str | None = None
    status: str = "done"
    answer: str | None = None
    error: str | None = None


def totals(steps: Iterable[Step]) -> dict[str, Any]:
    """Sums over the model calls. A sum with an unknown part is unknown."""
    calls = [step for step in steps if step.kind == "model"]
    columns = {name: [getattr(step, name) for step in calls] for name in _COUNTS}
    columns["cost_usd"] = [step.cost() for step in calls]
    sums = {name: None if None in parts else round(sum(parts), 10) for name, parts in columns.items()}
    return {"model_calls": len(calls), **sums}


def claim_folder(folder: str | os.PathLike[str]) -> Path:
    """Fails now, before anything is paid for, if a record cannot go here."""
    path = Path(folder)
    try:
        path.mkdir(parents=True, exist_ok=True)
    except OSError as error:
        raise UsageError(f"Cannot make the record's folder {path}: {error.strerror}.") from error
    if not os.access(path, os.W_OK):
        raise UsageError(f"Cannot write to the record's folder {path}.")
    if (path / _TIMELINE).exists():
        raise UsageError(f"{path} already holds a record. Choose another folder.")
    return path


def write_record(
    folder: str | os.PathLike[str],
    *,
    parent: Mapping[str, Any],
    children: Mapping[str, Mapping[str, Any]],
    pause_ms: float,
    note: str | None = None,
) -> None:
    """Writes the record of an exploration that `explore` did not run.

    Args:
        parent: `messages` (JSON objects) and any of `steps`, `hint`, `status`, `answer` and `error`.
        children: The same for each branch, with only the messages and steps after the cut.
        note: A remark for the reader, such as that the model was scripted.
    """
    tracks = {name: _track(f"branch {name!r}", each) for name, each in children.items()}
    trunk = _track("the parent", parent)
    path, files = claim_folder(folder), _file_names(tracks)

    _write(path / "parent-transcript.jsonl", _lines(trunk))
    for name, track in tracks.items():
        _write(path / files[name], _lines(track))
    overall = totals(step for track in (trunk, *tracks.values()) for step in track.steps)
    _write(path / "summary.md", _summary(trunk, tracks, overall, pause_ms, note))
    timeline = {
        "format": _FORMAT,
        "note": note,
        "pause_ms": round(pause_ms, 3),
        "total": overall,
        "parent": _timeline(trunk, "parent-transcript.jsonl"),
        "children": {name: _timeline(track, files[name]) for name, track in tracks.items()},
    }
    _write(path / _TIMELINE, json.dumps(timeline, indent=2) + "\n")  # last: it marks the record as whole


def _track(owner: str, fields: Mapping[str, Any]) -> Track:
    try:
        return Track.model_validate(fields)
    except ValidationError as error:
        first = error.errors()[0]
        where = ".".join(map(str, first["loc"]))
        raise UsageError(f"The transcript of {owner} cannot be recorded: {where}: {first['msg']}.") from None


def _file_names(names: Iterable[str]) -> dict[str, str]:
    """Inside the folder and all different, also where the file system ignores case."""
    files: dict[str, str] = {}
    taken = set()
    for name in names:
        stem = plain = re.sub(r"[^\w-]", "_", name)[:50]
        number = 1
        while stem.casefold() in taken:
            number += 1
            stem = f"{plain}-{number}"
        taken.add(stem.casefold())
        files[name] = f"child-{stem}-transcript.jsonl"
    return files


def _write(path: Path, text: str) -> None:
    # Renaming replaces a link of that name instead of following it out of the folder.
    draft = path.with_name(f".{uuid.uuid4().hex}")
    try:
        draft.write_text(text, encoding="utf-8", errors="backslashreplace", newline="\n")
        draft.replace(path)
    except OSError as error:
        raise StoreError(f"Cannot write the record's {path}: {error.strerror}.") from error
    finally:
        draft.unlink(missing_ok=True)


def _lines(track: Track) -> str:
    return "".join(json.dumps(message, default=repr) + "\n" for message in track.messages)


def _timeline(track: Track, transcript: str) -> dict[str, Any]:
    return {
        "transcript": transcript,
        **track.model_dump(include={"hint", "status", "error"}),
        "total": totals(track.steps),
        "steps": [{**step.model_dump(), "cost_usd": step.cost()} for step in track.steps],
    }


def _summary(
    parent: Track, children: Mapping[str, Track], overall: dict[str, Any], pause_ms: float, note: str | None
) -> str:
    columns = [("(parent)", parent)] * bool(parent.answer or parent.steps) + list(children.items())
    sums = [totals(track.steps) for _, track in columns]
    rows = [
        ["", *(name for name, _ in columns)],
        ["Hint", *(track.hint or "none" for _, track in columns)],
        ["Status", *(": ".join(filter(None, [track.status, track.error])) for _, track in columns)],
        ["Answer", *(track.answer or "" for _, track in columns)],
        ["Model calls", *(str(each["model_calls"]) for each in sums)],
        ["Tokens in", *(_count(each["input_tokens"]) for each in sums)],
        ["Of those, cached", *(_count(each["cached_tokens"]) for each in sums)],
        ["Tokens out", *(_count(each["output_tokens"]) for each in sums)],
        ["Cost", *(dollars(each["cost_usd"]) for each in sums)],
    ]
    table = [f"| {' | '.join(map(_plain, row))} |" for row in rows]
    table.insert(1, "|---" * len(rows[0]) + "|")
    facts = f"The fork paused the parent for {pause_ms:.1f} ms. Total cost: {dollars(overall['cost_usd'])}."
    return "\n\n".join(filter(None, ["# Exploration", note and _plain(note), facts, "\n".join(table)])) + "\n"


def dollars(cost: float | None) -> str:
    return "unknown" if cost is None else f"${cost:.4f}"


def _count(tokens: int | None) -> str:
    return "unknown" if tokens is None else f"{tokens:,}"


def _plain(text: str) -> str:
    """Text that stays text in a Markdown table: no cells, links, images, HTML or terminal controls."""
    text = re.sub(r"[\\`*_\[\]|~$]", r"\\\g<0>", text.strip()).replace("&", "&amp;").replace("<", "&lt;")
    return re.sub(r"[\x00-\x1f\x7f-\x9f\u202a-\u202e\u2066-\u2069]", " ", "<br>".join(text.splitlines()))
