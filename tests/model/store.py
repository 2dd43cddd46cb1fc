"""MySQL in memory. The store's own statements run on SQLite, in tables that are made from schema.sql.

A statement in a form that is new to this file fails the test, and needs a line in _DIALECT or _FUNCTIONS.
"""

import asyncio
import json
import re
import sqlite3
from datetime import datetime, timedelta
from functools import lru_cache
from pathlib import Path

from mysql.connector import errors

from ackline_core.record import now

_DIALECT = [
    (r"^SET SESSION .*", "SELECT 1"),
    (r"@@max_allowed_packet", str(2**26)),
    (r"@@\w*read_only", "0"),
    (r"^DO ", "SELECT "),
    (r" AS CHAR\)", " AS TEXT)"),
    (r"_utf8mb4 (X'\w*')", r"CAST(\1 AS TEXT)"),
    (r" FORCE INDEX \(\w+\)| FOR UPDATE( OF \S+)?( SKIP LOCKED)?| FOR SHARE| COLLATE \w+", ""),
    (r"^DELETE \S+ FROM", "DELETE FROM"),
    (r"INSERT IGNORE", "INSERT OR IGNORE"),
    (r"( AS new)? ON DUPLICATE KEY UPDATE", " ON CONFLICT DO UPDATE SET"),
    (r"\bnew\.", "excluded."),
    (r"UTC_TIMESTAMP\(6?\) ([+-]) INTERVAL (\S+) SECOND", r"SECONDS_FROM_NOW(\1 \2)"),
    (r"UTC_TIMESTAMP\(6?\) - INTERVAL 1 DAY", "SECONDS_FROM_NOW(-86400)"),
    (r"UTC_TIMESTAMP\(6?\)", "SECONDS_FROM_NOW(0)"),
    (r"TIMESTAMPDIFF\(MICROSECOND,", "MICROSECONDS_BETWEEN("),
    (r" AS (BINARY|JSON)\)", " AS BLOB)"),
    (r"(FROM \(|UNION ALL )\(SELECT", r"\1SELECT * FROM (SELECT"),
    (r"\bIF\(", "IIF("),
    (r"\bGREATEST\(", "MAX("),
    (r"\bLEAST\(", "MIN("),
    (r"<=>", "IS"),
]
_SCHEMA_DIALECT = [
    (r"--.*", ""),
    (r"UNIQUE KEY \w+", "UNIQUE"),
    (r",\s+KEY \w+ \(.*\)", ""),
    (r"ENUM\(.*?\)", "TEXT"),
    (r" CHARACTER SET \w+| ENGINE = [^;]*", ""),
    (r"(?m)^ +(cause|failure) +VARCHAR.*", ""),  # Only people read these generated columns.
]


def _rewrite(text, rules):
    for pattern, replacement in rules:
        text = re.sub(pattern, replacement, text)
    return text


_SCHEMA = _rewrite((Path(__file__).parents[2] / "schema.sql").read_text(), _SCHEMA_DIALECT)
_translate = lru_cache(4096)(lambda statement: _rewrite(statement, _DIALECT))


# A value of MySQL's type JSON is a blob here, which tells it from a string.
def _json(value):
    return json.dumps(value, default=json.loads).encode()


def _text(value):
    return value.decode() if isinstance(value, bytes) else str(value)


def _aggregate(build):
    class Rows(list):
        def step(self, *values):
            self.append(values)

        def finalize(self):
            return _json(build(self))

    return Rows


_FUNCTIONS = {
    "SECONDS_FROM_NOW": lambda seconds: (
        None if seconds is None else str((now() + timedelta(seconds=seconds)).replace(tzinfo=None))
    ),
    "MICROSECONDS_BETWEEN": lambda start, end: (
        end and (datetime.fromisoformat(end) - datetime.fromisoformat(start)) // timedelta(microseconds=1)
    ),
    "CONCAT": lambda *parts: None if None in parts else "".join(map(_text, parts)),
    "CONCAT_WS": lambda glue, *parts: glue.join(_text(part) for part in parts if part is not None),
    "JSON_ARRAY": lambda *values: _json(values),
    "JSON_OBJECT": lambda *cells: _json(dict(zip(cells[::2], cells[1::2], strict=True))),
    "SHA2": lambda text, bits: text,
}
_AGGREGATES = {
    "JSON_ARRAYAGG": _aggregate(lambda rows: [value for (value,) in rows]),
    "JSON_OBJECTAGG": _aggregate(dict),
}


class Store:
    """Transactions never overlap, because each call in a thread runs to its end. So no row needs a lock."""

    def __init__(self, scheduler):
        self.scheduler = scheduler
        self.down_until = 0
        self.locks = {}  # Each advisory lock has the connection that holds it.
        self.caller = self.in_transaction = None
        self._connections = []
        self._doomed = {}
        self.sqlite = sqlite3.connect(":memory:", isolation_level=None)
        locking = {
            "GET_LOCK": lambda name, _: self.locks.setdefault(name, self.caller) is self.caller,
            "RELEASE_LOCK": lambda name: self.locks.get(name) is self.caller and bool(self.locks.pop(name)),
            "IS_USED_LOCK": lambda name: name in self.locks or None,
            "IS_FREE_LOCK": lambda name: name not in self.locks,
        }
        for name, function in (_FUNCTIONS | locking).items():
            self.sqlite.create_function(name, -1, function)
        for name, aggregate in _AGGREGATES.items():
            self.sqlite.create_aggregate(name, -1, aggregate)
        self.sqlite.executescript(_SCHEMA)

    def connect(self, url, timeout_s):
        """This stands in for the driver's connection."""
        if self.scheduler.time < self.down_until:
            raise errors.InterfaceError("connection refused", errno=2003)
        self._connections.append(connection := _Connection(self, asyncio.get_running_loop()))
        return connection

    def restart(self, seconds):
        self.down_until = self.scheduler.time + seconds
        while self._connections:
            self._connections.pop().cut()

    def hang_up_on(self, process, writes):
        """Carry out this many more of its writes and commits, and lose the answer to the last."""
        self._doomed[process] = writes

    def execute(self, connection, statement):
        self.caller, process = connection, connection.process
        try:
            cursor = self.sqlite.execute(_translate(statement))
            found = cursor.fetchall()
        except sqlite3.Error as error:
            self.scheduler.fail(f"the stand-in for MySQL cannot run this ({error}): {statement}", error)
            raise
        if statement in ("BEGIN", "COMMIT"):
            self.in_transaction = connection if statement == "BEGIN" else None
        if statement == "COMMIT" or cursor.rowcount > 0:
            process.note("commit" if "_jobs" in statement else None)
            self._doomed[process] = self._doomed.get(process, 0) - 1
            if self._doomed[process] == 0:
                connection.cut()
        return found, cursor.rowcount


class _Connection:
    """It is its own cursor."""

    def __init__(self, store, process):
        self.process = process
        self._store = store
        self._is_open = True
        process.sockets.append(self)

    def execute(self, statement):
        if self._is_open:
            self._found, self.rowcount = self._store.execute(self, statement)
        if not self._is_open:
            raise errors.OperationalError("lost connection", errno=2013)

    def fetchall(self):
        return self._found

    def cut(self):
        store, self._is_open = self._store, False
        store.locks = {name: holder for name, holder in store.locks.items() if holder is not self}
        if store.in_transaction is self:
            store.in_transaction = None
            store.sqlite.execute("ROLLBACK")

    shutdown = cut
