"""LangChain is loaded only on use, and an import hook is not loaded again for each workflow."""

import json
import subprocess
import sys
from pathlib import Path


def test_scripts_load_no_langchain_and_an_agent_that_comes_later_is_still_durable(address):
    command = [sys.executable, "-m", "tests.temporal.lean_worker", address]
    done = subprocess.run(command, cwd=Path(__file__).parents[2], capture_output=True, text=True, timeout=150)
    assert done.returncode == 0, done.stderr
    said = json.loads(done.stdout.splitlines()[-1])  # the SDK logs there too
    assert said == {"result": "<result>2</result>", "loaded": [], "model": "TemporalModel", "reloads": 0}
