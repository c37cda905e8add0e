"""Real processes, killed before and after every kind of commit."""

import json
import subprocess
import sys
from collections import Counter

import pytest

from forkpoint import journal
from tests.core.victim import executions

EXPECTED = [[1, 10, [30, 40, 50], "paid", 60], [1, [30, 40, 50]]]
LABELS = [*(f"step{n}" for n in range(1, 7)), "pay"]

KINDS = [kind for kind in journal.KINDS.values() if kind not in ("commit", "claimed")]  # see tests/effects
COMMITS = [*(f"{kind}:1" for kind in KINDS), "snapshot:1", "snapshot:3", "script:3", "end:2"]
POINTS = {f"{side}:{commit}": [] for commit in COMMITS for side in ("before", "after")}
POINTS |= {point: [] for point in ("inside:insert:2", "inside:delete:1", "after:delete:1", "inside:pay:1")}
POINTS |= {"after:calls:3": [], "after:calls:6": [], "after:results:3": [], "before:results:6": []}
# Only a call that had run, and whose result was not yet committed, may run again.
POINTS |= {"before:results:1": ["step1"], "before:results:3": ["step3", "step4"], "inside:step:2": ["step2"]}


def victim(*args):
    command = [sys.executable, "-m", "tests.core.victim", *map(str, args)]
    return subprocess.run(command, capture_output=True, text=True, timeout=120)


@pytest.mark.parametrize("point", POINTS)
def test_a_killed_run_ends_the_same_and_repeats_no_finished_call(point, tmp_path):
    killed = victim(tmp_path, point)
    assert killed.returncode == -9, killed.stderr
    again = victim(tmp_path)
    assert again.returncode == 0, again.stderr
    assert json.loads(again.stdout) == EXPECTED

    ran = executions(tmp_path)
    assert Counter(label for label, _ in ran) == Counter(LABELS + POINTS[point])
    assert len({key for _, key in ran}) == len(LABELS), "each call has one key, on every attempt"


def test_a_short_soak():
    command = [sys.executable, "-m", "benchmarks.soak", "--kills", "20", "--scripts", "500"]
    command += ["interpreter", "leaks"]
    soak = subprocess.run(command, capture_output=True, text=True, timeout=170)
    assert soak.returncode == 0, soak.stderr
    assert "'kills': 20" in soak.stdout
