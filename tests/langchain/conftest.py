import gc

import pytest

from forkpoint.langchain.internals import task
from tests.langchain.checkpointers import (  # noqa: F401
    checkpointer,
    checkpointer_address,
    durable_address,
    postgres,
    redis,
)
from tests.langchain.workers import any_worker, durable_worker, worker  # noqa: F401


@pytest.fixture(autouse=True)
def fewer_collections():
    """With LangChain imported, a full collection takes longer than most tests."""
    before = gc.get_threshold()
    gc.set_threshold(50_000, 10, 10)
    yield
    gc.set_threshold(*before)


@pytest.fixture(autouse=True)
def endless_patience(monkeypatch):
    """Waiting for a write that never comes is a stall of seconds. Here it is a failure."""
    monkeypatch.setattr(task, "_PATIENCE_SECONDS", 10**6)
