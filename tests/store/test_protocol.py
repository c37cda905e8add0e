"""What `forkpoint.store.base` promises, on every kind of store."""

import asyncio
import contextlib
import random

import pytest

from forkpoint import BusyError, ConflictError, Interpreter, NotFoundError, UsageError
from forkpoint.journal import Paused
from forkpoint.store import open_store, status
from forkpoint.store.base import Record, Snapshot
from forkpoint.store.memory_store import MemoryStore
from tests.store.samples import BY_STATUS, end, fork, opening, paused, script, tick


async def names(store, **conditions):
    return [run.name for run in await store.runs(**conditions)]


async def test_a_journal_keeps_its_entries_in_order_and_each_position_once(store):
    id = random.Random(1).randbytes(4000).hex() + "\0\ud800%s?"
    entries = [opening(), script(id), tick(), end(id)]
    journal = await store.journal("it's 100% ?", create=True)
    async with journal.own():
        for position, entry in enumerate(entries, 1):
            assert await journal.find(id) is None
            await journal.append(position, entry)
        with pytest.raises(BusyError):
            await journal.append(4, end(id))
    again = await store.journal("it's 100% ?")
    assert (await again.read(0), await again.read(1, 3), await again.read(4)) == (entries, entries[1:3], [])
    assert await again.find(id) == (entries[1], entries[3])
    assert await again.find(id[:-1]) is None


async def test_reading_creates_nothing_and_a_name_is_given_once(store):
    for read in (store.journal, store.get, store.delete):
        with pytest.raises(NotFoundError, match="no run named"):
            await read("a")
        with pytest.raises(UsageError):
            await read("a\0")
    assert await store.runs() == []
    made = await asyncio.gather(*(store.create("a") for _ in range(4)), return_exceptions=True)
    assert sum(isinstance(each, ConflictError) for each in made) == 3
    opened = await asyncio.gather(*(store.journal("b", create=True) for _ in range(4)))
    assert len({each.id for each in opened}) == 1
    with pytest.raises(ConflictError):
        await opened[0].fork("a", 0, [opening()])
    assert await names(store) == ["a", "b"]


async def test_a_run_has_one_owner_and_is_not_deleted_under_it(store):
    journal = await store.create("a", entries=BY_STATUS["interrupted"])
    await store.create("b")
    async with journal.own():
        assert await names(store, status="running") == ["a"]
        assert await names(store, status="interrupted") == []
        with pytest.raises(BusyError, match="'a'"):
            async with (await store.journal("a")).own():
                pass
        with pytest.raises(BusyError):
            await store.delete("b", "a")
        await journal.append(4, tick())
    assert (await store.get("a")).status == "interrupted"
    newest = await store.newest_id()
    await store.delete("b", "a")
    assert (await store.create("a")).id > newest
    for stale in (journal.info(), journal.read(0), journal.inbox.post(""), journal.fork("c", 1, [fork()])):
        with pytest.raises(NotFoundError, match="deleted"):
            await stale


async def test_branches_inherit_entries_labels_and_snapshots_and_outlive_their_parents(store):
    entries = [*BY_STATUS["paused"], tick(), end()]
    root = await store.create("root", labels={"tenant": "acme"}, entries=entries)
    assert await root.save_snapshot(Snapshot(2, None, b"two"))
    assert await root.save_snapshot(Snapshot(5, 2, b"five"))
    assert not await root.save_snapshot(Snapshot(5, 4, b"its base is missing"))
    child = await root.fork("child", 5, [fork()])
    await child.fork("leaf", 3, [fork()])
    await store.create("stranger")
    assert await child.snapshots(None) == [(2, None, b"two"), (5, 2, b"five")]
    assert (
        await names(store, family=root.id)
        == await names(store, labels=root.labels)
        == ["root", "child", "leaf"]
    )
    for doomed, parent in [("child", "root"), ("root", None)]:
        await store.delete(doomed)
        leaf = await store.journal("leaf", labels={"ignored": "yes"})
        info = await leaf.info()
        assert (info.parent, info.forked_at, info.status, info.family) == (parent, 3, "paused", root.id)
        assert info.labels == leaf.labels == {"tenant": "acme"}
        assert await leaf.read(0) == [*entries[:3], fork()]
        assert await leaf.snapshots(None) == [(2, None, b"two")]


async def test_runs_are_listed_by_status_label_and_age_in_pages(store):
    for tenant in ("a", "b"):
        for state, entries in BY_STATUS.items():
            await store.create(f"{tenant}-{state}", labels={"tenant": tenant, "was": state}, entries=entries)
    for state in BY_STATUS:
        [first] = await store.runs(status=state, limit=1)
        assert (first.name, await names(store, status=state, after=first.id)) == (
            f"a-{state}",
            [f"b-{state}"],
        )
        assert await names(store, labels={"tenant": "b", "was": state}, status=state) == [f"b-{state}"]
    assert await names(store, labels={"tenant": "c"}) == await names(store, limit=0) == []
    assert await names(store, updated_before=5, labels={"tenant": "a"}) == ["a-interrupted", "a-paused"]

    revision, journal = await store.revision(), await store.journal("a-paused")
    for position, entry, expected in [
        (4, tick(7), "interrupted"),
        (5, tick(9), "interrupted"),
        (6, end(), "done"),
    ]:
        await journal.append(position, entry)
        assert "a-paused" in await names(store, status=expected, updated_before=entry.time + 1)
        assert "a-paused" not in await names(store, updated_before=entry.time) + await names(
            store, status="paused"
        )
    assert await store.revision() != revision
    assert (await store.heads())[journal.id] == 6
    for bad in ({"status": "' OR 1"}, {"labels": {"a": 1}}, {"labels": ["a"]}):
        with pytest.raises(UsageError):
            await store.runs(**bad)


async def test_runs_are_listed_by_when_they_are_due(store, monkeypatch):
    state_after = status.state_after
    monkeypatch.setattr(
        status, "state_after", lambda e: ("paused", e.time + 100) if isinstance(e, Paused) else state_after(e)
    )
    soon = await store.create("soon", entries=[opening(), script()])
    await soon.append(3, paused(10))
    await store.create("later", entries=[opening(), script(), paused(20)])
    await soon.fork("branch", 3, [fork()])
    assert [await names(store, due_by=time) for time in (109, 110)] == [[], ["soon", "branch"]]
    await soon.append(4, tick())
    assert await names(store, due_by=120) == ["later", "branch"]


async def test_an_inbox_wakes_its_owner_and_keeps_messages_until_they_are_removed(store):
    journal = await store.create("a", entries=[opening()])
    other = (await store.journal("a")).inbox
    async with journal.own() as inbox:
        abandoned, waiting = asyncio.create_task(inbox.wait()), asyncio.create_task(inbox.wait())
        await (await store.create("b")).inbox.post("not ours")
        abandoned.cancel()
        assert not waiting.done()
        first = await asyncio.to_thread(asyncio.run, other.post("cancel\0\ud800"))
        assert await waiting == [(first, "cancel\0\ud800")]
    second = await other.post("decide")
    assert await (await journal.fork("c", 1, [fork()])).inbox.read() == []
    await other.remove([first, 999])
    assert await journal.inbox.wait() == [(second, "decide")]
    await other.remove([second])
    assert await other.post("again") > second


async def test_records_are_added_together_owned_and_pruned(store):
    records = store.records("notes")
    assert await records.add(Record("a\0", {"n": 1}, b"1234", "run"), Record("b", {}))
    assert not await records.add(Record("c", {}), Record("b", {}))
    assert not await records.add(Record("c", {}), Record("c", {}))
    assert await records.get("c") is await store.records("others").get("b") is None
    await records.update(Record("b", {"n": [2]}, b"56"))
    await records.update(Record("c", {}))
    first, second = await records.list()
    assert (first[:4], second[:4]) == (("a\0", {"n": 1}, b"1234", "run"), ("b", {"n": [2]}, b"56", None))
    assert await records.list(about="run") == await records.list(limit=1) == [first]
    assert await records.list(after=first.id) == [second]

    async with records.own("b"):
        assert [await records.is_owned(key) for key in ("a\0", "b", "c")] == [False, True, False]
        for key, refusal in [("b", BusyError), ("c", NotFoundError)]:
            with pytest.raises(refusal):
                async with store.records("notes").own(key):
                    pass
    assert not await records.is_owned("b")

    await records.prune(before=first.time, max_blob_bytes=5)
    assert [each.blob for each in await records.list()] == [None, b"56"]
    await records.delete("a\0", "c")
    assert await records.list() == [second]
    await records.prune(before=second.time + 1, max_blob_bytes=5)
    assert await records.list() == []


async def test_an_interpreter_pauses_and_forks_after_the_first_handle_is_closed(location, desk):
    with contextlib.closing(await open_store(location)) as store:
        js = Interpreter("run", store=store, tools=desk.tools)
        [call] = (await js.run("await tools.stamp() + await tools.gated({n: 5})")).pending
    async with js:
        branch = await js.fork("branch")
    async with branch:
        assert (await branch.resume(approve=[call.id])).value == 6
    assert desk.counts == {"stamp": 1, "gated": 1}


async def test_random_use_lists_the_same_as_in_memory(store):
    async def play(store):
        dice, alive, seen = random.Random(3), {}, []
        for step in range(70):
            name = dice.choice([*alive]) if alive else None
            action = (
                dice.choice(["create", "append", "append", "fork", "fork", "delete"]) if alive else "create"
            )
            if action == "create":
                alive[str(step)] = await store.create(str(step), entries=BY_STATUS["interrupted"])
                continue
            last = (await alive[name].info()).position
            if action == "append":
                await alive[name].append(last + 1, dice.choice([tick, paused, end])())
            elif action == "fork":
                alive[str(step)] = await alive[name].fork(str(step), dice.randint(1, last), [fork()])
            else:
                await store.delete(alive.pop(name).name)
            runs = await store.runs(status=dice.choice([None, *BY_STATUS]))
            seen.append([(run.name, run.parent, run.parent and run.forked_at, *run[4:6]) for run in runs])
        return seen, [await (await store.journal(name)).read(0) for name in alive]

    assert await play(store) == await play(MemoryStore())
