import pytest

from forkpoint.sandbox import Sandbox
from tests.sandbox.support import Desk


@pytest.fixture
def desk():
    return Desk()


@pytest.fixture
async def box(desk):
    async with Sandbox(tools=desk.tools) as sandbox:
        yield sandbox
