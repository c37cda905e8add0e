import pytest

from forkpoint.sandbox import Sandbox
from tests.sandbox.leaks import ignore_earlier_processes  # noqa: F401
from tests.sandbox.support import Desk, require_isolation


@pytest.fixture(scope="session", autouse=True)
def isolated():
    require_isolation()


@pytest.fixture
def desk():
    return Desk()


@pytest.fixture
async def box(desk):
    async with Sandbox(tools=desk.tools) as sandbox:
        yield sandbox
