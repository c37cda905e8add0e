"""What one sandbox may use."""

from dataclasses import dataclass

from forkpoint.checks import check_number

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
    processes: int = 1024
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
            check_number(f"SandboxLimits.{name}", getattr(self, name), least, 2**50)


def check_seconds(name: str, value: object) -> None:
    check_number(name, value, 0.001, whole=False)
