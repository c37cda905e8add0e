"""One real `langgraph dev` for all these tests. It listens on loopback, and contacts nobody."""

import hashlib
import json
import os
import shutil
import signal
import socket
import subprocess
import sys
import time
from pathlib import Path

import filelock
import httpx
import pytest
from langgraph_sdk import get_sync_client

HERE = Path(__file__).parent
GRAPHS = ("agent", "shell", "calculator", "script", "forker")
QUIET = {
    "LANGGRAPH_CLI_NO_ANALYTICS": "1",
    "LANGGRAPH_NO_VERSION_CHECK": "1",
    "LANGSMITH_TRACING": "false",
    "no_proxy": "127.0.0.1",
}


def packages():
    """A folder with the server's own packages. On its path, they come before ours."""
    wanted = HERE / "requirements.txt"
    digest = hashlib.sha256(wanted.read_bytes() + sys.version.encode()).hexdigest()[:12]
    folder = HERE.parents[1] / ".tools" / f"langgraph-dev-{digest}"
    folder.parent.mkdir(exist_ok=True)
    with filelock.FileLock(folder.with_suffix(".lock")):
        if not folder.exists():
            shutil.rmtree(partial := folder.with_suffix(".partial"), ignore_errors=True)
            pip = [sys.executable, "-m", "pip", "install", "-q", "--no-deps", "--no-compile"]
            subprocess.run([*pip, "--target", partial, "-r", wanted], check=True)
            partial.rename(folder)
    return folder


@pytest.fixture(scope="session")
def client(tmp_path_factory):
    folder = tmp_path_factory.mktemp("langgraph-dev")
    shutil.copy(HERE / "graphs.py", folder)
    graphs = {name: f"graphs:{name}" for name in GRAPHS}
    (folder / "langgraph.json").write_text(json.dumps({"dependencies": ["."], "graphs": graphs}))
    with socket.socket() as probe:
        probe.bind(("127.0.0.1", 0))
        port = probe.getsockname()[1]
    path = os.pathsep.join(filter(None, [str(packages()), os.environ.get("PYTHONPATH")]))
    own = {name: value for name, value in os.environ.items() if not name.startswith("LANG")}
    command = ["dev", "--no-browser", "--no-reload", "--host", "127.0.0.1", "--port", str(port)]
    with (folder / "server.log").open("w") as log:
        server = subprocess.Popen(
            [sys.executable, "-m", "langgraph_cli", *command],
            cwd=folder,
            env={**own, **QUIET, "PYTHONPATH": path},
            stdout=log,
            stderr=log,
            start_new_session=True,
        )
    try:
        while not is_up(url := f"http://127.0.0.1:{port}"):
            assert server.poll() is None, (folder / "server.log").read_text()
            time.sleep(0.1)
        with get_sync_client(url=url, api_key=None) as client:
            yield client
    finally:
        if server.poll() is None:
            os.killpg(server.pid, signal.SIGKILL)
        server.wait()


def is_up(url):
    try:
        return httpx.get(f"{url}/ok", trust_env=False).is_success
    except httpx.TransportError:
        return False
