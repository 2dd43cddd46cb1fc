"""What to do with a delivery, and with a failure. These are functions of plain values."""

from collections.abc import Sequence
from enum import Enum, auto

from ackline_core.amqp.connection import Delivery
from ackline_core.amqp.topology import PAUSE_S
from ackline_core.messages import CRASH_CODES, NO_DEAD_LETTER_CODES, JobMessage
from ackline_core.record import FINISHED, Error
from ackline_core.store.job_states import JobState
from ackline_core.store.rows import next_attempt

from ..child.protocol import RunResult
from ..registry import JobType

# A job that keeps starting and never ends may be taking its worker down. So may any of its neighbours,
# so each runs alone before it is blamed.
STARTS_BEFORE_ALONE = 3
MAX_STARTS = 10
# This many broken transfers cost a job nothing. An object that still cannot be read is most likely damaged.
FREE_INTERRUPTIONS = 10


def retry_delay(code: str, job: JobMessage, delays: Sequence[float]) -> float | None:
    """Seconds until the next attempt, or None if this failure is final."""
    if code in NO_DEAD_LETTER_CODES:
        return None
    if code in CRASH_CODES:
        return None if job.crashes else PAUSE_S
    exceptions = job.attempt - job.crashes - (job.retry_requests or 0)
    return delays[exceptions - 1] if 0 < exceptions <= len(delays) else None


def retry_in_s(
    result: RunResult, job: JobMessage, job_type: JobType, default_delays: Sequence[float]
) -> float | None:
    """Seconds until the job's next attempt, or None if this one was its last."""
    if result.retry_in_s is not None or not (result.outcome and result.outcome.error):
        return result.retry_in_s
    if job_type.failure_is_final:
        return None
    own = job_type.retry_delays
    return retry_delay(result.outcome.error.code, job, default_delays if own is None else own)


def interruption_delay(job: JobMessage, delays: Sequence[float]) -> float | None:
    """Seconds until the same attempt is made again after a broken transfer, or None if it is to count as failed."""
    waits, count = sorted({PAUSE_S, *(delay for delay in delays if delay > PAUSE_S)}), job.interruptions or 0
    return waits[min(count, len(waits) - 1)] if count < FREE_INTERRUPTIONS else None


def stop_may_explain(error: Error | None) -> bool:
    """Whether a failure on a stopping worker may be the doing of that stop, and so must not count.

    What stops a worker may also signal a job's programs, or end a proxy that the job uses. The job can
    report that in any way, even as a rejection. A limit that it passed, or a `Retry`, is its own doing.
    """
    return error is not None and error.code in ("crashed", "exception", "rejected")


class Action(Enum):
    RUN = auto()
    RESUME = auto()  # It has a checkpoint.
    RUN_ALONE = auto()
    WAIT = auto()  # The job is running elsewhere. Keep this copy, in case that worker dies.
    DROP = auto()  # The job was cancelled, or MySQL holds it, or this is a copy of an attempt that has ended.
    HOLD = auto()  # Its type has limits, and no dispatcher has let it through.
    GIVE_UP = auto()
    SET_ASIDE = auto()  # It is too big for the room that this worker has, so it waits for room in MySQL.
    REQUEUE = auto()  # It returns to the front of its queue, for another worker.


RUNNABLE = (Action.RUN, Action.RESUME, Action.RUN_ALONE)


def may_have_started(job: JobMessage, delivery: Delivery) -> bool:
    """Only a job's first message, at its first delivery, is sure to find no checkpoint."""
    was_delayed = "x-death" in delivery.headers
    return delivery.redelivered or was_delayed or (job.run, job.attempt, job.send_round) != (1, 1, 0)


def has_yet_to_start(job: JobMessage, row: JobState | None) -> bool:
    return row is None or (
        row.status in ("queued", "retrying") and (row.run, row.attempts + 1) == job.key[1:]
    )


def decide(job: JobMessage, row: JobState | None) -> Action:
    """A job with no row to go by runs, because computing it twice is better than losing it."""
    if row is None or row.run < job.run:
        return Action.RUN
    current = next_attempt(row.status, row.attempts)
    if row.status in FINISHED or (job.run, job.attempt) < (row.run, current):
        return Action.DROP
    if row.held and job.attempt == current:
        return Action.DROP
    if row.locked:
        return Action.WAIT
    starts = row.starts if job.attempt == current else 0
    if starts >= MAX_STARTS:
        return Action.GIVE_UP
    if starts >= STARTS_BEFORE_ALONE:
        return Action.RUN_ALONE
    return Action.RESUME if row.has_checkpoint else Action.RUN
