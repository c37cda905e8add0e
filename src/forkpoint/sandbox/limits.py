"""What one sandbox may use."""

import math
from dataclasses import dataclass

from forkpoint.errors import UsageError

_LEAST = {
    "max_output_bytes": 2,
    "memory_bytes": 32 * 2**20,
    "processes": 8,
    "disk_bytes": 2**20,
    "max_calls": 0,
    "concurrency": 1,
}


@dataclass(frozen=True, kw_only=True, slots=True)
class SandboxLimits:
    timeout: float = 600
    """Seconds for one command or script, not counting time spent paused."""
    max_output_bytes: int = 2**20
    """Output kept from one command or script: half from its start and half from its end."""
    memory_bytes: int = 2 * 2**30
    """Private memory of each process."""
    processes: int = 256
    """Processes and threads, for the commands and again for the Python process."""
    disk_bytes: int = 2**30
    """Files that this sandbox writes. They are held in memory."""
    max_calls: int = 10_000
    """Tool calls by one command or script."""
    concurrency: int = 32
    """Tools running at once for one command or script."""

    def __post_init__(self) -> None:
        check_seconds("SandboxLimits.timeout", self.timeout)
        for name, least in _LEAST.items():
            value = getattr(self, name)
            if type(value) is not int or not least <= value < 2**62:
                raise UsageError(f"SandboxLimits.{name} must be an integer from {least:,} up, not {value!r}.")


def check_seconds(name: str, value: object) -> None:
    if isinstance(value, bool) or not isinstance(value, int | float) or math.isnan(value) or value <= 0:
        raise UsageError(f"{name} must be a number of seconds above 0, not {value!r}.")
