"""Says why tests were skipped, and keeps garbage collections short and rare.

The tests import every framework, and a full collection walks all that, and what earlier tests have left.
That takes long enough to trip Temporal's deadlock detector, if it happens to fall in a workflow task.
"""

import gc
from collections import Counter

import pytest

gc.set_threshold(20_000, 10, 1_000)


def pytest_terminal_summary(terminalreporter):
    """A line for each reason, where pytest's `-rs` has one for each test."""
    skipped = terminalreporter.stats.get("skipped", [])
    reasons = Counter(each.longrepr[2].removeprefix("Skipped: ").partition("\n")[0] for each in skipped)
    for reason, count in reasons.most_common():
        terminalreporter.write_line(f"Skipped {count}: {reason}", yellow=True)


def _set_aside_what_lives():
    gc.collect()
    gc.freeze()


def pytest_collection_finish():
    _set_aside_what_lives()


@pytest.fixture(autouse=True, scope="module")
def _collect_between_files():
    yield
    _set_aside_what_lives()
