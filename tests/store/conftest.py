import contextlib

import pytest

from forkpoint.store import open_store
from tests.core.conftest import desk  # noqa: F401 (a fixture)
from tests.store import servers


@pytest.fixture(scope="session")
def postgres():
    with servers.own_postgres() as server:
        yield server


@pytest.fixture(scope="session")
def pgbouncer(postgres):
    with servers.pgbouncer_before(postgres) as server:
        yield server


@pytest.fixture(autouse=True)
def short_leases(monkeypatch):
    monkeypatch.setenv("FORKPOINT_LEASE_SECONDS", "2")


@pytest.fixture
def path(tmp_path):
    return tmp_path / "runs.db"


@pytest.fixture(params=["memory", "sqlite", "postgres", "pgbouncer"])
def location(request, path):
    if request.param in ("memory", "sqlite"):
        return str(path) if request.param == "sqlite" else None
    return servers.address_of(request.getfixturevalue(request.param))


@pytest.fixture
async def store(location):
    with contextlib.closing(await open_store(location)) as store:
        yield store
