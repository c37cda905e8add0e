"""A tools file. Each tool logs its executions in the current folder."""

import os
import random
import signal

from forkpoint import current_call, tool

_served = []


def _log(line: str) -> None:
    with open("calls.log", "a") as log:
        log.write(f"{line}\n")


def look_up(order: int) -> int:
    """The price of an order."""
    _log(f"look_up {order}")
    return order * 10


@tool(approval=lambda args: args["order"] > 5)
def refund(order: int) -> str:
    """Gives the money back."""
    _log(f"refund {order}")
    return f"refunded {order}"


def broken() -> None:
    _log("broken")
    raise ValueError("the database is down")


def noise(size: int) -> str:
    """Text that does not compress much."""
    return random.Random(0).randbytes(size // 2).hex()


def step(n: int) -> int:
    """A worker with DIE_AT in its environment is killed in that many calls from now."""
    _log(f"step {n} {os.getpid()} {current_call().idempotency_key}")
    _served.append(n)
    if str(len(_served)) == os.environ.get("DIE_AT"):
        os.kill(os.getpid(), signal.SIGKILL)
    return n


def whose() -> list:
    return [current_call().labels, current_call().in_branch]
