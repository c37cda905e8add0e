"""Turns a scenario into one test for each host and language, and runs those of a file side by side.

    @scenario("kill")
    async def test_variables_survive_a_kill(host):
        await host.run(Script(js="let laps = 1"))
        await host.restart()
        assert (await host.run(Script(js="laps"))).done == 1

`host` is a `Host`. To run it on one host: `pytest tests/suite -k "survive and agent_postgres"`.
"""

import asyncio
import importlib
import inspect
import os
import zlib
from pathlib import Path

import pytest

from tests.suite import exceptions
from tests.suite.adapters import Setup
from tests.suite.host import Host
from tests.suite.languages import READERS

HOSTS = sorted(path.stem for path in Path(__file__).with_name("hosts").glob("*.py"))

_IN_EVERY_LANGUAGE = HOSTS if os.environ.get("SUITE_FULL") else ("sqlite",)
_AT_ONCE = 3
_SECONDS = 120


def scenario(*needs, tools=(), schemas=False, limits=None, plans=False):
    """Runs on every host that `exceptions.py` does not excuse from one of `needs`.

    Args:
        needs: Keys of `exceptions.TABLE`.
        tools: Names of files in `tools`, besides `basic`.
        schemas: Whether there are also the tools of `schemas.py`, such as `tools.oddTree`.
        limits: Arguments of `Limits`.
        plans: Whether an agent asks about a whole plan, in place of each call.
    """

    def decorate(function):
        def test(stage, request, **_):
            __tracebackhide__ = True
            stage.finish(request.node)

        # Its other parameters are for `pytest.mark.parametrize`, which goes above `scenario`.
        names = ["stage", "request", "language", *inspect.signature(function).parameters]
        test.__signature__ = inspect.Signature(
            [inspect.Parameter(name, inspect.Parameter.KEYWORD_ONLY) for name in names]
        )
        test.play, test.needs = function, needs
        test.options = {
            "tool_files": ("basic", *tools),
            "schemas": schemas,
            "limits": limits or {},
            "plans": plans,
        }
        cases = [
            (host, language)
            for host in HOSTS
            if not exceptions.excuses(host, needs)
            for language in _languages(host, function.__name__)
        ]
        return pytest.mark.parametrize(("host", "language"), cases)(test)

    return decorate


def _languages(host, name):
    """To keep CI short, a host plays half of the scenarios in one language, and half in the other."""
    every = list(READERS)
    if host in _IN_EVERY_LANGUAGE:
        return every
    return [every[(zlib.crc32(name.encode()) + HOSTS.index(host)) % len(every)]]


class Stage:
    """Runs the chosen scenarios of one file, a few at a time, ahead of the tests that report on them.

    After a kill, a host with its default settings waits for a lease or a heartbeat to run out, for up to half
    a minute. So a scenario gives up its turn when it kills, and those waits overlap.
    """

    def __init__(self, request):
        self._request, self._runner, self._tasks = request, asyncio.Runner(), {}
        self._turns = asyncio.Semaphore(_AT_ONCE)
        for item in request.session.items:
            if item.path == request.path and hasattr(item.function, "play"):
                self._tasks[item] = self._runner.get_loop().create_task(self._prepare(item))

    def finish(self, item):
        __tracebackhide__ = True
        self._runner.run(asyncio.wait([self._tasks[item]]))
        self._tasks.pop(item).result()

    def close(self):
        self._runner.close()

    def _prepare(self, item):
        params = dict(item.callspec.params)
        name, language, fixture = params.pop("host"), params.pop("language"), self._request.getfixturevalue
        try:
            adapter = importlib.import_module(f"tests.suite.hosts.{name}").Adapter
            address = adapter.service and fixture(adapter.service)
        except (Exception, pytest.skip.Exception, pytest.fail.Exception) as error:
            return _raise(error)  # it concerns this host alone
        folder = fixture("tmp_path_factory").mktemp(name)
        setup = Setup(folder, language, address=address, **item.function.options)
        fork_server = fixture("fork_servers")[adapter.family]
        return self._play(item.function.play, params, name, adapter, setup, fork_server)

    async def _play(self, function, params, name, adapter, setup, fork_server):
        await self._turns.acquire()
        turn = [self._turns]

        def give_up_turn():
            if turn:
                turn.pop().release()

        try:
            async with Host(name, adapter, setup, fork_server, give_up_turn) as host:
                async with asyncio.timeout(_SECONDS):
                    await host.start()
                    await function(host, **params)
        except BaseException as error:
            for log in sorted(setup.folder.glob("*.log")):
                if text := log.read_text().strip():
                    error.add_note(f"--- {log}\n{text[-1500:]}")
            raise
        finally:
            give_up_turn()


async def _raise(error):
    raise error
