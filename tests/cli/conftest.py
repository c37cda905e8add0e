import functools
import shutil
from pathlib import Path

import pytest

from tests.cli.shell import in_process


@pytest.fixture
def cli(capfd, tmp_path, monkeypatch):
    """The command, in a fresh folder that has `shop.py`."""
    monkeypatch.chdir(tmp_path)
    shutil.copy(Path(__file__).with_name("shop.py"), tmp_path)
    return functools.partial(in_process, capfd)


@pytest.fixture
def job(cli):
    """Runs a script as the run `job`."""

    def run(code, *options):
        Path("job.js").write_text(code)
        return cli("run", "job.js", "--tools", "shop.py", "--name", "job", *options)

    return run
