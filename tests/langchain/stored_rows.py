"""Looks at, and damages, what forkpoint has stored in an `InMemorySaver`."""

import re

from forkpoint.langchain.journal import copies
from forkpoint.langchain.journal.records import CHANNEL


def rows(saver):
    """By namespace and the row's id."""
    return {
        (namespace, id): saver.serde.loads_typed(write[2])
        for (_, namespace, _), writes in saver.writes.items()
        if copies.is_record(namespace)
        for (id, _), write in writes.items()
        if write[1] == CHANNEL
    }


def is_snapshot(namespace):
    return copies.is_record(namespace) and re.search(r":s\d+$", namespace) is not None


def snapshots(saver):
    return [namespace for namespace, _ in rows(saver) if is_snapshot(namespace)]


def rewrite(saver, change):
    """`change` takes a row's namespace, index and bytes, and returns new bytes, or None to delete it."""
    for (_, namespace, _), writes in saver.writes.items():
        if not copies.is_record(namespace):
            continue
        found = [(key, write) for key, write in writes.items() if write[1] == CHANNEL]
        for index, (key, (id, channel, value, path)) in enumerate(found):
            if (row := change(namespace, index, saver.serde.loads_typed(value))) is None:
                del writes[key]
            else:
                writes[key] = id, channel, saver.serde.dumps_typed(row), path
