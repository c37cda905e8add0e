"""The one plugin that a user adds."""

import asyncio
import contextlib
import functools
import logging
import os
import sys
from collections.abc import AsyncIterator, Awaitable, Callable, Iterable, Sequence
from typing import Any, cast, get_args

from temporalio.deepagents._plugin import DeepAgentsPlugin
from temporalio.worker import ReplayerConfig, Worker, WorkerConfig

from forkpoint import journal
from forkpoint.driver.decisions import Decisions
from forkpoint.driver.effects.preview import preview
from forkpoint.driver.effects.staging import Claim
from forkpoint.driver.limits import Limits
from forkpoint.driver.plans import Plan
from forkpoint.driver.run import Run, Setup
from forkpoint.driver.world import World, warm
from forkpoint.errors import ConflictError, NotFoundError, UsageError
from forkpoint.languages import registry
from forkpoint.temporal.agents import loading, stock
from forkpoint.temporal.client.claims import send_claim
from forkpoint.temporal.interceptor import ForkpointInterceptor
from forkpoint.temporal.wire import journals
from forkpoint.temporal.wire.state import State
from forkpoint.temporal.workers import activities, eviction, services
from forkpoint.temporal.workers.toolhost import ToolHost
from forkpoint.temporal.workflows.jobs import NoteWorkflow, PreviewWorkflow, ScriptWorkflow
from forkpoint.tools.functions import as_tool
from forkpoint.tools.tool import Tool
from forkpoint.tools.toolbox import Toolbox

_logger = logging.getLogger("forkpoint")

# Native code, and whatever forkpoint imports only when it is first needed.
_PASSED_THROUGH = (
    "annotated_types",
    "beartype",  # FastMCP installs its import hook, which would load all of it again for every workflow
    "forkpoint",
    "jsonschema",
    "langchain_quickjs",
    "quickjs_rs",
    "referencing",
    "snowballstemmer",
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

_AGENT_OPTIONS = ("model_provider", "model_activity_options", "backends", "streaming_topic")


class ForkpointPlugin(DeepAgentsPlugin):
    """Lets interpreters and agents run in workflows. Add it to a client, a worker or a replayer.

    It takes every argument of `DeepAgentsPlugin`, and stands in for that plugin.

    Args:
        tools: Also serve `forkpoint run --temporal` with these functions, as `forkpoint worker` does.
        language: With "python", a worker loads that as it starts, so that its workflows can run it too.
    """

    def __init__(
        self,
        *,
        tools: Iterable[Callable[..., Any] | Tool] | None = None,
        language: str | None = None,
        passthrough_modules: Sequence[str] | None = None,
        **options: Any,
    ) -> None:
        super().__init__(passthrough_modules=[*_PASSED_THROUGH, *(passthrough_modules or ())], **options)
        self._name = "forkpoint.ForkpointPlugin"
        if language is not None:
            registry.check_language(language)
        self._languages = {registry.DEFAULT, language or registry.DEFAULT}
        self._host = None if tools is None else ToolHost(tools)
        self._has_agents = any(options.get(each) for each in _AGENT_OPTIONS)

    def configure_worker(self, config: WorkerConfig) -> WorkerConfig:
        ours = [*services.ACTIVITIES, send_claim, *(self._host.activities if self._host else ())]
        config["activities"] = [*(config.get("activities") or ()), *ours]
        if config.get("tuner") is None and config.get("max_concurrent_workflow_tasks") is None:
            config["max_concurrent_workflow_tasks"] = _workflow_task_slots(config.get("max_cached_workflows"))
        storage = config["client"].data_converter.external_storage
        config = cast(WorkerConfig, super().configure_worker(config))
        self._configure(config, external_storage=storage is not None)
        return config

    def configure_replayer(self, config: ReplayerConfig) -> ReplayerConfig:
        config = super().configure_replayer(config)
        self._configure(config, external_storage=False)  # history says what the worker had
        return config

    async def run_worker(self, worker: Worker, next: Callable[[Worker], Awaitable[None]]) -> None:
        async def run(worker: Worker) -> None:
            activities.guard_codec(worker)
            activities.running_on.set(worker)
            await next(worker)
            await eviction.evict_all(worker)

        await super().run_worker(worker, run)

    def _configure(self, config: WorkerConfig | ReplayerConfig, *, external_storage: bool) -> None:
        """Leaves one of everything, even if the plugin is on both the client and the worker."""
        others = [each for each in config.get("interceptors") or () if type(each) is not ForkpointInterceptor]
        config["interceptors"] = [*others, ForkpointInterceptor(external_storage=external_storage)]
        failures = config.get("workflow_failure_exception_types") or ()
        config["workflow_failure_exception_types"] = [*failures, *_FINAL_ERRORS]
        workflows = [
            *(config.get("workflows") or ()),
            *([ScriptWorkflow, PreviewWorkflow] if self._host else ()),
        ]
        if workflows:  # else it is a worker for activities alone
            config["workflows"] = list(dict.fromkeys([*workflows, NoteWorkflow]))
        self._has_agents = self._has_agents or loading.is_used_by(config.get("workflows") or ())

    @contextlib.asynccontextmanager
    async def _run_context(self) -> AsyncIterator[None]:
        with loading.patches.held():
            try:
                await asyncio.to_thread(
                    _warm, self._languages, agents=self._has_agents or loading.is_used_by(())
                )
            except Exception:  # raised from here, it would make `async with Worker` hang without a word
                _logger.exception("Warming up failed, so this worker's first workflow tasks may be too slow.")
            yield


def _workflow_task_slots(cached: int | None) -> int:
    """Scripts compute in workflow tasks, and the SDK fails one that takes two seconds.

    It would run a hundred side by side, each that much slower. Those that we do not take wait on the server,
    where no such clock runs. More cores help only so far, since an agent's steps hold Python's global lock.
    """
    if cached == 0:  # it holds one workflow at a time, and a second would evict one that is recording
        return 1
    cores = len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count() or 1
    return min(max(2 * cores, 4), 8)


def _warm(languages: Iterable[str], *, agents: bool) -> None:
    """Does all that is slow the first time, since a workflow task that takes two seconds is failed."""
    for language in sorted(languages):
        warm(language)
        _rehearse_once(language)
    for stored in (*get_args(journal.Entry), Claim):
        journal._adapter(stored)  # pydantic builds its schema
    if agents:
        loading.patches.load()
    if "forkpoint.langchain" in sys.modules or "langchain_quickjs" in sys.modules:
        from forkpoint.temporal.agents import rehearsal

        rehearsal.once()
    stock.warm()


@functools.cache
def _rehearse_once(language: str) -> None:
    asyncio.run(_rehearse(language))


async def _rehearse(language: str) -> None:
    async def echo(value: int) -> int:
        return value

    setup = Setup(toolbox=Toolbox([as_tool(echo)]), limits=Limits(), language=language)
    code = "await echo(1)" if language == "python" else "const value: number = await tools.echo({value: 1})"
    run = Run(journals.CarriedJournal(State(kind=journals.KIND)), World(), setup)
    with contextlib.closing(run):
        await run.resume(Decisions(approve=Plan.load((await preview(run, code)).dump())))
        async with run.quiet() as replica:
            journals.CarriedJournal(await journals.pack_heap(replica, with_record=True))
