"""Records runs with effects, on both stores and in both languages: `python -m tests.stored.service.record`.

It makes a folder named after the release. A folder that a release made is never recorded again.
"""

import asyncio
import contextlib
import lzma
import sqlite3
import subprocess
import tempfile
from decimal import Decimal
from importlib.metadata import version
from pathlib import Path

from forkpoint import Interpreter, tool
from forkpoint.driver.effects import transcripts
from forkpoint.sandbox import Sandbox
from tests.store import servers

SCHEMA = "stored"
SCRIPTS = {
    "javascript": {
        "mails": "for (const to of [1, 2, 3]) await tools.mail({to: to < 3 ? to : WRONG}); 'sent'",
        "refunds": """const when = new Date(0).toLocaleString("de-DE", {timeZone: "Asia/Tokyo"});
            for (const amount of ["1.10", "2.20"]) await tools.refund({amount});
            when""",
        "offer": "await tools.mail({to: 9})",
    },
    "python": {
        "mails": "for to in [1, 2, 3]:\n    await tools.mail(to=to if to < 3 else WRONG)\n'sent'",
        "refunds": "str(sum([await tools.refund(amount=amount) for amount in ['1.10', '2.20']]))",
        "offer": "await tools.mail(to=9)",
    },
}


def make_tools(ran):
    @tool(revert=lambda args, result: ran.append(("recall", args["to"])))
    def mail(to: int) -> None:
        ran.append(("mail", to))

    @tool(approval=True)
    def refund(amount: Decimal) -> Decimal:
        ran.append(("refund", str(amount)))
        return amount

    return [mail, refund]


async def fill(store):
    for language, scripts in SCRIPTS.items():
        options = {"store": store, "language": language, "tools": make_tools([])}
        async with Interpreter(f"{language}-failed", **options) as run:
            assert (await run.run(scripts["mails"])).status == "error"
        async with Interpreter(f"{language}-paused", labels={"tenant": "acme"}, **options) as run:
            [first] = (await run.run(scripts["refunds"])).pending
            assert (await run.resume(edit={first.id: {"amount": "0.10"}}, by="reviewer")).pending
        async with (
            Interpreter(f"{language}-parent", **options) as run,
            await run.fork(f"{language}-staged", effects="stage") as branch,
        ):
            await branch.run(scripts["offer"])


async def record(folder):
    with tempfile.TemporaryDirectory() as scratch:
        await fill(store := Path(scratch, "runs.db"))
        async with Interpreter("python-paused", store=store, language="python") as run:
            (folder / "exported.jsonl").write_text(await transcripts.export(run._run.journal, run.name))
        with contextlib.closing(sqlite3.connect(store)) as database:
            database.execute("VACUUM INTO ?", [f"{store}.copy"])
        (folder / "runs.sqlite.xz").write_bytes(lzma.compress(Path(f"{store}.copy").read_bytes()))
    with servers.own_postgres() as server:
        await fill(servers.address_of(server, SCHEMA))
        command = ["pg_dump", "--inserts", "--no-owner", "-n", SCHEMA, f"{server} dbname=postgres"]
        lines = subprocess.run(command, check=True, capture_output=True).stdout.splitlines(keepends=True)
        sql = b"".join(line for line in lines if not line.startswith(b"\\"))  # those are for psql
        (folder / "runs.sql.xz").write_bytes(lzma.compress(sql))
    async with Sandbox() as box:
        await box.execute("mkdir notes && echo kept > notes/a && chmod 750 notes/a && ln -s notes/a link")
        await box.save(folder / "saved.sandbox")


if __name__ == "__main__":
    (target := Path(__file__).with_name(version("forkpoint"))).mkdir()
    asyncio.run(record(target))
