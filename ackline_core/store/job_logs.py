"""The end of what each job printed, in the last of its attempts that printed anything."""

from contextlib import suppress
from typing import NamedTuple

from ackline_core.events import Event
from ackline_core.messages import MAX_LOG_BYTES
from ackline_core.store.database import Session
from ackline_core.store.failures import DataError


class Logs(NamedTuple):
    run: int
    attempt: int
    text: str

    @property
    def is_cut(self) -> bool:
        """Whether it fills its space. A character that the cut has split is dropped, which is three bytes at most."""
        return len(self.text.encode()) >= MAX_LOG_BYTES - 3


def keep(session: Session, event: Event) -> None:
    """Keep an event's logs, unless later ones came first. The caller has locked the job's row."""
    job = event.job
    is_later = "SELECT 1 FROM ackline_job_logs WHERE job_id = %s AND (run, attempt, sent_at) > (%s, %s, %s)"
    key = (job.id, job.run, job.attempt, event.at)
    if not session.rows(is_later, *key):
        with suppress(DataError):  # Logs that are too large for this server must not cost a job its result.
            session.run(
                "INSERT INTO ackline_job_logs (job_id, run, attempt, sent_at, text) VALUES (%s, %s, %s, %s, %s) AS new"
                " ON DUPLICATE KEY UPDATE run = new.run, attempt = new.attempt, sent_at = new.sent_at, text = new.text",
                *key,
                event.logs,
            )


def latest(session: Session, job_id: str) -> Logs | None:
    query = "SELECT run, attempt, CAST(text AS BINARY) FROM ackline_job_logs WHERE job_id = %s"
    found = [Logs(run, attempt, bytes(text).decode()) for run, attempt, text in session.rows(query, job_id)]
    return found[0] if found else None
