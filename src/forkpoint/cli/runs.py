"""The commands that work on whole runs: fork, ls, show and rm."""

import asyncio
import contextlib
import os
from collections import defaultdict
from collections.abc import Iterator, Sequence
from datetime import UTC, datetime
from pathlib import Path

import click

from forkpoint.cli import options, report
from forkpoint.cli.backend import Description, Relative, Settings, open_backend
from forkpoint.cli.terminal import inert_line, write_json
from forkpoint.driver.history import Moment
from forkpoint.driver.results import result_json
from forkpoint.store import open_store
from forkpoint.store.base import RunInfo
from forkpoint.store.names import MAX_NAME_CHARS

_FIRST_MOMENTS, _LAST_MOMENTS = 10, 30


@click.command()
@click.argument("name")
@click.argument("branch", required=False)
@click.option("--at", type=int, metavar="POSITION", help="A position that `forkpoint show` lists.")
@options.store
@options.temporal
@options.as_json
def fork(
    name: str, branch: str | None, at: int | None, store: Path, temporal: str | None, as_json: bool
) -> None:
    """Copy the run NAME as BRANCH, and print the branch's name.

    The branch has the same variables and the same waiting calls, and repeats no call.
    """
    new = f"{name[: MAX_NAME_CHARS - 13]}.{os.urandom(6).hex()}" if branch is None else branch

    async def copy() -> None:
        async with open_backend(Settings(store=store, temporal=temporal)) as backend:
            await backend.fork(name, new, at)

    asyncio.run(copy())
    if as_json:
        write_json({"name": new, "parent": name})
    else:
        print(new, flush=True)


@click.command()
@options.store
@options.as_json
def ls(store: Path, as_json: bool) -> None:
    """List the runs in a store, oldest first."""

    async def find() -> list[RunInfo]:
        with contextlib.closing(await open_store(store, create=False)) as opened:
            return await opened.runs()

    runs = asyncio.run(find())
    if as_json:
        fields = ("name", "status", "parent", "forked_at", "position")
        write_json(
            [
                {field: getattr(run, field) for field in fields}
                | {"created": _time(run.created).isoformat(), "updated": _time(run.updated).isoformat()}
                for run in runs
            ]
        )
        return
    rows = [
        (
            run.name,
            run.status,
            _local(_time(run.updated)),
            f"{run.parent} at {run.forked_at}" if run.parent else "",
        )
        for run in runs
    ]
    print("\n".join(_columns([("NAME", "STATUS", "UPDATED", "FORKED FROM"), *rows])), flush=True)


@click.command()
@click.argument("name")
@click.option("--all", "every", is_flag=True, help="List every position of a long history.")
@options.store
@options.temporal
@options.as_json
def show(name: str, every: bool, store: Path, temporal: str | None, as_json: bool) -> None:
    """Show the history of the run NAME, its tree of branches, and what it waits for."""

    async def describe() -> Description:
        async with open_backend(Settings(store=store, temporal=temporal)) as backend:
            return await backend.describe(name)

    run = asyncio.run(describe())
    if as_json:
        write_json(
            {
                "name": name,
                "status": run.status,
                "result": run.result and result_json(run.result),
                "history": [vars(moment) | {"time": moment.time.isoformat()} for moment in run.history],
                "family": [vars(relative) for relative in run.family],
            }
        )
        return
    lines = [inert_line(f"{name}: {run.status}"), "", "History", *_history(run.history, every)]
    if len(run.family) > 1:
        lines += ["", "Branches", *_tree(run.family, name)]
    if run.result and run.result.pending:
        lines += ["", *report.pause_lines(name, run.result.pending)]
    print("\n".join(lines), flush=True)


@click.command()
@click.argument("names", nargs=-1, required=True, metavar="NAME...")
@options.store
@options.as_json
def rm(names: tuple[str, ...], store: Path, as_json: bool) -> None:
    """Delete runs. Their branches live on. If one is unknown or running, none is deleted."""
    doomed = list(dict.fromkeys(names))

    async def delete() -> None:
        with contextlib.closing(await open_store(store, create=False)) as opened:
            await opened.delete(*doomed)

    asyncio.run(delete())
    if as_json:
        write_json({"deleted": doomed})


def _history(history: list[Moment], every: bool) -> list[str]:
    lines = _columns(
        [("", str(each.position), _local(each.time), each.kind, each.summary) for each in history]
    )
    hidden = len(lines) - _FIRST_MOMENTS - _LAST_MOMENTS
    if hidden > 1 and not every:
        lines[_FIRST_MOMENTS:-_LAST_MOMENTS] = [f"  ... {hidden:,} more, which --all lists"]
    return lines


def _tree(family: list[Relative], shown: str) -> Iterator[str]:
    names = {run.name for run in family}
    children: dict[str | None, list[Relative]] = defaultdict(list)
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


def _columns(rows: Sequence[Sequence[str]]) -> list[str]:
    cells = [[inert_line(cell) for cell in row] for row in rows]
    widths = [max(map(len, column)) for column in zip(*cells, strict=True)]
    return ["  ".join(map(str.ljust, row, widths)).rstrip() for row in cells]


def _time(milliseconds: int) -> datetime:
    return datetime.fromtimestamp(milliseconds / 1000, UTC)


def _local(time: datetime) -> str:
    return f"{time.astimezone():%Y-%m-%d %H:%M:%S}"
