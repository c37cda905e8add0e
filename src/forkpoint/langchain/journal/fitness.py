"""Whether a checkpointer has what journals and forks need. One that has not is refused, with the reason.

Savers differ in ways that LangGraph's interface leaves open. So each saver is tried out once, with a few
writes to a namespace of their own in the thread at hand. They are the same every time, so that workers can
make them at once. Only what cannot be seen quickly, such as expiry, is read from the saver's settings.
"""

import weakref
from typing import Any

from forkpoint.errors import UsageError
from forkpoint.langchain.journal.records import ASIDE, Checkpointer, empty, page_id, row_id

NAMESPACE = "forkpoint-probe"
_FIRST, _SECOND = b"\x00first\xff", b"second"

_fit: weakref.WeakValueDictionary[int, Any] = weakref.WeakValueDictionary()
_forkable: weakref.WeakValueDictionary[int, Any] = weakref.WeakValueDictionary()


def is_known_fit(checkpointer: Checkpointer) -> bool:
    return id(checkpointer.saver) in _fit


async def require_journals(checkpointer: Checkpointer) -> None:
    """Raises UsageError unless a journal kept there can stop a call from running twice."""
    saver = checkpointer.saver
    if is_known_fit(checkpointer):
        return
    if problem := _stale_reads(saver) or await _try_out(checkpointer):
        raise UsageError(
            f"forkpoint cannot keep a script's journal in this {type(saver).__name__}: {problem} "
            "The checkpointers that are known to work are listed in docs/langchain.md."
        )
    _fit[id(saver)] = saver


def require_no_expiry(checkpointer: Checkpointer) -> None:
    """For variables that last as long as their thread, and so depend on the journal's oldest rows."""
    saver = checkpointer.saver
    for part in _parts(saver):
        for name in ("ttl", "ttl_seconds", "ttl_config"):
            if isinstance(value := getattr(part, name, None), int | float | dict) and value:
                raise UsageError(
                    f"This {type(saver).__name__} lets rows expire ({name}={value!r}). The interpreter's "
                    "oldest rows would go while its thread is still in use, and its variables with them. "
                    'Remove the TTL and delete idle threads instead, or use mode="turn" or mode="call".'
                )


async def require_forks(checkpointer: Checkpointer) -> None:
    """Raises UsageError unless a fork can find everything in a thread."""
    if not await lists_whole_threads(checkpointer):
        raise UsageError(
            "Threads in this checkpointer cannot be forked: listing a thread leaves out its other "
            "namespaces, so a branch would lose its scripts' journals and its sub-agents, and repeat their "
            "calls. The checkpointers that can be forked are listed in docs/langchain.md."
        )


async def lists_whole_threads(checkpointer: Checkpointer) -> bool:
    """With all their namespaces. The saver's async methods are used."""
    if id(checkpointer.saver) in _forkable:
        return True
    await require_journals(checkpointer)
    await checkpointer.put(NAMESPACE, empty(page_id(1)), ASIDE)
    saver, found = checkpointer.saver, False
    async for stored in saver.alist({"configurable": {"thread_id": checkpointer.thread}}, filter={**ASIDE}):
        found = found or stored.config["configurable"].get("checkpoint_ns") == NAMESPACE
    if found:
        _forkable[id(saver)] = saver
    return found


async def _try_out(checkpointer: Checkpointer) -> str | None:
    one, two, slot = page_id(0), page_id(1), row_id(0)
    await checkpointer.put(NAMESPACE, empty(one), ASIDE)
    for value in (_FIRST, _SECOND):
        await checkpointer.write(NAMESPACE, one, slot, NAMESPACE, value)
    await checkpointer.put(NAMESPACE, empty(two), ASIDE)
    stored = await checkpointer.get(NAMESPACE, one)
    if stored is None or stored.checkpoint["id"] != one:
        return "it does not keep a checkpoint once a later one is put, so the record of calls would be lost."
    if await checkpointer.get(f"{NAMESPACE}-unused", one) is not None:
        return "it does not keep namespaces apart, so the journal would mix with the agent's checkpoints."
    values = [value for _, _, value in stored.pending_writes or ()]
    if _SECOND in values:
        how = "keeps both" if _FIRST in values else "lets the second replace the first"
        return (
            f"of two writes to one slot it {how}. So two workers could each take a script for their own, "
            "and run its calls twice."
        )
    if values != [_FIRST]:
        return (
            "it does not give back pending writes as they were stored, so finished calls would be forgotten."
        )
    return None


def _stale_reads(saver: object) -> str | None:
    if any(getattr(part, "consistent_read", None) is False for part in _parts(saver)):
        return (
            "its reads may miss the latest writes, so a finished call could look as if it had never run. "
            "Make it with consistent_read=True."
        )
    return None


def _parts(saver: object) -> list[object]:
    """A saver may keep its settings in an object that it holds, or wrap another saver."""
    return [saver, *getattr(saver, "__dict__", {}).values()]
