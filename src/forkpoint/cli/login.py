"""The commands that sign in to a remote MCP server, and out again."""

import asyncio
from pathlib import Path

import click

from forkpoint.cli.terminal import say
from forkpoint.mcp.signing_in import sign_in, sign_out

_config = click.option(
    "--mcp",
    "config",
    required=True,
    type=click.Path(readable=False, path_type=Path),
    metavar="FILE",
    help="The JSON file that lists the server.",
)


@click.command()
@click.argument("server")
@_config
def login(server: str, config: Path) -> None:
    """Sign in to a remote MCP server in your browser, and keep the token for later runs."""
    asyncio.run(sign_in(config, server))
    say(f"Signed in to {server}.")


@click.command()
@click.argument("server")
@_config
def logout(server: str, config: Path) -> None:
    """Delete your token for a remote MCP server, and ask the server to revoke it."""
    revoked = asyncio.run(sign_out(config, server))
    say(f"Signed out of {server}." if revoked else f"No token for {server} is kept here any more.")
