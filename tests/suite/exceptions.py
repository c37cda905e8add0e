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
    "fork": Row(
        "A run can be forked",
        ("agent_valkey",),
        "That checkpointer cannot list a thread's namespaces, so a fork is refused.",
    ),
    "record": Row(
        "A run's calls can be listed",
        ("agent_valkey",),
        "That checkpointer cannot list a thread's namespaces, so `calls_of` is refused.",
    ),
    "revert": Row(
        "Effects can be reverted",
        ("agent_valkey",),
        "That checkpointer cannot list a thread's namespaces, so `revert_thread` is refused.",
    ),
    "stage": Row(
        "A branch can be staged, and then committed",
        ("pydantic_ai", "openai_agents"),
        "A commit runs tools that no model is asking for. There, a tool runs only within a model's turn.",
    ),
    "busy": Row(
        "A second worker gets `BusyError` while a script runs",
        ("memory", "temporal"),
        "One interpreter takes requests in turn, and so does one workflow. The second waits for the result.",
    ),
    "server": Row(
        "A script goes on when its client stops waiting",
        ("http", "mcp", "temporal"),
        "Elsewhere the script runs in its caller's own task or process.",
        only=True,
    ),
    "caller": Row(
        "A script stops when its caller stops waiting, and can be resumed",
        ("http", "mcp", "temporal"),
        "The script belongs to the server. To stop it, cancel the run.",
    ),
    "folder": Row(
        "Reading or copying the store's folder costs no commit and no lock",
        ("sqlite", "cli", "http", "mcp", "script_tool", "pydantic_ai", "openai_agents", "agent_sqlite"),
        "Other hosts keep no file.",
        only=True,
    ),
    "damage": Row(
        "A journal with missing or changed entries is reported, and nothing runs",
        ("memory", "agent_memory", "temporal"),
        "forkpoint stores no journal there. On Temporal, the history is in the server's care.",
    ),
    "sub-agents": Row(
        "A sub-agent's calls have the same guarantees",
        ("agent_*",),
        "Only an agent has sub-agents.",
        only=True,
    ),
}


KEPT_EVERYWHERE = ("repair", "plan", "record", "stage", "revert")
"""What a scenario may need, although the table need not have a row for it."""


def excuses(host, needs):
    rows = [TABLE[need] for need in needs if need in TABLE or need not in KEPT_EVERYWHERE]
    return any(any(fnmatch(host, pattern) for pattern in row.hosts) != row.only for row in rows)


def as_markdown():
    lines = ["| Guarantee | Where it holds | Why |", "|---|---|---|"]
    for row in TABLE.values():
        if row.hosts:
            hosts = ", ".join(f"`{host}`" for host in row.hosts)
            lines.append(f"| {row.what} | {'Only' if row.only else 'Not'} on {hosts} | {row.why} |")
    return "\n".join(lines)
