"""The commands that read a run's record: calls, export and replay."""

import asyncio
from pathlib import Path

import click

from forkpoint.cli import options, report
from forkpoint.cli.backend import using
from forkpoint.cli.exits import Exit
from forkpoint.cli.loading import STDIN, read_script, read_text
from forkpoint.cli.terminal import columns, inert, write_json
from forkpoint.driver.effects import transcripts
from forkpoint.driver.record import Call, call_json
from forkpoint.errors import UsageError
from forkpoint.runs.kinds import Kind
from forkpoint.runs.replays import replayed_json
from forkpoint.runs.spreadsheet import calls_csv

_MAX_EXPORT_BYTES = 2**30
_CELL_CHARS = 60
_INPUT = click.Path(path_type=Path, readable=False, allow_dash=True)
_DECISIONS = {"approve": "approved", "edit": "edited", "reject": "rejected", "results": "answered"}


@click.command()
@click.argument("name")
@click.option("--csv", "as_csv", is_flag=True, help="Print CSV, in which no cell is a formula.")
@options.store
@options.temporal
@options.as_json
def calls(name: str, as_csv: bool, store: str, temporal: str | None, as_json: bool) -> None:
    """List every call of the run NAME: what was asked, who decided, and what came of it.

    The table cuts long values. JSON and CSV have them whole.
    """
    if as_csv and as_json:
        raise UsageError("Give either --csv or --json.")

    async def read(runs: Kind) -> list[Call]:
        return await (await runs.find(name)).calls()

    found = using(store, temporal, read)
    if as_json:
        write_json([call_json(call) for call in found])
    elif as_csv:
        print(calls_csv(found), end="", flush=True)
    else:
        heading = ("ID", "LINE", "TOOL", "STATE", "ARGUMENTS", "RESULT", "REMARKS")
        print("\n".join(columns([heading, *map(_row, found)])), flush=True)


@click.command()
@click.argument("name")
@click.option("--output", "-o", type=_INPUT, default="-", metavar="FILE", help="By default, stdout.")
@options.store
@options.temporal
def export(name: str, output: Path, store: str, temporal: str | None) -> None:
    """Write the whole record of the run NAME as one file, for `forkpoint replay`.

    It holds every script, argument and result, so share it with the same care as the store.
    """

    async def read(runs: Kind) -> str:
        return await (await runs.find(name)).export()

    if output != STDIN and output.is_file():
        with output.open("rb") as existing:
            if (start := existing.read(100)) and b'"forkpoint-run"' not in start:
                raise UsageError(f"{output} is there already, and is no exported run. Choose another file.")
    text = using(store, temporal, read)
    if output == STDIN:
        print(text, end="", flush=True)
    else:
        output.write_bytes(text.encode())


@click.command()
@click.argument("file", type=_INPUT)
@click.option("--script", type=_INPUT, metavar="EDITED", help="Run this in place of the run's last script.")
@options.as_json
def replay(file: Path, script: Path | None, as_json: bool) -> None:
    """Run an exported run again from its record, with no tools, and show the first difference.

    The exit status is 1 if there is one.
    """
    if file == script == STDIN:
        raise UsageError("Only one of FILE and --script can come from stdin.")
    code = None if script is None else read_script(script)
    text = read_text(file, "exported run", _MAX_EXPORT_BYTES)
    replayed = asyncio.run(transcripts.replay(text, code))
    if as_json:
        write_json(replayed_json(replayed))
    elif replayed.difference:
        print(inert(replayed.difference), flush=True)
    else:
        print(f"As recorded: {replayed.scripts:,} script(s) and {replayed.calls:,} call(s).", flush=True)
    raise click.exceptions.Exit(Exit.ERROR if replayed.difference else Exit.DONE)


def _row(call: Call) -> tuple[str, ...]:
    result = "" if call.end_position is None else _brief(call.result)
    if call.state == "failed" and isinstance(call.result, dict):
        result = report.cut(f"{call.result.get('name')}: {call.result.get('message')}", _CELL_CHARS)
    return call.id, str(call.line or ""), call.tool, call.state, _brief(call.args), result, _remarks(call)


def _remarks(call: Call) -> str:
    decided = _DECISIONS.get(call.decision, "retried") if call.decision else ""
    remarks = [
        " ".join(filter(None, [decided, call.decided_by and f"by {call.decided_by}"])),
        f"was {_brief(call.original_args)}" if call.decision == "edit" else "",
        f"from the record of call {call.earlier}" if call.source == "record" else "",
        "a sub-agent's" if getattr(call, "caller", None) == "subagent" else "",
        "reverted" if call.reverted else "",
    ]
    return ", ".join(filter(None, remarks))


def _brief(value: object) -> str:
    return report.cut(report.compact(value), _CELL_CHARS)
