"""Making a branch's state its parent's, and carrying out a staged branch's plan there."""

import time
from collections import Counter
from dataclasses import replace
from datetime import datetime
from typing import Any

from langchain_core.runnables import RunnableConfig
from langgraph.checkpoint.base import CheckpointTuple

from forkpoint.driver import plans
from forkpoint.driver.decisions import check_by
from forkpoint.driver.effects.staging import rival_committed
from forkpoint.driver.plans import Plan
from forkpoint.driver.run import FORK_TIMEOUT
from forkpoint.errors import BusyError, ConflictError, UsageError
from forkpoint.langchain.branching import cut, files, origins, parts, planning, threads
from forkpoint.langchain.branching.origins import Branch
from forkpoint.langchain.branching.parts import Parent
from forkpoint.langchain.branching.runner import BranchResult, Runner
from forkpoint.langchain.hints import activity
from forkpoint.langchain.journal import listing, ownership
from forkpoint.langchain.journal.records import Checkpointer
from forkpoint.langchain.journal.savers import Saver, address
from forkpoint.langchain.scripts.record import thread_calls
from forkpoint.langchain.scripts.scope import BRANCH, digest
from forkpoint.langchain.staging import replies
from forkpoint.langchain.staging.phases import COMMIT, STAGE, STAGED, Commit


class Adoption:
    def __init__(self, parent: Parent, name: str, branch: Branch, *, force: bool) -> None:
        self._parent, self._saver, self._name, self._force = parent, parent.saver, name, force
        self._thread, self._origin = branch

    async def run(
        self, config: RunnableConfig, *, approve: Plan | None, by: str | None, context: Any
    ) -> BranchResult | None:
        """`config` continues the parent."""
        check_by(by)
        if not isinstance(approve, Plan | None):
            raise UsageError(f"approve takes the branch's plan, not {approve!r:.80}.")
        staged = []
        for thread in (self._parent.thread, self._thread):
            await require_idle(self._saver, thread, "adopt")
            head = await cut.stored_at(self._saver, thread)
            staged.append(bool(head.checkpoint["channel_values"].get(STAGE)))
        if staged == [False, True]:
            async with ownership.owned(Checkpointer(self._saver, self._parent.thread), "adoption"):
                return await self._commit(config, approve, by, context)
        if approve or by:
            raise UsageError(
                "approve and by are for a plan, which only a staged branch of an unstaged parent has."
            )
        await self._take_over({})
        return None

    async def _commit(
        self, config: RunnableConfig, approve: Plan | None, by: str | None, context: Any
    ) -> BranchResult | None:
        parent, id = self._parent, f"plan{digest(self._origin.id, self._thread):.12}"
        await self._require_unclaimed()
        was_adopted = await threads.has_adopted(self._saver, parent.thread, self._origin.id)
        if not was_adopted:
            planned = await planning.planned(parent.agent, self._saver, self._thread)
            if not planned.is_finished:
                raise ConflictError(
                    f"The staged branch {self._name!r} has not ended. Run it to its end first."
                )
            if approve and approve.id != planned.plan.id:
                raise plans.stale()
            count = len((await parent.agent.aget_state(address(self._thread))).values["messages"])
            commit = Commit(
                id=id,
                thread=parent.thread,
                steps=planned.steps,
                approved=bool(approve),
                by=by,
                messages=count,
            )
            await self._take_over({STAGE: False, STAGED: [], COMMIT: commit if planned.steps else {}})

        state = await parent.agent.aget_state(config)
        messages, commit = state.values["messages"], state.values.get(COMMIT, {})
        is_open = replies.is_open(state.values, parent.thread) and commit["id"] == id
        if was_adopted and not is_open:
            raise ConflictError(
                f"The branch {self._name!r} was adopted already, and its plan carried out or given up. "
                "Nothing was done again."
            )
        if approve and is_open and not commit["approved"]:
            raise ConflictError("This plan is under way without an approval. Answer the thread's interrupts.")
        input = None if state.tasks or not is_open else {"messages": [replies.opening(commit, len(messages))]}
        runner = Runner(agent=parent.agent, epoch=time.perf_counter(), context=context)
        before = Counter(each.id for each in messages[: commit["messages"] if is_open else None])
        result = await runner.run(self._name, config, input, shared=before)
        if result.error:
            raise result.error
        if result.status == "done" and replies.is_open(result.state, parent.thread):
            # Middleware, or a tool with `return_direct`, has ended the turn early.
            added = result.state["messages"][len(messages) :]
            made = any(each.type == "ai" and (each.id or "").startswith(id) for each in added)
            return (
                await self._commit(config, approve, by, context)
                if made
                else replace(result, status="stopped")
            )
        return result

    async def _take_over(self, changes: dict[str, Any]) -> None:
        """`changes` are for a staged branch's state."""
        parent, saver = self._parent, self._saver
        async with cut.still(saver, parent.thread, FORK_TIMEOUT) as last:
            async with cut.still(saver, self._thread, FORK_TIMEOUT) as found:
                moment = await threads.read_moment(
                    parent.agent, saver, found.head, latest=True, begun=found.begun
                )
                if BRANCH in parent.agent.channels:  # the parent stays what it was
                    was_branch = last.head.checkpoint["channel_values"].get(BRANCH, False)
                    moment = moment.with_state(saver, {BRANCH: was_branch})
                moment = moment.with_state(saver, changes).adopted_from(self._origin.id)
                if (successor := threads.following(saver, moment, last.head)) is None:
                    raise ConflictError(
                        f"Cannot adopt {self._thread!r}: it is in the middle of a step that began before the "
                        "parent's newest one. Run it to the end of that step first."
                    )
                missing = await listing.missing_from(saver, parent.thread, successor.records)
                if not self._force and (news := await self._news(is_commit=bool(changes))):
                    raise ConflictError(
                        f"Cannot adopt {self._name!r}: since the fork, thread {parent.thread!r} {news}, "
                        "which it would forget. Fork it again. From Python, force=True adopts all the same."
                    )
                if changes:
                    await origins.claim(saver, self._origin, self._name, self._thread)
                    await self._require_unclaimed()
                await threads.prepare(saver, replace(successor, records=missing), parent.thread)
                for backend in parent.backends:
                    await files.fork_files(backend, self._thread, [parent.thread], found.head)
            await threads.commit(saver, successor, parent.thread, after=last.head.checkpoint["id"])

    async def _require_unclaimed(self) -> None:
        if (claim := await origins.claimed(self._saver, self._origin)) and claim[1] != self._thread:
            raise rival_committed(claim[0])

    def _is_adopted(self, stored: CheckpointTuple) -> bool:
        return stored.metadata.get(threads.ADOPTED) == self._origin.id

    async def _steps_since(self) -> list[CheckpointTuple]:
        """The parent's checkpoints, newest first, back to that of the fork or of a sibling's adoption."""
        parent, head = self._parent.thread, self._origin.head
        steps = []
        async for stored in threads.history(self._saver, parent):
            steps.append(stored)
            if stored.checkpoint["id"] <= head or self._is_adopted(stored):
                break
        return steps

    async def _news(self, *, is_commit: bool) -> str | None:
        """What the parent has done that would be lost. Replies, reads and files in state do not count.

        A plan from an earlier checkpoint would add its effects to those that the parent had after that one.
        """
        saver, thread, steps = self._saver, self._parent.thread, await self._steps_since()
        for stored in steps[:-1]:
            if stored.metadata.get("source") == "input":
                return "has taken another turn"
            if stored.metadata.get("source") == "update" or threads.ADOPTED in stored.metadata:
                return "has been changed"
        goes_back = is_commit and self._origin.cut != self._origin.head
        if not (goes_back or any(map(threads.calls_in, steps))):
            return None
        effects = parts.effects_among(self._parent.agent)
        tools = [
            tool
            for stored in steps
            for task, tool in threads.ended_calls(stored).items()
            if task not in self._origin.finished and effects(tool)
        ]
        inherited = [call for call in await thread_calls(saver, self._thread) if call.attempts]
        if goes_back:  # it has a copy of every journal, also of those that came after the cut
            place = await cut.stored_at(saver, thread, self._origin.cut)
            moment = datetime.fromisoformat(place.checkpoint["ts"])
            inherited = [call for call in inherited if call.started and call.started < moment]
        shared = {call.idempotency_key for call in inherited}
        tools += [
            call.tool
            for call in await thread_calls(saver, thread, begun_here=True)
            if call.attempts and not call.read_only and call.idempotency_key not in shared
            if not (call.reverted or call.tool.startswith("revert("))
        ]
        return f"has called {', '.join(sorted(set(map(str, tools)))):.300}" if tools else None


async def require_idle(saver: Saver, thread: str, verb: str) -> None:
    if await activity.is_busy(saver, thread):
        raise BusyError(f"Cannot {verb} a branch while thread {thread!r} is running. Wait for it to stop.")
