"""The one plugin that a user adds."""

import asyncio
import contextlib
import logging
import sys
import threading
from collections.abc import AsyncIterator, Callable, Iterable, Sequence
from typing import Any, cast

from temporalio.deepagents._plugin import DeepAgentsPlugin
from temporalio.worker import ReplayerConfig, WorkerConfig

from forkpoint.driver.world import load_runtime
from forkpoint.errors import ConflictError, NotFoundError, UsageError
from forkpoint.interpreter import Interpreter
from forkpoint.languages import registry
from forkpoint.temporal.agents import stock
from forkpoint.temporal.interceptor import ForkpointInterceptor
from forkpoint.temporal.wire import journals
from forkpoint.temporal.workers.toolhost import ToolHost
from forkpoint.temporal.workflows.jobs import ScriptWorkflow
from forkpoint.tools.tool import Tool

_logger = logging.getLogger("forkpoint")

# Native code, and whatever forkpoint imports only when it is first needed.
_PASSED_THROUGH = (
    "annotated_types",
    "forkpoint",
    "jsonschema",
    "langchain_quickjs",
    "quickjs_rs",
    "referencing",
    "tree_sitter",
    "tree_sitter_javascript",
    "tree_sitter_typescript",
    "typing_extensions",
    "wasmtime",
    "xxhash",
    "zstandard",
)

# Trying again cannot cure these. A StoreError only fails the task, which a newer worker may then take.
_FINAL_ERRORS = (UsageError, ConflictError, NotFoundError)


class ForkpointPlugin(DeepAgentsPlugin):
    """Lets interpreters and agents run in workflows. Add it to a client, a worker or a replayer.

    It takes every argument of `DeepAgentsPlugin`, and stands in for that plugin.

    Args:
        tools: Also serve `forkpoint run --temporal` with these functions, as `forkpoint worker` does.
    """

    def __init__(
        self,
        *,
        tools: Iterable[Callable[..., Any] | Tool] | None = None,
        passthrough_modules: Sequence[str] | None = None,
        **options: Any,
    ) -> None:
        super().__init__(passthrough_modules=[*_PASSED_THROUGH, *(passthrough_modules or ())], **options)
        self._name = "forkpoint.ForkpointPlugin"
        self._host = None if tools is None else ToolHost(tools)

    def configure_worker(self, config: WorkerConfig) -> WorkerConfig:
        if self._host:
            config["activities"] = [*(config.get("activities") or ()), *self._host.activities]
        storage = config["client"].data_converter.external_storage
        config = cast(WorkerConfig, super().configure_worker(config))
        self._configure(config, external_storage=storage is not None)
        return config

    def configure_replayer(self, config: ReplayerConfig) -> ReplayerConfig:
        config = super().configure_replayer(config)
        self._configure(config, external_storage=False)  # history says what the worker had
        return config

    def _configure(self, config: WorkerConfig | ReplayerConfig, *, external_storage: bool) -> None:
        """Leaves one of everything, even if the plugin is on both the client and the worker."""
        others = [each for each in config.get("interceptors") or () if type(each) is not ForkpointInterceptor]
        config["interceptors"] = [*others, ForkpointInterceptor(external_storage=external_storage)]
        failures = config.get("workflow_failure_exception_types") or ()
        config["workflow_failure_exception_types"] = [*failures, *_FINAL_ERRORS]
        if self._host and ScriptWorkflow not in (workflows := config.get("workflows") or ()):
            config["workflows"] = [*workflows, ScriptWorkflow]

    @contextlib.asynccontextmanager
    async def _run_context(self) -> AsyncIterator[None]:
        try:
            await asyncio.to_thread(_warm)
        except Exception:  # raised from here, it would make `async with Worker` hang without a word
            _logger.exception("Warming up failed, so this worker's first workflow tasks may be too slow.")
        async with _patches.held(super()._run_context):
            yield


class _Patches:
    """They are the whole process's, so the first worker to start applies them and the last removes them."""

    def __init__(self) -> None:
        self._holders = 0
        self._applied = contextlib.AsyncExitStack()
        self._mutex = threading.Lock()  # nothing under it suspends

    @contextlib.asynccontextmanager
    async def held(
        self, theirs: Callable[[], contextlib.AbstractAsyncContextManager[None]]
    ) -> AsyncIterator[None]:
        with self._mutex:
            if not self._holders:
                await self._applied.enter_async_context(theirs())
                self._applied.enter_context(stock.inline_workers())
            self._holders += 1
        try:
            yield
        finally:
            with self._mutex:
                self._holders -= 1
                if not self._holders:
                    await self._applied.aclose()


_patches = _Patches()


def _warm() -> None:
    """Does all that is slow the first time, since a workflow task that takes two seconds is failed."""
    for id in registry.known():
        load_runtime(id)
    asyncio.run(_rehearse())
    if "forkpoint.langchain" in sys.modules or "langchain_quickjs" in sys.modules:
        from forkpoint.temporal.agents import rehearsal

        rehearsal.once()
    stock.warm()


async def _rehearse() -> None:
    async def echo(value: int) -> int:
        return value

    async with Interpreter(tools=[echo]) as interpreter:
        await interpreter.run("const value: number = await tools.echo({value: 1})")
        async with interpreter._opened().quiet() as replica:
            journals.CarriedJournal(await journals.pack_heap(replica))
