"""The tutorial, followed as a reader would: its files are saved, and its commands print what it shows."""

import os
import re
import subprocess
import sys
from pathlib import Path

from tests.docs.pages import fenced


def test_each_command_prints_what_is_shown(tmp_path):
    for block in fenced("tutorial.md", "python", "js"):
        (tmp_path / block.split()[1]).write_text(block, encoding="utf-8")
    console = "".join(fenced("tutorial.md", "console"))
    shown = re.findall(r"^\$ (.*)\n((?:(?!\$ ).*\n)*)", console, re.MULTILINE)
    # The environment of the tests stands in for the one that the first step installs.
    environment = os.environ | {"PATH": f"{Path(sys.executable).parent}{os.pathsep}{os.environ['PATH']}"}

    def output_of(command):
        streams = {"stdin": subprocess.DEVNULL, "stdout": subprocess.PIPE, "stderr": subprocess.STDOUT}
        return subprocess.run(command, shell=True, cwd=tmp_path, env=environment, text=True, **streams).stdout

    assert [(command, output_of(command)) for command, _ in shown] == shown
    assert (tmp_path / "shop.log").read_text().count("refund") == 3
