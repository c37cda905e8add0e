"""`attach`. It only keeps what it is given: the host decides what is a file, when the script ends."""

import asyncio

from . import wire
from .loop import loop

_MAX_CALLS = 100

attached: list[str] = []


def attach(data: object, name: str | None = None) -> asyncio.Future[None]:
    """Sends an image or a file with the script's result."""
    if len(attached) >= _MAX_CALLS:
        raise RuntimeError("attach() was called too often. Send a few files from each script.")
    try:
        attached.append(wire.encode([data, name], ""))
    except TypeError:
        raise TypeError("attach() takes bytes, an image or file from a tool, or text with a name.") from None
    done: asyncio.Future[None] = asyncio.Future(loop=loop)  # so that awaiting it does no harm
    done.set_result(None)
    return done
