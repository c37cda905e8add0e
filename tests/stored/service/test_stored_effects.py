"""What each release stored can still be repaired, approved, committed, reverted and replayed."""

import lzma
from pathlib import Path

import pytest

from forkpoint import Interpreter, Runs
from forkpoint.driver.effects import transcripts
from forkpoint.sandbox import Sandbox
from tests.sandbox.support import require_isolation
from tests.store import servers
from tests.stored.service.record import SCHEMA, SCRIPTS, make_tools

RELEASES = ["0.2.0"]
RESULTS = {"javascript": "1.1.1970, 09:00:00", "python": "2.30"}


@pytest.fixture(scope="module", params=RELEASES)
def release(request):
    return Path(__file__).with_name(request.param)


@pytest.fixture(scope="module", params=["sqlite", "postgres"])
def store(request, release, tmp_path_factory):
    if request.param == "sqlite":
        path = tmp_path_factory.mktemp("stored") / "runs.db"
        path.write_bytes(lzma.decompress((release / "runs.sqlite.xz").read_bytes()))
        yield path
        return
    with servers.own_postgres() as server:
        servers.sql(server, lzma.decompress((release / "runs.sql.xz").read_bytes()).decode())
        yield servers.address_of(server, SCHEMA)


@pytest.mark.parametrize("language", SCRIPTS)
async def test_runs_carry_on(store, language):
    options = {"store": store, "language": language, "tools": make_tools(ran := [])}
    async with Interpreter(f"{language}-failed", **options) as run:
        assert (await run.repair(SCRIPTS[language]["mails"].replace("WRONG", "3"))).value == "sent"
        await run.revert()
    assert ran == [("mail", 3), ("recall", 3), ("recall", 2), ("recall", 1)]

    ran.clear()
    async with Runs(store) as runs:
        assert f"{language}-paused" in [
            each.name for each in await runs.list(status="paused", labels={"tenant": "acme"})
        ]
    async with Interpreter(f"{language}-paused", **options) as run:
        assert (await run.resume(approve=await run.preview())).value == RESULTS[language]
        assert (await run.calls())[0].decided_by == "reviewer"
    async with Interpreter(f"{language}-staged", **options) as run:
        assert (await run.commit()).status == "done"
    assert ran == [("refund", "2.20"), ("mail", 9)]


async def test_an_exported_run_replays(release):
    replayed = await transcripts.replay((release / "exported.jsonl").read_text(), None)
    assert (replayed.difference, replayed.scripts) == (None, 1)


async def test_a_saved_sandbox_starts(release):
    require_isolation()
    async with Sandbox(seed=release / "saved.sandbox") as box:
        assert (await box.execute("cat link; stat -c %a notes/a")).output == "kept\n750\n"
