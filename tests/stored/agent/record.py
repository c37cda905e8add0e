"""Records runs of `forkpoint agent` in today's format: `python -m tests.stored.agent.record FILE`.

The model is scripted. A file that a release made is never recorded again.
"""

import contextlib
import sqlite3
import subprocess
import sys
import tempfile
from pathlib import Path

from tests.branching import desk, endpoint

FINISHED = "const kept = await tools.step({n: 7}); kept"
PAUSED = "await tools.step({n: 1}) + await tools.refund({amount: 50})"


def record(target):
    with tempfile.TemporaryDirectory() as folder, endpoint.serving() as model:
        command = [sys.executable, "-m", "forkpoint", "agent", *model.options, "--tools", desk.__file__]
        for status, *arguments in [
            (0, FINISHED, "--name", "finished"),
            (3, PAUSED, "--name", "paused", "--fork", "a=hint:a"),
        ]:
            assert (
                subprocess.run([*command, *arguments], cwd=folder, stdin=subprocess.DEVNULL).returncode
                == status
            )
        with contextlib.closing(sqlite3.connect(Path(folder, "forkpoint.db"))) as store:
            store.execute("VACUUM INTO ?", [str(target)])


if __name__ == "__main__":
    record(Path(sys.argv[1]).resolve())
