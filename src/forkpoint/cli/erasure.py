"""`forkpoint erase` and `forkpoint prune`."""

from typing import cast

import click

from forkpoint.cli import options
from forkpoint.cli.backend import using
from forkpoint.cli.terminal import inert_line, say, write_json
from forkpoint.runs import erasure
from forkpoint.runs.kinds import Selection
from forkpoint.runs.stored import StoredRuns


@click.command()
@click.argument("names", nargs=-1, metavar="[NAME]...")
@options.labels("In place of names: the runs that have this label.")
@options.store
@options.as_json
def erase(names: tuple[str, ...], labels: dict[str, str], store: str, as_json: bool) -> None:
    """Remove runs, or all that have these labels, with their branches and stored HTTP replies.

    It prints their names, and says which other runs still hold what they inherited. Afterwards they are in
    none of an SQLite store's files. If it is cut off, run it again.
    """
    done = using(store, None, lambda runs: erasure.erase(cast(StoredRuns, runs), names, labels))
    if as_json:
        write_json(vars(done))
        return
    _list(done.erased, "No run has those labels.")
    if done.held_by:
        say(f"What they inherited at a fork is still held by: {', '.join(map(repr, done.held_by))}.")


@click.command()
@options.older_than("For how long a run is kept after it last changed.", required=True)
@options.labels("Only the runs that have this label.")
@click.option("--dry-run", is_flag=True, help="Print their names, and delete nothing.")
@options.store
@options.as_json
def prune(older_than: float, labels: dict[str, str], dry_run: bool, store: str, as_json: bool) -> None:
    """Delete the runs that are done or have failed, and are older than --older-than. Print their names.

    A run that is new, running, paused or interrupted is kept, however old. Branches live on.
    """
    wanted = Selection(labels=labels, older_than=older_than)
    pruned = using(store, None, lambda runs: erasure.prune(cast(StoredRuns, runs), wanted, dry_run=dry_run))
    if as_json:
        write_json({"pruned": pruned})
    else:
        _list(pruned, "No run ended that long ago.")


def _list(names: list[str], if_none: str) -> None:
    if names:
        print("\n".join(map(inert_line, names)), flush=True)
    else:
        say(if_none)
