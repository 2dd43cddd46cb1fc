"""Which event may move a row, and to where. Events may come late, twice or out of order."""

from ackline_core.events import Event
from ackline_core.record import FINISHED, STAGES, Attempt
from ackline_core.store.rows import Row, next_attempt


def apply(row: Row, event: Event) -> bool:
    """Move the row on, and say whether it changed. Within a run, the first terminal event wins."""
    attempt, kind, outcome = event.job.attempt, event.kind, event.outcome
    if event.job.run != row.run or kind == "queued":
        return False
    unfinished = row.status not in FINISHED
    current = next_attempt(row.status, row.attempts)

    if kind == "started":
        # A worker stops a job that it finds held, so its start must not take the hold away.
        if not unfinished or attempt < current or (row.waiting_for and attempt == current):
            return False
        is_new = not event.continued and (event.execution != row.execution or row.status != "running")
        row.starts = (row.starts if attempt == current else 0) + is_new
        row.status, row.attempts, row.execution = "running", attempt, event.execution
        row.progress, row.waiting_for = event.progress, None
        row.started_at = row.started_at or event.started_at or event.at
        return True

    if kind == "released" and event.over_limit:
        # If the row has been sent again since, that newer message decides.
        if not unfinished or attempt < current or event.job.send_round < row.send_round or row.waiting_for:
            return False
        row.status, row.attempts, row.progress = "retrying" if attempt > 1 else "queued", attempt - 1, None
        row.waiting_for, row.held_round = "limit", row.send_round
        return True

    if kind == "released":
        if row.status != "running" or event.execution != row.execution:
            return False
        row.status = "retrying" if row.attempts > 1 else "queued"
        row.attempts, row.starts, row.progress = row.attempts - 1, max(0, row.starts - 1), None
        row.started_at = row.started_at if row.attempts else None
        return True

    if not unfinished or (kind == "retrying" and attempt < current):
        # Too late to move the row, but an earlier attempt's error is still worth keeping.
        known = any((past.run, past.attempt) == (row.run, attempt) for past in row.history)
        if kind != "retrying" or known or attempt > row.attempts:
            return False
        _remember(row, event)
        return True

    _remember(row, event)
    row.status, row.attempts, row.starts, row.progress = kind, max(attempt, row.attempts), 0, None
    row.waiting_for = row.held_round = None
    row.error = None if kind == "success" else outcome.error
    row.started_at = row.started_at or event.started_at
    row.timings_ms = dict.fromkeys(STAGES, 0.0) | outcome.timings_ms
    if kind != "retrying":
        row.summary, row.outputs, row.finished_at = outcome.summary, outcome.outputs, event.at
        row.basis = outcome.basis
    return True


def _remember(row: Row, event: Event) -> None:
    ended = Attempt(
        run=row.run,
        attempt=event.job.attempt,
        worker=event.worker,
        started_at=event.started_at,
        finished_at=event.at,
        error=None if event.kind == "success" else event.outcome.error,
    )
    row.history = sorted([*row.history, ended], key=lambda past: (past.run, past.attempt))
