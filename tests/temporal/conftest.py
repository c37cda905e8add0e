import pytest
from temporalio.client import Client

from tests.temporal import harness, server, shop


@pytest.fixture(scope="session")
def address():
    yield from harness.server_address(server.UNTHROTTLED)


@pytest.fixture
async def client(address):
    shop.executions.clear()
    return await Client.connect(address)


@pytest.fixture
def agents(client):
    """Starts a worker for the agent workflows."""
    from tests.temporal import agent_workflows, desk  # LangChain takes seconds to load

    desk.requests.clear()
    return lambda **options: harness.deployed(
        client, agent_workflows.WORKFLOWS, plugin=desk.plugin(), **options
    )
