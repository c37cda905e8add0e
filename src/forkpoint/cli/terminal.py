"""Writing for a terminal or a pipe: text stays text, and only the command itself writes to stdout."""

import contextlib
import io
import json
import logging
import os
import re
import sys
from collections.abc import Iterator, Sequence
from typing import TextIO

# Controls that a terminal acts on, marks that reorder text, and lone surrogates.
_ACTIVE = re.compile(r"[\x00-\x08\x0b-\x1f\x7f-\x9f\u2028-\u202e\u2066-\u2069\ud800-\udfff]")


def inert(text: str) -> str:
    """Text from a script, a tool or a model, unable to move the cursor or restyle the terminal."""
    return _ACTIVE.sub(lambda found: f"\\u{ord(found[0]):04x}", text.replace("\r\n", "\n"))


def inert_line(text: str) -> str:
    """Like `inert`, for a place where a new line could pass for the command's own output."""
    return inert(text).replace("\n", "\\n").replace("\t", "\\t")


def columns(rows: Sequence[Sequence[str]]) -> list[str]:
    """The lines of a table."""
    cells = [[inert_line(cell) for cell in row] for row in rows]
    widths = [max(map(len, column)) for column in zip(*cells, strict=True)]
    return ["  ".join(map(str.ljust, row, widths)).rstrip() for row in cells]


def say(message: str) -> None:
    """Tells the person something on stderr, apart from the command's result."""
    print(inert(message), file=sys.stderr, flush=True)


class _Warnings(logging.Handler):
    def emit(self, record: logging.LogRecord) -> None:
        say(f"Warning: {record.getMessage()}")


def log_as_lines(*loggers: str) -> None:
    """Each warning from these loggers becomes one line on stderr, without its traceback."""
    for name in loggers:
        logger = logging.getLogger(name)
        logger.handlers, logger.propagate = [_Warnings(logging.WARNING)], False


def write_json(data: object, out: TextIO | None = None) -> None:
    """One line of ASCII, so that it is safe in any terminal and any locale."""
    print(json.dumps(data, allow_nan=False), file=out, flush=True)


@contextlib.contextmanager
def reserved_stdout() -> Iterator[io.TextIOWrapper]:
    """Yields the real stdout. Whatever else prints from now on goes to stderr, child processes included.

    Descriptor 1 is not given back, because a tool's thread or exit handler may still print.
    """
    sys.stdout.flush()
    with open(os.dup(1), "w", encoding=sys.stdout.encoding, errors="backslashreplace") as real:
        os.dup2(2, 1)
        with contextlib.redirect_stdout(sys.stderr):
            yield real
