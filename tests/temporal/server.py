"""A real Temporal dev server, for the tests, the recorder of histories and the benchmark."""

import asyncio
import contextlib
import fcntl
import os
import shutil
import subprocess
from pathlib import Path

from temporalio.testing import WorkflowEnvironment

TOOLS = Path(__file__).parents[2] / ".tools"

# By default the server fires a timer up to a second late, hands on tasks only 20 times a second, and lets a
# workflow continue as new once a second. It deletes one only after its queues have noted their progress.
UNTHROTTLED = [
    *("--dynamic-config-value", 'history.workflowIdReuseMinimalInterval="0s"'),
    *("--dynamic-config-value", 'history.timerProcessorMaxTimeShift="10ms"'),
    *("--dynamic-config-value", "history.timerProcessorMaxPollRPS=1000"),
    *("--dynamic-config-value", "history.transferProcessorMaxPollRPS=1000"),
    *("--dynamic-config-value", 'history.transferProcessorUpdateAckInterval="500ms"'),
    *("--dynamic-config-value", 'history.visibilityProcessorUpdateAckInterval="500ms"'),
]


def find_or_install():
    """`temporal` from PATH, else from conda-forge. None leaves it to the SDK's own download."""
    if found := shutil.which("temporal"):
        return found
    prefix = TOOLS / "temporal"
    binary = prefix / "bin" / "temporal"
    if not binary.exists() and shutil.which("micromamba"):
        shutil.rmtree(prefix, ignore_errors=True)
        command = ["micromamba", "create", "-qy", "-p", str(prefix), "-c", "conda-forge", "temporalio-cli"]
        subprocess.run(command, check=False, timeout=150)
    return str(binary) if binary.exists() else None


@contextlib.asynccontextmanager
async def dev_server(arguments=UNTHROTTLED):
    """Yields the address."""
    TOOLS.mkdir(exist_ok=True)
    with open(TOOLS / "temporal.lock", "w") as lock:
        await asyncio.to_thread(fcntl.flock, lock, fcntl.LOCK_EX)
        stdout = os.dup(1)
        os.dup2(2, 1)  # its banner must not get into a benchmark's output
        try:
            environment = await WorkflowEnvironment.start_local(
                dev_server_existing_path=find_or_install(),
                download_dest_dir=str(TOOLS),
                dev_server_log_level="never",
                dev_server_extra_args=arguments,
            )
        finally:
            os.dup2(stdout, 1)
            os.close(stdout)
    try:
        yield environment.client.service_client.config.target_host
    finally:
        await environment.shutdown()
