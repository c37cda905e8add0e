"""Calls on a Temporal dev server: from a script, beside a plain Python workflow that makes the same ones."""

import asyncio
import statistics
import time
import uuid
from datetime import timedelta

from temporalio import activity, workflow
from temporalio.client import Client
from temporalio.worker import Worker

from forkpoint import Interpreter
from forkpoint.temporal import ForkpointPlugin, ScriptRunner

with workflow.unsafe.imports_passed_through():
    from benchmarks.measure import Row, main, race
    from tests.temporal.server import dev_server

COUNT = 200
AT_ONCE = 32

SCRIPTS = {
    "in sequence": f"let sum = 0; for (let n = 0; n < {COUNT}; n++) sum += await tools.echo({{n}}); sum",
    f"{AT_ONCE} at once": f"(await Promise.all(Array.from({{length: {COUNT}}}, (_, n) => tools.echo({{n}}))))"
    ".reduce((a, b) => a + b)",
}
LONG = 10_000
LONG_SCRIPT = f"""
    let sum = 0;
    for (let at = 0; at < {LONG}; at += 100)
        for (const n of await Promise.all(Array.from({{length: 100}}, (_, n) => tools.echo({{n: at + n}}))))
            sum += n;
    sum
"""


@activity.defn
async def echo(n: int) -> int:
    return n


@workflow.defn
class Python:
    @workflow.run
    async def run(self, way: str) -> int:
        slots = asyncio.Semaphore(AT_ONCE)

        async def call(n):
            async with slots:
                return await workflow.execute_activity(echo, n, start_to_close_timeout=timedelta(hours=1))

        if way == "in sequence":
            return sum([await call(n) for n in range(COUNT)])
        return sum(await asyncio.gather(*map(call, range(COUNT))))


@workflow.defn
class Script:
    @workflow.run
    async def run(self, way: str, state: bytes | None = None) -> int:
        runner = ScriptRunner(Interpreter(tools=[echo]), state=state, restart_args=lambda: [way])
        return (await runner.run(SCRIPTS.get(way, LONG_SCRIPT))).value


def executing(client, name, way, cpu, count=COUNT):
    async def run():
        start = time.process_time()
        total = await client.execute_workflow(name, way, id=uuid.uuid4().hex, task_queue=name)
        cpu.append((time.process_time() - start) * 1000 / count)
        assert total == sum(range(count))

    return run


async def rows():
    found = []
    async with dev_server() as address:  # unthrottled, or its pace would hide our cost
        plain, ours = (
            await Client.connect(address),
            await Client.connect(address, plugins=[ForkpointPlugin()]),
        )
        async with (
            Worker(plain, task_queue="Python", workflows=[Python], activities=[echo]),
            Worker(ours, task_queue="Script", workflows=[Script], activities=[echo]),
        ):
            for way in SCRIPTS:
                our_cpu, their_cpu = [], []
                rivals = executing(ours, "Script", way, our_cpu), executing(plain, "Python", way, their_cpu)
                script, python = await race(*rivals, rounds=5)
                work = f"One of {COUNT} calls on Temporal, {way}"
                found.append(Row(work, script / COUNT, "ms", "a Python workflow", python / COUNT, 1.2))
                cpu, beside = statistics.median(our_cpu), statistics.median(their_cpu)
                found.append(Row(f"{work}: the worker's CPU alone", cpu, "ms", "a Python workflow", beside))
            start = time.perf_counter()
            await executing(ours, "Script", "long", [], LONG)()
            work = f"A script of {LONG:,} calls on Temporal, across continue-as-new"
            found.append(Row(work, time.perf_counter() - start, "s"))
    return found


if __name__ == "__main__":
    main(rows)
