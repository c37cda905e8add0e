"""Middleware may replace a call's tool, after the driver has applied the first one's options."""

from langchain_core.tools import BaseTool

from forkpoint.errors import UsageError
from forkpoint.langchain.internals.hooks import Halt
from forkpoint.langchain.scripts.exposed import Exposed
from forkpoint.tools.options import Options


def require_same_options(own: BaseTool | None, replacement: BaseTool) -> None:
    """Stops the invocation if the replacement has an option that has not been applied."""
    applied, wanted = Exposed(own).options if own else Options(), Exposed(replacement).options
    for option in ("approval", "once", "timeout"):
        value, held = getattr(wanted, option), getattr(applied, option)
        if value and held != value and held is not True:
            raise Halt(
                UsageError(
                    f"Middleware supplied the tool {replacement.name} when it was called, too late for its "
                    f"option {option} to hold, so it has not run. Give the tool to the agent, in `tools`."
                )
            )
