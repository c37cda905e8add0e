"""What a staged branch notes about its calls, from which its plan is made.

An *item* is a staged call of a model, a script, or a call to a sub-agent. Each is a record in the thread, and
names the call that it was made within. So the items form a tree, whose top is listed in the agent's state.
"""

import json
from collections.abc import Iterable
from typing import Literal, NamedTuple

import xxhash

from forkpoint import journal, values
from forkpoint.driver import plans
from forkpoint.langchain.journal.records import PREFIX, Checkpointer, Records, copy_proof, damaged

_SUFFIX = ":item"


class Item(NamedTuple):
    kind: Literal["call", "script", "task"]
    namespace: str
    """Its call's. No other item has it."""
    within: str
    """The namespace of the call to the sub-agent that made it. Empty for the outermost agent's."""
    rank: tuple[int, int]
    """The step of that agent's graph, and the call's place in the step."""
    tool: str
    args: str
    step: plans.Step | None = None
    """A staged call's line in the plan."""
    heads: tuple[str, str] = ("", "")
    """Where a script's journal stood before it, and after."""
    key: str | None = None
    """If a script made this call to a sub-agent: the call's idempotency key."""
    answer: str = ""


async def write(checkpointer: Checkpointer, task: str, item: Item) -> None:
    """Again after a crash, it changes nothing. `task` is the one that keeps the call's journal."""
    name = f"{task}.{xxhash.xxh3_128_hexdigest(item.namespace.encode())}{_SUFFIX}"
    await Records(checkpointer).write(name, copy_proof(values.dump_json(item), checkpointer.thread).encode())


async def read(checkpointer: Checkpointer, namespaces: Iterable[str]) -> list[Item]:
    """`namespaces` are all the thread's records."""
    records, found = Records(checkpointer), []
    for name in (each.removeprefix(PREFIX) for each in namespaces if each.endswith(_SUFFIX)):
        for row in await records.read(name):
            try:
                found.append(journal.parse(Item, json.loads(row)))
            except values.UNREADABLE:
                raise damaged(f"its record {name} cannot be read") from None
    return found
