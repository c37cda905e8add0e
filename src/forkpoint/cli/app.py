"""The table of commands, and the one place where a failure becomes a message and an exit status."""

import contextlib
import importlib
import io
import os
import sys
import threading
from collections.abc import Iterator
from typing import Any, NamedTuple

import click

from forkpoint.cli.exits import Exit
from forkpoint.cli.terminal import say
from forkpoint.errors import ForkpointError, MissingExtraError

_GRACE_SECONDS = 1.0


class Listing(NamedTuple):
    target: str
    """`module:attribute`, within this package."""
    summary: str
    """Kept here so that `forkpoint --help` imports no command."""
    extra: str | None = None


COMMANDS = {
    "run": Listing("scripts:run", "Run a script, or carry on with it."),
    "resume": Listing("scripts:resume", "Carry on with a paused or interrupted run."),
    "approve": Listing("scripts:approve", "Let calls that wait for approval run."),
    "reject": Listing("scripts:reject", "Make waiting calls fail in the script."),
    "cancel": Listing("scripts:cancel", "Give up a running, paused or interrupted script."),
    "preview": Listing("plans:preview", "Show what the rest of a paused script would do."),
    "fork": Listing("runs:fork", "Copy a run, as it is now or was earlier."),
    "plan": Listing("plans:plan", "Show a staged branch's plan, or an earlier plan."),
    "commit": Listing("effects:commit", "Make a staged branch's effects happen."),
    "revert": Listing("effects:revert", "Take a script's effects back."),
    "ls": Listing("runs:ls", "List runs."),
    "pending": Listing("operating:pending", "List or follow the calls that wait for a decision."),
    "recover": Listing("operating:recover", "Carry on every run that was cut off or is due."),
    "check": Listing("operating:check", "List the waiting calls that new tools would break."),
    "show": Listing("runs:show", "Show a run's history and its tree of branches."),
    "calls": Listing("record:calls", "List a run's calls, as a table, JSON or CSV."),
    "export": Listing("record:export", "Write a run's record as one file."),
    "replay": Listing("record:replay", "Run an exported run again, as a test."),
    "rm": Listing("runs:rm", "Delete runs."),
    "erase": Listing("erasure:erase", "Remove runs with their branches and every trace of them."),
    "prune": Listing("erasure:prune", "Delete runs that ended long ago."),
    "tools": Listing("tools:command", "List or search the tools that scripts would have."),
    "warm": Listing("warm:command", "Compile the engines ahead of their first use."),
    "agent": Listing("agent.command:command", "Run an agent that writes scripts.", "langchain"),
    "demo": Listing("demo:command", "Branch an agent in mid-thought and compare the answers.", "langchain"),
    "mcp": Listing("mcp:command", "Offer durable scripts to an MCP client.", "mcp"),
    "login": Listing("login:login", "Sign in to a remote MCP server.", "mcp"),
    "logout": Listing("login:logout", "Delete your token for a remote MCP server.", "mcp"),
    "serve": Listing("serve:command", "Serve the HTTP API and the inspector page.", "server"),
    "worker": Listing("worker:command", "Run a Temporal worker.", "temporal"),
}


@contextlib.contextmanager
def needs_extra(extra: str | None) -> Iterator[None]:
    """Around an import: if it fails, the error says how to install the extra."""
    try:
        yield
    except ImportError as error:
        if extra is None or isinstance(error, MissingExtraError):
            raise
        raise MissingExtraError.of(extra, error) from error


class _LazyGroup(click.Group):
    def list_commands(self, ctx: click.Context) -> list[str]:
        return list(COMMANDS)

    def get_command(self, ctx: click.Context, cmd_name: str) -> click.Command | None:
        if (listing := COMMANDS.get(cmd_name)) is None:
            return None
        module, attribute = listing.target.split(":")
        with needs_extra(listing.extra):
            command: click.Command = getattr(importlib.import_module(f"{__package__}.{module}"), attribute)
        return command

    def format_commands(self, ctx: click.Context, formatter: click.HelpFormatter) -> None:
        with formatter.section("Commands"):
            formatter.write_dl([(name, listing.summary) for name, listing in COMMANDS.items()])

    def invoke(self, ctx: click.Context) -> Any:
        try:
            return super().invoke(ctx)
        except BaseException as error:
            ctx.exit(_explain(error))


def _explain(error: BaseException) -> Exit:
    """Says what went wrong. Anything but bad input, a failing system or Ctrl-C is a bug, and is raised."""
    cause = error
    while isinstance(cause, BaseExceptionGroup):  # task groups wrap whatever passes through them
        cause = cause.exceptions[0]
    if isinstance(cause, KeyboardInterrupt):
        say("Interrupted.")
        return Exit.INTERRUPTED
    if isinstance(cause, BrokenPipeError):
        # The reader has seen enough, as `head` does. Python would complain again when it flushes.
        os.dup2(os.open(os.devnull, os.O_WRONLY), 1)
    elif isinstance(cause, ForkpointError):
        say(f"Error: {cause}")
    elif isinstance(cause, OSError):
        subject = f"{cause.filename}: " if cause.filename else ""
        say(f"Error: {subject}{cause.strerror or cause}")
    else:
        raise cause if isinstance(cause, click.ClickException | click.exceptions.Exit) else error
    return Exit.BAD_INPUT


@click.group(cls=_LazyGroup, context_settings={"help_option_names": ["-h", "--help"]})
@click.version_option(package_name="forkpoint", message="forkpoint %(version)s")
@click.pass_context
def forkpoint(context: click.Context) -> None:
    """Run scripts that call your tools, survive a crash, wait for approval, and can be forked."""
    if sys.stderr.isatty() and context.invoked_subcommand != "warm":  # that says so itself
        from forkpoint.languages.registry import progress_hooks

        progress_hooks.append(say)  # or a first use, which compiles for many seconds, would seem to hang
        context.call_on_close(lambda: progress_hooks.remove(say))


def main() -> None:
    for name, mode in (("stdin", "r"), ("stdout", "w"), ("stderr", "w")):
        if getattr(sys, name) is None:  # closed, as some schedulers leave it. This takes its number.
            setattr(sys, name, open(os.devnull, mode))  # noqa: SIM115 (it stays open)
    for stream in (sys.stdout, sys.stderr):
        if isinstance(stream, io.TextIOWrapper):  # a result must not be lost to a narrow locale
            stream.reconfigure(errors="backslashreplace")
    try:
        forkpoint(prog_name="forkpoint")
    except SystemExit as ending:
        deadline = threading.Timer(_GRACE_SECONDS, _abandon_tools, [ending.code])
        deadline.daemon = True
        deadline.start()
        raise


def _abandon_tools(status: int) -> None:
    """A sync tool that was interrupted or timed out cannot be stopped, and Python would wait for it."""
    if any(thread.name.startswith("forkpoint_") for thread in threading.enumerate()):
        os._exit(status)
