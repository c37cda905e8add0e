"""What a file in `hosts` supplies: a class named `Adapter`, which drives one worker of that host.

An adapter translates, through the host's public interface only. Its operations take the name of a run first:

| Operation | Returns |
|---|---|
| `run(name, code)` | A result, as `Reply.from_json` takes it |
| `resume(name, **decisions)` | The same. Decisions are those of `Interpreter.resume`, and there may be none |
| `cancel(name)` | Anything |
| `pending(name)` | The waiting calls, as in a result. It advances nothing |
| `position(name)` | Whatever `fork` takes as `at` |
| `fork(name, branch, at)` | The name of the copy, which is `branch` if the host lets us choose |
| `repair(name, code)`, `revert(name)` | A result |
| `calls(name)` | The record, each call as `call_json` gives it |
| `preview(name, **amendments)` | A plan as `plan_json` gives it, and whatever else `approve_plan` needs |
| `approve_plan(name, plan, by)` | A result |
| `stage(name, codes)` | For each branch name and its script: an object with the `name` and the `plan` |
| `commit(name, branch, by)` | Anything. `branch` is such an object |

To add an operation, add it to `Host` and to each adapter. A host that lacks it goes in `exceptions.py`.
"""

import asyncio
import contextlib
import importlib
import inspect
import itertools
import json
import socket
import traceback
import uuid
from dataclasses import dataclass, field
from pathlib import Path

from forkpoint import ForkpointError, Interpreter
from tests.suite import effects, stored
from tests.suite.languages import READERS
from tests.suite.replies import Refused
from tests.suite.rpc import Caller


@dataclass
class Setup:
    """What all the workers of one scenario share."""

    folder: Path
    language: str = "javascript"
    tool_files: tuple = ("basic",)
    """Names of files in `tools`."""
    limits: dict = field(default_factory=dict)
    """Arguments of `Limits`."""
    schemas: bool = False
    """Whether there are also the tools of `schemas.py`."""
    plans: bool = False
    """Whether an agent asks about a whole plan, in place of each call."""
    kills: int = 0
    address: str | None = None
    """Of the server that the adapter named as its `service`."""
    id: str = field(default_factory=lambda: f"s{uuid.uuid4().hex}")
    """Keeps this scenario apart from others on that server."""

    @property
    def store(self):
        return self.folder / "store" / "runs.db"

    @property
    def language_option(self):
        """Nothing for the default, so that scenarios can also be run against the first release."""
        return {} if self.language == "javascript" else {"language": self.language}

    def functions(self):
        modules = [importlib.import_module(f"tests.suite.tools.{name}") for name in self.tool_files]
        return [
            each
            for module in modules
            for name, each in vars(module).items()
            if inspect.isfunction(each) and each.__module__ == module.__name__ and name[0] != "_"
        ]


class Adapter:
    """It lives in the tests' process, and talks to processes that it starts with `spawn`."""

    service = None
    """The name of a fixture that gives the address of a server."""
    family = "core"
    """Hosts of one family share a fork server, and so have each other's imports."""
    is_private = False
    """No other process can reach its runs, so a second worker is a second request to the same one."""
    _numbers = itertools.count()

    def __init__(self, setup, fork_server=None):
        self.setup, self._fork_server, self.processes = setup, fork_server, []

    @classmethod
    def warm(cls):
        """Runs once in the fork server. It must leave no thread that a child will need, as Temporal's."""
        asyncio.run(_first_script())

    async def start(self):
        """Returns when the worker is ready."""

    async def kill(self):
        for process in list(self.processes):
            await process.kill()

    def stored(self, name):
        """In the tests' process: a way to damage the run."""
        return stored.Store(self.setup.store)

    async def ask(self, operation, *arguments, **options):
        return await getattr(self, operation)(*arguments, **options)

    async def spawn(self, function, *arguments, **environment):
        log = self.setup.folder / f"{next(self._numbers)}.log"
        environment[effects.FOLDER_VARIABLE] = str(self.setup.folder)
        process = await self._fork_server.start(
            function, *arguments, warm=self.warm, log=log, environment=environment
        )
        self.processes.append(process)
        return process


class Embedded(Adapter):
    """For a host that is a library. Its operations run in a worker process, as in a user's program."""

    async def open(self, stack):
        """In the worker, before any operation. `stack` is an `AsyncExitStack`."""

    async def start(self, **environment):
        self._caller = Caller(await self.spawn(_work, type(self), self.setup, **environment))

    async def ask(self, operation, *arguments, **options):
        response = await self._caller.call(operation, [arguments, options])
        if error := response.get("error"):
            assert error["data"], f"The worker raised:\n{error['message']}"
            raise Refused(error["message"], error["data"])
        return response["result"]

    def refusals(self):
        """The exceptions with which this host turns a request down. Any other is a fault."""
        return (ForkpointError,)


def _work(adapter_class, setup):
    asyncio.run(_answer_requests(adapter_class(setup)))


async def _answer_requests(adapter):
    async def answer(id, method, params):
        try:
            response = {"result": await getattr(adapter, method)(*params[0], **params[1])}
        except adapter.refusals() as error:
            kinds = [each.__name__ for each in type(error).__mro__]
            response = {"error": {"message": str(error), "data": kinds}}
        except Exception:
            response = {"error": {"message": traceback.format_exc(), "data": None}}
        writer.write(json.dumps({"id": id, **response}, default=repr).encode() + b"\n")

    reader, writer = await asyncio.open_connection(sock=socket.socket(fileno=0), limit=2**26)
    async with contextlib.AsyncExitStack() as stack, asyncio.TaskGroup() as group:
        await adapter.open(stack)
        tasks = {}
        async for line in reader:
            request = json.loads(line)
            if "id" in request:
                id = request["id"]
                tasks[id] = group.create_task(answer(id, request["method"], request["params"]))
            else:
                (task := tasks[request["params"]["requestId"]]).cancel()
                await asyncio.wait([task])


async def _first_script():
    async def echo(n: int) -> int:
        return n

    for language in READERS:
        async with Interpreter(tools=[echo], **Setup(None, language).language_option) as interpreter:
            await interpreter.run('await tools.echo({"n": 1})')
