"""Tools that say for whom they run, and whose approval expires."""

from forkpoint import current_call, tool
from tests.suite.effects import perform


async def forked() -> bool:
    """Whether its run is a branch."""
    return current_call().in_branch


@tool(approval=True, approval_timeout=1)
async def brief(n: int = 0) -> int:
    """Its approval expires after a second."""
    await perform("brief", n)
    return n


@tool(approval=True, approval_timeout=3600)
async def patient(n: int = 0) -> int:
    """Its approval expires after an hour."""
    await perform("patient", n)
    return n
