"""Lets unmodified langchain-quickjs run in a workflow.

It hands all its work to a thread, and a workflow's loop cannot be woken from one. So a worker that is
created in a workflow gets methods that run the work in place. Any other is left exactly as it was.
"""

import asyncio
import contextlib
import importlib.util
import sys
from collections.abc import Coroutine, Iterator
from typing import Any

from temporalio import workflow


@contextlib.contextmanager
def inline_workers() -> Iterator[None]:
    if importlib.util.find_spec("langchain_quickjs") is None:
        yield
        return
    worker_class: Any = importlib.import_module("quickjs_rs").ThreadWorker
    original = worker_class.__init__

    def initialize(self: Any, *args: Any, **kwargs: Any) -> None:
        original(self, *args, **kwargs)
        if workflow.in_workflow():
            # On the instance, because it may be closed by the garbage collector, anywhere and much later.
            self.run_sync, self.run_async = _run_in_place, asyncio.ensure_future

    worker_class.__init__ = initialize
    try:
        yield
    finally:
        worker_class.__init__ = original


def warm() -> None:
    """Compiles its engine, which takes long enough to fail a workflow task, if a workflow imports it."""
    if sys.modules.get("langchain_quickjs"):
        quickjs = importlib.import_module("quickjs_rs")
        flags = quickjs.SourceTransform.TOP_LEVEL_CONST_TO_VAR
        with quickjs.Runtime(transform_flags=flags) as runtime, runtime.new_context(timeout=600) as context:
            context.eval("const warm = true")


def _run_in_place(work: Coroutine[Any, Any, Any]) -> Any:
    try:
        work.send(None)
    except StopIteration as done:
        return done.value
    work.close()
    raise RuntimeError("langchain-quickjs cannot block in a workflow. Run the agent with ainvoke.")
