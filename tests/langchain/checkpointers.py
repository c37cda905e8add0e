"""The real checkpointers, by address, so that another process can open the same one.

To use the fixtures in another folder, import them in its conftest.py.
"""

import contextlib
import itertools
import shutil
import socket
import subprocess
import tempfile
import time
import uuid

import psycopg
import pytest
from langgraph.checkpoint.memory import InMemorySaver
from langgraph.checkpoint.postgres.aio import AsyncPostgresSaver
from langgraph.checkpoint.sqlite.aio import AsyncSqliteSaver

from tests.needs import missing
from tests.store.servers import own_postgres


@contextlib.asynccontextmanager
async def open_checkpointer(address):
    """ "memory", a Postgres connection string, a Redis server's URL, or the path of an SQLite file."""
    if address == "memory":
        yield InMemorySaver()
        return
    if address.startswith("unix://"):
        from langgraph_checkpoint_aws import AsyncValkeySaver  # slow to import, and seldom needed

        async with AsyncValkeySaver.from_conn_string(address) as saver:
            yield saver
        return
    kind = AsyncPostgresSaver if address.startswith("host=") else AsyncSqliteSaver
    async with kind.from_conn_string(address) as saver:
        await saver.setup()
        if kind is AsyncSqliteSaver:
            await saver.conn.execute("PRAGMA synchronous=OFF")  # tests kill processes, not the machine
        yield saver


@pytest.fixture(scope="session")
def postgres():
    with own_postgres() as server:
        yield server


@pytest.fixture(scope="session")
def redis():
    """A server of our own, which Valkey's saver can talk to. Yields the URLs of its empty databases."""
    if (program := shutil.which("valkey-server") or shutil.which("redis-server")) is None:
        missing("Neither Valkey nor Redis is installed.")
    with tempfile.TemporaryDirectory(prefix="redis") as folder:
        path = f"{folder}/socket"
        serve = [program, "--port", "0", "--unixsocket", path, "--save", "", "--databases", "1000"]
        with subprocess.Popen(serve, cwd=folder, stdout=subprocess.DEVNULL) as server:
            try:
                while not _is_listening(path):
                    assert server.poll() is None, f"{program} ended with status {server.returncode}."
                    time.sleep(0.02)
                yield (f"unix://{path}?db={number}" for number in itertools.count())
            finally:
                server.kill()


def _is_listening(path):
    with socket.socket(socket.AF_UNIX) as client:
        return client.connect_ex(path) == 0


def new_address(kind, request):
    if kind == "memory":
        return kind
    if kind == "sqlite":
        return str(request.getfixturevalue("tmp_path") / "checkpoints.db")
    if kind == "valkey":
        return next(request.getfixturevalue("redis"))
    server, name = request.getfixturevalue("postgres"), f"test_{uuid.uuid4().hex}"
    with psycopg.connect(f"{server} dbname=postgres", autocommit=True) as connection:
        connection.execute(f"CREATE SCHEMA {name}")
    return f"{server} dbname=postgres options=-csearch_path={name}"


@pytest.fixture(params=["sqlite", "postgres"])
def durable_address(request):
    """Of an empty checkpointer that outlives a process."""
    return new_address(request.param, request)


@pytest.fixture(params=["memory", "sqlite", "postgres"])
def checkpointer_address(request):
    return new_address(request.param, request)


@pytest.fixture
async def checkpointer(checkpointer_address):
    async with open_checkpointer(checkpointer_address) as saver:
        yield saver
