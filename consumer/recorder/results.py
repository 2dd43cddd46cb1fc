"""The result consumer: it commits each batch of results to MySQL in one transaction, and only then acks it."""

import asyncio
import time
from collections import defaultdict
from collections.abc import Callable, Collection, Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass, field
from functools import partial

from ackline_core.amqp.connection import Delivery, Envelope
from ackline_core.amqp.topology import Topology
from ackline_core.errors import Unavailable
from ackline_core.events import AttemptEnded, Delayed, Event, Failed, Heartbeat, Lost, Outcome, Queued
from ackline_core.job_spec import NewJob
from ackline_core.logs import log
from ackline_core.messages import NO_DEAD_LETTER_CODES
from ackline_core.moves import Stage
from ackline_core.outage import Outage
from ackline_core.record import FINISHED, Error
from ackline_core.store import (
    catalog,
    dead_letters,
    deletion,
    erased,
    erasure,
    job_logs,
    lifecycle,
    outbox,
    rows,
    transitions,
)
from ackline_core.store.database import Database, Session
from ackline_core.store.dead_letters import DeadLetter
from ackline_core.store.failures import DataError
from ackline_core.store.rows import Row
from ackline_core.waiting import poll_pauses

from . import publishing
from .reading import Dropped, Message, Unreadable, as_unreadable, job_id_of, read
from .service import Moved

PREFETCH = 500
_BATCH_BYTES = 2**19
# Under load, results gather for this long for each one in the last batch, so that one commit serves many.
_GATHER_S, _MOST_GATHER_S = 0.004, 0.08
_BEHIND = 400  # With this many results in hand, a recorder waits for no more.
_LOCK_WAIT_S = 0.2  # Our own transactions are shorter. A row that stays locked is held by somebody else.

# This lets the jobs go on that waited for these, which have succeeded.
Release = Callable[[Session, Mapping[str, Row]], Moved]


@dataclass
class Commit:
    """What recording a batch did."""

    ended: list[AttemptEnded] = field(default_factory=list)  # These are the attempts whose ends it recorded.
    finished: dict[str, Row] = field(default_factory=dict)  # These are the outcomes to announce.
    postponed: list[Envelope] = field(default_factory=list)  # These have to be tried again later.
    filled_outbox: bool = False
    holds_jobs: bool = False  # A dispatcher may have new work.
    concerns_room: bool = False  # A job was set aside, or a worker has told of its room.
    moved: Moved = field(default_factory=Moved)  # These jobs had waited for one whose success it recorded.

    def add(self, other: "Commit") -> None:
        self.ended += other.ended
        self.finished |= other.finished
        self.postponed += other.postponed
        self.filled_outbox |= other.filled_outbox
        self.holds_jobs |= other.holds_jobs
        self.concerns_room |= other.concerns_room


class ResultConsumer:
    def __init__(
        self,
        db: Database,
        mysql: Outage,
        topology: Topology,
        release: Release,
        listeners: Sequence[Callable[[Commit], None]],
    ) -> None:
        self.committing = asyncio.Lock()
        self._db = db
        self._mysql = mysql
        self._topology = topology
        self._release = release
        self._listeners = listeners
        self._unacked: list[Delivery] = []
        self._arrived = asyncio.Event()

    async def commit_then_ack(self, batch: list[Delivery]) -> int:
        """Return how many messages that was."""
        connection, messages = batch[0].connection, [one for delivery in batch for one in delivery.unpacked()]
        # Ack last: while MySQL cannot be written, the results stay safe in the broker.
        commit = await self._mysql.retry_until_available(
            record, self._db, self._topology, messages, self._release
        )
        for listener in self._listeners:
            listener(commit)
        finished = list(commit.finished.values())
        told = await publishing.announce(connection, self._topology, finished)
        if len(told) == len(finished) and await publishing.postpone(
            connection, self._topology, commit.postponed
        ):
            for delivery in batch:
                delivery.ack()
        else:
            connection.close("a publish was not confirmed")
        return len(messages)

    def on_delivery(self, delivery: Delivery) -> None:
        self._unacked.append(delivery)
        self._arrived.set()

    async def run_once(self) -> int:
        """Record whatever has come in since the last batch, so that an idle recorder adds no delay."""
        if batch := self._take_batch():
            async with self.committing:
                return await self.commit_then_ack(batch)
        return 0

    async def run(self) -> None:
        while True:
            await self._arrived.wait()
            self._arrived.clear()
            load = await self.run_once() + len(self._unacked)
            if 2 < load < _BEHIND:
                await asyncio.sleep(0.001)  # Let the ack go out.
                # Block the event loop on purpose, so that results arrive as one batch.
                time.sleep(min(load * _GATHER_S, _MOST_GATHER_S))
                await asyncio.sleep(0.001)  # Let the loop read them.

    def _take_batch(self) -> list[Delivery]:
        batch, self._unacked = [delivery for delivery in self._unacked if delivery.connection.is_open], []
        size = 0
        for count, delivery in enumerate(batch):
            if count and (size := size + len(delivery.body)) > _BATCH_BYTES:
                self._unacked = batch[count:]
                self._arrived.set()
                return batch[:count]
        return batch


def record(
    db: Database, topology: Topology, envelopes: Sequence[Envelope], release: Release | None = None
) -> Commit:
    """Raises Unavailable only if MySQL cannot be written at all. Recording a message again changes nothing."""
    try:
        messages = {envelope: read(envelope) for envelope in envelopes}
        for queues in {tuple(message.queues) for message in messages.values() if isinstance(message, Lost)}:
            _resend(db, topology, queues)
        return db.transaction(partial(write, messages, release=release))
    except Exception as error:
        db.check_writable()
        if release:  # Trouble with a job that waits must not cost another its result.
            log.warning("results are recorded again, with no job released", cause=type(error).__name__)
            return record(db, topology, envelopes)
        if len(envelopes) == 1:
            return _set_aside(db, envelopes[0], error)
    # MySQL works, so some message is at fault. Find it, and let the rest through.
    commit = record(db, topology, envelopes[: len(envelopes) // 2])
    commit.add(record(db, topology, envelopes[len(envelopes) // 2 :]))
    return commit


def _set_aside(db: Database, envelope: Envelope, error: Exception) -> Commit:
    """File a message that can never be recorded, with as much as MySQL takes. Postpone any other."""
    if not isinstance(error, Unavailable):
        cause = str(error) if isinstance(error, DataError) else f"recording it raised {type(error).__name__}"
        whole = as_unreadable(envelope, cause)
        bare = whole.letter.model_copy(update={"body": None})
        for message in (whole, Unreadable(bare, whole.job_id), Unreadable(whole.letter, None)):
            with suppress(Exception):
                return db.transaction(partial(write, {envelope: message}))
    cause = str(error) if isinstance(error, Unavailable) else type(error).__name__
    log.warning("a message cannot be recorded now, and is tried again later", cause=cause)
    return Commit(postponed=[envelope])


def _resend(db: Database, topology: Topology, queues: Sequence[str]) -> None:
    """A job queue held jobs of one type. A delay queue or the result queue may have held any."""
    lost = set(queues) & set(db.call(catalog.queues))  # A queue that we never knew is new, not lost.
    if lost:
        types = [job_type for queue in lost if (job_type := topology.type_of(queue))]
        count = db.call(lambda session: outbox.resend(session, types if len(types) == len(lost) else None))
        log.warning("queues were lost; sending unfinished jobs again", queues=sorted(lost), jobs=count)


def write(messages: Mapping[Envelope, Message], session: Session, release: Release | None = None) -> Commit:
    ids = set(filter(None, map(job_id_of, messages.values())))
    jobs, busy = _lock_rows(session, ids)
    if unknown := ids - jobs.keys() - busy:
        messages = _without_erased(session, messages, unknown)
    batch = _Batch(session, jobs)
    for envelope, message in messages.items():
        if busy and job_id_of(message) in busy:
            batch.commit.postponed.append(envelope)
        elif isinstance(message, Event):
            batch.apply(message)
        elif isinstance(message, Unreadable):
            batch.file(message)
        elif isinstance(message, Dropped):
            batch.send_again(message)
    batch.save()
    if release:
        succeeded = {id: row for id, row in batch.commit.finished.items() if row.status == "success"}
        batch.commit.moved = release(session, succeeded)
    for beat in messages.values():
        if isinstance(beat, Heartbeat):
            catalog.note_heartbeat(session, beat)
            batch.commit.concerns_room |= bool(beat.offer or beat.too_big)
    return batch.commit


def _without_erased(
    session: Session, messages: Mapping[Envelope, Message], unknown: set[str]
) -> dict[Envelope, Message]:
    """A job that has no row is another producer's, unless it has been erased. Then its news must leave no trace."""
    gone = erased.jobs_among(session, unknown)
    jobs = [one.job for one in messages.values() if isinstance(one, Event | Dropped)]
    gone |= erasure.refuse_overtaken(
        session, [job for job in jobs if job.id in unknown and job.id not in gone]
    )
    deletion.sweep_now(session, gone, watch=True)  # It has run, and so may have stored files.
    return {envelope: one for envelope, one in messages.items() if job_id_of(one) not in gone}


def _lock_rows(session: Session, ids: Collection[str]) -> tuple[dict[str, Row], set[str]]:
    """Return the rows that are now locked, and the ids of those that another transaction holds."""
    locked: dict[str, Row] = {}
    busy = set(ids)
    for pause in poll_pauses(_LOCK_WAIT_S):
        if pause:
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
        self._before = {id: vars(row).copy() for id, row in jobs.items()}
        self._changed: dict[str, Row] = {}
        self._to_send: list[str] = []
        # These are ids, by the seconds of their delay.
        self._delayed: dict[float, list[str]] = defaultdict(list)
        self._follow_ups: list[NewJob] = []
        self._unfinished = [row for row in jobs.values() if row.status not in FINISHED]

    def apply(self, event: Event) -> None:
        if event.job.id not in self._jobs:  # It is from another producer.
            if isinstance(event, Queued):
                self._insert([NewJob(message=event.job, run_at=event.run_at)], send_in_s=0)
            else:
                self._insert([NewJob(message=event.job)], send_in_s=None)
            self._jobs |= rows.select_ids(self._session, [event.job.id], rows.Lock.UPDATE)
            self._before[event.job.id] = vars(self._jobs[event.job.id]).copy()
        row = self._jobs[event.job.id]
        if event.logs:
            job_logs.keep(self._session, event)
        if isinstance(event, Delayed):
            self._delayed[event.back_in_s].append(row.id)
        if transitions.apply(row, event):
            self._changed[row.id] = row
            self.commit.holds_jobs |= row.waiting_for is not None
            self.commit.concerns_room |= row.stage is Stage.ROOM
            if isinstance(event, AttemptEnded):
                self._on_attempt(event, row)
        # Announce a repeat too, since the last recorder may have died between its commit and its announcement.
        if isinstance(event, AttemptEnded) and event.kind in FINISHED and row.status in FINISHED:
            self.commit.finished[row.id] = row

    def _on_attempt(self, event: AttemptEnded, row: Row) -> None:
        self.commit.ended.append(event)
        if event.kind == "success":
            self._follow_ups += event.outcome.follow_ups or ()
        if event.kind == "failed" and row.error and row.error.code not in NO_DEAD_LETTER_CODES:
            why = row.error.model_dump() | {"traceback": event.outcome.traceback}
            letter = DeadLetter(id=row.id, type=row.type, created_at=event.at, **why)
            dead_letters.file(self._session, letter, event.outcome.origin)

    def file(self, message: Unreadable) -> None:
        """File a dead letter, and fail the job that the message names, which would otherwise wait for ever."""
        letter, row = message.letter, self._jobs.get(message.job_id or "")
        if not row and letter.body and erasure.may_have_missed(self._session, letter.body):
            letter = letter.model_copy(update={"body": None})
        if row and row.status not in FINISHED:
            error = Error(code=letter.code, message=letter.message)
            transitions.apply(row, Failed(job=row.to_message(), outcome=Outcome(error=error)))
            self._changed[row.id] = row
        if row and row.status == "failed" and row.error and row.error.message == letter.message:
            letter = letter.model_copy(update={"id": row.id, "type": row.type})
            self.commit.finished[row.id] = row
        dead_letters.file(self._session, letter)
        log.warning("filed a message that cannot be read", dead_letter=letter.id)

    def send_again(self, message: Dropped) -> None:
        self.apply(Queued(job=message.job))
        if self._jobs[message.job.id].stage is Stage.IN_FLIGHT:
            self._to_send.append(message.job.id)
            log.warning(
                f"a broker policy's {message.policy} dropped a job, which is sent again. "
                "Exempt Ackline's queues from that policy; `rabbitmqctl list_policies` shows it",
                id=message.job.id,
            )

    def save(self) -> None:
        lifecycle.save(self._session, list(self._changed.values()), self._before)
        for seconds, ids in self._delayed.items():
            lifecycle.note_delay(self._session, ids, seconds)
        lifecycle.resend(self._session, self._to_send)
        gone = erasure.refuse_overtaken(self._session, [job.message for job in self._follow_ups])
        if follow_ups := [job for job in self._follow_ups if job.message.id not in gone]:
            self._insert(follow_ups, send_in_s=0)
        ended = [row for row in self._unfinished if row.status in FINISHED]
        self.commit.filled_outbox |= lifecycle.queue_webhooks(self._session, ended) or bool(self._to_send)

    def _insert(self, jobs: list[NewJob], send_in_s: float | None) -> None:
        held_by = lifecycle.insert(self._session, jobs, send_in_s)
        self.commit.holds_jobs |= any(held_by)
        self.commit.filled_outbox |= send_in_s is not None and not all(held_by)
