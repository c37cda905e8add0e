"""What agent runs and the command line tell each other. Only the command line may import LangChain."""

from collections.abc import Callable, Mapping, Sequence
from contextlib import AbstractAsyncContextManager
from typing import TYPE_CHECKING, Any, NamedTuple, Protocol

from forkpoint.driver.decisions import Decisions
from forkpoint.driver.plans import Plan
from forkpoint.driver.record import Call
from forkpoint.driver.results import Result
from forkpoint.journal import Entry
from forkpoint.runs.agent_reports import Standing
from forkpoint.tools.toolbox import Toolbox

if TYPE_CHECKING:
    from forkpoint.runs.agents import AgentRun


class Threads(Protocol):
    """The LangGraph threads in a store."""

    async def standing(self, thread: str) -> Standing: ...
    async def entries(self, thread: str) -> list[Entry]: ...
    async def calls(self, thread: str) -> Sequence[Call]: ...
    async def conversation(self, thread: str) -> list[dict[str, Any]]: ...
    async def adopt(self, thread: str, branch: str) -> None: ...
    async def plan(self, thread: str) -> Plan: ...
    async def commit(
        self, run: "AgentRun", branch: str, toolbox: Toolbox, approve: Plan | None, by: str | None
    ) -> None: ...
    async def revert(self, run: "AgentRun", toolbox: Toolbox, decisions: Decisions) -> Result: ...


OpenThreads = Callable[[], AbstractAsyncContextManager[Threads]]


class Manner(NamedTuple):
    """What a run keeps from the command that began it, and hands down to its branches."""

    language: str = "javascript"
    plans: bool = False
    """Whether it asks once about a script's whole plan, in place of each call."""
    labels: Mapping[str, str] | None = None


class NewRun(NamedTuple):
    name: str
    thread: str
    parent: "AgentRun | None" = None
    origin: str | None = None
    """Of a branch: where it was forked, and with what hint."""
    shared: int = 0
    """How many of a branch's messages are from before the cut."""
    manner: Manner = Manner()
    staged: bool = False
    """Whether it is a branch that only plans its effects."""
