"""The jobs table as an outbox: it remembers which rows the broker has yet to be told about."""

from collections import defaultdict
from collections.abc import Iterable, Sequence
from enum import StrEnum
from typing import NamedTuple

from ackline_core.batches import batched
from ackline_core.record import FINISHED
from ackline_core.store import rows
from ackline_core.store.database import Database, Session, marks
from ackline_core.store.rows import BY_ID, IN_FLIGHT, Row

# How long a sender has to get its confirm before a recorder sends the row too. Shorter recovers sooner
# from a sender that died; longer makes fewer copies while the broker is slow.
LEASE_S = 5
_BATCH = 500


class State(StrEnum):
    """Where a row stands in the outbox. Each value is the assignment that puts it there.

    A new call to send raises `send_round`, so that a late confirm of an earlier one cannot undo it.
    """

    DUE = "send_after = UTC_TIMESTAMP(6), send_round = send_round + 1"
    # A second's wait lets a lost queue be declared again, and folds several reports of one loss into one.
    DUE_SOON = "send_after = UTC_TIMESTAMP(6) + INTERVAL 1 SECOND, send_round = send_round + 1"
    LEASED = f"send_after = UTC_TIMESTAMP(6) + INTERVAL {LEASE_S} SECOND"
    # A dispatcher sends what it releases by itself, which saves a transaction.
    DUE_AND_LEASED = f"{LEASED}, send_round = send_round + 1"
    SENT = "send_after = NULL, sent_at = UTC_TIMESTAMP(6)"


class Leased(NamedTuple):
    to_queue: list[Row]
    to_announce: list[Row]  # These ended without a worker, as by a cancel.


def lease(db: Database) -> Leased:
    """Take the rows that are due. There is no id watermark, since a transaction may commit long after its insert."""
    due = "WHERE send_after <= UTC_TIMESTAMP(6) ORDER BY send_after"

    def take(session: Session) -> list[Row]:
        found = rows.select(session, f"{due} LIMIT {_BATCH} FOR UPDATE SKIP LOCKED")
        move(session, [row.id for row in found], State.LEASED)
        return found

    found = db.transaction(take) if db.rows(f"SELECT 1 FROM ackline_jobs {due} LIMIT 1") else []
    return Leased(
        to_queue=[row for row in found if row.status not in FINISHED],
        to_announce=[row for row in found if row.status in FINISHED],
    )


def mark_sent(session: Session, sent: Iterable[tuple[str, int]]) -> None:
    """Take confirmed (id, send_round) pairs out of the outbox."""
    rounds = defaultdict(list)
    for job_id, send_round in sent:
        rounds[send_round].append(job_id)
    for send_round, ids in rounds.items():
        move(session, ids, State.SENT, f"send_round = {send_round} AND send_after IS NOT NULL")


def resend(session: Session, types: Sequence[str] | None = None) -> int:
    """Put the jobs that are in flight back in the outbox. Workers drop the copies that turn out to be needless."""
    of_type = f"AND type IN {marks(types)}" if types else ""
    query = f"SELECT id FROM ackline_jobs WHERE {IN_FLIGHT} {of_type} ORDER BY created_at"
    ids = [job_id for (job_id,) in session.rows(query, *types or ())]
    move(session, ids, State.DUE_SOON, IN_FLIGHT)
    return len(ids)


def move(session: Session, ids: Sequence[str], state: State, condition: str = "TRUE") -> int:
    return sum(
        session.run(f"UPDATE {BY_ID} SET {state} WHERE id IN {marks(batch)} AND {condition}", *batch)
        for batch in batched(ids, _BATCH)
    )


def unsent_among(session: Session, ids: Sequence[str]) -> set[str]:
    query = f"SELECT id FROM {BY_ID} WHERE id IN {marks(ids)} AND send_after IS NOT NULL"
    return {id for (id,) in session.rows(query, *ids)}


def count_overdue(session: Session) -> int:
    """Jobs that should have reached the broker by now. If there are any, no recorder can send them."""
    query = "SELECT COUNT(*) FROM ackline_jobs WHERE send_after < UTC_TIMESTAMP(6) - INTERVAL 10 SECOND"
    return int(session.rows(query)[0][0])
