"""Which jobs are old enough for `ackline prune` to delete."""

from collections.abc import Sequence
from datetime import UTC, datetime

from ackline_core.record import FINISHED
from ackline_core.store import job_logs, runs
from ackline_core.store.database import Session, marks
from ackline_core.store.rows import BY_ID

_OLD = (
    f"FROM ackline_jobs AS job WHERE created_at < %s AND finished_at < %s AND status IN {FINISHED}"
    " AND NOT EXISTS (SELECT 1 FROM ackline_dead_letters AS letter WHERE letter.id = job.id)"
    # A cancelled job's message may still be in a queue, and only the row tells a worker to drop it.
    " AND (status <> 'cancelled' OR finished_at < UTC_TIMESTAMP() - INTERVAL 30 DAY)"
)


def next_old(
    session: Session, before: datetime, after: tuple[datetime, str]
) -> list[tuple[datetime, str, str | None]]:
    """Return the `created_at`, id and group of the next old jobs, which come after a (`created_at`, id) pair."""
    past = "AND (created_at > %s OR created_at = %s AND id > %s) ORDER BY created_at, id LIMIT 100"
    found = session.rows(f"SELECT created_at, id, `group` {_OLD} {past}", before, before, after[0], *after)
    return [(created_at.replace(tzinfo=UTC), id, group) for created_at, id, group in found]


def lock_if_old(session: Session, before: datetime, ids: Sequence[str]) -> list[str]:
    """Lock those that have not been retried since they were found."""
    query = f"SELECT id FROM {BY_ID} WHERE id IN {marks(ids)} AND finished_at < %s FOR UPDATE"
    return [id for (id,) in session.rows(query, *ids, before)]


def delete(session: Session, ids: Sequence[str]) -> int:
    """Delete one by one. Given many ids, MySQL may scan, and would wait for the locks on live jobs."""
    job_logs.delete(session, ids)
    runs.delete(session, ids)
    return sum(session.run("DELETE FROM ackline_jobs WHERE id = %s", id) for id in ids)
