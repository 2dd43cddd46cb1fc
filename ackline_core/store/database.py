"""MySQL connections: pooled, safe across threads and forks, and failing with one clear line."""

import os
import re
import ssl
import threading
import time
import weakref
from collections.abc import Callable, Collection, Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass, field
from datetime import UTC, datetime
from functools import cached_property
from typing import Any, TypeVar

from mysql.connector import errors

from ackline_core.errors import AcklineError, Unavailable
from ackline_core.settings import Settings
from ackline_core.store.connection import DriverConnection
from ackline_core.store.url import MySQLUrl

T = TypeVar("T")

_POOL_SIZE = 16
# A pooled connection checks this often that its server is still the primary. A shorter time follows a
# failover sooner, and reconnects more often while there is no primary.
_RECHECK_S = 5
_SESSION = (
    "SET SESSION transaction_isolation = 'READ-COMMITTED', innodb_lock_wait_timeout = 5,"
    " sql_mode = 'STRICT_ALL_TABLES',"
    # With another completion_type, COMMIT opens a transaction in which later writes would be lost.
    " completion_type = 'NO_CHAIN',"
    # A server may have these guards for people who type queries. They would refuse or shorten ours.
    f" sql_safe_updates = OFF, sql_select_limit = {2**64 - 1}, sql_big_selects = ON,"
    # A client that vanishes without closing keeps its locks for this many seconds.
    " wait_timeout = 20"
)
_SMALLEST_PACKET_LIMIT = 1024  # No server can be set lower.
_PACKET_OVERHEAD = 4  # The protocol adds three bytes to a statement, and the sum must stay below the limit.
_ANSWER_TRUNCATED = 1301
_DEADLOCK = 1213
_NO_DATABASE = 1049
_NO_COLUMN = 1054
_NO_TABLE = 1146
_NO_INDEX = 1176
_TLS = 2026
_TLS_REQUIRED = 3159
_WRONG_NAME = (62, 64)  # These are OpenSSL's codes for a host name and an IP address.
_READ_ONLY = (1290, 1792, 1836, 1874, 3989)  # The server, the session, InnoDB or the database is read-only.
_ACCESS_DENIED = (1044, 1045, 1142)
_BAD_VALUE = (1153, 1366, 3819)  # too large a packet, a wrong string, a failed CHECK; beside DataError


class DataError(AcklineError):
    """MySQL will never take these values, so trying again is pointless."""


class ReadOnly(Unavailable):
    """MySQL answers reads and refuses writes, as the old primary does after a failover."""


class Session:
    """Statements over one DB-API cursor. `ackline_jobs` and the like stand for the namespace's tables."""

    def __init__(self, cursor: Any, table_prefix: str) -> None:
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
        statement = re.sub(r" ackline(_\w+)", self._table, statement) % tuple(map(_literal, values))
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
                    if reused and time.monotonic() - connection.checked_at >= _RECHECK_S:
                        _check_primary(connection.session)
                        connection.checked_at = time.monotonic()
                    result = work(connection.session)
                except BaseException as error:
                    self._discard(connection)  # This also rolls back, and frees its locks.
                    if not isinstance(error, errors.Error | OSError):
                        raise
                    if error.errno == _DEADLOCK and (deadlocks := deadlocks + 1) < 5:
                        continue
                    if error.errno in _READ_ONLY:
                        self.close()  # The idle connections lead to the same server.
                    if reused and (_was_closed(error) or error.errno in _READ_ONLY):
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
            session = Session(driver.cursor(), self.table_prefix)
            session.run(_SESSION)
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

    def _explain(self, error: errors.Error | OSError) -> AcklineError:
        place = f"MySQL at {self.url.address}"
        if isinstance(error, errors.DataError) or error.errno in _BAD_VALUE:
            return DataError(f"MySQL refuses the data: {error}")
        if error.errno in (_NO_TABLE, _NO_DATABASE):
            return Unavailable(f"{place} has no tables for this namespace. Run `ackline init`.")
        if error.errno in (_NO_COLUMN, _NO_INDEX):
            return Unavailable(f"{place} has tables older than this version of Ackline. Run `ackline init`.")
        if error.errno in _ACCESS_DENIED:
            return Unavailable(f"{place} denies access. Check the account and database in ACKLINE_MYSQL_URL.")
        if error.errno in _READ_ONLY:
            return ReadOnly(
                f"{place} is read-only. Make it writable, or point ACKLINE_MYSQL_URL at the primary."
            )
        if error.errno == _TLS_REQUIRED:
            return Unavailable(f"{place} requires TLS. Remove ssl_disabled from ACKLINE_MYSQL_URL.")
        if getattr(error.__cause__, "verify_code", None) in _WRONG_NAME:
            return Unavailable(
                f"TLS to {place} failed: its certificate is for another name. Use that name in "
                "ACKLINE_MYSQL_URL, or add ssl_verify_identity=false to check the authority alone."
            )
        if error.errno == _TLS or isinstance(error.__cause__, ssl.SSLCertVerificationError):
            return Unavailable(
                f"TLS to {place} failed. Check ssl_ca, ssl_cert and ssl_key in ACKLINE_MYSQL_URL."
            )
        if isinstance(error, OSError) or not 1000 <= (error.errno or 0) < 2000:
            cause = getattr(error.__cause__, "strerror", None) or getattr(error, "msg", None) or str(error)
            return Unavailable(
                f"cannot reach {place} ({str(cause).strip().partition('. ')[0].splitlines()[0]}). "
                "Check ACKLINE_MYSQL_URL, or run `ackline servers up` for a local one."
            )
        return Unavailable(f"{place} answered: {error}")


def marks(values: Collection[Any]) -> str:
    """`(%s, %s, …)`, one for each value."""
    return f"({', '.join(['%s'] * len(values))})"


def values_clause(rows: Sequence[Sequence[Any]]) -> tuple[str, list[Any]]:
    return ", ".join([marks(rows[0])] * len(rows)), [value for row in rows for value in row]


def _literal(value: str | bytes | float | datetime | None) -> str:
    """Text travels as hex, which stays text whatever the driver, character set or SQL mode.

    The driver's own quoting is not enough: it takes the word "delimiter" in a value for a command.
    """
    if value is None:
        return "NULL"
    if isinstance(value, str):
        return f"_utf8mb4 X'{value.encode(errors='replace').hex()}'"
    if isinstance(value, datetime):
        return f"'{value.astimezone(UTC).isoformat(' ').removesuffix('+00:00')}'"
    return f"X'{value.hex()}'" if isinstance(value, bytes) else repr(value + 0)


def _was_closed(error: errors.Error | OSError) -> bool:
    """True if the server had hung up. A timeout is not tried again: that would only double the wait."""
    return isinstance(error, ConnectionError) or error.errno in (2006, 2013, 2055, 4031)


def _check_primary(session: Session) -> None:
    """Fail as a write would on a read-only server, even for an administrator, whose writes it still takes."""
    if session.rows("SELECT @@read_only OR @@innodb_read_only OR @@transaction_read_only") != [(0,)]:
        raise errors.DatabaseError(errno=_READ_ONLY[0])


_databases: weakref.WeakSet[Database] = weakref.WeakSet()


def _after_fork() -> None:
    for database in _databases:
        database._drop_inherited()


os.register_at_fork(after_in_child=_after_fork)
