"""What agent runs and the command line tell each other. Of the two, only the command line builds an agent."""

from collections.abc import Callable, Mapping, Sequence
from contextlib import AbstractAsyncContextManager
from typing import Any, NamedTuple, Protocol

from forkpoint.driver.decisions import Decisions
from forkpoint.driver.plans import Plan
from forkpoint.driver.record import Call
from forkpoint.driver.results import Result
from forkpoint.journal import Entry
from forkpoint.runs.agent_reports import Standing
from forkpoint.tools.toolbox import Toolbox


class Manner(NamedTuple):
    """What a run keeps from the command that began it, and hands down to its branches."""

    language: str = "javascript"
    plans: bool = False
    """Whether it asks once about a script's whole plan, in place of each call."""
    labels: Mapping[str, str] | None = None


class Threads(Protocol):
    """The LangGraph threads in a store."""

    async def standing(self, thread: str) -> Standing: ...
    async def entries(self, thread: str) -> list[Entry]: ...
    async def calls(self, thread: str) -> Sequence[Call]: ...
    async def conversation(self, thread: str) -> list[dict[str, Any]]: ...
    async def adopt(self, thread: str, branch: str) -> None: ...
    async def plan(self, thread: str) -> Plan: ...
    async def commit(
        self, thread: str, branch: str, manner: Manner, toolbox: Toolbox, approve: Plan | None, by: str | None
    ) -> None: ...
    async def revert(self, thread: str, manner: Manner, toolbox: Toolbox, decisions: Decisions) -> Result: ...


OpenThreads = Callable[[], AbstractAsyncContextManager[Threads]]
