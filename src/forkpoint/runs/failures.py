"""Where in its source a script failed."""

import re

from forkpoint.journal import Failure

# JavaScript lists the innermost frame first. Python lists it last, and numbers its scripts.
_JAVASCRIPT = re.compile(r"^ +at (?:.* \()?script:(\d{1,9}):\d+\)?$", re.MULTILINE)
_PYTHON = re.compile(r'^  File "<script (\d+)>", line (\d{1,9})', re.MULTILINE)


def line_of(failure: Failure) -> int | None:
    """The innermost line of the script itself, if its stack names one."""
    if found := _JAVASCRIPT.search(failure.stack):
        return int(found[1])
    frames = _PYTHON.findall(failure.stack)
    return next((int(line) for script, line in reversed(frames) if script == frames[0][0]), None)
