"""Counts of jobs, for the backlog limit, groups, `doctor`, the console and the metrics."""

from typing import get_args

from pydantic import BaseModel, Field

from ackline_core import moves
from ackline_core.lifetimes import Retention
from ackline_core.messages import TypeOptions
from ackline_core.record import FINISHED, Gate, Group, Room, Status
from ackline_core.store import catalog, retention, type_states, usage
from ackline_core.store.database import Database, Session
from ackline_core.store.rows import ACTIVE, BY_ID, BY_STAGE, UNENDED, at_stage
from ackline_core.store.usage import TypeUsage

# Reading a row costs far more than counting it in an index, and the metrics must not time out under a large backlog.
MOST_READ = 5000


class Backlog(BaseModel):
    type: str
    queued: int = 0
    running: int = 0
    retrying: int = 0
    held: dict[Gate, int] = {}  # These are among the queued and the retrying.
    high: int = 0  # This many of the unfinished jobs have that priority.
    oldest_waiting_s: float = 0  # Jobs count once they no longer wait for their time or for other jobs.
    workers: int = 0  # This many live workers take the type.
    paused: bool = False
    options: TypeOptions = TypeOptions()
    usage: TypeUsage | None = None
    retention: Retention | None = None
    too_big: int = Field(
        0, description="No live worker could ever fit this many of the jobs that wait for room."
    )
    problem: str | None = Field(None, description="Why one of those fits no worker.")


def backlogs(db: Database, only: str | None = None) -> list[Backlog]:
    """With `only`, no other type's jobs are counted."""
    of_type, values = ("TRUE", ()) if only is None else ("type = %s", (only,))
    found = {name: Backlog(type=name) for name in db.call(catalog.schemas)}
    for name, state in db.call(type_states.read).items():
        found[name] = Backlog(type=name, paused=state.paused, options=state.options)
    query = (
        f"SELECT type, stage, status, COUNT(*), SUM(priority = 'high') FROM {BY_STAGE} WHERE {UNENDED}"
        f" AND {of_type} GROUP BY type, stage, status"
    )
    have_queued = set()
    for name, stage, status, count, high in db.rows(query, *values):
        backlog = found.setdefault(name, Backlog(type=name))
        setattr(backlog, status, getattr(backlog, status) + count)
        backlog.high += int(high)
        if stage in moves.HELD:
            backlog.held[stage] = backlog.held.get(stage, 0) + count
        if status == "queued" and stage not in moves.DEFERRED:
            have_queued.add(name)
    for name in have_queued:
        found[name].oldest_waiting_s = _oldest_waiting_s(db, name)
    for name, count, room in db.rows(
        f"SELECT type, COUNT(*), MIN(room) FROM {BY_STAGE} WHERE stage = 'room' AND due_at IS NULL"
        f" AND {of_type} GROUP BY type",
        *values,
    ):
        backlog = found.setdefault(name, Backlog(type=name))
        backlog.too_big, backlog.problem = count, Room.model_validate_json(room).problem
    for name, rule in db.call(retention.rules).items():
        found.setdefault(name, Backlog(type=name)).retention = rule
    beats, used = db.call(catalog.workers), db.call(usage.summaries)
    for backlog in found.values():
        backlog.usage = used.get(backlog.type)
        backlog.workers = sum(backlog.type in beat.types for beat in beats)
    return [backlog for name, backlog in found.items() if only in (None, name)]


def _oldest_waiting_s(db: Database, job_type: str) -> float:
    """No index says since when a job could have run, so this reads the rows of those that were submitted first."""
    [(age_s,)] = db.rows(
        "SELECT TIMESTAMPDIFF(SECOND, MIN(COALESCE(ready_at, created_at)), UTC_TIMESTAMP(6))"
        f" FROM (SELECT id FROM {BY_STAGE} WHERE {ACTIVE} AND type = %s AND status = 'queued'"
        f" ORDER BY created_at LIMIT {MOST_READ}) AS earliest STRAIGHT_JOIN {BY_ID} ON ackline_jobs.id = earliest.id",
        job_type,
    )
    return max(0, age_s or 0)


def waiting(session: Session, job_type: str, deferred: bool) -> int:
    """Count the jobs that wait for a worker or, if `deferred`, for their time or for other jobs."""
    stages = at_stage(moves.DEFERRED) if deferred else ACTIVE
    query = f"SELECT COUNT(*) FROM {BY_STAGE} WHERE {stages} AND type = %s"
    return int(session.rows(f"{query} AND status <> 'running'", job_type)[0][0])


def most_waiting(session: Session) -> list[tuple[str, int]]:
    """Return the owners with the most jobs that wait for a worker, and their counts."""
    return session.rows(
        f"SELECT owner, COUNT(*) FROM {BY_STAGE} WHERE {ACTIVE}"
        " AND status <> 'running' AND owner IS NOT NULL GROUP BY owner ORDER BY COUNT(*) DESC, owner LIMIT 8"
    )


def of_group(session: Session, group: str) -> Group:
    query = "SELECT CONCAT(status), COUNT(*) FROM ackline_jobs WHERE `group` = %s GROUP BY status"
    counts = dict.fromkeys(get_args(Status), 0) | dict(session.rows(query, group))
    finished = sum(counts[status] for status in FINISHED)
    return Group(group=group, total=sum(counts.values()), finished=finished, counts=counts)
