"""What a scenario can do, on whichever host it is running."""

import asyncio
import contextlib
import copy
import itertools
import signal
import sqlite3
from dataclasses import dataclass, field

from tests.suite import effects
from tests.suite.replies import Killed, Refused, Reply


@dataclass
class _Shared:
    """Between a host and the branches and second workers that come from it."""

    adapters: list = field(default_factory=list)
    background: list = field(default_factory=list)
    numbers: itertools.count = field(default_factory=lambda: itertools.count(1))


class _Worker:
    """One adapter at a time, which a restart replaces."""

    adapter = None


class Host:
    """One run, as one worker serves it. A request that the host turns down raises `Refused`."""

    def __init__(self, name, adapter_class, setup, fork_server, on_kill=lambda: None):
        self.name, self.setup, self.run_name = name, setup, setup.id
        self._new_adapter = lambda: adapter_class(setup, fork_server)
        self._on_kill, self._shared, self._worker = on_kill, _Shared(), _Worker()

    async def __aenter__(self):
        self.setup.store.parent.mkdir()
        return self

    async def __aexit__(self, *_):
        for task in self._shared.background:
            task.cancel()
        await asyncio.gather(*self._shared.background, return_exceptions=True)
        for adapter in self._shared.adapters:
            await adapter.kill()

    # Scripts

    async def run(self, script):
        """Runs a script until it ends or pauses."""
        return Reply.from_json(await self.ask("run", script.text(self.setup.language)))

    def pick(self, *, js, py):
        """What to expect, where the languages differ."""
        return {"javascript": js, "python": py}[self.setup.language]

    async def resume(self, **decisions):
        """Takes `approve`, `reject`, `edit`, `results`, `retry` and `by`, as `Interpreter.resume` does."""
        return Reply.from_json(await self.ask("resume", **decisions))

    async def pending(self):
        return Reply.from_json({"status": "paused", "pending": await self.ask("pending")}).pending

    async def cancel(self):
        await self.ask("cancel")

    async def position(self):
        return await self.ask("position")

    async def fork(self, at=None):
        """The copy, as the same worker serves it."""
        branch = copy.copy(self)
        branch.run_name = await self.ask("fork", f"{self.setup.id}-{next(self._shared.numbers)}", at)
        return branch

    async def repair(self, script):
        return Reply.from_json(await self.ask("repair", script.text(self.setup.language)))

    async def calls(self):
        return await self.ask("calls")

    async def preview(self, **amendments):
        """The plan of the paused script, as JSON. Takes `reject` and `edit`."""
        return await self.ask("preview", **amendments)

    async def approve_plan(self, plan, *, by):
        return Reply.from_json(await self.ask("approve_plan", plan, by))

    async def stage(self, scripts):
        """Forks a staged branch for each script, and runs it there. Each has a `name` and a `plan`."""
        names = [f"{self.setup.id}-{next(self._shared.numbers)}" for _ in scripts]
        return await self.ask(
            "stage", {n: s.text(self.setup.language) for n, s in zip(names, scripts, strict=True)}
        )

    async def commit(self, branch, *, by):
        """Commits one of those, and approves its plan."""
        await self.ask("commit", branch, by)

    async def revert(self):
        return Reply.from_json(await self.ask("revert"))

    async def ask(self, operation, *arguments, **options):
        """Any operation of the adapter, on this run."""
        return await self._worker.adapter.ask(operation, self.run_name, *arguments, **options)

    def begin(self, request):
        """Makes a request, such as `host.run(script)`, without waiting for it. Returns its task."""
        self._shared.background.append(task := asyncio.ensure_future(request))
        return task

    async def may_refuse(self, request):
        """The reply, or None. For a request that one host turns down and another takes as done already."""
        with contextlib.suppress(Refused):
            return await request

    async def meanwhile(self, request, *, release):
        """Makes a request while a call is held by `until`, then releases that call, and returns the reply."""
        task = self.begin(request)
        if self._worker.adapter.is_private:  # the request may wait for the call
            await self.begin(self.position())  # requests are taken in order, so it has arrived
        else:
            await asyncio.wait([task])
        self.release(release)
        return await task

    async def give_up(self, request, *, during):
        """Makes a request, and stops waiting for it once a call such as `("stamp", 3)` is running."""
        task = self.begin(request)
        await self.reaches(*during, unless=task)
        task.cancel()
        await asyncio.wait([task])
        await self.position()  # by the time of this reply, the worker has heard

    def stored(self):
        """This run as it is stored, to be damaged. See `stored.py`."""
        return self._worker.adapter.stored(self.run_name)

    # Processes

    async def start(self):
        self._worker.adapter = adapter = self._new_adapter()
        self._shared.adapters.append(adapter)
        await adapter.start()

    async def kill(self):
        """Sends SIGKILL to the worker. What it was asked and has not answered raises `Killed`."""
        await self._worker.adapter.kill()
        self.setup.kills += 1
        self._on_kill()

    async def restart(self):
        await self.kill()
        await self.start()

    async def crash(self, request, *, during):
        """Makes a request, and restarts the worker during a call such as `("stamp", 3)`, or several."""
        task = self.begin(request)
        for call in during if isinstance(during, list) else [during]:
            await self.reaches(*call, unless=task)
        await self.kill()
        task.cancel()  # a client of Temporal would wait for the next worker
        with contextlib.suppress(Killed, asyncio.CancelledError):
            raise AssertionError(f"The request ended before the kill: {await task}")
        await self.start()

    @contextlib.contextmanager
    def stalled(self):
        """Stops the worker for the length of the block, as when its machine sleeps."""
        processes = [each for each in self._worker.adapter.processes if not each.killed]
        self._on_kill()
        with contextlib.ExitStack() as stack:
            if self.setup.store.exists():  # stopped in mid-write, it would keep SQLite locked for everyone
                database = stack.enter_context(contextlib.closing(sqlite3.connect(self.setup.store, 60)))
                database.execute("BEGIN IMMEDIATE")
            for process in processes:
                process.stop()
        try:
            yield
        finally:
            for process in processes:
                process.signal(signal.SIGCONT)

    async def second_worker(self):
        """The same run, as another process serves it."""
        other = copy.copy(self)
        if not self._worker.adapter.is_private:
            other._worker = _Worker()
            await other.start()
        return other

    async def helper(self, function, *arguments):
        """Calls a function in a process that is no worker, and returns what it printed."""
        process = await self._worker.adapter.spawn(function, *arguments)
        return (await process.reader.read()).decode()

    # Effects, of every branch and worker

    def effects(self, tool=None):
        return [each for each in effects.read(self.setup.folder) if tool in (None, each.tool)]

    def ran(self, tool):
        """The argument `n` of each execution of a tool, sorted."""
        return sorted(each.n for each in self.effects(tool))

    def keys(self, tool):
        """The idempotency key of each execution of a tool, in order."""
        return [each.key for each in self.effects(tool)]

    async def reaches(self, tool, n, *, times=1, unless=None):
        """Waits until a call has had its effect. It is a failure if the task `unless` ends first."""
        await effects.eventually(lambda: self.ran(tool).count(n) >= times or (unless and unless.done()))
        assert self.ran(tool).count(n) >= times, f"{tool} {n} never ran: {unless.result()}"

    async def until(self, condition):
        await effects.eventually(condition)

    def release(self, name):
        """Lets the calls that were given `until: name` return."""
        (self.setup.folder / f"released-{name}").touch()
