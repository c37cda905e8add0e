"""The commands that work on whole runs: fork, ls, show and rm."""

import textwrap
from collections import defaultdict
from collections.abc import Iterator, Sequence
from datetime import datetime

import click

from forkpoint.cli import options, report
from forkpoint.cli.backend import using
from forkpoint.cli.terminal import columns, inert, inert_line, say, write_json
from forkpoint.driver.history import Moment
from forkpoint.driver.results import Result, result_json
from forkpoint.runs.erasure import scrubbing
from forkpoint.runs.kinds import STATUSES, Kind, RunRecord, Selection, id_after, record_json

_FIRST_MOMENTS, _LAST_MOMENTS = 10, 30


@click.command()
@click.argument("name")
@click.argument("branch", required=False)
@click.option("--at", type=int, metavar="POSITION", help="A position that `forkpoint show` lists.")
@options.effects
@options.store
@options.temporal
@options.as_json
def fork(
    name: str,
    branch: str | None,
    at: int | None,
    effects: str,
    store: str,
    temporal: str | None,
    as_json: bool,
) -> None:
    """Copy the run NAME as BRANCH, and print the branch's name.

    The branch has the same variables and the same waiting calls, and repeats no call. With --effects stage,
    its scripts only plan their effects, until `forkpoint commit`.
    """

    async def copy(runs: Kind) -> str:
        return await (await runs.find(name)).fork(branch, at, stage=effects == "stage")

    new = using(store, temporal, copy)
    if as_json:
        write_json({"name": new, "parent": name})
    else:
        print(new, flush=True)


@click.command()
@click.option(
    "--status",
    type=click.Choice(STATUSES),
    metavar="STATUS",
    help="Only runs with this status, such as paused.",
)
@options.labels("Only runs with this label.")
@options.older_than("Only runs in which nothing has happened for this long.")
@click.option("--limit", type=click.IntRange(1, 10**9), metavar="N", help="List one page of this many runs.")
@click.option("--after", metavar="CURSOR", help="List the page after the run that has this cursor.")
@options.store
@options.temporal
@options.as_json
def ls(
    status: str | None,
    labels: dict[str, str],
    older_than: float | None,
    limit: int | None,
    after: str | None,
    store: str,
    temporal: str | None,
    as_json: bool,
) -> None:
    """List runs, oldest first, with how many of their calls wait for a decision."""
    wanted, start = Selection(status=status, labels=labels or None, older_than=older_than), id_after(after)
    found = using(
        store, temporal, lambda runs: runs.list(after=start, limit=limit and limit + 1, wanted=wanted)
    )
    runs = found[:limit]
    if as_json:
        write_json([record_json(run) | {"cursor": run.cursor} for run in runs])
    else:
        _print_table(runs)
    if len(found) > len(runs):
        say(f"There are more. For the next page, give --after {runs[-1].cursor}")


def _print_table(runs: Sequence[RunRecord]) -> None:
    rows: list[tuple[str, ...]] = [
        (run.name, run.status, run.kind, str(len(run.pending) or ""), _local(run.updated), _origin(run))
        for run in runs
    ]
    heading: tuple[str, ...] = ("NAME", "STATUS", "KIND", "WAITING", "UPDATED", "FORKED FROM")
    if any(run.labels for run in runs):
        heading += ("LABELS",)
        rows = [(*row, _labels(run)) for row, run in zip(rows, runs, strict=True)]
    print("\n".join(columns([heading, *rows])), flush=True)


@click.command()
@click.argument("name")
@click.option("--all", "every", is_flag=True, help="List every position of a long history.")
@options.store
@options.temporal
@options.as_json
def show(name: str, every: bool, store: str, temporal: str | None, as_json: bool) -> None:
    """Show the history of the run NAME, its tree of branches, and what it waits for."""

    async def describe(
        runs: Kind,
    ) -> tuple[RunRecord, Result | None, list[Moment], list[RunRecord], str | None]:
        found = await runs.find(name)
        run, result, history = await found.record(), await found.result(), await found.history()
        is_whole = bool(history) and history[0].position == 1  # Temporal may have dropped its start
        language = await found.language() if as_json and is_whole else None
        return run, result, history, await found.family(), language

    run, result, history, family, language = using(store, temporal, describe)
    if as_json:
        fields = ("name", "status", "parent", "forked_at")
        write_json(
            {
                **record_json(run),
                "language": language,
                "result": result and result_json(result),
                "history": [vars(moment) | {"time": moment.time.isoformat()} for moment in history],
                "family": [{field: getattr(each, field) for field in fields} for each in family],
            }
        )
        return
    lines = [inert_line(f"{name}: {run.status}"), *[inert_line(f"Labels: {_labels(run)}")] * bool(run.labels)]
    lines += ["", "History", *_history(history, every)]
    if len(family) > 1:
        lines += ["", "Branches", *_tree(family, name)]
    if run.kind == "agent" and result and result.status == "done":
        lines += ["", "Answer", textwrap.indent(inert(result.value or ""), "  | ", lambda _: True)]
    if run.pending:
        lines += ["", *report.pause_lines(name, run.pending, run.status)]
    print("\n".join(lines), flush=True)


@click.command()
@click.argument("names", nargs=-1, required=True, metavar="NAME...")
@options.store
@options.temporal
@options.as_json
def rm(names: tuple[str, ...], store: str, temporal: str | None, as_json: bool) -> None:
    """Delete runs. Their branches live on. If one is unknown or running, none is deleted."""
    doomed = list(dict.fromkeys(names))

    async def delete(runs: Kind) -> None:
        async with scrubbing(runs):
            await runs.delete(*doomed)

    using(store, temporal, delete)
    if as_json:
        write_json({"deleted": doomed})


def _labels(run: RunRecord) -> str:
    return " ".join(f"{key}={value}" for key, value in sorted(run.labels.items()))


def _origin(run: RunRecord) -> str:
    return (
        f"{run.parent} at {run.forked_at}" if run.parent and run.forked_at is not None else run.parent or ""
    )


def _history(history: list[Moment], every: bool) -> list[str]:
    lines = columns(
        [("", str(each.position), _local(each.time), each.kind, each.summary) for each in history]
    )
    hidden = len(lines) - _FIRST_MOMENTS - _LAST_MOMENTS
    if hidden > 1 and not every:
        lines[_FIRST_MOMENTS:-_LAST_MOMENTS] = [f"  ... {hidden:,} more, which --all lists"]
    return lines


def _tree(family: list[RunRecord], shown: str) -> Iterator[str]:
    names = {run.name for run in family}
    children: dict[str | None, list[RunRecord]] = defaultdict(list)
    for run in family:
        children[run.parent if run.parent in names else None].append(run)
    # A stack, since a chain of branches can be deeper than Python lets a function recurse.
    stack = [(root, "  ", "  ") for root in reversed(children[None])]
    while stack:
        run, lead, indent = stack.pop()
        origin = f", forked at {run.forked_at}" if run.parent and run.forked_at is not None else ""
        yield inert_line(f"{lead}{run.name} ({run.status}{origin}){' *' if run.name == shown else ''}")
        for index, child in enumerate(reversed(children[run.name])):
            fork_mark, line_mark = ("├─ ", "│  ") if index else ("└─ ", "   ")
            stack.append((child, indent + fork_mark, indent + line_mark))


def _local(time: datetime) -> str:
    return f"{time.astimezone():%Y-%m-%d %H:%M:%S}"
