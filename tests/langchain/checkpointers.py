"""The real checkpointers, by address, so that another process can open the same one.

To use the fixtures in another folder, import them in its conftest.py.
"""

import contextlib
import itertools
import os
import pwd
import shutil
import signal
import socket
import subprocess
import tempfile
import time
import uuid
from pathlib import Path

import psycopg
import pytest
from langgraph.checkpoint.memory import InMemorySaver
from langgraph.checkpoint.postgres.aio import AsyncPostgresSaver
from langgraph.checkpoint.sqlite.aio import AsyncSqliteSaver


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
    """A server of our own, on a Unix socket in a private folder. Yields its connection string."""
    found = shutil.which("initdb") or max(Path("/usr/lib/postgresql").glob("*/bin/initdb"), default=None)
    if found is None:
        (pytest.fail if os.environ.get("CI") else pytest.skip)("PostgreSQL is not installed.")
    programs = Path(found).resolve().parent
    # Not tmp_path: a socket's path must be short, and another user may have to reach it.
    with tempfile.TemporaryDirectory(prefix="postgres") as folder:
        options = {"cwd": folder, "stdout": subprocess.DEVNULL}
        if os.geteuid() == 0:  # Postgres refuses to run as root
            user = pwd.getpwnam("nobody")
            os.chown(folder, user.pw_uid, user.pw_gid)
            options |= {"user": user.pw_uid, "group": user.pw_gid, "extra_groups": []}
        initdb = [programs / "initdb", "-D", "data", "-U", "tests", "-A", "trust", "-E", "UTF8", "--no-sync"]
        subprocess.run([*initdb, "--locale=C"], check=True, **options)
        serve = [programs / "postgres", "-D", "data", "-k", folder, "-h", "", "-p", "5432", "-F"]
        with subprocess.Popen(serve, stderr=subprocess.DEVNULL, **options) as server:
            try:
                address = f"host={folder} port=5432 user=tests"
                _wait_for(server, address)
                yield address
            finally:
                server.send_signal(signal.SIGQUIT)


def _wait_for(server, address):
    while server.poll() is None:
        with contextlib.suppress(psycopg.OperationalError), psycopg.connect(f"{address} dbname=postgres"):
            return
        time.sleep(0.05)
    pytest.fail(f"PostgreSQL ended with status {server.returncode}.")


@pytest.fixture(scope="session")
def redis():
    """A server of our own, which Valkey's saver can talk to. Yields the URLs of its empty databases."""
    if (program := shutil.which("valkey-server") or shutil.which("redis-server")) is None:
        (pytest.fail if os.environ.get("CI") else pytest.skip)("Neither Valkey nor Redis is installed.")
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
