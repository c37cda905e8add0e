"""A call on Postgres beside a DBOS step, a page of runs in a large store beside a small one, and disk use."""

import asyncio
import contextlib
import tempfile
import time
from pathlib import Path

from dbos import DBOS

from benchmarks.measure import Row, main, race
from forkpoint import Interpreter, Runs, tool
from forkpoint.store import open_store
from forkpoint.store.sql.database import SPAN
from tests.store import servers

CALLS = 300
TOTAL = sum(range(CALLS))
SMALL, LARGE, PAGE = 1000, 100_000, 50
TURNS, ROWS = 40, 4000


async def echo(n: int) -> int:
    return n


@tool(approval=True)
async def refund(order: int) -> None:
    raise AssertionError("nobody approves it")


@DBOS.step()
def step(n):
    return n


@DBOS.workflow()
def workflow():
    return sum(step(n) for n in range(CALLS))


@DBOS.step()
async def async_step(n):
    return n


@DBOS.workflow()
async def async_workflow():
    return sum([await async_step(n) for n in range(CALLS)])


async def beside_dbos(server):
    address = servers.address_of(server)

    async def ours():
        code = f"let total = 0; for (let n = 0; n < {CALLS}; n++) total += await tools.echo({{n}}); total"
        async with Interpreter(store=address, tools=[echo]) as js:
            assert (await js.run(code)).value == TOTAL

    async def theirs():
        assert await asyncio.to_thread(workflow) == TOTAL

    async def theirs_async():
        assert await async_workflow() == TOTAL

    url = address.rpartition("&schema=")[0]
    DBOS(config={"name": "benchmark", "system_database_url": url, "log_level": "ERROR"})
    DBOS.launch()
    try:
        async with Runs(address, create=True):  # a service keeps its pool open, as DBOS does
            times = await race(ours, theirs, theirs_async)
    finally:
        await asyncio.to_thread(DBOS.destroy)
    call, sync, asynchronous = (each / CALLS for each in times)
    work = f"One of {CALLS} calls in sequence, on Postgres"
    return [
        Row(work, call, "ms", "a DBOS step", sync, 1),
        Row(work, call, "ms", "an async DBOS step", asynchronous, 1),
    ]


async def fill(location, size):
    """Two real runs, whose rows are then copied. One in twenty is paused."""
    for name, code in [("done", "await tools.echo({n: 1})"), ("paused", "await tools.refund({order: 7})")]:
        async with Interpreter(name, store=location, tools=[echo, refund], labels={"tenant": "acme"}) as js:
            assert (await js.run(code)).status == name
    model = "CASE WHEN r.id - r.id / 20 * 20 = 0 THEN 2 ELSE 1 END"
    statements = [
        f"""INSERT INTO runs (name, inherited, created)
            WITH RECURSIVE numbers (n) AS (SELECT 3 UNION ALL SELECT n + 1 FROM numbers WHERE n < {size})
            SELECT 'run ' || n, 0, created FROM numbers, runs WHERE id = 1""",
        "DELETE FROM states WHERE run > 2",
        f"""INSERT INTO states SELECT r.id, r.id, state, changed, due, reached
            FROM runs r JOIN states ON run = {model} WHERE r.id > 2""",
        "INSERT INTO labels SELECT id, 'tenant', 'acme' FROM runs WHERE id > 2",
        f"""INSERT INTO entries SELECT key + (r.id - {model}) * {SPAN}, script, checksum, body, counted
            FROM runs r JOIN entries ON key / {SPAN} = {model} WHERE r.id > 2 AND key < {3 * SPAN}""",
    ]
    with contextlib.closing(await open_store(location)) as store:
        await store.database.write(lambda query: [*map(query, statements)], fsync=False)


async def pages(kind, locations):
    def first_page(location):
        async def work():
            async with Runs(location) as runs:  # a new one, which has read none of them before
                start = time.perf_counter()
                page = await runs.list(status="paused", limit=PAGE)
                seconds = time.perf_counter() - start
            assert [run.pending[0].args for run in page] == [{"order": 7}] * PAGE
            return seconds

        return work

    async with contextlib.AsyncExitStack() as stack:
        for location, size in zip(locations, (SMALL, LARGE), strict=True):
            await fill(location, size)
            await stack.enter_async_context(Runs(location))  # so that no round has to connect
        small, large = await race(*map(first_page, locations))
    return Row(
        f"A page of {PAGE} paused runs of {LARGE:,}, on {kind}", large, "ms", f"of {SMALL:,}", small, 2
    )


async def disk_use(folder):
    row = "({id, note: Array.from({length: 12}, () => Math.random().toString(36)).join(' ')})"
    code = f"var rows = Array.from({{length: {ROWS}}}, (_, id) => {row});"
    sizes = []
    for turn in range(TURNS):
        async with Interpreter("turns", store=folder / "turns.db") as js:
            assert (await js.run(f"{code} rows.length + {turn}")).value == ROWS + turn
        sizes.append(sum(file.stat().st_size for file in folder.glob("turns.db*")) / 2**20)
    work = f"An SQLite store over {TURNS} scripts that each replace {ROWS:,} rows"
    return [Row(f"{work}: at the end", sizes[-1], "MiB"), Row(f"{work}: at most", max(sizes), "MiB")]


async def rows():
    with tempfile.TemporaryDirectory() as name, servers.own_postgres(fsync=True) as server:
        folder = Path(name)
        return [
            await pages("SQLite", [folder / "small.db", folder / "large.db"]),
            await pages("Postgres", [servers.address_of(server), servers.address_of(server)]),
            *await disk_use(folder),
            *await beside_dbos(server),  # last, since DBOS shuts the event loop's threads down when it ends
        ]


if __name__ == "__main__":
    main(rows)
