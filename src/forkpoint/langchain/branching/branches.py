"""What can be done with a thread's branches, in the process that made them or in any other."""

import copy
from collections import Counter
from collections.abc import Collection, Iterator, Mapping
from typing import Any, TypeVar

from langchain_core.messages import BaseMessage
from langchain_core.runnables import RunnableConfig

from forkpoint.driver.decisions import Decisions
from forkpoint.driver.plans import Plan
from forkpoint.driver.results import Result
from forkpoint.errors import ConflictError, NotFoundError
from forkpoint.langchain.branching import origins, planning, reverting
from forkpoint.langchain.branching.adoption import Adoption, require_idle
from forkpoint.langchain.branching.origins import Branch
from forkpoint.langchain.branching.parts import Parent
from forkpoint.langchain.branching.runner import BranchResult
from forkpoint.langchain.hints import activity

T = TypeVar("T")

# What ties a config to the parent's thread or to one run of it.
_PARENTS_OWN = ("thread_id", "checkpoint_id", "checkpoint_ns", "checkpoint_map", "run_id")


class ByBranch(Mapping[str, T]):
    """Something for each of some names. It follows changes to them."""

    def __init__(self, names: Collection[str]) -> None:
        self._names = names

    def __iter__(self) -> Iterator[str]:
        return iter(self._names)

    def __len__(self) -> int:
        return len(self._names)


class Forks(ByBranch[RunnableConfig]):
    """Each branch's name, and the config that continues it."""

    def __init__(
        self, parent: Parent, branches: Mapping[str, Branch], history: list[BaseMessage], pause_ms: float
    ) -> None:
        self._parent, self._branches, self._pause_ms = parent, dict(branches), pause_ms
        super().__init__(self._branches)
        self._history = history
        self._shared = Counter(message.id for message in self._history)

    @property
    def pause_ms(self) -> float:
        """How long the parent's tool calls were held back, including the wait for running ones."""
        return self._pause_ms

    def __getitem__(self, name: str) -> RunnableConfig:
        return _branch_config(self._parent.config, self._branches[name].thread)

    def __repr__(self) -> str:
        threads = {name: branch.thread for name, branch in self._branches.items()}
        return f"<Forks of thread {self._parent.thread!r}: {threads!r}>"

    async def plan(self, name: str) -> Plan:
        """The effects that adopting a staged branch would have."""
        parent = self._parent
        return (await planning.planned(parent.agent, parent.saver, self._branch(name).thread)).plan

    async def adopt(
        self,
        name: str,
        *,
        force: bool = False,
        approve: Plan | None = None,
        by: str | None = None,
        context: Any = None,
    ) -> BranchResult | None:
        """Makes a branch's present state the parent thread's newest checkpoint. Its hint stays behind.

        A staged branch's plan is then carried out, as a turn of the parent, whose result is returned. If that
        turn is cut off, adopting the branch again carries it on.

        Args:
            force: Adopt even if the parent has taken a turn or had effects since the fork.
            approve: The branch's plan, which gives its calls their approvals.
            by: Who approves it.
            context: For the plan's calls, as for `ainvoke`.
        """
        parent = self._parent
        adoption = Adoption(parent, name, self._branch(name), force=force)
        config = _branch_config(parent.config, parent.thread)
        return await adoption.run(config, approve=approve, by=by, context=context)

    async def drop(self, *names: str, revert: bool = False, by: str | None = None) -> dict[str, Result]:
        """Deletes these branches, or with no names all of them. An adopted one lives on in the parent.

        With `revert`, each branch's own effects are taken back first, and the results say which.
        """
        parent, reverted = self._parent, {}
        doomed = {name: self._branch(name).thread for name in names or self}
        for thread in doomed.values():
            await require_idle(parent.saver, thread, "drop")
        for name, thread in reversed(doomed.items()):  # a branch comes after the one that it was forked from
            if revert:
                result = await reverting.revert(
                    parent.agent, parent.saver, thread, Decisions(by=by), parent.thread
                )
                if result.status != "done":
                    raise ConflictError(
                        f"The branch {name!r} has been kept, since its revert is unfinished. Go on with "
                        f"revert_thread(), or drop it without reverting.\n{result}"
                    )
                reverted[name] = result
            await origins.bequeath(parent.saver, self._branches[name].origin, thread)
            await delete(parent, thread)
            del self._branches[name]
        return reverted

    def _branch(self, name: str) -> Branch:
        if name not in self._branches:
            known = ", ".join(map(repr, list(self)[:20])) or "none"
            raise NotFoundError(f"There is no branch {name!r:.120}. The branches are: {known}.")
        return self._branches[name]


async def delete(parent: Parent, thread: str) -> None:
    for backend in parent.backends:  # first, since after a kill only the thread would lead to them
        await backend.drop_files(thread)
    await parent.saver.adelete_thread(thread)
    activity.forget(parent.saver, thread)


def _branch_config(parent: RunnableConfig, thread: str) -> RunnableConfig:
    def inherited(settings: Mapping[str, Any]) -> dict[str, Any]:
        return {key: each for key, each in settings.items() if key not in _PARENTS_OWN and key[:2] != "__"}

    config = copy.copy(parent)
    config.pop("run_id", None)
    config["configurable"] = {**inherited(parent["configurable"]), "thread_id": thread}
    if "metadata" in parent:
        config["metadata"] = inherited(parent["metadata"])
    return config
