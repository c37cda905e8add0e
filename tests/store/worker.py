"""Another process on a store: python -m tests.store.worker ACTION LOCATION [ARGUMENT]"""

import asyncio
import contextlib
import itertools
import os
import select
import shutil
import signal
import subprocess
import sys
import threading
from pathlib import Path

from forkpoint import ForkpointError
from forkpoint import journal as entries
from forkpoint.store import open_store
from tests.store.samples import BY_STATUS, end, script


@contextlib.contextmanager
def started(*arguments):
    command = [sys.executable, "-m", __name__, *map(str, arguments)]
    pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE, "text": True}
    with subprocess.Popen(command, cwd=Path(__file__).parents[2], **pipes) as process:
        try:
            yield process
        finally:
            process.kill()


def read_every_file(location):
    for each in Path(location).parent.iterdir():
        with contextlib.suppress(FileNotFoundError), each.open("rb") as file:
            file.read(100)


async def own(location, child=""):
    """Owns the run "run", and commits once more when it is given a line."""
    journal = await (await open_store(location)).create("run", entries=BY_STATUS["interrupted"])
    async with journal.own():
        if child and os.fork() == 0:
            sys.stdin.readline()
            os._exit(0)
        print("owning", flush=True)
        sys.stdin.readline()
        await journal.append(4, end())
    print("committed")


async def post(location):
    await (await (await open_store(location)).journal("run")).inbox.post("hello")


async def write(location, name):
    """Commits while another thread keeps dropping this process's locks, and then dies."""
    journal = await (await open_store(location)).create(name)

    def pry():
        while True:
            read_every_file(location)

    threading.Thread(target=pry, daemon=True).start()
    print("ready", flush=True)
    sys.stdin.readline()
    for position in range(1, 1501):
        await journal.append(position, script(str(position), name * 700))
        assert (await journal.read(position - 1))[0].id == str(position)
    os.kill(os.getpid(), signal.SIGKILL)


async def keep_writing(location):
    """Commits until it is given a line, and then prints how often."""
    journal, position = await (await open_store(location)).create("writer"), 0
    print("writing", flush=True)
    while not select.select([sys.stdin], [], [], 0.002)[0]:
        await journal.append(position := position + 1, end(str(position)))
    print(position)


def upgrade(original, folder):
    """Makes copies of a store, and kills the upgrade of the Nth after its Nth statement that changes it."""
    from forkpoint.store.sqlite.connection import Connection

    query = Connection.query

    def counted(self, sql, *parameters):
        nonlocal left
        rows = query(self, sql, *parameters)
        left -= sql.startswith(("CREATE", "ALTER", "INSERT", "UPDATE"))
        if not left:
            os.kill(os.getpid(), signal.SIGKILL)
        return rows

    Connection.query = counted
    for left in itertools.count(1):
        copy = shutil.copy(original, Path(folder, f"killed-{left}.db"))
        if (child := os.fork()) == 0:
            asyncio.run(open_store(copy))
            os._exit(0)
        if os.waitstatus_to_exitcode(os.waitpid(child, 0)[1]) != -signal.SIGKILL:
            return


async def look(location):
    """As a user who cannot write to the store, lists it for each line, and tries to write."""
    from forkpoint.store.sqlite import database  # noqa: F401 (that user may not be able to import)

    entries.load(entries.dump(end()), 1)
    if os.geteuid() == 0:
        os.setuid(65534)
    store = await open_store(location, create=False)
    for _ in sys.stdin:
        print(*(run.name for run in await store.runs(status="paused")), flush=True)
    await store.create("new")


if __name__ == "__main__":
    try:
        if work := globals()[sys.argv[1]](*sys.argv[2:]):
            asyncio.run(work)
    except ForkpointError as error:
        print(type(error).__name__, error)
