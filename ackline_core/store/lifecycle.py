"""The only module that writes a job's status: at its submit, at each event, at a cancel and at a new run."""

from collections.abc import Iterator, Sequence
from datetime import timedelta
from functools import partial
from typing import Any

from pydantic_core import to_json

from ackline_core.job_spec import NewJob
from ackline_core.messages import JobMessage, derived_id
from ackline_core.record import FINISHED, UNFINISHED, WEBHOOK_TYPE, Error, Gate, now
from ackline_core.store import gates, new_rows, outbox, rows, runs, type_states
from ackline_core.store.database import Session, marks, values_clause
from ackline_core.store.gates import Entrant
from ackline_core.store.rows import BY_ID, JSON_COLUMNS, Row
from ackline_core.store.type_states import Rules

_STATEMENT_SIZE = 400_000  # Statements are split at about this many characters of values.
_CHANGED_BY_EVENTS = (
    *("status", "attempts", "history", "progress", "summary", "error", "outputs", "timings_ms"),
    *("started_at", "finished_at", "execution", "starts", "waiting_for", "held_round", "basis"),
)


def insert(
    session: Session,
    jobs: Sequence[NewJob],
    send_in_s: float | None,
    rules: Rules | None = None,
    count_active: gates.CountActive | None = None,
) -> list[Gate | None]:
    """Add queued jobs, leaving alone those that exist, and return the gate that holds each.

    With `send_in_s`, those that are not held go in the outbox, and a recorder sends them after that many
    seconds. Without it they are in the broker already, so nothing holds them.
    """
    clock = rows.clock(session) if any(job.delay_s or job.run_at or job.depends_on for job in jobs) else now()
    entrants = []
    for job in jobs:
        if job.delay_s:
            job.run_at = clock + timedelta(seconds=job.delay_s)
        message, is_early = job.message, bool(job.run_at and job.run_at > clock)
        entrants.append(
            Entrant(message.type, message.owner, message.priority, is_early, bool(job.depends_on))
        )
    held_by: list[Gate | None] = [None] * len(jobs)
    if send_in_s is not None:
        count_active = count_active or partial(gates.count_active, session)
        held_by = gates.choose(count_active, rules or type_states.rules(session), entrants)
    new = [
        new_rows.columns(job)
        | {"run": job.message.run, "created_at": job.message.queued_at, "run_at": job.run_at}
        | {"waiting_for": gate, "held_round": gate and 0}
        | {"due_at": job.run_at if gate == "time" else clock if gate == "jobs" else None}
        for job, gate in zip(jobs, held_by, strict=True)
    ]
    # Most jobs use no option, and their rows are written without those columns.
    names = list(dict.fromkeys(name for row in new for name, value in row.items() if value is not None))
    cells = [
        (None if gate else send_in_s, *(_cell(name, row.get(name)) for name in names))
        for row, gate in zip(new, held_by, strict=True)
    ]
    for batch in _batches(session, cells):
        one = f"(UTC_TIMESTAMP(6) + INTERVAL %s SECOND{', %s' * len(names)})"
        session.run(
            f"INSERT INTO ackline_jobs (send_after, `{'`, `'.join(names)}`)"
            f" VALUES {', '.join([one] * len(batch))} ON DUPLICATE KEY UPDATE id = id",
            *(value for row in batch for value in row),
        )
    return held_by


def save(session: Session, jobs: Sequence[Row]) -> None:
    """Write back rows that this transaction has locked. An upsert does many in one statement."""
    cells = [
        (row.id, "", "", "2000-01-01", *(_cell(name, row[name]) for name in _CHANGED_BY_EVENTS))
        for row in jobs
    ]
    for batch in _batches(session, cells):
        clause, values = values_clause(batch)
        session.run(
            f"INSERT INTO ackline_jobs (id, type, params, created_at, {', '.join(_CHANGED_BY_EVENTS)})"
            f" VALUES {clause} AS new ON DUPLICATE KEY UPDATE "
            + ", ".join(f"{name} = new.{name}" for name in _CHANGED_BY_EVENTS)
            + ", sent_at = IF(new.status = 'retrying', UTC_TIMESTAMP(6), sent_at)"
            + ", send_after = IF(new.status IN ('success', 'failed') OR new.waiting_for IS NOT NULL, NULL, send_after)",
            *values,
        )


def cancel(session: Session, ids: Sequence[str]) -> int:
    """Cancel those that have not ended, and return their number. The outbox announces them."""
    return session.run(
        f"UPDATE {BY_ID} SET status = 'cancelled', progress = NULL, finished_at = UTC_TIMESTAMP(6),"
        f" {outbox.State.DUE} WHERE id IN {marks(ids)} AND status IN {UNFINISHED}",
        *ids,
    )


def fail(session: Session, job_id: str, error: Error) -> None:
    """End a job that can never run, and that this transaction has locked. The outbox announces it."""
    session.run(
        "UPDATE ackline_jobs SET status = 'failed', error = %s, finished_at = UTC_TIMESTAMP(6), due_at = NULL,"
        f" {outbox.State.DUE} WHERE id = %s",
        *(_cell("error", error), job_id),
    )


def rerun(session: Session, ids: Sequence[str]) -> list[str]:
    """Start a new run of those jobs that have ended, and return their ids. They pass the gates as a submit does."""
    jobs = [row for row in rows.select_ids(session, ids, rows.Lock.UPDATE).values() if row.status in FINISHED]
    if not (ids := [row.id for row in jobs]):
        return []
    # The outbox may not have got to a cancel yet. Any other end has its webhook, unless that has been pruned.
    unannounced = outbox.unsent_among(session, ids)
    queue_webhooks(session, [row for row in jobs if row.id in unannounced])
    runs.keep(session, ids)
    entrants = [Entrant(row.type, row.owner, row.priority, False, bool(row.depends_on)) for row in jobs]
    held_by = gates.choose(partial(gates.count_active, session), type_states.rules(session), entrants)
    session.run(
        f"UPDATE {BY_ID} SET status = 'queued', run = run + 1, attempts = 0, starts = 0, error = NULL,"
        " summary = NULL, outputs = NULL, timings_ms = NULL, started_at = NULL, finished_at = NULL,"
        " basis = NULL, held_round = NULL, ready_at = UTC_TIMESTAMP(6), run_at = LEAST(run_at, UTC_TIMESTAMP(6)),"
        f" waiting_for = NULL, due_at = NULL, {outbox.State.DUE} WHERE id IN {marks(ids)}",
        *ids,
    )
    gates.hold_each(session, dict(zip(ids, held_by, strict=True)))
    return ids


def queue_webhooks(session: Session, ended: Sequence[Row]) -> bool:
    """Add the job that delivers the webhook of each run that has one, once. Return whether there were any."""
    jobs = [_webhook_job(row, row.options.webhook) for row in ended if row.options and row.options.webhook]
    if jobs:
        insert(session, jobs, send_in_s=0, rules=Rules({}, has_dispatcher=False))
    return bool(jobs)


def _webhook_job(ended: Row, webhook: str) -> NewJob:
    url, _, query = webhook.partition("#")[0].partition("?")
    message = JobMessage(
        id=derived_id(ended.id, ended.run, "webhook"),
        type=WEBHOOK_TYPE,
        params={"url": url, "body": ended.to_record().model_dump_json()},
        url_query=query or None,
        trace_context=ended.options.trace_context if ended.options else None,
    )
    return NewJob(message=message, parent=ended.id)


def _cell(name: str, value: Any) -> Any:
    if value is not None and name in JSON_COLUMNS:
        return to_json(value, inf_nan_mode="null").decode()
    return value


def _batches(session: Session, cells: Sequence[Sequence[Any]]) -> Iterator[list[Sequence[Any]]]:
    batch: list[Sequence[Any]] = []
    size = 0
    for row in cells:
        row_size = sum(len(cell) if isinstance(cell, str) else 16 for cell in row)
        # A character may take four bytes, and each byte is sent as two.
        if batch and size + row_size > min(_STATEMENT_SIZE, session.max_allowed_packet // 10):
            yield batch
            batch, size = [], 0
        batch.append(row)
        size += row_size
    if batch:
        yield batch
