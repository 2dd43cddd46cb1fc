"""The rules of retention, and which jobs are old enough and needed by nothing."""

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass
from datetime import UTC, datetime
from functools import partial
from typing import Any

from ackline_core.batches import batched
from ackline_core.lifetimes import Retention
from ackline_core.record import FINISHED, WEBHOOK_TYPE
from ackline_core.store import deletion, holds, rows
from ackline_core.store.database import Database, Session, marks
from ackline_core.store.rows import BY_ID, Row

_WINDOW = 5000  # One statement reads this many entries of an index at most, however few of them it finds.
_START = (datetime(1970, 1, 1, tzinfo=UTC), "")
_HAS_LETTER = "EXISTS (SELECT 1 FROM ackline_dead_letters AS letter WHERE letter.id = ackline_jobs.id)"
_MAY_RUN_AGAIN = (
    "EXISTS (SELECT 1 FROM ackline_followers WHERE job_id = ackline_jobs.id AND ends_at > UTC_TIMESTAMP(6))"
)
# While `send_after` is set, a job's end has yet to be announced, and its webhook to be queued.
_AT_REST = f"status IN {FINISHED} AND send_after IS NULL AND NOT {_HAS_LETTER} AND NOT {_MAY_RUN_AGAIN}"
# A cancelled job's message may still be in a queue, and only the row tells a worker to drop it.
_IN_NO_QUEUE = "(status <> 'cancelled' OR finished_at < UTC_TIMESTAMP() - INTERVAL 30 DAY)"


@dataclass(frozen=True)
class Expiry:
    """The jobs that ended before a time, which are to go whole, or to lose only their files."""

    before: datetime
    type: str | None = None
    group: str | None = None
    files_only: bool = False

    @property
    def filters(self) -> dict[str, str]:
        given = {"type": self.type, "group": self.group}
        return {name: value for name, value in given.items() if value is not None}

    def where(self) -> tuple[str, list[Any]]:
        tests = [
            _AT_REST,
            "files_deleted_at IS NULL" if self.files_only else _IN_NO_QUEUE,
            "finished_at < %s",
        ]
        tests += (f"`{name}` = %s" for name in self.filters)
        return " AND ".join(tests), [self.before, *self.filters.values()]


def put(session: Session, rule: Retention) -> None:
    if rule.files_s or rule.records_s:
        session.run(
            "REPLACE INTO ackline_retention VALUES (%s, %s, %s)", rule.type, rule.files_s, rule.records_s
        )
    else:
        session.run("DELETE FROM ackline_retention WHERE type = %s", rule.type)


def rules(session: Session) -> dict[str, Retention]:
    found = session.rows("SELECT type, files_s, records_s FROM ackline_retention")
    return {
        name: Retention(type=name, files_s=files_s, records_s=records_s) for name, files_s, records_s in found
    }


def old_ids(db: Database, expiry: Expiry) -> Iterator[list[str]]:
    """Yield a batch for each stretch of an index. It is empty if that stretch has no such job."""
    branches: list[dict[str, str]]
    if expiry.group is not None:
        index, branches = "by_group", [{"group": expiry.group}]
    elif expiry.type is not None:
        index, branches = "by_status", [{"status": status, "type": expiry.type} for status in FINISHED]
    else:
        index, branches = "by_time", [{}]
    for branch in branches:
        after: tuple[datetime, str] | None = _START
        while after:
            ids, after = db.call(partial(_stretch, expiry, index, branch, after))
            yield ids


def _stretch(
    expiry: Expiry, index: str, branch: dict[str, str], after: tuple[datetime, str], session: Session
) -> tuple[list[str], tuple[datetime, str] | None]:
    """Also return where the next stretch begins, if there is one."""
    rest = (
        f"SELECT created_at, id FROM ackline_jobs FORCE INDEX ({index}) WHERE"
        + "".join(f" `{name}` = %s AND" for name in branch)
        + " (created_at > %s OR created_at = %s AND id > %s) AND created_at <= %s"
    )
    values, order = (*branch.values(), after[0], *after), "ORDER BY created_at, id LIMIT"
    edge = session.rows(f"{rest} {order} 1 OFFSET {_WINDOW}", *values, expiry.before)
    until = edge[0][0].replace(tzinfo=UTC) if edge else expiry.before
    where, its_values = expiry.where()
    found = session.rows(f"{rest} AND {where} {order} {deletion.BATCH}", *values, until, *its_values)
    if len(found) == deletion.BATCH:
        edge = found[-1:]
    elif edge:
        edge = [max(edge + found[-1:])]
    return [id for _, id in found], (edge[0][0].replace(tzinfo=UTC), edge[0][1]) if edge else None


def expired(db: Database, session: Session, expiry: Expiry, ids: Sequence[str], lock: rows.Lock) -> list[Row]:
    """Those that are still old, and that nothing needs. A webhook's body is a copy of its job, and goes with it."""
    where, values = expiry.where()
    found = rows.select(
        session, f"FORCE INDEX (PRIMARY) WHERE id IN {marks(ids)} AND {where} {lock}", *ids, *values
    )
    jobs = _not_needed(db, session, found) if found else []
    going = {job.id for job in jobs}
    relatives = [] if expiry.files_only else deletion.children(session, list(going))
    hooks = [one.id for one in relatives if one.type == WEBHOOK_TYPE and one.id not in going]
    for batch in batched(hooks, deletion.BATCH):
        at_rest = f"WHERE id IN {marks(batch)} AND {_AT_REST} AND {_IN_NO_QUEUE}"
        jobs += rows.select(session, f"FORCE INDEX (PRIMARY) {at_rest} {lock}", *batch)
    return jobs


def _not_needed(db: Database, session: Session, jobs: Sequence[Row]) -> list[Row]:
    items = {holds.job(job.id) for job in jobs} | {holds.group(job.group) for job in jobs if job.group}
    # Uncommitted holds count too, since a submit may be about to commit.
    needed = _needed(session, db.peek(partial(holds.holders, items=items)))
    return [job for job in jobs if not needed & {holds.job(job.id), holds.group(job.group or "")}]


def _needed(session: Session, held: Mapping[str, Sequence[str]]) -> set[str]:
    """The items that have a holder other than a job which has come to rest."""
    jobs = sorted({id for holders in held.values() for id in holds.ids(holders, "job")})
    query = f"SELECT id FROM {BY_ID} WHERE {_AT_REST} AND id IN"
    at_rest = {
        holds.job(id)
        for some in batched(jobs, 1000)
        for (id,) in session.rows(f"{query} {marks(some)}", *some)
    }
    return {item for item, holders in held.items() if not at_rest.issuperset(holders)}
