"""`erase_thread`."""

from langchain_core.runnables import RunnableConfig

from forkpoint.errors import BusyError, NotFoundError, UsageError
from forkpoint.langchain.branching import origins, threads
from forkpoint.langchain.branching.branches import delete
from forkpoint.langchain.branching.files import forkable_backends
from forkpoint.langchain.branching.parts import Parent, agents_in, middleware_of
from forkpoint.langchain.hints import activity
from forkpoint.langchain.journal import connections, ownership
from forkpoint.langchain.journal.records import Checkpointer
from forkpoint.langchain.journal.savers import Agent, Saver, address, thread_of, unwrapped, with_saver
from forkpoint.runs.erasure import Erasure


async def erase_thread(agent: Agent, config: RunnableConfig) -> Erasure:
    """Deletes a thread and every branch that descends from it, with their scripts, sub-agents and sandboxes.

    The result's `erased` has their ids, and its `held_by` those of the thread's ancestors, which still hold
    what it inherited. An SQLite checkpointer's file is written afresh. If this is cut off, call it again.
    """
    thread = thread_of(config)
    if config["configurable"].get("checkpoint_id") or config["configurable"].get("checkpoint_ns"):
        raise UsageError("Only a whole thread can be erased. Give a config that names just the thread.")
    agent, saver = await with_saver(agent, thread)
    connections.require_deletable(unwrapped(saver), thread)
    doomed, seen = [thread], {thread}
    for each in doomed:
        found = [
            branch for branch in dict.fromkeys(await origins.descendants(saver, each)) if branch not in seen
        ]
        doomed += found
        seen.update(found)
    erased = [each for each in doomed if await _exists_and_is_idle(saver, each)]
    ancestors = await threads.ancestors_of(saver, thread)
    held_by = [each for each in ancestors if await saver.aget_tuple(address(each))]

    middleware = [found for each in agents_in(agent) for found in middleware_of(each)]
    parent = Parent(
        agent, saver, config, thread, forkable_backends(middleware, shared_files=True, latest=True)
    )
    for each in reversed(doomed):  # a thread's notes lead to its branches, so it goes after them
        await delete(parent, each)
    await connections.scrub(unwrapped(saver))
    if not erased:
        raise NotFoundError(f"The checkpointer has no thread {thread!r}.")
    return Erasure(erased=erased, held_by=held_by)


async def _exists_and_is_idle(saver: Saver, thread: str) -> bool:
    """Raises BusyError if it is running, since it would store its state again."""
    running = BusyError(f"Thread {thread!r} is running, so nothing was erased. Let it stop, and erase again.")
    if await activity.is_busy(saver, thread):
        raise running
    head = await saver.aget_tuple(address(thread))
    for task in threads.open_calls(head) if head else ():
        try:
            async with ownership.owned(Checkpointer(saver, thread), task):  # another worker may have it
                pass
        except BusyError:
            raise running from None
    return head is not None
