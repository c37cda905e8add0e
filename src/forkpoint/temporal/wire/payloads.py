"""Values and failures as payloads, and Temporal's limit on their size.

Left to itself, the SDK retries an oversized payload for ever, and runs an activity again if its result
cannot be encoded.
"""

import json
from collections.abc import Sequence
from typing import Any

import zstandard
from temporalio.api.common.v1 import Payload
from temporalio.common import RawValue
from temporalio.converter import PayloadConverter
from temporalio.exceptions import ApplicationError

from forkpoint import journal, values
from forkpoint.temporal.wire import names

LIMIT_BYTES = 2 * 2**20 - 16 * 2**10
"""The server's default, less room for a codec's envelope."""

_MAX_CONTENT_BYTES = 400_000
"""For what comes with an error's message. The server cuts a failure that is over its limit."""

TOO_LARGE = "PayloadTooLarge"

_IS_VALUE = "forkpoint-value"
"""In a payload's metadata: its JSON is in the journal's encoding, which has bytes, NaN and wide integers."""

_IS_QUESTION = "forkpoint-question"


def size_of(converter: PayloadConverter, values: Sequence[Any]) -> int:
    return sum(payload.ByteSize() for payload in converter.to_payloads(values))


def too_large(what: str, size: int) -> ApplicationError:
    return ApplicationError(
        f"{what} is {size:,} bytes, over Temporal's limit of 2 MB for a payload. Make it smaller, or set up "
        "external storage: DataConverter(external_storage=...) on every client, or FORKPOINT_PAYLOAD_DIR "
        "for the command line.",
        type=TOO_LARGE,
        non_retryable=True,
    )


def failure(
    message: str,
    name: str = "ToolError",
    *,
    retry: bool = False,
    unsure: bool = False,
    content: Sequence[Any] = (),
) -> ApplicationError:
    """For an activity to raise. The script gets an error with this name."""
    message = values.well_formed(message[:20_000])
    prefix = names.UNSURE_PREFIX if unsure else names.ERROR_PREFIX
    details = [json.dumps(content)] if content else []
    if details and len(details[0]) > _MAX_CONTENT_BYTES:
        message, details = f"{message}\nMore came with this error, but is too large for Temporal.", []
    return ApplicationError(message, *details, type=prefix + name, non_retryable=not retry)


def content_of(error: ApplicationError) -> Sequence[Any]:
    """Of one that `failure` made."""
    return json.loads(error.details[0]) if error.details else ()


def unencodable(tool: str, error: Exception) -> ApplicationError:
    """Never retried: the tool has had its effect, and would return the same kind of value again."""
    if isinstance(error, values.UnrepresentableError):
        return failure(f"{tool} ran, but its {error}.", unsure=True)
    return failure(f"{tool} ran, but its result cannot be encoded: {error}", unsure=True)


def encode_result(tool: str, value: Any) -> str:
    try:
        return values.encode(value, "result")
    except Exception as error:  # a value's own serialiser may raise anything
        raise unencodable(tool, error) from error


def json_payload(text: str) -> Payload:
    return Payload(metadata={"encoding": b"json/plain"}, data=text.encode())


def of_text(text: str) -> RawValue:
    """A value that is in the journal's encoding already, which the SDK then leaves alone."""
    payload = json_payload(text)
    payload.metadata[_IS_VALUE] = b"1"
    return RawValue(payload)


def is_value(raw: RawValue) -> bool:
    return _IS_VALUE in raw.payload.metadata


def value_of(raw: RawValue) -> Any:
    return values.decode(raw.payload.data.decode())


def of_question(question: journal.Question) -> RawValue:
    """The result of an activity whose tool has asked, in place of a value."""
    raw = of_text(values.dump_json(question))
    raw.payload.metadata[_IS_QUESTION] = b"1"
    return raw


def question_in(raw: RawValue) -> journal.Question | None:
    if _IS_QUESTION not in raw.payload.metadata:
        return None
    question: journal.Question = journal.parse(journal.Question, value_of(raw))
    return question


def squeeze(data: Any) -> bytes:
    """JSON data, lone surrogates included, as few bytes."""
    return zstandard.compress(values.dump_json(data).encode())


def unsqueeze(data: bytes) -> Any:
    return json.loads(zstandard.decompress(data))
