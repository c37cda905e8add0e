"""The inbox and the search of runs, on each kind of store."""

import contextlib

import pytest

from forkpoint import Interpreter, tool
from forkpoint.driver.decisions import Decisions
from forkpoint.runs.overview import Overview
from forkpoint.runs.stored import StoredRuns
from forkpoint.runs.work import Work
from forkpoint.store import open_store
from forkpoint.store.sql import rows

CODES = {"paused": "await Promise.all([tools.pay(), tools.mail()])", "done": "1", "error": "null.x"}


@tool(approval=True)
async def pay() -> None: ...


@tool(approval=True)
async def mail() -> None: ...


@pytest.fixture
async def runs(store, tmp_path, monkeypatch):
    """Thirty runs, whose statuses take turns, as do the two values of their label."""
    monkeypatch.setattr("forkpoint.runs.overview._SLOW_SECONDS", 1000)
    samples, entries = tmp_path / "samples.db", []
    for status, code in CODES.items():
        async with Interpreter(status, store=samples, tools=[pay, mail]) as js:
            await js.run(code)
        with contextlib.closing(await open_store(samples)) as opened:
            entries.append(await (await opened.journal(status)).read(0))
    for n in range(30):
        await store.create(f"Run_{n:02}%", labels={"shop": "ab"[n % 2]}, entries=entries[n % 3])
    runs = StoredRuns(store.share())
    yield runs
    await runs.close()


async def settled(ask, **wanted):
    while (found := await ask(**wanted)).unread:
        pass
    return found


async def test_the_inbox_counts_filters_pages_and_follows_changes(runs):
    overview = Overview(runs, Work())

    async def inbox(tool=None, after=None, limit=100, **labels):
        return await settled(overview.inbox, tool=tool, labels=labels, after=after, limit=limit)

    first = await inbox(limit=3)
    second = await inbox(after=first.last[:3])
    waits = [(each.run.name, each.call.tool) for each in (*first.calls, *second.calls)]
    assert waits == [(f"Run_{n:02}%", name) for n in range(0, 30, 3) for name in ("pay", "mail")]
    some = await inbox("pay", shop="a")
    assert (some.total, some.tools, some.labels) == (5, [("pay", 5), ("mail", 5)], [(("shop", "a"), 5)])

    await (await runs.find("Run_00%")).decide(Decisions(reject=["1"]))
    await runs.delete("Run_06%")
    await (await runs.find("Run_12%")).fork("twin")
    names = [each.run.name for each in (await inbox("pay", shop="a")).calls]
    assert names == ["Run_12%", "Run_18%", "Run_24%", "twin"]


async def test_runs_are_searched_and_counted_without_reading_those_at_rest(runs, monkeypatch):
    overview = Overview(runs, Work())

    async def listing(text="", status=None, before=None, limit=100, **labels):
        return await settled(
            overview.listing, text=text, labels=labels, status=status, before=before, limit=limit
        )

    first = await listing(limit=7)
    second = await listing(before=first.next)
    assert [run.name for run in (*first.runs, *second.runs)] == [f"Run_{n:02}%" for n in reversed(range(30))]
    assert (first.counts, second.next) == ({"paused": 10, "done": 10, "error": 10}, None)
    assert [(await listing(text)).runs for text in ("%_", "n%1", "!")] == [[], [], []]

    read, entry_of = [], rows.entry_of
    monkeypatch.setattr(rows, "entry_of", lambda *row: read.append(row) or entry_of(*row))
    failed = await listing("rUN_1", "error", shop="b")
    assert [run.name for run in failed.runs] == ["Run_17%", "Run_11%"]
    assert failed.counts == {"paused": 1, "done": 2, "error": 2}
    assert len(read) <= 2
