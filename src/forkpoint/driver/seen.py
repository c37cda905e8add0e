"""Refusing a request that was made about a state which has passed.

`seen` is the position that the run had when it was shown to whoever asks, or None if they do not say. Each
check is made by the run's owner, so nothing can come between it and the act.
"""

from forkpoint.driver.ledger import Ledger
from forkpoint.errors import ConflictError


class StaleError(ConflictError):
    def __init__(self, what: str) -> None:
        super().__init__(f"{what} Nothing was done. Look at the run again.")


def require_unchanged(position: int, seen: int | None) -> None:
    if seen is not None and position != seen:
        raise StaleError("The run has changed since it was shown.")


def require_same_script(ledger: Ledger, seen: int | None) -> None:
    """A running script moves all the time, and it is still the one that was meant."""
    if seen is not None and (ledger.script_position if ledger.script else ledger.position) > seen:
        raise StaleError("The script that was shown has ended.")


def require_same_wait(call_id: object, waits_since: int, seen: int | None) -> None:
    """Other calls may have come and gone. This one must have been waiting all along."""
    if seen is not None and waits_since > seen:
        raise StaleError(f"Call {call_id} has begun to wait anew since the run was shown.")
