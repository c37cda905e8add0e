import functools
import shutil
from pathlib import Path

import pytest

from tests.branching.endpoint import serving
from tests.cli.conftest import cli  # noqa: F401
from tests.langchain.conftest import checkpointer, checkpointer_address, durable_address, postgres  # noqa: F401


@pytest.fixture
def endpoint(monkeypatch):
    monkeypatch.delenv("OPENAI_API_KEY", raising=False)
    monkeypatch.setenv("no_proxy", "127.0.0.1")
    with serving() as server:
        yield server


@pytest.fixture
def arguments(request, endpoint):
    """Of `forkpoint agent` for the run `job`, in a fresh folder."""
    request.getfixturevalue("cli")
    shutil.copy(Path(__file__).with_name("desk.py"), ".")
    return ["agent", *endpoint.options, "--tools", "desk.py", "--name", "job"]


@pytest.fixture
def agent(request, arguments):
    return functools.partial(request.getfixturevalue("cli"), *arguments)
