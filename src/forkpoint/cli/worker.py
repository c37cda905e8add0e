"""The command that carries out runs for a Temporal server."""

import asyncio
import contextlib
import dataclasses
import signal
from datetime import timedelta
from typing import Any

import click
from temporalio.worker import Worker

from forkpoint.cli import options
from forkpoint.cli.loading import ToolSources
from forkpoint.cli.terminal import say
from forkpoint.driver.world import warm
from forkpoint.errors import StoreError
from forkpoint.languages.registry import LANGUAGES
from forkpoint.temporal import ForkpointPlugin
from forkpoint.temporal.client.connection import connect, task_queue
from forkpoint.temporal.workflows import calls

_GRACE = timedelta(seconds=30)


@click.command()
@options.tool_sources
@click.option(
    "--language",
    type=click.Choice(LANGUAGES),
    help="Load this language at the start, so as to run its scripts too. JavaScript is always loaded.",
)
@click.option(
    "--temporal", metavar="ADDRESS", help="The server. By default $TEMPORAL_ADDRESS, or localhost:7233."
)
@click.option(
    "--attempts",
    type=click.IntRange(1, 1000),
    default=calls.RETRY.maximum_attempts,
    show_default=True,
    metavar="N",
    help="Tries at a call that fails. A tool with once=True gets one.",
)
@click.option(
    "--heartbeat-seconds",
    type=click.FloatRange(1, 3600),
    default=calls.HEARTBEAT.total_seconds(),
    show_default=True,
    metavar="N",
    help="Silence after which a call's worker is taken for dead.",
)
def command(
    sources: ToolSources, language: str | None, temporal: str | None, attempts: int, heartbeat_seconds: float
) -> None:
    """Carry out the runs that `forkpoint run --temporal` starts, with these tools.

    Start as many workers as you like, each with the same tools. They poll the task queue
    $TEMPORAL_TASK_QUEUE, by default "forkpoint". Temporal's other environment variables apply too.
    """
    policy = {
        "retry_policy": dataclasses.replace(calls.RETRY, maximum_attempts=attempts),
        "heartbeat_timeout": timedelta(seconds=heartbeat_seconds),
    }
    if language:
        warm(language, say)  # here, where it can show progress, and fail if the extra is missing
    asyncio.run(_serve(sources, language, temporal, policy))


async def _serve(
    sources: ToolSources, language: str | None, address: str | None, policy: dict[str, Any]
) -> None:
    connection, queue = await connect(address), task_queue()
    stop = asyncio.Event()
    async with sources.open() as tools:
        plugin = ForkpointPlugin(tools=tools, language=language, tool_activity_options=policy)
        with contextlib.suppress(NotImplementedError):  # Windows
            asyncio.get_running_loop().add_signal_handler(signal.SIGTERM, stop.set)
        try:
            async with Worker(
                connection, task_queue=queue, plugins=[plugin], graceful_shutdown_timeout=_GRACE
            ) as worker:
                while not worker.is_running:  # the plugin is warming the engine
                    await asyncio.sleep(0.02)
                say(f"Serving {len(tools)} tool(s) on the task queue {queue!r}. Ctrl-C stops.")
                await stop.wait()
        except RuntimeError as error:
            raise StoreError(f"The worker stopped: {error}") from error
