"""Saves a script's attachments as files, since a terminal cannot show them."""

import contextlib
import itertools
from collections.abc import Sequence
from pathlib import Path

from forkpoint.cli.terminal import inert_line, say
from forkpoint.driver.attachments import Attachment
from forkpoint.errors import UsageError


def save(attachments: Sequence[Attachment], folder: Path | None) -> None:
    if attachments and folder is None:
        say("The attachments were not saved. To save them, add --attachments FOLDER.")
    for each in attachments if folder else ():
        assert folder is not None
        try:
            say(inert_line(f"Saved {_write(each, folder)}"))
        except OSError as error:
            raise UsageError(f"The script has ended, but {each.name} could not be saved: {error}") from None


def _write(attachment: Attachment, folder: Path) -> Path:
    """A script chooses the name, so no file is ever replaced."""
    folder.mkdir(parents=True, exist_ok=True)
    path = folder / attachment.name
    for number in itertools.count(2):
        with contextlib.suppress(FileExistsError), path.open("xb") as file:
            file.write(attachment.data)
            break
        if (
            path.is_file()
            and path.stat().st_size == len(attachment.data)
            and path.read_bytes() == attachment.data
        ):
            break
        path = folder / f"{number}-{attachment.name}"
    return path
