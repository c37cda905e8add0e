"""A tool that does what a search or a backup would."""

from tests.suite import effects


def read_folder() -> int:
    """Reads every file in the store's folder."""
    return sum(len(path.read_bytes()) for path in (effects.folder() / "store").rglob("*") if path.is_file())
