"""The tests' own Postgres server, addresses of stores on it, and a PgBouncer in front of it."""

import contextlib
import os
import pwd
import shutil
import signal
import subprocess
import tempfile
import time
import uuid
from pathlib import Path

import psycopg
import pytest
from psycopg.conninfo import conninfo_to_dict

from tests.needs import missing

PASSWORD = "hunter2"  # the server asks for none


def address_of(server, schema=None):
    """Of a new store. `server` is a connection string with a host and a port."""
    place, schema = conninfo_to_dict(server), schema or f"s{uuid.uuid4().hex}"
    return (
        f"postgresql://tests:{PASSWORD}@/postgres?host={place['host']}&port={place['port']}&schema={schema}"
    )


def sql(server, statement, *parameters):
    with psycopg.connect(f"{server} dbname=postgres", autocommit=True) as connection:
        cursor = connection.execute(statement, parameters or None)
        return cursor.fetchall() if cursor.description else []


@contextlib.contextmanager
def own_postgres(*, fsync=False):
    """A server of our own, on a Unix socket in a private folder. Yields its connection string."""
    found = shutil.which("initdb") or max(Path("/usr/lib/postgresql").glob("*/bin/initdb"), default=None)
    if found is None:
        missing("PostgreSQL is not installed.")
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
        serve = [programs / "postgres", "-D", "data", "-k", folder, "-h", "", "-p", "5432"]
        serve += [] if fsync else ["-F"]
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


@contextlib.contextmanager
def pgbouncer_before(server):
    """In transaction mode, with so few server connections that clients keep changing theirs."""
    if (program := shutil.which("pgbouncer", path=f"{os.environ['PATH']}:/usr/sbin")) is None:
        missing("PgBouncer is not installed.")
    with tempfile.TemporaryDirectory(prefix="pgbouncer") as folder:
        Path(folder, "pgbouncer.ini").write_text(
            f"[databases]\npostgres = {server} dbname=postgres\n"
            f"[pgbouncer]\nunix_socket_dir = {folder}\nlisten_port = 6432\nauth_type = any\n"
            "pool_mode = transaction\ndefault_pool_size = 2\nserver_round_robin = 1\n"
            "server_reset_query_always = 1\n"
        )
        options = {"cwd": folder, "stderr": subprocess.DEVNULL}
        if os.geteuid() == 0:  # it refuses to run as root
            user = pwd.getpwnam("nobody")
            os.chown(folder, user.pw_uid, user.pw_gid)
            options |= {"user": user.pw_uid, "group": user.pw_gid, "extra_groups": []}
        with subprocess.Popen([program, "pgbouncer.ini"], **options) as process:
            try:
                while not Path(folder, ".s.PGSQL.6432").exists():
                    assert process.poll() is None, "PgBouncer did not start."
                    time.sleep(0.02)
                yield f"host={folder} port=6432 user=tests"
            finally:
                process.terminate()
