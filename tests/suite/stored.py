"""Damages what a host has stored, by the layouts in docs/format.md.

A method that takes `mark` works on the last entry that holds that text: for `tools.charge({n: 7009})`, which
returns its argument, the entry with the result.
"""

import base64
import contextlib
import json
import re
import sqlite3
import zlib

import xxhash


class _Database:
    def __init__(self, address):
        self._address = str(address)

    def sql(self, statement, *parameters):
        if self._address.startswith("host="):
            import psycopg

            connection, statement = psycopg.connect(self._address), statement.replace("?", "%s")
        else:
            connection = sqlite3.connect(self._address)
        with contextlib.closing(connection):
            cursor = connection.execute(statement, parameters)
            rows = cursor.fetchall() if cursor.description else None
            assert rows or cursor.rowcount > 0, f"Nothing matches: {statement}"
            connection.commit()
        return rows


def _holds(row, mark):
    """As a whole number, since times and random ids have digits too."""
    return re.search(rb"(?<![\w-])" + mark.encode() + rb"(?![\w-])", row)


def _replaced(row, mark, other):
    start, end = _holds(row, mark).span()
    return row[:start] + other.encode() + row[end:]


class Store(_Database):
    """One of forkpoint's own stores, which holds one run."""

    def _entry(self, mark):
        return max(row for row in self.sql("SELECT key, body FROM entries") if _holds(row[1], mark))

    def lose_the_start(self, mark):
        self.sql("DELETE FROM entries WHERE key = (SELECT min(key) FROM entries)")

    def lose_a_result(self, mark):
        self.sql("DELETE FROM entries WHERE key = ?", self._entry(mark)[0])

    def garble_a_result(self, mark):
        key, body = self._entry(mark)
        self.sql("UPDATE entries SET body = ? WHERE key = ?", _replaced(body, mark, "1"), key)

    def forge_a_result(self, mark, other):
        """With a checksum that fits."""
        key, body = self._entry(mark)
        body = _replaced(body, mark, other)
        checksum = zlib.crc32(body, key % 2**32)
        self.sql("UPDATE entries SET body = ?, checksum = ? WHERE key = ?", body, checksum, key)

    def garble_the_snapshots(self):
        for key, blob in self.sql("SELECT key, blob FROM snapshots"):
            self.sql("UPDATE snapshots SET blob = ? WHERE key = ?", blob[:-100] + bytes(100), key)


class _Thread:
    """A thread in a checkpointer. A subclass says how that checkpointer keeps pending writes."""

    def rows(self):
        """The writes on the channel `forkpoint`, each as a namespace, a task id and the bytes."""
        raise NotImplementedError

    def change(self, namespace, task, row):
        """None deletes the row."""
        raise NotImplementedError

    def delete(self, namespace):
        raise NotImplementedError

    def _in_order(self, pattern):
        rows = [row for row in self.rows() if re.fullmatch(pattern, row[0])]
        assert rows
        return sorted(rows, key=lambda row: (len(row[0]), row))

    def _entry(self, mark):
        return [row for row in self._in_order(r"forkpoint:[^:]+:\d+") if _holds(row[2][41:], mark)][-1]

    def lose_the_start(self, mark):
        self.delete(re.sub(r"\d+$", "0", self._entry(mark)[0]))

    def lose_a_result(self, mark):
        self.change(*self._entry(mark)[:2], None)

    def garble_a_result(self, mark):
        namespace, task, row = self._entry(mark)
        self.change(namespace, task, row[:41] + _replaced(row[41:], mark, "1"))

    def forge_a_result(self, mark, other):
        namespace, task, row = self._entry(mark)
        body, place = _replaced(row[9:], mark, other), f"{namespace.partition(':')[2]}/{int(task[-12:])}"
        checksum = xxhash.xxh3_64_digest(body, xxhash.xxh3_64_intdigest(place.encode()))
        self.change(namespace, task, row[:1] + checksum + body)

    def garble_the_snapshots(self):
        for namespace, task, row in self._in_order(r"forkpoint:[^:]+:s\d+"):
            self.change(namespace, task, row[:-100] + bytes(100))


class SqlThread(_Thread, _Database):
    _OURS = "WHERE thread_id = ? AND channel = 'forkpoint'"

    def __init__(self, address, thread, *, table, column):
        super().__init__(address)
        self._thread, self._table, self._column = thread, table, column

    def rows(self):
        fields = f"checkpoint_ns, task_id, {self._column}"
        return self.sql(f"SELECT {fields} FROM {self._table} {self._OURS}", self._thread)

    def change(self, namespace, task, row):
        where, place = f"{self._OURS} AND checkpoint_ns = ? AND task_id = ?", (self._thread, namespace, task)
        if row is None:
            self.sql(f"DELETE FROM {self._table} {where}", *place)
        else:
            self.sql(f"UPDATE {self._table} SET {self._column} = ? {where}", row, *place)

    def delete(self, namespace):
        for table in (self._table, "checkpoints"):
            self.sql(
                f"DELETE FROM {table} WHERE thread_id = ? AND checkpoint_ns = ?", self._thread, namespace
            )


class ValkeyThread(_Thread):
    """One key holds all of a checkpoint's pending writes, as JSON."""

    def __init__(self, address, thread):
        from valkey import Valkey

        self._server, self._thread = Valkey.from_url(address), thread

    def _writes(self, namespace="forkpoint:*"):
        for key in self._server.keys(f"writes:{{{self._thread}}}:{namespace}:*"):
            yield key.decode(), json.loads(self._server.get(key))

    def rows(self):
        return [
            (key.partition("}:")[2].rpartition(":")[0], write["task_id"], base64.b64decode(write["value"]))
            for key, writes in self._writes()
            for write in writes
            if write["channel"] == "forkpoint"
        ]

    def change(self, namespace, task, row):
        [(key, writes)] = self._writes(namespace)
        [write] = [each for each in writes if (each["task_id"], each["channel"]) == (task, "forkpoint")]
        if row is None:
            writes.remove(write)
        else:
            write["value"] = base64.b64encode(row).decode()
        self._server.set(key, json.dumps(writes))

    def delete(self, namespace):
        place = f"{{{self._thread}}}:{namespace}"
        assert self._server.delete(f"thread:{place}", *self._server.keys(f"*:{place}:*")) > 1
