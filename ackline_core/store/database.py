"""MySQL connections: pooled, safe across threads and forks, and failing with one clear line."""

import os
import re
import threading
import time
import weakref
from collections.abc import Callable, Collection, Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass, field
from datetime import UTC, datetime
from functools import cached_property, partial
from typing import Any, TypeVar

from mysql.connector import errors

from ackline_core import logs
from ackline_core.batches import batched
from ackline_core.errors import AcklineError, Misconfigured
from ackline_core.record import follow_clock
from ackline_core.settings import Settings
from ackline_core.store.connection import DriverConnection
from ackline_core.store.failures import DEADLOCK, READ_ONLY, DataError, Failure, explain, was_closed
from ackline_core.store.url import MySQLUrl

T = TypeVar("T")

SCHEMA_VERSION = 19  # This is the number of the last file in migrations/.
_POOL_SIZE = 16
# A pooled connection checks this often that its server is still the primary. A shorter time follows a
# failover sooner, and reconnects more often while there is no primary.
_RECHECK_S = 5
_SESSION = (
    "SET SESSION transaction_isolation = 'READ-COMMITTED', sql_mode = 'STRICT_ALL_TABLES',"
    " innodb_lock_wait_timeout = %s, lock_wait_timeout = %s,"
    # With another completion_type, COMMIT opens a transaction in which later writes would be lost.
    " completion_type = 'NO_CHAIN',"
    # A server may have these guards for people who type queries. They would refuse or shorten ours.
    f" sql_safe_updates = OFF, sql_select_limit = {2**64 - 1}, sql_big_selects = ON,"
    # A client that vanishes without closing keeps its locks for this many seconds.
    " wait_timeout = 20"
)
_TABLE = re.compile(r" ackline(_\w+)")
_SMALLEST_PACKET_LIMIT = 1024  # No server can be set lower.
_PACKET_OVERHEAD = 4  # The protocol adds three bytes to a statement, and the sum must stay below the limit.
_ANSWER_TRUNCATED = 1301
_LOG_REFUSALS_EVERY_S = 60


class Session:
    """Statements over one DB-API cursor. `ackline_jobs` and the like stand for the namespace's tables."""

    def __init__(self, cursor: Any, table_prefix: str) -> None:
        self.namespace = table_prefix.rpartition("`")[2]
        self._cursor = cursor
        self._table = lambda match: f" {table_prefix}{match[1]}`"

    @cached_property
    def max_allowed_packet(self) -> int:
        """The server's limit, in bytes, on a statement and on a computed value. It is fixed at login."""
        return int(self.rows("SELECT @@max_allowed_packet")[0][0])

    def run(self, statement: str, *values: Any) -> int:
        """Return the number of rows changed.

        A statement that is too large raises DataError without being sent, and the session stays usable.
        The server would hang up on it, which looks like an outage. Text counts twice, as it is sent in hex.
        """
        statement = _TABLE.sub(self._table, statement) % tuple(map(_literal, values))
        size = len(statement.encode()) + _PACKET_OVERHEAD
        if size > _SMALLEST_PACKET_LIMIT and size > self.max_allowed_packet:
            raise self._too_large(f"a statement of {size:,} bytes")
        self._cursor.execute(statement)
        return int(self._cursor.rowcount)

    def rows(self, statement: str, *values: Any) -> list[tuple[Any, ...]]:
        """Return all rows. Raises DataError if the server put NULL in place of a value that is too large."""
        self.run(statement, *values)
        found = self._fetch()
        if getattr(self._cursor, "warning_count", 0):  # A caller's driver may not count warnings.
            self.run("SHOW WARNINGS")
            if any(code == _ANSWER_TRUNCATED for _, code, _ in self._fetch()):
                raise self._too_large("an answer")
        return found

    def savepoint(self) -> None:
        self.run("SAVEPOINT before_our_jobs")

    def back_to_savepoint(self) -> None:
        self.run("ROLLBACK TO SAVEPOINT before_our_jobs")

    def _fetch(self) -> list[tuple[Any, ...]]:
        # A caller's connection may give dicts.
        return [tuple(row.values() if isinstance(row, Mapping) else row) for row in self._cursor.fetchall()]

    def _too_large(self, what: str) -> DataError:
        return DataError(
            f"{what} is larger than MySQL's max_allowed_packet of {self.max_allowed_packet:,} bytes. "
            "Raise that setting on the server."
        )


@dataclass
class _PooledConnection:
    driver: DriverConnection
    session: Session
    checked_at: float = field(default_factory=time.monotonic)


@dataclass
class _Pool:
    """The connections of one process."""

    open: set[DriverConnection] = field(default_factory=set)
    idle: list[_PooledConnection] = field(default_factory=list)
    room: threading.Semaphore = field(default_factory=lambda: threading.Semaphore(_POOL_SIZE))


class Database:
    def __init__(self, settings: Settings, timeout_s: int = 10) -> None:
        self.url = MySQLUrl.parse(settings.require("mysql_url"))
        self._timeout_s = timeout_s
        # The server must give up on a lock before we give up on the server, and it may be a second late.
        self._lock_wait_s = max(1, min(5, timeout_s - 2))
        self._quiet_until = 0.0
        self.namespace = settings.namespace
        # Qualified, because a caller's connection may have another default database.
        self.table_prefix = f"`{self.url.database}`.`{settings.namespace}"
        self._pools: dict[int, _Pool] = {}
        _databases.add(self)

    def call(self, work: Callable[[Session], T]) -> T:
        """Run `work`, committing each statement.

        It is run again if its pooled connection was closed, or leads to a server that has become read-only.
        After a failover, a new connection to the same address reaches the new primary.
        """
        with self._pool.room:
            deadlocks = 0
            while True:
                connection, reused = self._take()
                try:
                    # A connection that only reads would never notice a failover by itself.
                    if not reused or time.monotonic() - connection.checked_at >= _RECHECK_S:
                        if reused:
                            _check_primary(connection.session)
                        _catch_up(connection.session)
                        connection.checked_at = time.monotonic()
                    result = work(connection.session)
                except BaseException as error:
                    self._discard(connection)  # This also rolls back, and frees its locks.
                    if not isinstance(error, Failure):
                        raise
                    if error.errno == DEADLOCK and (deadlocks := deadlocks + 1) < 5:
                        continue
                    if error.errno in READ_ONLY:
                        self.close()  # The idle connections lead to the same server.
                    if reused and (was_closed(error) or error.errno in READ_ONLY):
                        continue
                    raise self._explain(error) from None
                self._pool.idle.append(connection)
                return result

    def transaction(self, work: Callable[[Session], T]) -> T:
        """Like `call`, but all of the work is committed, or none."""

        def atomic(session: Session) -> T:
            session.run("BEGIN")
            result = work(session)
            session.run("COMMIT")
            return result

        return self.call(atomic)

    def snapshot(self, read: Callable[[Session], T]) -> T:
        """Like `call`, but every statement sees the tables as they stood at the first."""

        def at_once(session: Session) -> T:
            session.run("SET TRANSACTION ISOLATION LEVEL REPEATABLE READ")
            session.run("BEGIN")
            result = read(session)
            session.run("COMMIT")
            return result

        return self.call(at_once)

    def peek(self, read: Callable[[Session], T]) -> T:
        """Like `call`, but it also reads the rows that open transactions have written, and waits for none."""

        def uncommitted(session: Session) -> T:
            session.run("SET SESSION transaction_isolation = 'READ-UNCOMMITTED'")
            result = read(session)
            session.run("SET SESSION transaction_isolation = 'READ-COMMITTED'")
            return result

        return self.call(uncommitted)

    def rows(self, statement: str, *values: Any) -> list[tuple[Any, ...]]:
        return self.call(lambda session: session.rows(statement, *values))

    def run(self, statement: str, *values: Any) -> int:
        return self.call(lambda session: session.run(statement, *values))

    def check_writable(self) -> None:
        """Raise Unavailable unless a job could be stored now. This writes nothing and locks no row."""

        def check(session: Session) -> None:
            _check_primary(session)
            session.rows("SELECT 1 FROM ackline_jobs WHERE FALSE FOR UPDATE")

        self.call(check)

    def create(self) -> None:
        """Look first: an account that may only use the database is refused even `IF NOT EXISTS`."""
        name = self.url.database
        if not self.rows("SELECT 1 FROM information_schema.schemata WHERE schema_name = %s", name):
            self.run(f"CREATE DATABASE IF NOT EXISTS `{name}`")

    def close(self) -> None:
        with suppress(IndexError):
            while True:
                self._discard(self._pool.idle.pop())

    @property
    def _pool(self) -> _Pool:
        """uWSGI forks without Python's fork hooks, so only the pid tells whose connections these are."""
        if (pid := os.getpid()) not in self._pools:
            self._drop_inherited()
            self._pools.setdefault(pid, _Pool())
        return self._pools[pid]

    def _take(self) -> tuple[_PooledConnection, bool]:
        with suppress(IndexError):
            return self._pool.idle.pop(), True
        try:
            driver = DriverConnection(self.url, self._timeout_s)
            session = Session(driver, self.table_prefix)
            session.run(_SESSION, self._lock_wait_s, self._lock_wait_s)
        except (errors.Error, OSError) as error:
            raise self._explain(error) from None
        self._pool.open.add(driver)
        return _PooledConnection(driver, session), False

    def _discard(self, connection: _PooledConnection) -> None:
        self._pool.open.discard(connection.driver)
        connection.driver.shutdown()

    def _drop_inherited(self) -> None:
        """Close a fork's copies of its parent's connections, without a word to the server."""
        for pid in set(self._pools) - {os.getpid()}:
            for driver in self._pools.pop(pid, _Pool()).open:
                driver.raw_socket.close()

    def _explain(self, failure: Failure) -> AcklineError:
        """A daemon's loops wait for whatever is unavailable, so its log says here what no wait will mend."""
        error = explain(failure, self.url.address)
        if isinstance(error, Misconfigured) and logs.is_configured() and time.monotonic() > self._quiet_until:
            self._quiet_until = time.monotonic() + _LOG_REFUSALS_EVERY_S
            logs.log.error("MySQL refuses, and will until someone mends the cause", cause=str(error))
        return error


def marks(values: Collection[Any]) -> str:
    """`(%s, %s, …)`, one for each value."""
    return f"({', '.join(['%s'] * len(values))})"


def values_clause(rows: Sequence[Sequence[Any]]) -> tuple[str, list[Any]]:
    return ", ".join([marks(rows[0])] * len(rows)), [value for row in rows for value in row]


def delete_where(
    session: Session,
    table: str,
    column: str,
    values: Collection[str],
    index: str = "PRIMARY",
    also: str = "TRUE",
) -> None:
    """Left to itself, MySQL may scan, and wait for other rows' locks. Only this form of DELETE takes an index hint."""
    for batch in batched(sorted(values), 500):
        session.run(
            f"DELETE {table} FROM {table} FORCE INDEX ({index}) WHERE {column} IN {marks(batch)} AND {also}",
            *batch,
        )


def _literal(value: str | bytes | float | datetime | None) -> str:
    """Text travels as hex, which stays text whatever the driver, character set or SQL mode.

    A driver's own quoting is not enough: a caller's cursor may take the word "delimiter" in a value for a command.
    """
    if value is None:
        return "NULL"
    if isinstance(value, str):
        return f"_utf8mb4 X'{value.encode(errors='replace').hex()}'"
    if isinstance(value, datetime):
        return f"'{value.astimezone(UTC).isoformat(' ').removesuffix('+00:00')}'"
    return f"X'{value.hex()}'" if isinstance(value, bytes) else repr(value + 0)


def clock(session: Session) -> datetime:
    """MySQL's time, which decides when a job is due."""
    return datetime.fromisoformat(session.rows("SELECT CAST(UTC_TIMESTAMP(6) AS CHAR)")[0][0] + "Z")


def _catch_up(session: Session) -> None:
    """Follow the server's clock, and make sure that no later release has changed the tables."""
    follow_clock(partial(clock, session))
    with suppress(errors.ProgrammingError):  # There are no tables before the first `ackline init`.
        if session.rows("SELECT 1 FROM ackline_migrations WHERE version > %s", SCHEMA_VERSION):
            raise AcklineError(
                "the MySQL tables are newer than this version of Ackline. Upgrade Ackline here too."
            )


def _check_primary(session: Session) -> None:
    """Fail as a write would on a read-only server, even for an administrator, whose writes it still takes."""
    if session.rows("SELECT @@read_only OR @@innodb_read_only OR @@transaction_read_only") != [(0,)]:
        raise errors.DatabaseError(errno=READ_ONLY[0])


_databases: weakref.WeakSet[Database] = weakref.WeakSet()


def _after_fork() -> None:
    for database in _databases:
        database._drop_inherited()


os.register_at_fork(after_in_child=_after_fork)
