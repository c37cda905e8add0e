"""Keeps garbage collections short and rare.

The tests import every framework, and a full collection walks all that, and what earlier tests have left.
That takes long enough to trip Temporal's deadlock detector, if it happens to fall in a workflow task.
"""

import gc

import pytest

gc.set_threshold(20_000, 10, 1_000)


def _set_aside_what_lives():
    gc.collect()
    gc.freeze()


def pytest_collection_finish():
    _set_aside_what_lives()


@pytest.fixture(autouse=True, scope="module")
def _collect_between_files():
    yield
    _set_aside_what_lives()
