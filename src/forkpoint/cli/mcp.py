"""The command that is an MCP server."""

import asyncio
import os
import signal
from typing import TextIO

import click

from forkpoint.cli import options
from forkpoint.cli.loading import ToolSources
from forkpoint.cli.terminal import log_as_lines, reserved_stdout
from forkpoint.driver.limits import Limits
from forkpoint.languages.registry import DEFAULT
from forkpoint.mcp.server import WAIT_SECONDS, open_server, serve


@click.command("mcp")
@click.option(
    "--store",
    type=click.Path(readable=False),
    metavar="STORE",
    help="An SQLite file or a postgresql:// address. Without it, interpreters end with the server.",
)
@click.option(
    "--wait",
    type=click.FloatRange(0, 86_400),
    default=WAIT_SECONDS,
    show_default=True,
    metavar="SECONDS",
    help="How long a request waits for a script before it answers that the script is still running.",
)
@options.tool_sources
@options.language
@options.fsync
@options.limits
def command(
    store: str | None, wait: float, sources: ToolSources, language: str | None, fsync: bool, limits: Limits
) -> None:
    """Be an MCP server on stdin and stdout, whose `eval` runs durable scripts over the tools."""

    async def run(requests: TextIO, replies: TextIO) -> None:
        async with (
            sources.open() as tools,
            open_server(
                store=store, tools=tools, limits=limits, language=language or DEFAULT, fsync=fsync, wait=wait
            ) as server,
        ):
            await serve(server, requests, replies)

    # The thread that reads requests cannot be interrupted, and a run loses nothing by a sudden end.
    signal.signal(signal.SIGINT, signal.SIG_DFL)
    log_as_lines("mcp")
    # Both streams are taken before any tool is loaded, so that none can print into them or read from them.
    with open(os.dup(0), encoding="utf-8", errors="replace") as requests, reserved_stdout() as replies:
        with open(os.devnull) as nothing:
            os.dup2(nothing.fileno(), 0)
        replies.reconfigure(encoding="utf-8", newline="\n")
        asyncio.run(run(requests, replies))
