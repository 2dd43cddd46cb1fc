"""The one transaction that records a batch of messages."""

import time
from collections.abc import Collection, Mapping
from dataclasses import dataclass, field

from ackline_core.amqp.connection import Delivery
from ackline_core.events import Event, Heartbeat, Outcome
from ackline_core.job_spec import NewJob
from ackline_core.logs import log
from ackline_core.messages import NO_DEAD_LETTER_CODES
from ackline_core.record import FINISHED, Error, now
from ackline_core.store import (
    audit,
    catalog,
    dead_letters,
    gates,
    job_logs,
    lifecycle,
    outbox,
    rows,
    transitions,
)
from ackline_core.store.database import Session
from ackline_core.store.dead_letters import DeadLetter
from ackline_core.store.rows import Row
from ackline_core.waiting import poll_pauses

from .reading import Dropped, Message, Unreadable, job_id_of

_LOCK_WAIT_S = 0.2  # Our own transactions are shorter. A row that stays locked is held by somebody else.


@dataclass
class Commit:
    """What recording a batch did."""

    ended: list[Event] = field(default_factory=list)  # These are the attempts whose ends it recorded.
    finished: dict[str, Row] = field(default_factory=dict)  # These are the outcomes to announce.
    postponed: list[Delivery] = field(default_factory=list)  # These have to be tried again later.
    filled_outbox: bool = False
    holds_jobs: bool = False  # A dispatcher may have new work.

    def add(self, other: "Commit") -> None:
        self.ended += other.ended
        self.finished |= other.finished
        self.postponed += other.postponed
        self.filled_outbox |= other.filled_outbox
        self.holds_jobs |= other.holds_jobs


def write(messages: Mapping[Delivery, Message], session: Session) -> Commit:
    jobs, busy = _lock_rows(session, set(filter(None, map(job_id_of, messages.values()))))
    batch = _Batch(session, jobs)
    for delivery, message in messages.items():
        if busy and job_id_of(message) in busy:
            batch.commit.postponed.append(delivery)
        elif isinstance(message, Event):
            batch.apply(message)
        elif isinstance(message, Unreadable):
            batch.file(message)
        elif isinstance(message, Dropped):
            batch.send_again(message)
    batch.save()
    for beat in messages.values():
        if isinstance(beat, Heartbeat):
            catalog.note_heartbeat(session, beat)
    return batch.commit


def _lock_rows(session: Session, ids: Collection[str]) -> tuple[dict[str, Row], set[str]]:
    """Return the rows that are now locked, and the ids of those that another transaction holds."""
    locked: dict[str, Row] = {}
    busy = set(ids)
    for pause in poll_pauses(_LOCK_WAIT_S):
        time.sleep(pause)
        locked |= rows.select_ids(session, busy, rows.Lock.UPDATE_SKIP_LOCKED)
        busy -= locked.keys()
        if not (busy := busy and rows.existing_ids(session, busy)):
            break
    return locked, busy


class _Batch:
    def __init__(self, session: Session, jobs: dict[str, Row]) -> None:
        self.commit = Commit()
        self._session = session
        self._jobs = jobs
        self._changed: dict[str, Row] = {}
        self._to_send: list[str] = []
        self._to_retry_in_s: dict[str, float] = {}
        self._back_in_s: dict[str, float] = {}
        self._follow_ups: list[NewJob] = []
        self._unfinished = [row for row in jobs.values() if row.status not in FINISHED]

    def apply(self, event: Event) -> None:
        if event.job.id not in self._jobs:  # It is from another producer. A `queued` one has yet to be sent.
            self._insert(
                [NewJob(message=event.job, run_at=event.run_at)],
                send_in_s=0 if event.kind == "queued" else None,
            )
            self._jobs |= rows.select_ids(self._session, [event.job.id], rows.Lock.UPDATE)
        row = self._jobs[event.job.id]
        if event.logs:
            job_logs.keep(self._session, event)
        if event.back_in_s is not None:
            self._back_in_s[row.id] = event.back_in_s
        if transitions.apply(row, event):
            self._changed[row.id] = row
            if event.kind not in ("started", "released"):
                self.commit.ended.append(event)
            self.commit.holds_jobs |= row.waiting_for is not None
            if event.kind == row.status == "retrying":
                self._plan_retry(event, row)
            if event.kind == "success":
                self._follow_ups += event.outcome.follow_ups or ()
            if event.kind == "failed" and row.error and row.error.code not in NO_DEAD_LETTER_CODES:
                letter = DeadLetter(id=row.id, type=row.type, created_at=event.at, **row.error.model_dump())
                dead_letters.file(
                    self._session, letter.model_copy(update={"traceback": event.outcome.traceback})
                )
        # Announce a repeat too, since the last recorder may have died between its commit and its announcement.
        if event.kind in FINISHED and row.status in FINISHED:
            self.commit.finished[row.id] = row

    def file(self, message: Unreadable) -> None:
        """File a dead letter, and fail the job that the message names, which would otherwise wait for ever."""
        letter, row = message.letter, self._jobs.get(message.job_id or "")
        if row and row.status not in FINISHED:
            error = Error(code=letter.code, message=letter.message)
            transitions.apply(row, Event(kind="failed", job=row.to_message(), outcome=Outcome(error=error)))
            self._changed[row.id] = row
        if row and row.status == "failed" and row.error and row.error.message == letter.message:
            letter = letter.model_copy(update={"id": row.id, "type": row.type})
            self.commit.finished[row.id] = row
        dead_letters.file(self._session, letter)
        log.warning("filed a message that cannot be read", dead_letter=letter.id)

    def send_again(self, message: Dropped) -> None:
        self.apply(Event(kind="queued", job=message.job))
        row = self._jobs[message.job.id]
        if row.status not in FINISHED and not row.waiting_for:
            self._to_send.append(message.job.id)
            log.warning(
                f"a broker policy's {message.policy} dropped a job, which is sent again. "
                "Exempt Ackline's queues from that policy; `rabbitmqctl list_policies` shows it",
                id=message.job.id,
            )

    def save(self) -> None:
        lifecycle.save(self._session, list(self._changed.values()))
        audit.note_returns(self._session, self._back_in_s)
        outbox.move(self._session, self._to_send, outbox.State.DUE)
        for job_id, seconds in self._to_retry_in_s.items():
            if self._jobs[job_id].status == "retrying":
                gates.hold_for(self._session, job_id, seconds)
        if self._follow_ups:
            stored_at = now()  # Their waits count from here, however long their parents went on computing.
            for job in self._follow_ups:
                job.message.queued_at = stored_at
            self._insert(self._follow_ups, send_in_s=0)
        ended = [row for row in self._unfinished if row.status in FINISHED]
        self.commit.filled_outbox |= lifecycle.queue_webhooks(self._session, ended) or bool(self._to_send)

    def _plan_retry(self, event: Event, row: Row) -> None:
        if event.retry_in_s is not None:
            self._to_retry_in_s[row.id] = event.retry_in_s
            self.commit.holds_jobs = True
        elif event.job.send_round < row.send_round and not row.waiting_for:
            # The queues were lost during this attempt, and the retry's message may have gone with them.
            self._to_send.append(row.id)

    def _insert(self, jobs: list[NewJob], send_in_s: float | None) -> None:
        held_by = lifecycle.insert(self._session, jobs, send_in_s)
        self.commit.holds_jobs |= any(held_by)
        self.commit.filled_outbox |= send_in_s is not None and not all(held_by)
