"""A durable, forkable code interpreter for AI agents."""

from forkpoint.driver.limits import Limits
from forkpoint.driver.plans import Plan
from forkpoint.driver.results import Result
from forkpoint.errors import (
    BusyError,
    ConflictError,
    ForkpointError,
    MissingExtraError,
    NotFoundError,
    ReplayError,
    StoreError,
    UsageError,
)
from forkpoint.interpreter import Interpreter
from forkpoint.runs.public import Runs
from forkpoint.tools.catalog import with_search
from forkpoint.tools.functions import tool
from forkpoint.tools.tool import current_call

__all__ = [
    "BusyError",
    "ConflictError",
    "ForkpointError",
    "Interpreter",
    "Limits",
    "MissingExtraError",
    "NotFoundError",
    "Plan",
    "ReplayError",
    "Result",
    "Runs",
    "StoreError",
    "UsageError",
    "current_call",
    "tool",
    "with_search",
]
