"""Describes runs, and finds those that meet conditions without looking at the rest.

The indexes only propose runs. What is said of each is read from its last entry, and checked again.
"""

from collections import defaultdict
from collections.abc import Sequence

from forkpoint import journal
from forkpoint.errors import StoreError
from forkpoint.store import status
from forkpoint.store.base import RunInfo
from forkpoint.store.sql import rows
from forkpoint.store.sql.database import LAST, SPAN, UNKNOWN, Database, Query, listed

HEAD = f"(SELECT max(key) FROM entries WHERE key > r.id * {SPAN} AND key <= r.id * {SPAN} + {LAST})"
"""The key of the last entry of the run `r`."""

_FEW = 1000


class Listing:
    """One walk through the runs. It remembers what it learns of ancestors, so each is looked up once."""

    def __init__(self, database: Database) -> None:
        self._database = database
        self.states: dict[int, status.State] = {}
        self._beyond: dict[int, tuple[str | None, int]] = {}
        """For a deleted run: its nearest living ancestor, and the last position that it has from that."""

    def describe(self, query: Query, ids: Sequence[int]) -> list[RunInfo]:
        found = query(
            f"""SELECT r.id, r.name, r.parent, r.inherited, r.created, p.name, s.family, s.state, s.due,
                       s.reached, e.key, e.checksum, e.body
                FROM runs r LEFT JOIN runs p ON p.id = r.parent LEFT JOIN states s ON s.run = r.id
                LEFT JOIN entries e ON e.key = {HEAD}
                WHERE r.id IN ({listed(ids)}) AND r.name IS NOT NULL ORDER BY r.id"""
        )
        labels: dict[int, dict[str, str]] = defaultdict(dict)
        for run, key, value in query(f"SELECT run, key, value FROM labels WHERE run IN ({listed(ids)})"):
            labels[run][key] = value
        infos = []
        for id, name, parent_id, at, created, parent, family, state, due, reached, key, *stored in found:
            position, updated = (key or 0) & LAST, created
            try:
                if parent_id is not None and parent is None:
                    parent, limit = self._living_ancestor(query, parent_id)
                    at = at if parent is None else min(at, limit)
                if position < (reached or 0):
                    raise journal.damaged(position + 1, "its entry is missing")
                if key is None:
                    state, due = status.NEW
                else:
                    entry = rows.entry_of(position, *stored)
                    updated = entry.time or created
                    if decided := status.state_after(entry):
                        if decided != ("paused", journal.UNNOTED) or state != "paused":  # see `note_due`
                            state, due = decided
                    elif state in (None, UNKNOWN):
                        state, due = rows.state_at(query, id, position, self.states)
            except StoreError:
                position, updated, state, due = 0, created, "damaged", None
            at = None if parent_id is None else at
            infos.append(
                RunInfo(
                    id, name, parent, at, position, state, created, updated, labels[id], family or id, due
                )
            )
        active = [info.id for info in infos if info.status == status.ACTIVE]
        owned = self._database.owned(query, active) if active else set()
        return [info._replace(status=status.status_of(info.status, owned=info.id in owned)) for info in infos]

    def _living_ancestor(self, query: Query, deleted: int) -> tuple[str | None, int]:
        passed, run = [], deleted
        while run not in self._beyond:
            sql = """SELECT r.parent, r.inherited, p.name FROM runs r LEFT JOIN runs p ON p.id = r.parent
                     WHERE r.id = ? AND coalesce(r.parent, 0) < r.id"""
            if not (found := query(sql, (run,))):
                raise StoreError("A run has lost its parent.")
            [(parent, inherited, name)] = found
            if parent is None or name is not None:
                self._beyond[run] = name, inherited
            else:
                passed.append((run, inherited))
                run = parent
        name, limit = self._beyond[run]
        for run, inherited in reversed(passed):
            self._beyond[run] = name, (limit := min(limit, inherited))
        return name, limit


def candidates(query: Query, wanted: status.Conditions, after: int, limit: int) -> list[int]:
    """The next ids that may meet the conditions."""
    tests = [] if wanted.family is None else [f"s.family = {wanted.family:d}"]
    for column, test, time in [("changed", "<", wanted.updated_before), ("due", "<=", wanted.due_by)]:
        if time is not None:
            # An index of times is not in the order of ids. It serves if few runs match. If many do, a walk
            # in the order of ids soon fills a page. The `+` keeps SQLite from choosing the index after all.
            few = query(f"SELECT run FROM states WHERE {column} {test} ? LIMIT {_FEW}", (time,))
            among = listed([run for (run,) in few])
            tests.append(f"s.run IN ({among})" if len(few) < _FEW else f"+s.{column} {test} {time:d}")
    labels = [*(wanted.labels or {}).items()]
    if wanted.status in (None, "damaged"):
        return _walk(query, tests, labels, bool(labels), after, limit)
    found = []
    for state in (status.ACTIVE if wanted.status in ("running", "interrupted") else wanted.status, UNKNOWN):
        count = f"SELECT count(*) FROM (SELECT 1 FROM states WHERE state = ? AND run > ? LIMIT {_FEW}) AS few"
        by_label = bool(labels) and query(count, (state, after))[0][0] == _FEW
        found += _walk(query, [f"s.state = '{state}'", *tests], labels, by_label, after, limit)
    return sorted(found)[:limit]


def _walk(
    query: Query, tests: list[str], labels: list[tuple[str, str]], by_label: bool, after: int, limit: int
) -> list[int]:
    """Follows the index of the first label, or else one of `states`."""
    tables, order = "states s", "s.run"
    has = ["EXISTS (SELECT 1 FROM labels WHERE key = ? AND value = ? AND run = s.run)"] * len(labels)
    if by_label:  # SQLite keeps the order of a cross join
        tables, order = "labels l CROSS JOIN states s", "l.run"
        has[0] = "l.key = ? AND l.value = ? AND s.run = l.run"
    where = " AND ".join([*has, *tests, f"{order} > ?"])
    parameters = (*(text for label in labels for text in label), after, limit)
    return [
        run
        for (run,) in query(
            f"SELECT {order} FROM {tables} WHERE {where} ORDER BY {order} LIMIT ?", parameters
        )
    ]
