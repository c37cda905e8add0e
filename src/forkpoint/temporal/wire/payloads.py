"""Temporal's limit on a payload. Left to itself, the SDK retries an oversized one for ever."""

from collections.abc import Sequence
from typing import Any

from temporalio import workflow
from temporalio.converter import PayloadConverter
from temporalio.exceptions import ApplicationError

from forkpoint.temporal.workflows.world import workflow_world

LIMIT_BYTES = 2 * 2**20 - 16 * 2**10
"""The server's default, less room for a codec's envelope."""


def size_of(converter: PayloadConverter, values: Sequence[Any]) -> int:
    return sum(payload.ByteSize() for payload in converter.to_payloads(values))


def too_large(what: str, size: int) -> ApplicationError:
    return ApplicationError(
        f"{what} is {size:,} bytes, over Temporal's limit of 2 MB for a payload. Make it smaller, or set up "
        "external storage: DataConverter(external_storage=...) on every client, or FORKPOINT_PAYLOAD_DIR "
        "for the command line.",
        type="PayloadTooLarge",
        non_retryable=True,
    )


def require_room(what: str, values: Sequence[Any]) -> None:
    """In a workflow, before `values` go into a command."""
    size = size_of(workflow.payload_converter(), values)
    if size > LIMIT_BYTES and not workflow_world().has_external_storage():
        raise too_large(what, size)
