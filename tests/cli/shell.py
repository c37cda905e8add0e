"""Runs the command in the current folder: in this process where that shows the same, and for real."""

import json
import os
import signal
import subprocess
import sys
import time
from collections.abc import Callable
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import pytest

from forkpoint.cli.app import forkpoint

COMMAND = [sys.executable, "-m", "forkpoint"]


@dataclass
class Outcome:
    status: int
    out: str
    err: str

    @property
    def json(self) -> Any:
        return json.loads(self.out)

    def is_refusal(self, *words: str) -> bool:
        assert (self.status, self.out) == (2, ""), self
        assert self.err.startswith("Error: ") and self.err.count("\n") == 1, self.err
        assert all(word in self.err for word in words), self.err
        return True


def in_process(capfd: pytest.CaptureFixture[str], *arguments: str) -> Outcome:
    stdout, path, modules = os.dup(1), sys.path[:], set(sys.modules)
    try:
        with pytest.raises(SystemExit) as ending:
            forkpoint(list(arguments), prog_name="forkpoint")
    finally:
        os.dup2(stdout, 1)
        os.close(stdout)
        sys.path[:] = path
        for name in set(sys.modules) - modules:
            if str(vars(sys.modules[name]).get("__file__")).startswith(os.getcwd()):
                del sys.modules[name]
    return Outcome(ending.value.code, *capfd.readouterr())


def spawn(*arguments: str, **options: Any) -> subprocess.Popen[str]:
    """The command hears Ctrl-C even if the tests ignore it, as when a script starts them with `&`."""
    pipes = {"stdout": subprocess.PIPE, "stderr": subprocess.PIPE}
    if signal.getsignal(signal.SIGINT) is signal.SIG_IGN:
        options["preexec_fn"] = lambda: signal.signal(signal.SIGINT, signal.SIG_DFL)
    return subprocess.Popen([*COMMAND, *arguments], text=True, **pipes | options)


def finish(process: subprocess.Popen[str], stdin: str | None = None) -> Outcome:
    try:
        out, err = process.communicate(stdin, timeout=120)
    finally:
        process.kill()
    return Outcome(process.returncode, out, err)


def wait_until(condition: Callable[[], object]) -> None:
    deadline = time.monotonic() + 120
    while not condition():
        assert time.monotonic() < deadline, "it never happened"
        time.sleep(0.01)


def executions() -> list[str]:
    """What the tools in `shop.py` have logged."""
    log = Path("calls.log")
    return log.read_text().splitlines() if log.exists() else []
