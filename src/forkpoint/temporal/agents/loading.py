"""Loads and patches LangChain for a worker, but only if its workflows use it.

Loading takes seconds, and much memory. This module imports none of it until `load` is called.
"""

import contextlib
import importlib.abc
import sys
import threading
from collections.abc import Iterable, Iterator
from typing import Any

from temporalio import workflow

from forkpoint.temporal.agents import stock

_PACKAGES = ("deepagents", "langchain", "langchain_core", "langgraph")


def is_used_by(workflows: Iterable[type]) -> bool:
    """`temporalio.deepagents` loads LangChain only when called, so its names are looked for too."""
    modules = (sys.modules.get(each.__module__) for each in workflows)
    return _is_imported() or any(
        str(getattr(value, "__module__", "")).startswith("temporalio.deepagents")
        for module in modules
        for value in list(getattr(module, "__dict__", {}).values())
    )


def _is_imported() -> bool:
    return "langchain_core" in sys.modules


class _Patches(importlib.abc.MetaPathFinder):
    """They are the whole process's, so the last worker to stop removes them."""

    def __init__(self) -> None:
        self._holders = 0
        self._applied: contextlib.ExitStack | None = None
        self._mutex = threading.RLock()

    @contextlib.contextmanager
    def held(self) -> Iterator[None]:
        """For as long as a worker or a replayer runs."""
        with self._mutex:
            if not self._holders:
                sys.meta_path.insert(0, self)
            self._holders += 1
        try:
            yield
        finally:
            with self._mutex:
                self._holders -= 1
                if not self._holders:
                    sys.meta_path.remove(self)
                    if self._applied:
                        self._applied.close()
                    self._applied = None

    def load(self) -> None:
        """Does what `DeepAgentsPlugin` does when its worker starts. Blocks."""
        from temporalio.deepagents import _model, _plugin, _tools

        from forkpoint.temporal.agents import tool_calls  # noqa: F401 (a workflow must find it loaded)

        with self._mutex:
            if self._applied or not self._holders:
                return
            with contextlib.ExitStack() as applied:
                _model.install_model_patch()
                applied.callback(_model.uninstall_model_patch)
                _tools.install_backend_async_patch()
                applied.callback(_tools.uninstall_backend_async_patch)
                _plugin._install_langsmith_temporal_override()
                applied.enter_context(stock.inline_workers())
                self._applied = applied.pop_all()

    def catch_up(self) -> None:
        """As a workflow starts: something may have imported LangChain since the worker did."""
        if self._applied is None and _is_imported():
            with workflow.unsafe.imports_passed_through(), workflow.unsafe.sandbox_unrestricted():
                self.load()

    def find_spec(self, name: str, path: Any, target: Any = None) -> None:
        """Notices a workflow that is the first to import LangChain, which takes longer than a task may."""
        if name in _PACKAGES and not _is_imported() and workflow.in_workflow():
            threading.Thread(target=self.load, name="forkpoint-loading").start()
            raise RuntimeError(
                f"This workflow is the first on its worker to import {name}. The worker is loading it, and "
                f"Temporal will try this task again. To avoid that, import {name} before the worker starts."
            )


patches = _Patches()
