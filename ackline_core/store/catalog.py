"""What MySQL knows besides jobs: the job types, the queues, the live workers and the uploads' secret."""

import json
from collections import Counter
from collections.abc import Iterable, Mapping
from datetime import datetime
from typing import Any

from ackline_core.events import Heartbeat
from ackline_core.record import now
from ackline_core.store import type_states
from ackline_core.store.database import Session

HEARTBEAT_S = 5


def register(session: Session, schemas: Mapping[str, Any], queues: Iterable[str], at: datetime) -> None:
    """Store job types and queues. An announcement that waited in the queue never undoes a newer one."""
    for name, schema in schemas.items():
        session.run(
            "INSERT INTO ackline_job_types VALUES (%s, %s, %s) AS new ON DUPLICATE KEY UPDATE"
            " params_schema = IF(new.announced_at >= ackline_job_types.announced_at,"
            " new.params_schema, ackline_job_types.params_schema),"
            " announced_at = GREATEST(new.announced_at, ackline_job_types.announced_at)",
            *(name, json.dumps(schema), at),
        )
    for name in queues:
        session.run("INSERT IGNORE INTO ackline_queues VALUES (%s)", name)


def forget_type(session: Session, name: str, its_queues: Iterable[str]) -> None:
    session.run("DELETE FROM ackline_job_types WHERE name = %s", name)
    session.run("DELETE FROM ackline_type_states WHERE name = %s", name)
    session.run("DELETE FROM ackline_usage WHERE type = %s", name)
    for queue in its_queues:
        session.run("DELETE FROM ackline_queues WHERE name = %s", queue)


def schemas(session: Session) -> dict[str, dict[str, Any]]:
    found = session.rows("SELECT name, params_schema FROM ackline_job_types ORDER BY name")
    return {name: json.loads(schema) for name, schema in found}


def queues(session: Session) -> list[str]:
    return [name for (name,) in session.rows("SELECT name FROM ackline_queues ORDER BY name")]


def upload_secret(session: Session) -> bytes:
    [(secret,)] = session.rows("SELECT secret FROM ackline_secrets WHERE name = 'uploads'")
    return bytes.fromhex(secret)


def note_heartbeat(session: Session, beat: Heartbeat) -> None:
    at = min(beat.at, now())  # A worker that has yet to reach MySQL goes by its own clock.
    register(session, beat.schemas, beat.queues, at)
    type_states.announce(session, beat.options, at)
    session.run(
        "REPLACE INTO ackline_workers VALUES (%s, %s, %s)",
        *(beat.worker, beat.model_dump_json(exclude={"schemas", "options", "queues"}), at),
    )
    if beat.schemas:
        session.run("DELETE FROM ackline_workers WHERE seen_at < UTC_TIMESTAMP() - INTERVAL 1 DAY")


def workers(session: Session) -> list[Heartbeat]:
    found = session.rows(
        "SELECT heartbeat FROM ackline_workers WHERE seen_at > UTC_TIMESTAMP() - INTERVAL %s SECOND ORDER BY name",
        4 * HEARTBEAT_S,
    )
    return [beat for (text,) in found if not (beat := Heartbeat.model_validate_json(text)).stopped]


def capacity(session: Session) -> Counter[str]:
    """How many jobs of each type the live workers can run at once."""
    total = Counter[str]()
    for worker in workers(session):
        # Heartbeats give no capacity for webhooks, which take no slot.
        total.update(dict.fromkeys(worker.types, worker.concurrency) | worker.capacity)
    return total
