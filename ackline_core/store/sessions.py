"""The console's sessions that were ended by signing out. Only a hash of each cookie is kept."""

import hashlib

from ackline_core.store.database import Database


def end_session(db: Database, cookie: str, remember_s: int) -> None:
    """`remember_s` must outlast the cookie itself."""
    db.run("DELETE FROM ackline_ended_sessions WHERE forget_at < UTC_TIMESTAMP() - INTERVAL 1 DAY")
    db.run(
        "INSERT IGNORE INTO ackline_ended_sessions (digest, forget_at)"
        " VALUES (%s, UTC_TIMESTAMP() + INTERVAL %s SECOND)",
        *(_digest(cookie), remember_s),
    )


def has_session_ended(db: Database, cookie: str) -> bool:
    return bool(db.rows("SELECT 1 FROM ackline_ended_sessions WHERE digest = %s", _digest(cookie)))


def _digest(cookie: str) -> str:
    return hashlib.sha256(cookie.encode()).hexdigest()
