"""Stored snapshots. They are a cache, so only those that are likely to be used again are kept."""

from forkpoint.store.base import Snapshot, chain
from forkpoint.store.sql.database import SPAN, Query, listed
from forkpoint.store.sql.rows import Lineage


def latest(query: Query, lineage: Lineage, upto: int | None) -> list[Snapshot]:
    found = {row[0]: row[1:] for row in lineage.select(query, "base, key", "snapshots", 0, upto)}
    keys = [found[at][1] for at in chain({at: base for at, (base, _) in found.items()}, upto)]
    sql = f"SELECT key, base, blob FROM snapshots WHERE key IN ({listed(keys)})"
    snapshots = [Snapshot(key % SPAN, base, blob) for key, base, blob in query(sql)] if keys else []
    return sorted(snapshots) if all(isinstance(each.blob, bytes) for each in snapshots) else []


def save(query: Query, lineage: Lineage, snapshot: Snapshot) -> bool:
    if not query("SELECT 1 FROM runs WHERE id = ? AND name IS NOT NULL", (lineage.run,)):
        return False
    if snapshot.base is None:
        _drop_old(query, lineage)
    elif not lineage.select(query, "base", "snapshots", snapshot.base - 1, snapshot.base):
        return False
    query(
        "INSERT INTO snapshots VALUES (?, ?, ?) "
        "ON CONFLICT (key) DO UPDATE SET base = excluded.base, blob = excluded.blob",
        (lineage.run * SPAN + snapshot.position, snapshot.base, snapshot.blob),
    )
    return True


def _drop_old(query: Query, lineage: Lineage) -> None:
    """Keeps the latest chain, for a script that has to be undone, and those that branches start from."""
    bases = dict(lineage.select(query, "base", "snapshots", 0, None))
    cuts = query("SELECT DISTINCT inherited FROM runs WHERE parent = ?", (lineage.run,))
    keep = {position for (cut,) in [(None,), *cuts] for position in chain(bases, cut)}
    if doomed := [lineage.run * SPAN + position for position in bases.keys() - keep]:
        query(f"DELETE FROM snapshots WHERE key IN ({listed(doomed)})")
