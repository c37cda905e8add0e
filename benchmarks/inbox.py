"""The inspector's inbox and list of runs, on SQLite, among 100,000 runs and among 2,000.

In both stores 1,000 runs wait for an approval. The store is written to before each timed request, so that no
answer is one that the server had kept.
"""

import contextlib
import tempfile
import time
from pathlib import Path

from benchmarks.measure import Row, main, race
from forkpoint import Interpreter, tool
from forkpoint.runs.overview import Overview
from forkpoint.runs.stored import StoredRuns
from forkpoint.runs.work import Work
from forkpoint.store import open_store
from forkpoint.store.base import Record

WAITING = 1000
PAGE = 100


@tool(approval=True)
async def refund(order: int) -> None: ...


async def filled(path, count):
    samples = []
    for name, code in [("done", "1"), ("paused", "await tools.refund({order: 1})")]:
        async with Interpreter(name, store=path, tools=[refund]) as js:
            await js.run(code)
        store = await open_store(path)
        samples.append(await (await store.journal(name)).read(0))
        await store.delete(name)
        store.close()
    store = await open_store(path)
    for n in range(count):
        entries = samples[n % (count // WAITING) == 0]
        await store.create(f"order-{n}", labels={"tenant": f"t{n % 7}"}, entries=entries)
    return StoredRuns(store)


def requests(runs, count):
    overview = Overview(runs, Work())

    async def inbox(of=overview):
        while (found := await of.inbox(tool="refund", labels={}, after=None, limit=PAGE)).unread:
            pass
        assert (found.total, len(found.calls)) == (WAITING, PAGE)

    async def listing(text=""):
        found = await overview.listing(text=text, labels={}, status=None, before=None, limit=50)
        assert sum(found.counts.values()) == (1 if text else count)

    def after_a_write(request):
        async def timed():
            await runs.store.records("benchmark").add(Record(str(time.time_ns()), {}))
            start = time.perf_counter()
            await request()
            return time.perf_counter() - start

        return timed

    return {
        "The first inbox after the server starts": lambda: inbox(Overview(runs, Work())),
        "A page of the inbox, with its counts": after_a_write(inbox),
        "A page of runs, with a count for each status": after_a_write(listing),
        "Finding a run by part of its name": after_a_write(lambda: listing(f"der-{count - 1}")),
    }


async def rows():
    async with contextlib.AsyncExitStack() as stack:
        folder, sides = Path(stack.enter_context(tempfile.TemporaryDirectory())), []
        for count in (100_000, 2000):
            runs = await filled(folder / f"{count}.db", count)
            stack.push_async_callback(runs.close)
            sides.append(requests(runs, count))
        found = []
        for work, large in sides[0].items():
            ours, small = await race(large, sides[1][work], rounds=3)
            found.append(Row(f"{work}, among 100,000 runs", ours, "ms", "among 2,000", small))
        return found


if __name__ == "__main__":
    main(rows)
