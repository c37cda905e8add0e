"""Where the commands put the record of an exploration."""

import contextlib
import itertools
import time
from collections.abc import Iterator
from pathlib import Path

import click

results_option = click.option(
    "--results",
    type=click.Path(path_type=Path, readable=False),
    default="results",
    show_default=True,
    metavar="FOLDER",
    help="The record of the branches goes in a new folder inside this one.",
)


@contextlib.contextmanager
def dated_folder(results: Path) -> Iterator[Path]:
    """A new one, even if another was made in the same second. It is removed if it stays empty."""
    stamp = time.strftime("%Y%m%d-%H%M%S")
    for number in itertools.count(1):
        folder = results / (f"{stamp}-{number}" if number > 1 else stamp)
        with contextlib.suppress(FileExistsError):
            folder.mkdir()
            break
    try:
        yield folder
    finally:
        with contextlib.suppress(OSError):
            folder.rmdir()
