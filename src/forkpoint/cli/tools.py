"""The command that shows which tools a script would have."""

import asyncio
from typing import Any

import click

from forkpoint.cli import options
from forkpoint.cli.loading import ToolSources
from forkpoint.cli.terminal import inert, reserved_stdout, say, write_json
from forkpoint.errors import UsageError
from forkpoint.languages.registry import DEFAULT, notation
from forkpoint.tools.catalog import Catalog
from forkpoint.tools.toolbox import Toolbox


@click.command("tools")
@click.argument("words", nargs=-1, metavar="[WORD]...")
@options.tool_sources
@options.language
@options.as_json
def command(words: tuple[str, ...], sources: ToolSources, language: str | None, as_json: bool) -> None:
    """Print the signature of each tool, or of those that match the words, best first."""
    if not sources:
        raise UsageError("Say which tools, with --tools FILE or --mcp FILE.")

    async def search() -> list[dict[str, Any]]:
        async with sources.open() as tools:
            catalog = Catalog(Toolbox(tools), language or DEFAULT)
            return [catalog.entry(name) for name in await catalog.find(" ".join(words))]

    with reserved_stdout() as out:
        entries = asyncio.run(search())
        if as_json:
            write_json(entries, out)
            return
        if not entries:
            say("No tool matches." if words else "There are no tools.")
        remark = notation(language or DEFAULT).remark
        for entry in entries:
            heading = f"{remark} {entry['name']}{' (needs approval)' if entry['approval'] else ''}"
            print(inert(f"{heading}\n{entry['signature']}\n"), file=out)
