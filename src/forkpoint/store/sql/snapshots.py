"""Stored snapshots. They are a cache, so only those that are likely to be used again are kept."""

from forkpoint.store.base import Snapshot, chain
from forkpoint.store.sql.database import LAST, SPAN, Query, listed
from forkpoint.store.sql.rows import Lineage

SPARE_BYTES = 2 * 2**20
"""For each run: the most that is kept of snapshots which would only make a fork into its past quicker."""


def latest(query: Query, lineage: Lineage, upto: int | None) -> list[Snapshot]:
    found = {row[0]: row[1:] for row in lineage.select(query, "base, key", "snapshots", 0, upto)}
    keys = [found[at][1] for at in chain({at: base for at, (base, _) in found.items()}, upto)]
    sql = f"SELECT key, base, blob FROM snapshots WHERE key IN ({listed(keys)})"
    snapshots = [Snapshot(key % SPAN, base, blob) for key, base, blob in query(sql)] if keys else []
    return sorted(snapshots) if all(isinstance(each.blob, bytes) for each in snapshots) else []


def save(query: Query, lineage: Lineage, snapshot: Snapshot) -> bool:
    if not query("SELECT 1 FROM runs WHERE id = ? AND name IS NOT NULL", (lineage.run,)):
        return False
    base = snapshot.base
    if base is not None and not lineage.select(query, "base", "snapshots", base - 1, base):
        return False
    query(
        "INSERT INTO snapshots VALUES (?, ?, ?) "
        "ON CONFLICT (key) DO UPDATE SET base = excluded.base, blob = excluded.blob",
        (lineage.run * SPAN + snapshot.position, snapshot.base, snapshot.blob),
    )
    _drop_old(query, lineage, snapshot)
    return True


def _drop_old(query: Query, lineage: Lineage, saved: Snapshot) -> None:
    """Keeps the latest chain, those that branches start from, and perhaps the chain before the latest."""
    first, last = lineage.run * SPAN, lineage.run * SPAN + LAST
    sql = f"SELECT key & {LAST}, length(blob) FROM snapshots WHERE key > ? AND key <= ?"
    sizes = dict(query(sql, (first, last)))
    if len(sizes) == 1:
        return
    bases = dict(lineage.select(query, "base", "snapshots", 0, None))
    latest = chain(bases, saved.position)
    if not (old := sizes.keys() - latest):
        return
    sql = f"""SELECT DISTINCT inherited FROM runs r WHERE parent = ? AND NOT EXISTS (
        SELECT 1 FROM snapshots WHERE key > r.id * {SPAN} AND key <= r.id * {SPAN} + {LAST}
        AND base IS NULL)"""
    for (cut,) in query(sql, (lineage.run,)):
        old.difference_update(chain(bases, cut))
    previous = old.intersection(chain(bases, latest[0] - 1) if latest else ())
    # Until a script has ended well, it may have to be undone or repaired, from a snapshot before it.
    settled = query("SELECT 1 FROM states WHERE run = ? AND state = 'done'", (lineage.run,))
    if not settled or sum(sizes[position] for position in previous) <= SPARE_BYTES:
        old -= previous
    if old:
        query(f"DELETE FROM snapshots WHERE key IN ({listed([first + position for position in old])})")
