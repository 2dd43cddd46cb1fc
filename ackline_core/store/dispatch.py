"""What a dispatcher reads: whether it has work, the jobs that are due, and those that wait for a turn or a limit."""

import json
from collections.abc import Collection, Sequence
from typing import NamedTuple, get_args

from pydantic import BaseModel, Field

from ackline_core.record import Priority, Time, WholeGroup
from ackline_core.store.database import Session, marks
from ackline_core.store.new_rows import Options
from ackline_core.store.rows import BY_ID
from ackline_core.store.type_states import PAUSED

DUE_BATCH = 200
MOST_LANES = 100  # A pass visits this many owners of each priority, and the next pass goes on from there.
_MOST_JOBS = 500
_SECONDS_UNTIL = "(SELECT TIMESTAMPDIFF(MICROSECOND, UTC_TIMESTAMP(6), MIN({})) / 1e6 FROM {})"


class Agenda(NamedTuple):
    due_in_s: float | None
    schedule_in_s: float | None
    has_dependants: bool
    ready_types: set[str]  # These are not paused, and have jobs that wait for a turn or a limit.


class DueJob(BaseModel):
    id: str
    type: str
    owner: str | None
    priority: Priority
    stage: str | None
    attempts: int
    submitted_at: Time  # After a `retry` or a replay, this is the time of that.
    depends_on: list[str] | WholeGroup | None
    options: Options = Field(default_factory=Options)


class Lane(NamedTuple):
    """The held jobs of one owner and priority. `ids` has the oldest of them."""

    priority: Priority
    owner: str | None
    ids: list[str]
    has_more: bool = False
    submitted: Sequence[str] = ()  # These are the times of the submits, as texts that sort.


def agenda(session: Session) -> Agenda:
    """This is the one query that an idle dispatcher makes."""
    [(text,)] = session.rows(
        f"SELECT JSON_ARRAY({_SECONDS_UNTIL.format('due_at', 'ackline_jobs')},"
        f" {_SECONDS_UNTIL.format('next_run_at', 'ackline_schedules')},"
        f" EXISTS (SELECT 1 FROM ackline_dependencies), {PAUSED}, (SELECT JSON_ARRAYAGG(type) FROM"
        " (SELECT DISTINCT stage, type FROM ackline_jobs FORCE INDEX (by_stage) WHERE stage = 'ready') AS ready))"
    )
    due_in_s, schedule_in_s, has_dependants, paused, ready = json.loads(text)
    return Agenda(due_in_s, schedule_in_s, bool(has_dependants), set(ready or ()) - set(paused or ()))


def lock_due(session: Session) -> list[DueJob]:
    return _lock(
        session,
        f"ackline_jobs FORCE INDEX (by_due) WHERE due_at <= UTC_TIMESTAMP(6) ORDER BY due_at LIMIT {DUE_BATCH}",
    )


def lock_ids(session: Session, ids: Collection[str]) -> list[DueJob]:
    return _lock(session, f"{BY_ID} WHERE id IN {marks(ids)}", *ids)


def _lock(session: Session, source: str, *values: str) -> list[DueJob]:
    found = session.rows(
        "SELECT JSON_OBJECT('id', id, 'type', type, 'owner', owner, 'priority', priority, 'stage', stage,"
        " 'attempts', attempts, 'submitted_at', COALESCE(IF(run > 1, ready_at, NULL), created_at),"
        " 'depends_on', CAST(depends_on AS JSON),"
        f" 'options', CAST(COALESCE(options, '{{}}') AS JSON)) FROM {source} FOR UPDATE SKIP LOCKED",
        *values,
    )
    return [DueJob.model_validate_json(text) for (text,) in found]


def clear_due(session: Session, ids: Collection[str], *, now_ready: bool) -> None:
    ready_at = ", ready_at = UTC_TIMESTAMP(6)" * now_ready
    if ids:
        session.run(f"UPDATE {BY_ID} SET due_at = NULL{ready_at} WHERE id IN {marks(ids)}", *ids)


def in_flight(session: Session, job_type: str) -> dict[str | None, int]:
    """Count the jobs that are in the outbox, in their queue or on a worker, by owner."""
    [(text,)] = session.rows(
        "SELECT JSON_ARRAYAGG(JSON_ARRAY(owner, jobs)) FROM (SELECT owner, COUNT(*) AS jobs FROM ackline_jobs"
        " FORCE INDEX (by_stage) WHERE stage = 'flight' AND type = %s GROUP BY owner) AS owners",
        job_type,
    )
    return dict(json.loads(text or "[]"))


def owners_waiting(
    session: Session, job_type: str, after: dict[Priority, str]
) -> list[tuple[Priority, str | None]]:
    """Find who has held jobs. For a priority in `after`, begin past that owner."""
    one = (
        "(SELECT DISTINCT stage, type, priority, owner FROM ackline_jobs FORCE INDEX (by_stage)"
        f" WHERE stage = 'ready' AND type = %s AND priority = %s{{}} ORDER BY owner LIMIT {MOST_LANES})"
    )
    priorities = get_args(Priority)
    found = session.rows(
        "SELECT CONCAT(priority), owner FROM ("
        + " UNION ALL ".join(one.format(" AND owner > %s" * (priority in after)) for priority in priorities)
        + ") AS lanes",
        *(
            value
            for priority in priorities
            for value in (job_type, priority, after.get(priority))
            if value is not None
        ),
    )
    return [(priority, owner) for priority, owner in found]


def lanes(
    session: Session, job_type: str, owners: list[tuple[Priority, str | None]], most: int
) -> list[Lane]:
    """Read the oldest ids of each lane: no more than `most`, and fewer if there are many lanes."""
    each = min(most, max(2, _MOST_JOBS // len(owners)))
    one = (
        "(SELECT JSON_ARRAYAGG(JSON_ARRAY(created_at, id)) FROM (SELECT id, created_at FROM ackline_jobs"
        " FORCE INDEX (by_stage) WHERE stage = 'ready' AND type = %s AND priority = %s AND owner {} %s"
        f" ORDER BY created_at LIMIT {each}) AS lane)"
    )
    cells = ", ".join(one.format("IS" if owner is None else "=") for _, owner in owners)
    [(text,)] = session.rows(
        f"SELECT JSON_ARRAY({cells})", *(value for pair in owners for value in (job_type, *pair))
    )
    return [
        Lane(priority, owner, [id for _, id in sorted(jobs)], len(jobs) == each, sorted(at for at, _ in jobs))
        for (priority, owner), jobs in zip(owners, json.loads(text), strict=True)
        if jobs
    ]


def lock_ready(session: Session, ids: Collection[str]) -> list[str]:
    """Lock those that are still held. A cancel may have come between."""
    query = (
        f"SELECT JSON_ARRAYAGG(IF(stage = 'ready', id, NULL)) FROM {BY_ID}"
        f" WHERE id IN {marks(ids)} FOR UPDATE SKIP LOCKED"
    )
    return list(filter(None, json.loads(session.rows(query, *ids)[0][0] or "[]")))
