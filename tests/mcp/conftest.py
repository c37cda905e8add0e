import fcntl
import hashlib
import os
import shutil
import subprocess
from pathlib import Path

import pytest

from tests.cli.conftest import cli  # noqa: F401 (a fixture)
from tests.mcp.shop import Shop

HERE = Path(__file__).parent
TOOLS = HERE.parents[1] / ".tools"


@pytest.fixture(autouse=True)
def in_a_fresh_folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


@pytest.fixture
def shop():
    return Shop()


@pytest.fixture(scope="session")
def npm_server():
    """From `everything`, `filesystem` or `memory` to that server's script, at the versions in npm/."""
    unavailable = pytest.fail if os.environ.get("CI") == "true" else pytest.skip
    if not (shutil.which("node") and shutil.which("npm")):
        unavailable("The real MCP servers need node and npm.")
    pinned = hashlib.sha256((HERE / "npm" / "package-lock.json").read_bytes()).hexdigest()[:12]
    folder = TOOLS / f"mcp-servers-{pinned}"
    folder.mkdir(parents=True, exist_ok=True)
    with open(folder / "lock", "w") as lock:
        fcntl.flock(lock, fcntl.LOCK_EX)
        if not (folder / "installed").exists():
            for name in ("package.json", "package-lock.json"):
                shutil.copy(HERE / "npm" / name, folder)
            command = ["npm", "ci", "--ignore-scripts", "--no-audit", "--no-fund", "--fetch-retries=1"]
            try:
                subprocess.run(command, cwd=folder, check=True, capture_output=True, text=True, timeout=150)
            except subprocess.SubprocessError as error:
                unavailable(f"The real MCP servers could not be installed: {error} {error.stderr}")
            (folder / "installed").touch()
    return lambda name: str(folder / f"node_modules/@modelcontextprotocol/server-{name}/dist/index.js")
