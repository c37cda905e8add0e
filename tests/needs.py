"""What some tests need beyond Python. Without it they are skipped, unless `CI` is set: then they fail."""

import os
import shutil
from typing import NoReturn

import pytest


def missing(reason: str) -> NoReturn:
    (pytest.fail if os.environ.get("CI") else pytest.skip)(reason)


def require(*programs: str) -> None:
    for program in programs:
        if not shutil.which(program):
            missing(f"There is no {program} on PATH.")
