"""One saved sandbox in a file of its own."""

import os
import tempfile
from pathlib import Path
from typing import BinaryIO

from forkpoint.errors import StoreError
from forkpoint.sandbox.saving import trees
from forkpoint.sandbox.saving.objects import Damaged, transaction


def save(bundle: BinaryIO, path: Path, disk_bytes: int) -> None:
    """The file appears whole or not at all, and only its owner can read it. Closes the bundle."""
    with bundle:
        try:
            path = Path(os.path.realpath(path.expanduser()))
            if path.exists() and not path.is_file():
                raise StoreError(f"The sandbox cannot be saved as {path}, which is not a file.")
            with tempfile.TemporaryDirectory(prefix=".forkpoint-", dir=path.parent) as folder:
                (draft := Path(folder, "draft")).touch(0o600)
                with transaction(draft, "write") as objects:
                    root = trees.store(objects, None, bundle, disk_bytes)
                    objects.database.execute("INSERT INTO versions VALUES (1, '', '', ?, NULL, 0)", [root])
                draft.replace(path)
        except OSError as error:
            raise StoreError(f"The sandbox cannot be saved as {path}: {error.strerror}.") from None


def load(path: Path, disk_bytes: int, bundle: BinaryIO) -> None:
    with transaction(path, "inspect") as objects:
        row = objects.database.execute("SELECT root FROM versions WHERE thread = '' AND name = ''").fetchone()
        if not row or not row[0] or not isinstance(row[0], str):
            raise Damaged("it has no list of files")
        trees.restore(objects, row[0], bundle, disk_bytes)
