"""Cron schedules, and the jobs that their ticks submit."""

import hashlib
import json
from contextlib import suppress
from datetime import UTC, datetime, timedelta
from typing import Any

from pydantic import ValidationError

from ackline_core.cron import check_new_line, next_tick
from ackline_core.errors import InvalidJob
from ackline_core.job_spec import NewJob, new_id
from ackline_core.named_files import uploads_in
from ackline_core.record import Schedule
from ackline_core.store import holds, lifecycle, rows, uploads
from ackline_core.store.database import Session, clock
from ackline_core.store.failures import DataError


def first_tick(name: str, cron: str, tz: str, after: datetime) -> datetime:
    """Check a new schedule, and return when it first ticks."""
    if not (isinstance(name, str) and 0 < len(name) <= 191 and name.isprintable()):
        raise InvalidJob("name must be a text of 1 to 191 printable characters.", "name")
    check_new_line(cron)
    if (tick := next_tick(cron, tz, after)) is None:
        raise InvalidJob("cron is wrong: it names a day that never comes.", "cron")
    return tick


def describe(job: NewJob, **fields: Any) -> Schedule:
    of_job = job.message.model_dump(
        include={"type", "params", "owner", "group", "priority", "limits"}, exclude_none=True
    )
    return Schedule(**of_job, **fields)


def put(session: Session, name: str, cron: str, tz: str, job: NewJob) -> Schedule:
    """Add or replace a schedule. One with the same times keeps its next tick, even if that is overdue."""
    tick = first_tick(name, cron, tz, clock(session))
    _leave_uploads_to_owner(session, name)
    session.run(
        "INSERT INTO ackline_schedules (name, cron, tz, job, next_run_at) VALUES (%s, %s, %s, %s, %s) AS new"
        " ON DUPLICATE KEY UPDATE next_run_at = IF(new.cron = ackline_schedules.cron AND new.tz = ackline_schedules.tz,"
        " ackline_schedules.next_run_at, new.next_run_at), cron = new.cron, tz = new.tz, job = new.job",
        *(name, cron, tz, job.model_dump_json(exclude_none=True), tick),
    )
    holds.drop(session, [holds.schedule(name)])
    holds.keep(session, holds.schedule(name), job.message.params)
    uploads.check_present(session, job.message.params)
    return find(session, name)[0]


def remove(session: Session, name: str) -> bool:
    """Call this in a transaction."""
    _leave_uploads_to_owner(session, name)
    was_there = session.run("DELETE FROM ackline_schedules WHERE name = %s", name) > 0
    holds.drop(session, [holds.schedule(name)])
    return was_there


def _leave_uploads_to_owner(session: Session, name: str) -> None:
    """The uploads of the schedule that has had this name may outlast it, so they inherit its owner."""
    for (text,) in session.rows("SELECT job FROM ackline_schedules WHERE name = %s FOR UPDATE", name):
        with suppress(ValueError, LookupError, TypeError):  # It has no owner, or cannot be read.
            job = json.loads(text)["message"]
            if job["owner"]:
                uploads.own(session, job["owner"], uploads_in(job["params"], session.namespace))


def find(session: Session, name: str | None = None) -> list[Schedule]:
    """Return all schedules, or the one that has this name."""
    columns = ("name", "cron", "tz", "next_run_at", "last_run_at", "last_job_id")
    query = f"SELECT job, {', '.join(columns)} FROM ackline_schedules WHERE name = COALESCE(%s, name) ORDER BY name"
    return [
        describe(NewJob.model_validate_json(job), **dict(zip(columns, cells, strict=True)))
        for job, *cells in session.rows(query, name)
    ]


def fire_due(session: Session) -> dict[str, str]:
    """Submit a job for each schedule that is due, unless its last one is unfinished. Missed ticks become one.

    Return the cause for each schedule that could not fire, as when this machine does not know its time zone.
    Those are tried again in a minute.
    """
    due = session.rows(
        "SELECT name, cron, tz, job, next_run_at, last_job_id FROM ackline_schedules"
        " WHERE next_run_at <= UTC_TIMESTAMP(6) ORDER BY next_run_at LIMIT 100 FOR UPDATE SKIP LOCKED"
    )
    at, problems = clock(session), {}
    for name, cron, tz, template, due_at, last_job_id in due:
        try:
            next_run_at = next_tick(cron, tz, at)
            if not (last_job_id and rows.unfinished_among(session, [last_job_id])):
                _fire(session, name, NewJob.model_validate_json(template), due_at.replace(tzinfo=UTC), at)
        except (InvalidJob, DataError, ValidationError) as error:
            # Pydantic's message would quote the job's parameters.
            problems[name] = "its job cannot be read" if isinstance(error, ValidationError) else str(error)
            next_run_at = at + timedelta(minutes=1)
        session.run("UPDATE ackline_schedules SET next_run_at = %s WHERE name = %s", next_run_at, name)
    return problems


def _fire(session: Session, name: str, job: NewJob, tick: datetime, at: datetime) -> None:
    """The last run is at `at`, since the tick may have been missed long ago."""
    job.message.id, job.run_at = new_id(), tick
    job.idempotency = hashlib.sha256(f"schedule {tick} {name}".encode()).hexdigest()
    lifecycle.insert(session, [job], send_in_s=0)
    session.run(
        "UPDATE ackline_schedules SET last_run_at = %s, last_job_id = %s WHERE name = %s",
        *(at, job.message.id, name),
    )
