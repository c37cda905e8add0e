"""Writes the reference in docs/cli.md from the help text: `python -m tests.cli.reference`."""

from pathlib import Path

import click

from forkpoint.cli.app import forkpoint

PAGE = Path(__file__).parents[2] / "docs" / "cli.md"
MARKER = "<!-- The rest is generated from the help text by `python -m tests.cli.reference`. -->\n"


def sections(command, name, parent=None):
    context = click.Context(command, parent, name, terminal_width=100, **command.context_settings)
    yield f"\n### {context.command_path}\n\n```text\n{command.get_help(context)}\n```\n"
    for child in command.list_commands(context) if isinstance(command, click.Group) else ():
        yield from sections(command.get_command(context, child), child, context)


def current_page():
    guide, _ = PAGE.read_text(encoding="utf-8").split(MARKER)
    return "".join([guide, MARKER, *sections(forkpoint, "forkpoint")])


if __name__ == "__main__":
    PAGE.write_text(current_page(), encoding="utf-8")
