"""What a workflow knows of a worker's tool. Histories keep it, so a new field must be optional."""

from typing import Any, NotRequired

from typing_extensions import TypedDict  # pydantic, which decodes it, refuses Python 3.11's own


class Listing(TypedDict):
    name: str
    gated: bool
    once: bool
    timeout: float | None
    hidden: bool
    approval_timeout: NotRequired[float | None]
    read_only: NotRequired[bool]
    external: NotRequired[bool]
    has_revert: NotRequired[bool]
    has_stand_in: NotRequired[bool]
    schemas: NotRequired[list[Any]]
    """Of its arguments and its result, which shape stand-ins and Python's calls."""
