from pathlib import Path

import pytest

from tests import npm
from tests.cli.conftest import cli  # noqa: F401 (a fixture)
from tests.mcp.shop import Shop

HERE = Path(__file__).parent


@pytest.fixture(autouse=True)
def in_a_fresh_folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


@pytest.fixture
def shop():
    return Shop()


@pytest.fixture(scope="session")
def npm_server():
    """From `everything`, `filesystem` or `memory` to that server's script, at the versions in npm/."""
    modules = npm.install_for_tests(HERE / "npm", "mcp-servers")
    return lambda name: str(modules / f"@modelcontextprotocol/server-{name}/dist/index.js")
