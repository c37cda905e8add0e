"""A tools file. Each tool logs its executions in the current folder."""

import os
import signal
import subprocess
import sys
import time
from pathlib import Path

from forkpoint import tool


def _log(line: str) -> None:
    with open("calls.log", "a") as log:
        log.write(f"{line}\n")


def _die_once() -> None:
    if not Path("died").exists():
        Path("died").touch()
        os.kill(os.getpid(), signal.SIGKILL)


def look_up(order: int) -> int:
    """The price of an order."""
    _log(f"look_up {order}")
    return order * 10


@tool(approval=True)
def refund(order: int, fatal: bool = False) -> str:
    """Gives the money back."""
    _log(f"refund {order}")
    if fatal:
        _die_once()
    return f"refunded {order}"


def crash() -> None:
    _die_once()


def block() -> None:
    """Waits until there is a file named `go`."""
    _log("block")
    while not Path("go").exists():
        time.sleep(0.01)


def chatter() -> str:
    print("from print")
    os.write(1, b"from the descriptor\n")
    subprocess.run(
        [sys.executable, "-S", "-c", "print('from a child', repr(__import__('sys').stdin.read()))"]
    )
    return "said"


def socket_like() -> object:
    return object()
