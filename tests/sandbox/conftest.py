import pytest

from forkpoint.sandbox import Sandbox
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
