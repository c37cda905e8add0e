"""Scripts of the kinds that models write print what they print on the CPython that runs the tests.

The scripts are model-written, and use nothing that differs between the versions of Python that we support.
"""

import json
import os
import subprocess
import sys
from pathlib import Path

import pytest

from forkpoint import Interpreter
from tests.language.everyday.native import scripts
from tests.language.everyday.shop import TOOLS

SCRIPTS = scripts()


@pytest.fixture(scope="module")
def natively():
    command = [sys.executable, "-m", "tests.language.everyday.native"]
    environment = os.environ | {"TZ": "UTC"}
    return json.loads(subprocess.check_output(command, cwd=Path(__file__).parents[2], env=environment))


@pytest.mark.parametrize("name", SCRIPTS)
async def test_a_script_prints_what_native_cpython_prints(natively, name):
    async with Interpreter(language="python", tools=TOOLS) as py:
        result = await py.run(SCRIPTS[name])
    assert (result.status, result.notes) == ("done", []), str(result)
    assert result.stdout == natively[name] != ""
