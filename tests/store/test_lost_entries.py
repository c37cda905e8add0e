"""A journal that has lost its last entries is not taken for that of a crash, whose calls would run again."""

import pytest

from forkpoint import Interpreter, StoreError, tool


@pytest.mark.parametrize("location", ["sqlite", "postgres"], indirect=True)
@pytest.mark.parametrize("kept", [0, 4])
async def test_it_is_reported_and_nothing_runs(store, location, kept):
    charges = []

    async def charge(n: int):
        charges.append(n)

    tools = [charge, tool(name="gated", approval=True)(charge)]
    code = "for (const n of [1, 2, 3]) await tools.charge({n}); await tools.gated({n: 4})"
    async with Interpreter("run", store=location, tools=tools) as js:
        assert (await js.run(code, id="job")).status == "paused"
    sql = f"DELETE FROM entries WHERE key & 4294967295 > {kept}"
    await store.database.write(lambda query: (query(sql), query("DELETE FROM snapshots")), fsync=False)
    assert (await store.get("run")).status == "damaged"
    with pytest.raises(StoreError, match=f"damaged at position {kept + 1}"):
        async with Interpreter("run", store=location, tools=tools) as js:
            await js.run(code, id="job")
    assert charges == [1, 2, 3]
