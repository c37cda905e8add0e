"""Checks of arguments that every layer takes."""

import math

from forkpoint.errors import UsageError


def check_number(name: str, value: object, low: float, high: float = math.inf, *, whole: bool = True) -> None:
    if (
        isinstance(value, bool)
        or not isinstance(value, int | float)
        or (whole and not isinstance(value, int))
    ):
        raise UsageError(f"{name} must be a {'whole ' * whole}number, not {value!r}.")
    if not low <= value <= high:
        bounds = f"at least {low:,}" if high == math.inf else f"from {low:,} to {high:,}"
        raise UsageError(f"{name} must be {bounds}, not {value!r}.")
