"""One of the workers of a service on Postgres. It starts scripts, decides on calls and recovers runs."""

import asyncio
import contextlib
import json
import logging
import os
import random
from typing import NamedTuple

from forkpoint import (
    BusyError,
    ConflictError,
    Interpreter,
    NotFoundError,
    Runs,
    StoreError,
    current_call,
    tool,
)

RUNS_AT_ONCE = 2
_LOOK_SECONDS = 0.5


class Event(NamedTuple):
    kind: str
    """A tool's name, or: kill, drop, crash, approve, uncertain, result."""
    pid: int
    run: str = ""
    n: int = 0
    key: str = ""
    value: object = None


class Log:
    """One file for all processes. A line is one write, so a kill cannot tear it."""

    def __init__(self, path):
        self._path, self._read, self._events = path, 0, []
        path.touch()

    def add(self, kind, pid=None, **fields):
        with self._path.open("ab", buffering=0) as file:
            file.write(json.dumps(Event(kind, pid or os.getpid(), **fields)).encode() + b"\n")

    def events(self):
        with self._path.open("rb") as file:
            file.seek(self._read)
            lines = [line for line in file if line.endswith(b"\n")]
        self._read += sum(map(len, lines))
        self._events += [Event(*json.loads(line)) for line in lines]
        return self._events


def is_approved(n):
    return n % 4 != 0


class Worker:
    def __init__(self, address, log, scripts):
        """`scripts` has the code of each run's scripts, in order."""
        self._address, self._log, self._scripts = address, log, scripts
        self._starting = set()

        async def effect(kind, n):
            call, receipt = current_call(), os.urandom(4).hex()
            if call.context != f"secret of {call.labels['run']}":
                raise AssertionError("A call was given another run's context.")
            log.add(kind, run=call.labels["run"], n=n, key=call.idempotency_key, value=receipt)
            await asyncio.sleep(random.random() / 100)
            return receipt

        async def stamp(n: int) -> str:
            return await effect("stamp", n)

        @tool(once=True)
        async def charge(n: int) -> str:
            return await effect("charge", n)

        @tool(approval=True)
        async def refund(n: int) -> str:
            return await effect("refund", n)

        self._tools = [stamp, charge, refund]

    def work(self):
        self._address += f"&application_name=worker{os.getpid()}"
        logging.getLogger("psycopg.pool").setLevel(logging.ERROR)  # it reports each dropped connection
        asyncio.run(self._work())

    async def _work(self):
        while True:
            with contextlib.suppress(StoreError):  # its first connection was dropped
                runs = await Runs(self._address, create=True).__aenter__()
                break
        async with asyncio.TaskGroup() as group:
            group.create_task(self._keep_recovering(runs))
            while True:
                with self._surviving(""):
                    await self._look(runs, group)
                await asyncio.sleep(random.uniform(0, 2 * _LOOK_SECONDS))

    async def _look(self, runs, group):
        last = {(name, len(codes) - 1) for name, codes in self._scripts.items()}
        ended = {
            each.run for each in self._log.events() if each.kind == "result" and (each.run, each.n) in last
        }
        known = {run.name: run for run in await runs.list()}
        unfinished = sorted(self._scripts.keys() - ended - self._starting)
        for name in random.sample(unfinished, len(unfinished)):
            run = known.get(name)
            # Now and then a client sends a script again that another worker is still running.
            is_due = run is None or run.status in ("new", "done", "error") or random.random() < 0.03
            if is_due and len(self._starting) < RUNS_AT_ONCE:
                self._starting.add(name)
                group.create_task(self._send_scripts(name))
            elif run and run.pending and random.random() < 0.5:
                with self._surviving(name, NotFoundError, ConflictError):  # another worker was first
                    await runs.decide(name, **self._decision(name, random.choice(run.pending)))

    async def _send_scripts(self, name):
        options = {"store": self._address, "labels": {"run": name}, "context": f"secret of {name}"}
        with self._surviving(name):
            async with Interpreter(name, tools=self._tools, **options) as js:
                for index, code in enumerate(self._scripts[name]):
                    if (result := await js.run(code, id=str(index))).status == "paused":
                        break
                    self._log.add("result", run=name, n=index, value=result.value or str(result))
        self._starting.remove(name)

    async def _keep_recovering(self, runs):
        while True:
            await asyncio.sleep(random.uniform(0, 4 * _LOOK_SECONDS))
            with self._surviving(""):
                for each in await runs.recover(
                    tools=self._tools, context=lambda run: f"secret of {run.name}"
                ):
                    if each.error:
                        with self._surviving(each.name):
                            raise each.error

    def _decision(self, name, call):
        n = call.args["n"]
        if call.reason == "approval":
            if is_approved(n):
                self._log.add("approve", run=name, n=n)
            return {"approve" if is_approved(n) else "reject": [call.id]}
        # As a person would: look whether it took effect. One who looked earlier may be deciding too, so a
        # call that did not is given up. A retry could be granted to a later attempt, which did.
        done = [each for each in self._log.events() if (each.kind, each.run, each.n) == (call.tool, name, n)]
        self._log.add("uncertain", run=name, n=n, value=bool(done))
        return {"results": {call.id: done[0].value if done else "never ran"}}

    @contextlib.contextmanager
    def _surviving(self, name, *expected):
        """Any other error ends the process, which fails the soak."""
        try:
            yield
        except StoreError as error:
            if "damaged" in str(error):
                raise
            self._log.add("crash", run=name, value=str(error))
        except (BusyError, *expected):
            pass
