"""Ends the workflows that a stopped worker still has in its cache.

The SDK leaves them to the garbage collector, which closes their coroutines at some later time, in any
thread and with no event loop. One that awaits in a `finally`, as LangGraph's do, then fails with "coroutine
ignored GeneratorExit". An eviction cancels them in their own loop instead, and sends nothing to the server.
"""

import asyncio
import logging

from temporalio.bridge.proto.workflow_activation import WorkflowActivation
from temporalio.worker import Worker

_logger = logging.getLogger("forkpoint")


async def evict_all(worker: Worker) -> None:
    if worker._workflow_worker is None or worker.config().get("disable_safe_workflow_eviction"):
        return
    cached = worker._workflow_worker._running_workflows

    def evict() -> None:
        while cached:
            run_id, running = cached.popitem()
            activation = WorkflowActivation(run_id=run_id)
            activation.jobs.add().remove_from_cache.message = "The worker has stopped."
            try:
                running.activate(activation)
            except Exception as error:  # its own code goes on after being cancelled
                _logger.warning(
                    "The workflow %r did not stop with its worker: %s", running.workflow_id, error
                )

    await asyncio.to_thread(evict)  # a workflow's event loop needs a thread that has none
