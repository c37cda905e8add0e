"""Keeping a thread's files in step with its conversation, whichever worker runs it and wherever it stands.

The graph's state holds the name of a version of the files. Before each step the backend is shown that name.
With a `state_dir` it then has the right files; without one, it ends a sandbox that the conversation has left
behind. After the step, the state gets the name of what the files are now.
"""

import time
import uuid
from collections.abc import Coroutine, Mapping
from typing import Any

from forkpoint.langchain.internals import GraphTask
from forkpoint.langchain.sandboxes.backend import SandboxBackend
from forkpoint.langchain.sandboxes.loss import VERSION, version_in


def before_step(
    backend: SandboxBackend, task: GraphTask, state: Mapping[str, Any]
) -> Coroutine[Any, Any, None]:
    name = version_in(state) if _leads(task) else None
    return backend._sandboxes.follow(backend._thread(), name, task.going_back)


def after_step(
    backend: SandboxBackend, task: GraphTask, state: Mapping[str, Any], *, needs_files: bool
) -> dict[str, Any]:
    """What to write to the state."""
    if not _leads(task):
        return {}
    before = version_in(state)
    # If the files are not on this worker, a name that no sandbox has tells the worker that has them.
    name = backend._sandboxes.version(backend._thread(), before) or (needs_files and uuid.uuid4().hex)
    if not name or name == before:
        return {}
    return {VERSION: [(state.get(VERSION) or [0])[0] + 1, time.time_ns() // 1000, name]}


def _leads(task: GraphTask) -> bool:
    """A sub-agent works on its parent's files as they are, and so does a run that keeps no checkpoints."""
    return task.is_root and bool(task.checkpointer)
