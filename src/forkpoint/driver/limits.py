"""What one script may use."""

from dataclasses import dataclass

from forkpoint.checks import check_number
from forkpoint.journal import Budget
from forkpoint.languages.protocol import FUEL_PER_SECOND

MAX_SCRIPT_CHARS = 2**20


@dataclass(frozen=True, kw_only=True)
class Limits:
    """Limits on each script. A script that exceeds one is undone, and the interpreter carries on."""

    compute_seconds: float = 5
    """Nominal: a second is 5 billion units of fuel on every machine. Waiting for tools does not count."""
    memory_bytes: int = 256 * 2**20
    """For the whole heap, including what earlier scripts left in it."""
    max_calls: int | None = 10_000
    concurrency: int = 32
    """How many calls run at once. The others wait their turn."""
    max_output_chars: int = 50_000
    """For printed output, and again for the printed result. `Result.value` is not cut."""
    max_branches: int = 64
    """How many branches `branch()` may make of one script, counting branches of branches."""
    max_branch_depth: int = 4

    def __post_init__(self) -> None:
        check_number("compute_seconds", self.compute_seconds, 0.001, 10**6, whole=False)
        check_number("memory_bytes", self.memory_bytes, 4 * 2**20, 2**31)
        if self.max_calls is not None:
            check_number("max_calls", self.max_calls, 0, 10**12)
        check_number("concurrency", self.concurrency, 1, 10**9)
        check_number("max_output_chars", self.max_output_chars, 0, 2**24)
        check_number("max_branches", self.max_branches, 0, 10**6)
        check_number("max_branch_depth", self.max_branch_depth, 0, 100)


def budget_of(limits: Limits, *, keep_value: bool, attachment_bytes: int | None = None) -> Budget:
    fuel = int(limits.compute_seconds * FUEL_PER_SECOND)
    return Budget(
        fuel, limits.memory_bytes, limits.max_calls, limits.max_output_chars, keep_value, attachment_bytes
    )
