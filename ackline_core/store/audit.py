"""Finding the jobs that MySQL takes to be in flight, but whose messages cannot be in their queue."""

from collections.abc import Collection, Sequence
from datetime import UTC, datetime, timedelta
from typing import NamedTuple

from ackline_core.batches import batched
from ackline_core.store import job_states, lifecycle
from ackline_core.store.database import Session, marks
from ackline_core.store.rows import BY_STAGE, IN_FLIGHT

# Senders race, so a queue's order may differ from that of `sent_at` by this much.
_DISORDER = timedelta(minutes=1)
_ON_ITS_WAY = timedelta(seconds=10)
_SENT = "COALESCE(sent_at, created_at)"  # Another producer's job was never in the outbox.
_MOST = 100_000


class QueueState(NamedTuple):
    """What the broker said of one job queue, just after `at` by MySQL's clock."""

    type: str
    is_high: bool
    at: datetime
    ready: int


class Missing(NamedTuple):
    """A new attempt or a new send changes one of these fields, so two equal sightings are of one loss."""

    id: str
    type: str
    run: int
    attempt: int
    send_round: int


def count_sent(session: Session, on_workers: Collection[str]) -> dict[tuple[str, bool], int]:
    """Count the jobs in flight that no worker holds, by their queue: their type, and whether they are high."""
    taken = ["", *on_workers]  # SQL has no empty list.
    found = session.rows(
        f"SELECT type, priority = 'high' AS is_high, COUNT(*) FROM {BY_STAGE}"
        f" WHERE {IN_FLIGHT} AND id NOT IN {marks(taken)} GROUP BY type, is_high",
        *taken,
    )
    return {(job_type, bool(is_high)): count for job_type, is_high, count in found}


def missing_from(
    session: Session, prefix: str, queue: QueueState, on_workers: Collection[str]
) -> list[Missing]:
    """A queue is first in, first out, so its messages are those of the jobs that were sent last.

    A job that was sent well before all of those has left the queue, and should be on a worker. Jobs that are
    on workers are not counted among the last, because an older one may have been handed back meanwhile.
    """
    priorities = "('high')" if queue.is_high else "('normal', 'low')"
    taken = ["", *on_workers]  # SQL has no empty list.
    jobs = (
        f"{BY_STAGE} WHERE {IN_FLIGHT} AND type = %s AND priority IN {priorities}"
        f" AND send_after IS NULL AND id NOT IN {marks(taken)}"
    )
    left_before = queue.at - _ON_ITS_WAY
    if queue.ready:
        front = session.rows(
            f"SELECT {_SENT} AS sent FROM {jobs} AND {_SENT} < %s ORDER BY sent DESC LIMIT %s, 1",
            *(queue.type, *taken, queue.at, queue.ready - 1),
        )
        if not front:
            return []
        left_before = front[0][0].replace(tzinfo=UTC) - _DISORDER
    found = session.rows(
        f"SELECT id, type, run, attempts + (status <> 'running'), send_round FROM {jobs}"
        f" AND {_SENT} < %s LIMIT {_MOST}",
        *(queue.type, *taken, left_before),
    )
    missing = []
    for batch in batched([Missing(*row) for row in found], 200):
        by_key = {(one.id, one.run, one.attempt): one for one in batch}
        states = job_states.read(session, prefix, by_key).states
        missing += [by_key[key] for key, state in states.items() if not state.locked]
    return missing


def send_again(session: Session, jobs: Sequence[Missing]) -> int:
    """Return how many of the jobs this call put in the outbox. Another recorder may have come first."""
    return sum(
        lifecycle.resend(
            session, [job.id for job in jobs if job.send_round == send_round], send_round=send_round
        )
        for send_round in {job.send_round for job in jobs}
    )
