"""Generated programs do the same after the rewrite as Node does with them before it."""

import json
import subprocess
from pathlib import Path

from forkpoint.languages.javascript.source.rewrite import rewrite
from tests.needs import require
from tests.rewrite.programs import NAMES, Generator


def compare(seeds):
    """Each program, with its value, side effects and globals before and after."""
    sources = [Generator(seed).program() for seed in seeds]
    batch = {"names": NAMES, "programs": [[source, rewrite(source)] for source in sources]}
    command = ["node", str(Path(__file__).with_name("compare.js"))]
    output = subprocess.run(command, input=json.dumps(batch), capture_output=True, text=True, check=True)
    return [(source, *pair) for source, pair in zip(sources, json.loads(output.stdout), strict=True)]


def test_generated_programs():
    require("node")
    outcomes = compare(range(500))
    for source, before, after in outcomes:
        assert after == before, source
    assert sum(not before["result"].startswith("threw") for _, before, _ in outcomes) > 250
