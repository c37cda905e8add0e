"""Adding up the arguments of calls. People approve by these totals, so one that would mislead is not given.

A schema does not say which numbers are amounts, so this goes by the arguments' names and values.
"""

import decimal
import re
from collections import defaultdict
from collections.abc import Iterator, Sequence
from decimal import Decimal
from typing import Any

from forkpoint.runs import printing

Leaves = dict[str, Any]
"""One call's arguments, by their names as they are shown. One within an object is named as in `price.net`."""

_NUMBER = re.compile(r"-?[0-9]{1,100}(\.[0-9]{1,100})?")
_WORD = re.compile(r"[A-Z]?[a-z]+|[A-Z]+(?![a-z])")
_MONEY = {"amount", "balance", "cents", "cost", "fee", "price", "quantity", "subtotal", "tax", "total"}
_UNITS = {"ccy", "currency", "unit"}
# A name that ends in one of these is that of a label, as `price_id` is.
_CODES = {"code", "id", "index", "no", "number", "ref"}
# So is one that ends in one of these, unless it speaks of money, as `fee_per_order` does.
_THINGS = {"account", "customer", "date", "invoice", "month", "order", "phone", "timestamp", "year", "zip"}
_MOST_UNITS = 20


def leaves(args: Any) -> Leaves:
    return dict(_leaves(args, ""))


def amounts_in(calls: Sequence[Leaves]) -> list[str]:
    """The arguments that are an amount in any of these calls."""
    return [*dict.fromkeys(name for call in calls for name, value in call.items() if _is_amount(name, value))]


def units_in(calls: Sequence[Leaves]) -> list[str]:
    """The arguments that name a currency or another unit."""
    return [name for name in dict.fromkeys(name for call in calls for name in call) if _is_unit(name)]


def totals_of(calls: Sequence[Leaves]) -> dict[str, str]:
    """Exact decimal text, by argument. One that is no number in some call has no total.

    A total of only some calls says so after its name, as in `amount (EUR)` or `tip (2 of 3 calls)`.
    """
    groups = _by_unit(calls)
    if len(groups) > _MOST_UNITS:
        return {}
    totals = {}
    for name in amounts_in(calls):
        if any(name in call and _number(call[name]) is None for call in calls):
            continue
        for unit, group in groups.items():
            numbers = [number for call in group if (number := _number(call.get(name))) is not None]
            # A call that leaves the argument out may get its tool's default, which is not known here.
            part = f"{len(numbers):,} of {len(group):,} calls" if len(numbers) < len(group) else ""
            scope = ", ".join(filter(None, (unit, part)))
            if numbers:
                with decimal.localcontext(prec=decimal.MAX_PREC):
                    totals[f"{name} ({scope})" if scope else name] = f"{sum(numbers):f}"
    return totals


def _by_unit(calls: Sequence[Leaves]) -> dict[str, list[Leaves]]:
    """Calls that are in different currencies or units are kept apart. If all agree, the one key is empty."""

    def unit(call: Leaves, name: str) -> str:
        if name not in call:
            return f"no {name}"
        return printing.name(call[name]) if isinstance(call[name], str) else printing.exact_value(call[name])

    differing = [name for name in units_in(calls) if len({unit(call, name) for call in calls}) > 1]
    groups = defaultdict[str, list[Leaves]](list)
    for call in calls:
        groups[", ".join(unit(call, name) for name in differing)].append(call)
    return groups


def _leaves(args: Any, path: str) -> Iterator[tuple[str, Any]]:
    for key, value in args.items() if isinstance(args, dict) else ():
        name = path + printing.name(key)
        if isinstance(value, dict):
            yield from _leaves(value, f"{name}.")
        elif value is not None:
            yield name, value


def _words(name: str) -> list[str]:
    return [word.lower() for word in _WORD.findall(name)] or [""]


def _is_unit(name: str) -> bool:
    *before, last = _words(name)
    if last in _CODES and before:  # as in `currency_code`
        *before, last = before
    return last in _UNITS and "per" not in before


def _is_amount(name: str, value: Any) -> bool:
    if _number(value) is None:
        return False
    words = _words(name)
    is_money = not _MONEY.isdisjoint(words)
    if words[-1] in _CODES or (words[-1] in _THINGS and not is_money) or _is_unit(name):
        return False
    # A decimal amount arrives as text, but so do postcodes and phone numbers.
    return is_money or not isinstance(value, str) or "." in value


def _number(value: Any) -> Decimal | None:
    if isinstance(value, str):
        return Decimal(value) if _NUMBER.fullmatch(value) else None
    if isinstance(value, bool) or not isinstance(value, int | float):
        return None
    number = Decimal(value if isinstance(value, int) else repr(value))
    return number if number.is_finite() else None
