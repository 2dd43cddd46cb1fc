"""The jobs table as an outbox: it remembers which rows the broker has yet to be told about."""

from collections import defaultdict
from collections.abc import Iterable, Sequence

from ackline_core.store import lifecycle, rows
from ackline_core.store.database import Database, Session, marks
from ackline_core.store.lifecycle import LEASE_S as LEASE_S
from ackline_core.store.rows import IN_FLIGHT, Row

_BATCH = 500


def lease(db: Database) -> list[Row]:
    """Take the rows that are due. There is no id watermark, since a transaction may commit long after its insert."""
    due = "WHERE send_after <= UTC_TIMESTAMP(6) ORDER BY send_after"

    def take(session: Session) -> list[Row]:
        found = rows.select(session, f"{due} LIMIT {_BATCH} FOR UPDATE SKIP LOCKED")
        lifecycle.lease(session, [row.id for row in found])
        return found

    return db.transaction(take) if db.rows(f"SELECT 1 FROM ackline_jobs {due} LIMIT 1") else []


def mark_sent(session: Session, sent: Iterable[tuple[str, int]]) -> None:
    """Take confirmed (id, send_round) pairs out of the outbox."""
    rounds = defaultdict(list)
    for job_id, send_round in sent:
        rounds[send_round].append(job_id)
    for send_round, ids in rounds.items():
        lifecycle.mark_sent(session, ids, send_round)


def resend(session: Session, types: Sequence[str] | None = None) -> int:
    """Put the jobs that are in flight back in the outbox. Workers drop the copies that turn out to be needless."""
    of_type = f"AND type IN {marks(types)}" if types else ""
    query = f"SELECT id FROM ackline_jobs WHERE {IN_FLIGHT} {of_type} ORDER BY created_at"
    # A second's wait lets a lost queue be declared again, and folds several reports of one loss into one.
    return lifecycle.resend(session, [job_id for (job_id,) in session.rows(query, *types or ())], in_s=1)


def count_overdue(session: Session) -> int:
    """Jobs that should have reached the broker by now. If there are any, no recorder can send them.

    A job that was cancelled is in the outbox only for the announcement of its end, and does not count.
    """
    query = (
        "SELECT COUNT(*) FROM ackline_jobs FORCE INDEX (unsent)"
        f" WHERE send_after < UTC_TIMESTAMP(6) - INTERVAL 10 SECOND AND {IN_FLIGHT}"
    )
    return int(session.rows(query)[0][0])
