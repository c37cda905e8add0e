"""A tools file with each class of effect. Each tool logs its executions in the current folder."""

import os
import signal
from pathlib import Path
from typing import Any

from forkpoint import tool


def _log(line: str) -> None:
    with open("calls.log", "a") as log:
        log.write(f"{line}\n")


@tool(read_only=True)
def echo(value: Any) -> Any:
    return value


def mail(to: int, text: str = "") -> str:
    """Fails while there is a file named `down`, and kills its process once if there is one named `die`."""
    if to == 2 and Path("down").exists():
        raise ConnectionError("the mail server is down")
    if to == 2 and Path("die").exists():
        Path("die").unlink()
        os.kill(os.getpid(), signal.SIGKILL)
    _log(f"mail {to}{text}")
    return "sent"


@tool(approval=True, revert=lambda args, result: _log(f"take back {args['order_id']}"))
def pay(order_id: int, amount: Any = 0) -> str:
    _log(f"pay {order_id} {amount}")
    return "paid"
