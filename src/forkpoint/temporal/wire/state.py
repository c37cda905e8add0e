"""What one workflow hands to the next, or to a fork, as bytes.

A line that names the format, a line of JSON, and then the blobs whose lengths the JSON lists. Histories
keep these for ever: a new field needs a default, and anything else needs a new FORMAT.
"""

import json
from dataclasses import dataclass, field
from typing import Any, TypeGuard

from forkpoint.errors import StoreError, UsageError
from forkpoint.values import dump_json

FORMAT = 1
_MAGIC = b"forkpoint-state-"
ADVICE = "Give the workflow a last parameter `state: bytes | None = None`, and pass that on unchanged."


def is_state(value: object) -> TypeGuard[bytes]:
    return isinstance(value, bytes) and value.startswith(_MAGIC)


AWAITED = _MAGIC + b"awaited"
"""Stands in for the state of a fork that will be sent it. See `workflows/handover.py`."""


def is_awaited(value: object) -> bool:
    return is_state(value) and value == AWAITED


@dataclass(kw_only=True)
class State:
    kind: str
    """What it is the state of: "interpreter" or "agent"."""
    fields: dict[str, Any] = field(default_factory=dict)
    blobs: list[bytes] = field(default_factory=list)

    def dump(self) -> bytes:
        header = {"kind": self.kind, "fields": self.fields, "blobs": [len(blob) for blob in self.blobs]}
        return b"".join([_MAGIC, f"{FORMAT}\n{dump_json(header)}\n".encode(), *self.blobs])

    @classmethod
    def load(cls, data: bytes | None, kind: str) -> "State":
        if data is None or is_awaited(data):
            return cls(kind=kind)
        try:
            if not is_state(data):
                raise ValueError("no magic")
            version, text, body = data.removeprefix(_MAGIC).split(b"\n", 2)
            if int(version) > FORMAT:
                raise StoreError("This workflow's state is from a newer release. Upgrade forkpoint.")
            header = json.loads(text)
            state, at = cls(kind=header["kind"], fields=header["fields"]), 0
            for length in header["blobs"]:
                state.blobs.append(body[at : at + length])
                at += length
            if at != len(body):
                raise ValueError("cut short")
        except (ValueError, TypeError, KeyError) as error:
            raise UsageError(f"`state` is not what forkpoint handed to this workflow. {ADVICE}") from error
        if state.kind != kind:
            raise UsageError(f"This is the state of an {state.kind}, not of an {kind}.")
        return state
