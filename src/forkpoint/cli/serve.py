"""`forkpoint serve`."""

import asyncio
import contextlib
import functools
import ipaddress
import os
import re
import secrets
import socket
import sys
from pathlib import Path

import click

from forkpoint.cli import options
from forkpoint.cli.backend import threads_in
from forkpoint.cli.loading import ToolSources
from forkpoint.cli.terminal import say
from forkpoint.driver.limits import Limits
from forkpoint.driver.run import Setup
from forkpoint.errors import UsageError
from forkpoint.sandbox import Sandbox, environment
from forkpoint.server.access import NAMED_TOKENS_VARIABLE, read_tokens
from forkpoint.server.serving import WORDING, Server, allow_many_files, listen
from forkpoint.store import open_store
from forkpoint.tools.toolbox import Toolbox

_TOKEN_VARIABLE = "FORKPOINT_TOKEN"


@click.command("serve")
@options.store
@click.option("--host", default="127.0.0.1", show_default=True, help="The address to listen on.")
@click.option(
    "--port",
    type=click.IntRange(0, 65535),
    default=8765,
    show_default=True,
    metavar="N",
    help="The port to listen on. 0 takes a free one.",
)
@options.tool_sources
@options.language
@options.limits
@options.fsync
@click.option(
    "--max-running",
    type=click.IntRange(1),
    default=256,
    show_default=True,
    metavar="N",
    help="Scripts and commands that run at once.",
)
@click.option(
    "--max-sandboxes",
    type=click.IntRange(0),
    default=64,
    show_default=True,
    metavar="N",
    help="Sandboxes and tags kept at once. 0 allows none.",
)
@click.option(
    "--sandbox-python",
    type=click.Path(path_type=Path),
    metavar="PATH",
    help="The Python, or the environment's folder, that sandboxes use.",
)
@click.option("--sandbox-network", is_flag=True, help="Let sandboxes use this host's network.")
def command(
    store: str,
    host: str,
    port: int,
    sources: ToolSources,
    language: str | None,
    limits: Limits,
    fsync: bool,
    max_running: int,
    max_sandboxes: int,
    sandbox_python: Path | None,
    sandbox_network: bool,
) -> None:
    """Serve the HTTP API and the inspector page.

    Clients need the bearer token in FORKPOINT_TOKEN. Without that variable, one is made and printed.
    FORKPOINT_NAMED_TOKENS adds tokens for people, as NAME:read:TOKEN or NAME:decide:TOKEN between commas.
    Runs that a crash cut off are carried on.
    """
    given = _given_token()
    if sandbox_python:  # or else each client would be told that its request was at fault
        environment.describe(sandbox_python, {}, sandbox_network)
    token = given or secrets.token_urlsafe(24)
    tokens = read_tokens(token, os.environ.pop(NAMED_TOKENS_VARIABLE, ""))

    async def serve(listener: socket.socket) -> None:
        async with sources.open() as tools:
            setup = Setup(toolbox=Toolbox(tools), limits=limits, wording=WORDING)
            with contextlib.closing(await open_store(store, fsync=fsync)) as opened:
                await Server(
                    store=opened,
                    threads=threads_in(opened),
                    setup=setup,
                    language=language,
                    make_sandbox=functools.partial(
                        Sandbox, tools=tools, python=sandbox_python, network=sandbox_network
                    ),
                    tokens=tokens,
                    max_running=max_running,
                    max_sandboxes=max_sandboxes,
                    on_ready=lambda: _announce(listener, None if given else token),
                ).serve([listener])

    allow_many_files()
    with listen(host, port) as listener:
        asyncio.run(serve(listener))


def _given_token() -> str | None:
    # Removed, so that no tool or MCP server inherits the means to approve its own calls.
    token = os.environ.pop(_TOKEN_VARIABLE, "").strip()
    if token and not re.fullmatch(r"[!-~]+", token):
        raise UsageError(f"{_TOKEN_VARIABLE} goes in a header, so it must be ASCII with no spaces.")
    return token or None


def _announce(listener: socket.socket, made_token: str | None) -> None:
    host, port = listener.getsockname()[:2]
    address = ipaddress.ip_address(host)
    host = "localhost" if address.is_unspecified else f"[{host}]" if address.version == 6 else host
    url = f"http://{host}:{port}"
    if not address.is_loopback:
        say("Other machines can reach this server, and HTTP does not hide the token. Put TLS in front of it.")
    if made_token:
        say(f"Token: {made_token}")
    say(f"Listening on {url}")
    if made_token and sys.stderr.isatty():  # browsers never send a fragment, but a log would keep it
        say(f"Inspector: {url}/#token={made_token}")
