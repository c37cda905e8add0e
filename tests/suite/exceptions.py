"""Where a host cannot keep a guarantee, and why. docs/guarantees.md shows this table.

A scenario names the keys that it needs, and then does not run on the hosts of those rows. A fault is no
exception: a row belongs here only if the host could not do better.
"""

from fnmatch import fnmatch
from typing import NamedTuple


class Row(NamedTuple):
    what: str
    hosts: tuple
    """Names of files in `hosts`, or patterns. With `only`, the hosts that are not excepted."""
    why: str
    only: bool = False


TABLE = {
    "kill": Row(
        "A run survives its process",
        ("memory", "agent_memory"),
        "Nothing is stored outside the process.",
    ),
    "sub-agents": Row(
        "A sub-agent's calls have the same guarantees",
        ("agent_*",),
        "Only an agent has sub-agents.",
        only=True,
    ),
}


def excuses(host, needs):
    rows = [TABLE[need] for need in needs]
    return any(any(fnmatch(host, pattern) for pattern in row.hosts) != row.only for row in rows)
