import pytest
from temporalio.client import Client
from temporalio.worker._workflow import _WorkflowWorker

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


@pytest.fixture(autouse=True)
def patience(request, monkeypatch):
    """On a starved machine any task can take two seconds. Only one test of a limit is held to it."""
    create = _WorkflowWorker.__init__

    def patient(self, **options):
        create(self, **options)
        self._deadlock_timeout_seconds = 30

    if "to_the_limit" not in request.node.name:
        monkeypatch.setattr(_WorkflowWorker, "__init__", patient)
