import pytest

from forkpoint.langchain import SandboxBackend
from tests.langchain.checkpointers import checkpointer, checkpointer_address, postgres  # noqa: F401
from tests.sandbox.leaks import ignore_earlier_processes  # noqa: F401
from tests.sandbox.support import require_isolation
from tests.sandbox_agents.office import Office


@pytest.fixture(scope="session", autouse=True)
def isolated():
    require_isolation()


@pytest.fixture
def backend():
    with SandboxBackend() as made:
        yield made


@pytest.fixture
def office(backend):
    return Office(backend)
