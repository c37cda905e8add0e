"""Records a store in today's format: `python -m tests.stored.sqlite.record FILE`.

A file that a release made is never recorded again.
"""

import asyncio
import contextlib
import sqlite3
import sys
from pathlib import Path

from forkpoint import Interpreter, Limits, current_call, tool
from forkpoint.store import open_store

SETUP = """```ts
enum Kind { Small = 1, Large }
class Counter { #n = 0; next(): number { return ++this.#n } }
const counter = new Counter(), drawn = [Math.random(), Date.now(), crypto.randomUUID()];
const odd = await tools.echo({v: [2n ** 64n, new Uint8Array([7]), "\\ud800", {$fp: 1}]});
const link = new URL("https://example.com/?q=1"), price = (1234.5).toLocaleString("en-US");
await new Promise(done => setTimeout(done, 5));
for (let i = 0; i < 1e6; i++);  // long enough to earn a snapshot
console.log(counter.next());
drawn
```"""
ORDER = """
const winner = await Promise.race([50, 1].map(ms => tools.wait({ms})));
const calls = [tools.pay({amount: 5}), tools.nope()].map(call => call.catch(error => error.name));
[winner, ...await Promise.all(calls), counter.next()]
"""


def make_tools(ran):
    """`ran` gets the name and the idempotency key of each execution."""

    async def echo(v):
        ran.append(("echo", current_call().idempotency_key))
        return v

    async def wait(ms: int) -> int:
        ran.append(("wait", current_call().idempotency_key))
        await asyncio.sleep(ms / 1000)
        return ms

    @tool(approval=True)
    async def pay(amount: int) -> str:
        ran.append(("pay", current_call().idempotency_key))
        return f"paid {amount}"

    return [echo, wait, pay]


async def record(store):
    tools, limits = make_tools([]), Limits(compute_seconds=1)
    async with Interpreter("deleted", store=store, tools=tools, limits=limits) as js:
        assert (await js.run(SETUP, id="setup")).status == "done"
        assert (await js.run("counter.next(); for (;;);")).error.type == "Timeout"
        assert (await js.run("counter.next(")).error.type == "SyntaxError"
        [call] = (await js.run(ORDER, id="order")).pending
        await (await js.fork("paused")).close()
        async with await js.fork("offering") as branch:
            await branch.resume(reject=[call.id])
            assert (await branch.run("counter.next() * await branch([10, 100])")).status == "paused"
        await (await js.fork("cut-off")).close()

    @tool(name="pay", approval=True)
    async def die(amount: int) -> None:
        paying.cancel()
        await asyncio.Event().wait()

    async with Interpreter("cut-off", store=store, tools=[*tools[:2], die]) as js:
        paying = asyncio.create_task(js.resume(approve=[call.id]))
        await asyncio.gather(paying, return_exceptions=True)

    with contextlib.closing(await open_store(store)) as opened:
        await opened.delete("deleted")
    with contextlib.closing(sqlite3.connect(store)) as database:
        database.execute("VACUUM")
    Path(f"{store}-lock").unlink()


if __name__ == "__main__":
    if Path(sys.argv[1]).exists():
        sys.exit(f"{sys.argv[1]} exists.")
    asyncio.run(record(sys.argv[1]))
