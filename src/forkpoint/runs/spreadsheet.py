"""The record of calls as CSV, in which nothing that a script or a tool wrote can become a formula."""

import csv
import dataclasses
import io
import json
import re
from collections.abc import Sequence
from typing import Any

from forkpoint import values
from forkpoint.driver.record import Call, call_json
from forkpoint.runs import totals

_AS_JSON = ("args", "original_args", "result")
_MOST_ARGUMENTS = 30
_FORMULA = r"""[\s"]*[=+\-@\uff1d\uff0b\uff0d\uff20]"""  # the last four are the wide forms of the others
_NUMBER = re.compile(r"-[0-9]+(\.[0-9]+)?(e[+-]?[0-9]+)?")


def calls_csv(calls: Sequence[Call]) -> str:
    """One line for each call. Arguments and results are JSON.

    Amounts and their units also have columns of their own, such as `args.amount`, so that they can be summed.
    """
    text = io.StringIO()
    writer = csv.writer(text, lineterminator="\n")
    columns = [field.name for field in dataclasses.fields(calls[0] if calls else Call)]  # an agent's has more
    arguments = [totals.leaves(call.args) for call in calls]
    effects = [given for call, given in zip(calls, arguments, strict=True) if not call.read_only]
    names = [*totals.amounts_in(effects), *totals.units_in(effects)][:_MOST_ARGUMENTS]
    writer.writerow([*columns, *(_cell(f"args.{name}", as_json=False) for name in names)])
    for fields, given in zip(map(call_json, calls), arguments, strict=True):
        cells = [_cell(fields[name], as_json=name in _AS_JSON) for name in columns]
        writer.writerow([*cells, *(_cell(values.to_json(given.get(name)), as_json=False) for name in names)])
    return text.getvalue()


def _cell(value: Any, *, as_json: bool) -> str:
    if value is None:
        return ""
    is_text = isinstance(value, str) and not as_json
    text = values.visible(value if is_text else json.dumps(value, ensure_ascii=False))
    if _NUMBER.fullmatch(text):
        return text
    # In many countries a spreadsheet splits at semicolons, so what follows one may begin a cell too.
    text = re.sub(f";(?={_FORMULA})", r"\\u003b", text)
    if is_text:
        return f"'{text}" if re.match(_FORMULA, text) else text
    # JSON that is a string keeps its quotes. An escape makes it safe where a reader strips those.
    if formula := re.match(_FORMULA, text):
        at = formula.end() - 1
        return f"{text[:at]}\\u{ord(text[at]):04x}{text[at + 1 :]}"
    return text
