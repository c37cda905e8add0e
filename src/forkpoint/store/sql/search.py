"""Counts and searches over all runs. They read only the indexes, and no entry."""

import re
from collections.abc import Mapping

from forkpoint.store.sql.database import LAST, UNKNOWN, Query
from forkpoint.store.sql.listing import HEAD
from forkpoint.store.status import ACTIVE

_UNFINISHED = f"('paused', '{ACTIVE}', '{UNKNOWN}')"


def unfinished_heads(query: Query) -> dict[int, int]:
    sql = f"""SELECT r.id, coalesce({HEAD}, 0) & {LAST} FROM states s CROSS JOIN runs r
              WHERE s.state IN {_UNFINISHED} AND r.id = s.run"""
    return dict(query(sql))


def count(query: Query, text: str, labels: Mapping[str, str]) -> dict[str, int]:
    where, parameters = _matching(text, labels)
    counts = query(f"SELECT s.state, count(*) FROM {where} GROUP BY s.state", parameters)
    return {state: number for state, number in counts if state not in ("paused", ACTIVE, UNKNOWN)}


def newest(
    query: Query, text: str, labels: Mapping[str, str], status: str | None, before: int | None, limit: int
) -> list[int]:
    where, parameters = _matching(text, labels)
    where += f" AND s.state NOT IN {_UNFINISHED}"
    if status is not None:
        where, parameters = f"{where} AND s.state = ?", [*parameters, status]
    if before is not None:
        where += f" AND s.run < {before:d}"
    sql = f"SELECT s.run FROM {where} ORDER BY s.run DESC LIMIT {limit:d}"
    return [run for (run,) in query(sql, parameters)]


def _matching(text: str, labels: Mapping[str, str]) -> tuple[str, list[str]]:
    tests = ["s.run IN (SELECT run FROM labels WHERE key = ? AND value = ?)"] * len(labels)
    parameters = [part for label in labels.items() for part in label]
    if text:
        tests.append("s.run IN (SELECT id FROM runs WHERE lower(name) LIKE lower(?) ESCAPE '!')")
        parameters.append("%" + re.sub(r"[!%_]", r"!\g<0>", text) + "%")
    return f"states s WHERE {' AND '.join(tests) or '1 = 1'}", parameters
