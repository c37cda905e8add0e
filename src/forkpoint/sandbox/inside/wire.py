"""Messages between the host and the sandbox's processes: one JSON packet, with descriptors."""

from __future__ import annotations

import array
import json
import os
import socket
import stat
from collections.abc import Sequence
from typing import Any

from . import handles

Message = dict[str, Any]

_PACKET_BYTES = 32 * 1024
_LARGEST_BODY = 256 * 1024 * 1024
_DESCRIPTOR_SPACE = 64
# Stands for a body too large for a packet, which travels in the last descriptor.
_IN_FILE = b"@"


def pair() -> tuple[socket.socket, socket.socket]:
    return socket.socketpair(socket.AF_UNIX, socket.SOCK_SEQPACKET)


def connect(descriptor: int) -> socket.socket:
    channel = socket.socket(socket.AF_UNIX, socket.SOCK_SEQPACKET, 0, descriptor)
    channel.setblocking(True)  # Whatever default timeout a script has set.
    return channel


def memory_file(content: bytes) -> int:
    descriptor = handles.memory_file("forkpoint")
    with open(descriptor, "wb", closefd=False) as file:
        file.write(content)
    return descriptor


def close_all(descriptors: Sequence[int]) -> None:
    for descriptor in descriptors:
        os.close(descriptor)


def send(channel: socket.socket, message: Message, descriptors: Sequence[int] = ()) -> None:
    body = json.dumps(message).encode()
    overflow = [memory_file(body)] if len(body) > _PACKET_BYTES else []
    rights = array.array("i", [*descriptors, *overflow])
    try:
        channel.sendmsg(
            [_IN_FILE if overflow else body],
            [(socket.SOL_SOCKET, socket.SCM_RIGHTS, rights)] if rights else [],
            socket.MSG_NOSIGNAL,
        )
    finally:
        close_all(overflow)


def receive(channel: socket.socket, flags: int = 0) -> tuple[Message, list[int]]:
    """Raises EOFError when the other side has gone, or sends something that is not a message."""
    try:
        body, extras, _, _ = channel.recvmsg(
            _PACKET_BYTES, _DESCRIPTOR_SPACE, flags | socket.MSG_CMSG_CLOEXEC
        )
    except ConnectionError:
        raise EOFError from None
    rights = array.array("i")
    for _, kind, data in extras:
        if kind == socket.SCM_RIGHTS:
            rights.frombytes(data)
    descriptors = list(rights)
    try:
        if body == _IN_FILE and descriptors:
            body = _read_overflow(descriptors.pop())
        message = json.loads(body)
    except (OSError, ValueError, RecursionError):
        message = None
    if not isinstance(message, dict):
        close_all(descriptors)
        raise EOFError
    return message, descriptors


def _read_overflow(descriptor: int) -> bytes:
    try:
        status = os.fstat(descriptor)
        if not stat.S_ISREG(status.st_mode) or status.st_size > _LARGEST_BODY:
            return b""
        return os.pread(descriptor, status.st_size, 0)
    finally:
        os.close(descriptor)


def failure(error: BaseException) -> Message:
    if isinstance(error, OSError) and error.strerror:
        return {"failed": error.strerror, "errno": error.errno, "path": str(error.filename or "")}
    return {"failed": str(error) or type(error).__name__}
