"""Connections to one Postgres server, and the threads that wait for them.

The connections are psycopg's blocking ones. Its asynchronous ones belong to one event loop, and a store
serves any: an interpreter may move between loops, and a lease is renewed while its owner's loop is blocked.
Only a small commit is sent from the event loop, without blocking, as two hops between threads would cost more
than the commit itself.

Nothing is left on a connection after a transaction: no setting, lock or prepared statement. So it works
behind PgBouncer in transaction mode, and a run holds a connection only for the length of one operation.
"""

import _thread
import asyncio
import atexit
import contextlib
import os
import re
import sys
import threading
from collections.abc import Callable, Sequence
from concurrent.futures import ThreadPoolExecutor
from typing import Any, TypeVar

import psycopg
import psycopg_pool
from psycopg.conninfo import conninfo_to_dict
from psycopg.pq import ExecStatus, TransactionStatus
from psycopg.pq.abc import PGconn

from forkpoint.errors import BusyError, StoreError, UsageError
from forkpoint.store.locations import without_password

T = TypeVar("T")

Connection = psycopg.Connection[tuple[Any, ...]]

_THREADS, _FROM_LOOPS = 6, 2
_CONNECTIONS = _THREADS + _FROM_LOOPS + 2  # so that those never keep a lease from being renewed
_WAIT_SECONDS = 10
_IDLE_SECONDS = 10

# Unless the address says otherwise. Without them, a server that has vanished is waited for for ever.
_DEFAULTS = {
    "fallback_application_name": "forkpoint",
    "connect_timeout": _WAIT_SECONDS,
    "keepalives_idle": 10,
    "keepalives_interval": 5,
    "keepalives_count": 4,
    "tcp_user_timeout": 30_000,
}
_SCHEMA = re.compile(r"(?<=[?&])schema=([^&]*)&?")

_unclosed: set["Pool"] = set()


class OutcomeUnknown(Exception):
    """The connection was lost during a commit that must not be tried again."""


class Pool:
    def __init__(self, address: str) -> None:
        self.location = without_password(address)
        self.schema, self.options = _parse(address, self.location)
        self._start()

    async def call(self, action: Callable[[Connection, bool], T]) -> T:
        return await asyncio.get_running_loop().run_in_executor(self._threads, self.call_blocking, action)

    async def try_at_once(
        self, statement: bytes, parameters: Sequence[bytes | None], formats: Sequence[int]
    ) -> bytes | None:
        """Runs a statement with one value, on a connection that is free now.

        Returns None if it was not sent, and no bytes if it was and failed. `call` then deals with either.
        """
        connections, turns = self._connections, self._from_loops
        # Windows's event loop cannot watch a socket that another library reads.
        if (
            sys.platform == "win32"
            or not connections.get_stats()["pool_available"]
            or not turns.acquire(False)
        ):
            return None
        try:
            connection = connections.getconn(0.001)
        except psycopg.Error:
            turns.release()
            return None
        try:
            return await _exchange(connection.pgconn, statement, parameters, formats)
        except psycopg.Error:
            return b""
        finally:
            if connection.pgconn.transaction_status != TransactionStatus.IDLE:
                connection.close()
            connections.putconn(connection)
            turns.release()

    def call_blocking(self, action: Callable[[Connection, bool], T]) -> T:
        """If the connection is lost, `action` is called again with another, and told so.

        After a restart of the server, every connection in the pool is lost, and each is found out in turn.
        """
        attempts = 0
        try:
            while True:
                connection = self._connect()
                try:
                    return action(connection, attempts > 0)
                except psycopg.Error:
                    attempts += 1
                    if not connection.closed or attempts > _CONNECTIONS:
                        raise
                finally:
                    self._connections.putconn(connection)
        except (psycopg.Error, OutcomeUnknown) as error:
            raise self.explain(error) from None

    async def check(self) -> None:
        """The pool would only time out if it could not connect, so this asks the server for the reason."""
        try:
            await asyncio.to_thread(lambda: psycopg.connect(**self.options).close())
        except (psycopg.Error, UnicodeError) as error:
            raise StoreError(f"Cannot connect to the store {self.location}: {_brief(error)}") from None

    def close(self) -> None:
        """On a thread of its own, started without a lock, since the garbage collector may call this."""
        with contextlib.suppress(RuntimeError):  # the process is ending, and `_close_all` does it
            _thread.start_new_thread(self._close, ())

    def _start(self) -> None:
        self._threads = ThreadPoolExecutor(_THREADS, thread_name_prefix="forkpoint-postgres")
        self._from_loops = threading.Semaphore(_FROM_LOOPS)
        self._connections: psycopg_pool.ConnectionPool[Connection] = psycopg_pool.ConnectionPool(
            kwargs={**self.options, "autocommit": True, "prepare_threshold": None},
            min_size=0,
            max_size=_CONNECTIONS,
            timeout=_WAIT_SECONDS,
            reconnect_timeout=_WAIT_SECONDS / 2,  # or its pauses grow, and we would be slow to see a recovery
            max_idle=_IDLE_SECONDS,
            num_workers=1,
            open=False,
        )
        _unclosed.add(self)

    def _connect(self) -> Connection:
        if self._connections.closed:
            self._connections.open()
        return self._connections.getconn()

    def _close(self) -> None:
        self._threads.shutdown(wait=False)
        self._connections.close()
        _unclosed.discard(self)

    def explain(self, error: Exception) -> Exception:
        errors, where = psycopg.errors, f"the store {self.location}"
        if isinstance(error, errors.LockNotAvailable | errors.DeadlockDetected | errors.SerializationFailure):
            return BusyError(f"Another program has kept part of {where} locked ({_brief(error)}). Try again.")
        if isinstance(error, errors.ReadOnlySqlTransaction | errors.InsufficientPrivilege):
            return StoreError(f"This connection may not do that to {where}: {_brief(error)}")
        if isinstance(error, psycopg.OperationalError | OutcomeUnknown):
            return StoreError(
                f"Cannot reach or write to {where} ({_brief(error)}). What was recorded is safe: "
                "run again when the server is back."
            )
        return StoreError(f"Cannot use {where}: {_brief(error)}")


async def _exchange(
    pgconn: PGconn, statement: bytes, parameters: Sequence[bytes | None], formats: Sequence[int]
) -> bytes:
    loop, socket, readable = asyncio.get_running_loop(), pgconn.socket, asyncio.Event()
    pgconn.send_query_params(statement, parameters, None, formats)
    if pgconn.flush():  # the socket had no room for all of it
        return b""
    value = None
    while True:
        while pgconn.is_busy():
            loop.add_reader(socket, readable.set)
            try:
                await readable.wait()
            finally:
                loop.remove_reader(socket)  # before libpq may close it, and another connection get its number
            readable.clear()
            pgconn.consume_input()
        if (result := pgconn.get_result()) is None:
            return value or b""
        # An error can follow a value, since the transaction commits last.
        value = result.get_value(0, 0) if result.status == ExecStatus.TUPLES_OK else None


def _parse(address: str, location: str) -> tuple[str, dict[str, Any]]:
    schema = [*_SCHEMA.findall(address), "forkpoint"][0]
    if not re.fullmatch(r"[a-z_][a-z0-9_]{0,62}", schema):
        raise UsageError(f"A store's schema is up to 63 of a-z, 0-9 and _, not {schema!r:.80}.")
    try:
        options = conninfo_to_dict(_SCHEMA.sub("", address).rstrip("?&"))
    except (psycopg.Error, UnicodeError):  # whose message may quote the password
        raise UsageError(
            f"{location} is not a Postgres address. Its form is postgresql://USER:PASSWORD@HOST/DATABASE, "
            "with special characters percent-encoded, and only parameters that libpq knows, or schema."
        ) from None
    return schema, {**_DEFAULTS, **options, "client_encoding": "UTF8"}


def _brief(error: Exception) -> str:
    return next(iter(str(error).strip().splitlines()), type(error).__name__)


@atexit.register
def _close_all() -> None:
    for pool in list(_unclosed):
        pool._close()


_inherited: list[object] = []


def _restart_all() -> None:
    """A child has none of its parent's threads, and must neither use nor close its connections."""
    for pool in list(_unclosed):
        _inherited.append((pool._connections, pool._threads))
        pool._start()


if hasattr(os, "register_at_fork"):
    os.register_at_fork(after_in_child=_restart_all)
