"""What the JavaScript runtime's additions cost an interpreter that uses none of them, beside runtime v1."""

import time
from unittest import mock

from benchmarks.measure import Row, main, race
from forkpoint import Interpreter
from forkpoint.languages import registry
from forkpoint.languages.protocol import finish

FIRST, LATEST = registry.known()[0], registry.latest()
PEER = "runtime v1"
INTERPRETERS = 100
AT_MOST = 1.1


def loading(id):
    async def load():
        registry.loaded.pop(id, None)
        start = time.process_time()
        assert registry.runtime(id).id == id
        return time.process_time() - start

    return load


def starting(id):
    async def start():
        with mock.patch.object(registry, "latest", lambda _: id):
            began = time.process_time()
            for _ in range(INTERPRETERS):
                async with Interpreter() as js:
                    assert (await js.run("typeof attach")).value == (
                        "undefined" if id == FIRST else "function"
                    )
            return (time.process_time() - began) / INTERPRETERS

    return start


def sizes(id):
    """The KiB of a new interpreter's heap, and of a snapshot of all of it."""
    machine = registry.runtime(id).machine()
    return machine.heap_bytes / 1024, len(finish(machine.capture(b"", None)).blob) / 1024


async def rows():
    loads = await race(loading(LATEST), loading(FIRST), rounds=15)
    starts = await race(starting(LATEST), starting(FIRST))
    heaps, snapshots = zip(sizes(LATEST), sizes(FIRST), strict=True)
    return [
        Row(work, ours, unit, PEER, theirs, AT_MOST)
        for work, (ours, theirs), unit in [
            ("A process loads the runtime", loads, "ms"),
            ("A new interpreter runs its first script", starts, "ms"),
            ("A new interpreter's heap", heaps, "KiB"),
            ("That heap, compressed", snapshots, "KiB"),
        ]
    ]


if __name__ == "__main__":
    main(rows)
