"""What decides whether a type's jobs may go: its limits, its pause, and whether any dispatcher is alive."""

from collections.abc import Mapping
from datetime import datetime

from pydantic import BaseModel, Field

from ackline_core.messages import TypeOptions
from ackline_core.record import Time
from ackline_core.store.database import Session

DISPATCHER_HEARTBEAT_S = 5
PAUSED = "(SELECT JSON_ARRAYAGG(name) FROM ackline_type_states WHERE paused)"
_STATE = "name, COALESCE(options, '{}'), paused, next_release_at"


class TypeState(BaseModel):
    options: TypeOptions = Field(default_factory=TypeOptions)
    paused: bool = False
    next_release_at: Time | None = None


def is_paused(name: str) -> str:
    """The condition that the type with this name, which is given as SQL, is paused."""
    return f"EXISTS (SELECT 1 FROM ackline_type_states WHERE name = {name} AND paused)"


def read(session: Session, clause: str = "", *values: str) -> dict[str, TypeState]:
    return {
        name: TypeState(
            options=TypeOptions.model_validate_json(options), paused=paused, next_release_at=next_at
        )
        for name, options, paused, next_at in session.rows(
            f"SELECT {_STATE} FROM ackline_type_states {clause}", *values
        )
    }


def lock(session: Session, name: str) -> TypeState | None:
    """Take the type for one dispatcher's pass. None means that another has it."""
    if found := read(session, "WHERE name = %s FOR UPDATE SKIP LOCKED", name):
        return found[name]
    if not read(session, "WHERE name = %s", name):  # No worker has announced it.
        session.run("INSERT IGNORE INTO ackline_type_states (name) VALUES (%s)", name)
    return None


def announce(session: Session, options: Mapping[str, TypeOptions], at: datetime) -> None:
    """An announcement that waited in the queue never undoes a newer one. New options start their rate afresh."""
    for name, one in options.items():
        session.run("INSERT IGNORE INTO ackline_type_states (name) VALUES (%s)", name)
        session.run(
            "UPDATE ackline_type_states SET next_release_at = IF(options <=> %s, next_release_at, NULL),"
            " options = %s, announced_at = %s WHERE name = %s AND (announced_at IS NULL OR announced_at <= %s)",
            *(one.model_dump_json(), one.model_dump_json(), at, name, at),
        )


def set_paused(session: Session, name: str, paused: bool) -> None:
    session.run(
        "INSERT INTO ackline_type_states (name, paused) VALUES (%s, %s) ON DUPLICATE KEY UPDATE paused = %s",
        *(name, paused, paused),
    )


def set_next_release(session: Session, name: str, at: datetime) -> None:
    session.run("UPDATE ackline_type_states SET next_release_at = %s WHERE name = %s", at, name)


def note_dispatcher(session: Session, name: str) -> None:
    session.run("REPLACE INTO ackline_dispatchers VALUES (%s, UTC_TIMESTAMP(6))", name)
    session.run("DELETE FROM ackline_dispatchers WHERE seen_at < UTC_TIMESTAMP() - INTERVAL 1 DAY")


def count_dispatchers(session: Session, within_s: float = 3 * DISPATCHER_HEARTBEAT_S) -> int:
    query = "SELECT COUNT(*) FROM ackline_dispatchers WHERE seen_at > UTC_TIMESTAMP(6) - INTERVAL %s SECOND"
    return int(session.rows(query, within_s)[0][0])
