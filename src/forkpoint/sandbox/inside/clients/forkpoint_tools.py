"""Calls to the host's tools from Python in a sandbox. Safe to use from threads."""

from __future__ import annotations

import json
import os
import socket
from _thread import get_ident
from typing import Any

__all__ = ["spawn_agent", "tool_call"]

_address = os.environ.get("FORKPOINT_TOOLS", "")
# The one thread that goes on in a branch: the persistent process's main thread.
_forkable: tuple[int, int] | None = None


def tool_call(name: str, input: Any = None) -> Any:
    """Returns the tool's result. Raises RuntimeError if the call fails."""
    try:
        body = json.dumps({} if input is None else input, default=_plain)
    except (TypeError, ValueError) as error:
        raise RuntimeError(f"The input for {name} cannot be sent as JSON: {error}.") from None
    return _call("tool", name, body)


def spawn_agent(description: str, type: str = "general-purpose") -> Any:
    """Returns the sub-agent's answer. Raises RuntimeError if it fails."""
    return _call("agent", type, description)


def _plain(value: Any) -> object:
    """For `json.dumps`: numpy's numbers, which pandas hands out, and its arrays up to a million items."""
    if type(value).__module__ == "numpy" and getattr(value, "size", 2**21) <= 2**20:
        plain = value.tolist()
        if type(plain) is not type(value):
            return plain
    raise TypeError(f"JSON has no {type(value).__name__}")


def _connect(address: str) -> None:
    global _address, _forkable
    _forkable = os.getpid(), get_ident()
    _address = os.environ["FORKPOINT_TOOLS"] = address


def _call(kind: str, name: str, body: str) -> Any:
    if not isinstance(name, str) or not isinstance(body, str) or "\0" in name + body:
        raise RuntimeError("A tool's name, and a sub-agent's description and type, must be text with no NUL.")
    key = os.urandom(12).hex() if _forkable == (os.getpid(), get_ident()) else ""
    request = "\0".join([key, kind, name, body, ""]).encode(errors="replace")
    while True:
        address = _address
        try:
            form, reply = _exchange(address, request)
            break
        except (OSError, ValueError) as error:
            # If the address has changed, this process was forked during the call. Its new host knows
            # the key, and answers without running the tool again.
            if address == _address:
                raise RuntimeError(f"The call to {name} did not reach the host: {error}") from None
    if form == b"error":
        raise RuntimeError(reply)
    return json.loads(reply) if form == b"json" else reply


def _exchange(address: str, request: bytes) -> tuple[bytes, str]:
    port, token = address.split(":")
    with socket.socket() as connection:
        connection.settimeout(None)
        connection.connect(("127.0.0.1", int(port)))
        connection.sendall(token.encode() + b"\0" + request, socket.MSG_NOSIGNAL)
        with connection.makefile("rb") as stream:
            form, length = stream.readline().split()
            reply = stream.read(int(length))
    if len(reply) != int(length):
        raise ValueError("the reply was cut short")
    return form, reply.decode()
