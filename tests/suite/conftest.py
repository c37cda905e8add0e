import collections
import contextlib

import pytest

from tests.suite.forkserver import ForkServer
from tests.suite.scenarios import Stage


@pytest.fixture(scope="session")
def fork_servers():
    servers = collections.defaultdict(ForkServer)
    yield servers
    for server in servers.values():
        server.close()


@pytest.fixture(scope="module")
def stage(request):
    with contextlib.closing(Stage(request)) as stage:
        yield stage


# These import only when a host needs them, since that takes seconds.


@pytest.fixture(scope="session")
def postgres():
    from tests.langchain import checkpointers

    yield from checkpointers.postgres.__wrapped__()


@pytest.fixture(scope="session")
def temporal():
    """With none of its settings changed."""
    from tests.temporal import harness

    yield from harness.server_address([])


@pytest.fixture(scope="session")
def postgres_checkpointer(postgres):
    """With its tables made, which two workers cannot do at once."""
    from langgraph.checkpoint.postgres import PostgresSaver

    with PostgresSaver.from_conn_string(address := f"{postgres} dbname=postgres") as saver:
        saver.setup()
    return address


@pytest.fixture(scope="session")
def valkey():
    from tests.langchain import checkpointers

    with contextlib.contextmanager(checkpointers.redis.__wrapped__)() as databases:
        yield next(databases)
