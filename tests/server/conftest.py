from collections.abc import Iterator

import pytest

from tests.server.process import NAMED_TOKENS, Server


@pytest.fixture(scope="session")
def server(tmp_path_factory: pytest.TempPathFactory) -> Iterator[Server]:
    """Shared by the tests that do not stop it."""
    with Server(tmp_path_factory.mktemp("server"), named=NAMED_TOKENS) as started:
        yield started
        assert "Traceback" not in started.log
