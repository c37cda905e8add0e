"""The server's life: listening, carrying on what was cut off, and stopping."""

import contextlib
import socket
import sys
from collections.abc import Callable, Mapping
from types import FrameType

import uvicorn

from forkpoint.driver.endings import Wording
from forkpoint.driver.run import Setup
from forkpoint.errors import UsageError
from forkpoint.runs.agents import OpenThreads
from forkpoint.runs.recovery import Recovery
from forkpoint.runs.stored import StoredRuns
from forkpoint.runs.work import Work
from forkpoint.sandbox import Sandbox
from forkpoint.server.access import Access
from forkpoint.server.app import create_app
from forkpoint.server.guard import Guard
from forkpoint.server.receipts import prune
from forkpoint.server.sandboxes import Sandboxes
from forkpoint.store.base import Store

WORDING = Wording(repair='send it with "repair": true', allow_changed='"allow_changed": true')
MAX_CONNECTIONS = 2048
_SECONDS_TO_STOP = 5


def allow_many_files() -> None:
    """Systems start a process with as few as 256 descriptors, which our connections alone would use up."""
    if sys.platform != "win32":
        import resource

        soft, hard = resource.getrlimit(resource.RLIMIT_NOFILE)
        wanted = 4 * MAX_CONNECTIONS if hard == resource.RLIM_INFINITY else min(4 * MAX_CONNECTIONS, hard)
        if 0 <= soft < wanted:
            with contextlib.suppress(ValueError, OSError):
                resource.setrlimit(resource.RLIMIT_NOFILE, (wanted, hard))


def listen(host: str, port: int) -> socket.socket:
    try:
        family, *_, address = socket.getaddrinfo(host, port, type=socket.SOCK_STREAM)[0]
        listener = socket.create_server(address[:2], family=family, backlog=MAX_CONNECTIONS)
    except (OSError, UnicodeError) as error:
        raise UsageError(
            f"Cannot listen on {host} port {port} ({error}). Choose another with --host or --port."
        ) from error
    # Connections inherit this. Without it a reply's body waits for its headers to be acknowledged.
    listener.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
    return listener


class Server(uvicorn.Server):
    def __init__(
        self,
        *,
        store: Store,
        threads: OpenThreads,
        setup: Setup,
        language: str | None,
        make_sandbox: Callable[..., Sandbox],
        tokens: Mapping[str, Access],
        max_running: int,
        max_sandboxes: int,
        on_ready: Callable[[], None],
    ) -> None:
        self._work = Work(max_running)
        self._runs = StoredRuns(store.share(), setup, work=self._work, serving=True, threads=threads)
        self._sandboxes = Sandboxes(make_sandbox, max_sandboxes)
        self._on_ready = on_ready
        config = uvicorn.Config(
            Guard(create_app(self._runs, self._sandboxes, self._work, setup.limits, language), tokens),
            lifespan="off",
            ws="none",
            log_config=None,
            access_log=False,
            server_header=False,
            limit_concurrency=MAX_CONNECTIONS,
            timeout_keep_alive=75,
            timeout_graceful_shutdown=2,
        )
        super().__init__(config)

    async def startup(self, sockets: list[socket.socket] | None = None) -> None:
        await prune(self._runs.store)
        self._work.start(Recovery(self._runs.scripts).for_ever(), counted=False)
        await super().startup(sockets)
        self._on_ready()

    async def shutdown(self, sockets: list[socket.socket] | None = None) -> None:
        # First, so that streams and waiting clients get an answer and their connections can close.
        self._work.stopping = True
        await self._runs.scripts.wind_down(_SECONDS_TO_STOP)
        await self._work.stop()
        await self._sandboxes.close()
        await super().shutdown(sockets)
        await self._runs.close()

    def handle_exit(self, sig: int, frame: FrameType | None) -> None:
        """Unlike uvicorn, does not raise the signal again, which would leave MCP servers unclosed."""
        self.force_exit, self.should_exit = self.should_exit, True
