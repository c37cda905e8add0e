"""Reaching the server, with the settings that Temporal's own tools use."""

import asyncio
import contextlib
import os
from collections.abc import Iterator

from temporalio.client import Client
from temporalio.converter import DataConverter, ExternalStorage
from temporalio.deepagents._serde import build_data_converter
from temporalio.envconfig import ClientConfig
from temporalio.exceptions import TemporalError
from temporalio.service import RPCError

from forkpoint.errors import StoreError, UsageError
from forkpoint.temporal.wire.storage import FolderDriver

_CONNECT_SECONDS = 20


def task_queue() -> str:
    return os.environ.get("TEMPORAL_TASK_QUEUE") or "forkpoint"


async def connect(address: str | None) -> Client:
    """All other settings come from Temporal's own environment variables and configuration file."""
    try:
        config = ClientConfig.load_client_connect_config()
    except (RuntimeError, ValueError) as error:
        raise UsageError(f"Temporal's connection settings cannot be read: {error}") from error
    host = config["target_host"] = address or config.get("target_host") or "localhost:7233"
    folder = os.environ.get("FORKPOINT_PAYLOAD_DIR")
    storage = ExternalStorage(drivers=[FolderDriver(folder)]) if folder else None
    converter = build_data_converter(DataConverter(external_storage=storage))
    try:
        async with asyncio.timeout(_CONNECT_SECONDS):
            return await Client.connect(**config, data_converter=converter)
    except (RuntimeError, ValueError, TimeoutError) as error:
        raise StoreError(
            f"Cannot reach Temporal at {host}. Check the address, or start a server with "
            f"`temporal server start-dev`. ({str(error) or 'It did not answer.':.300})"
        ) from error


@contextlib.contextmanager
def errors_explained() -> Iterator[None]:
    try:
        yield
    except RPCError as error:
        raise StoreError(f"Temporal refused the request: {error.message}") from error
    except TemporalError as error:
        is_storage = type(error).__name__ == "ExternalStorageError"  # the SDK does not export it
        lead = "Check FORKPOINT_PAYLOAD_DIR." if is_storage else "Temporal failed:"
        raise StoreError(f"{lead} {error.cause or error}") from error
