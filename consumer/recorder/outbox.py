"""Sends what is due in the outbox: jobs that their publisher could not send, released jobs, and cancels."""

import asyncio
from collections.abc import Callable, Sequence
from functools import partial

from ackline_core import moves
from ackline_core.amqp.connection import Connection, Nacked, Unroutable
from ackline_core.amqp.reconnecting import ReconnectingConnection
from ackline_core.errors import Unavailable
from ackline_core.logs import log
from ackline_core.outage import Outage
from ackline_core.record import FINISHED, WEBHOOK_TYPE, Error, now
from ackline_core.store import catalog, dead_letters, lifecycle, outbox
from ackline_core.store.database import Database, Session
from ackline_core.store.dead_letters import DeadLetter
from ackline_core.store.failures import DataError
from ackline_core.store.rows import Row
from ackline_core.waiting import is_set_within

from ..daemon import Daemon
from . import publishing
from .results import Commit
from .service import Moved

_POLL_S = 0.2
# After an outage, rows look unsent only because their senders could not mark them. Their results are
# waiting in the broker, so they get this long to be recorded first.
_RESULTS_FIRST_S = 2


class OutboxSender:
    def __init__(self, db: Database, mysql: Outage, broker: ReconnectingConnection, daemon: Daemon) -> None:
        self._daemon = daemon
        self._confirmed: list[Row] = []  # These have yet to be marked as sent.
        self._db = db
        self._mysql = mysql
        self._broker = broker
        self._queues: dict[str, Outage] = {}  # The queues of these types refuse their jobs.
        self._filled = asyncio.Event()
        self.on_ended: Callable[[Sequence[Row]], None] = lambda _: None

    def on_commit(self, commit: Commit) -> None:
        if commit.filled_outbox:
            self._filled.set()

    def on_moved(self, moved: Moved) -> None:
        """Send what has just been released. Jobs that cannot go now are due when their lease ends."""
        if moved.fills_outbox:
            self._filled.set()
        if moved.released and self._broker.current and not self._broker.current.blocked:
            self._daemon.spawn(self._queue(self._broker.current, moved))

    async def run(self) -> None:
        while True:
            connection = await self._broker.connected()
            self._filled.clear()
            try:
                if not await self.run_once(connection):
                    await is_set_within(self._filled, _POLL_S)
            except Unavailable:
                await self._mysql.retry_until_available(self._db.check_writable)
                await asyncio.sleep(_RESULTS_FIRST_S)

    async def run_once(self, connection: Connection) -> int:
        """Send a batch of what is due, and return its size."""
        await self._mark_sent()
        due = await asyncio.to_thread(outbox.lease, self._db)
        await self._queue(connection, Moved([row for row in due if row.status not in FINISHED]))
        # These ended without a worker, as by a cancel.
        ended = [row for row in due if row.status in FINISHED]
        confirmed = await publishing.announce(connection, self._broker.topology, ended)
        self._confirmed += confirmed
        self.on_ended(ended)
        return len(due)

    async def _queue(self, connection: Connection, moved: Moved) -> None:
        """A job that the broker refuses is due again when its lease ends, unless it can never be taken."""
        jobs, errors = moved.released, await publishing.queue(connection, self._broker.topology, moved)
        self._confirmed += [job for job, error in zip(jobs, errors, strict=True) if not error]
        refused = [
            (job, error)
            for job, error in zip(jobs, errors, strict=True)
            if isinstance(error, Unroutable | Nacked) and job.id not in moved.inboxes
        ]
        for job_type, error in {job.type: error for job, error in refused}.items():
            self._queues.setdefault(job_type, Outage(f"the queue of {job_type} jobs")).note(error)
        for job_type in self._queues.keys() & {job.type for job in jobs} - {job.type for job, _ in refused}:
            self._queues.pop(job_type).over()
        if queueless := [job for job, error in refused if isinstance(error, Unroutable)]:
            await self._mysql.retry_until_available(
                self._db.transaction, partial(_fail_removed_types, queueless)
            )

    async def _mark_sent(self) -> None:
        confirmed, self._confirmed = self._confirmed, []
        if confirmed:
            await self._mysql.retry_until_available(self._db.call, partial(_finish, confirmed))


def _finish(confirmed: Sequence[Row], session: Session) -> None:
    # Webhooks come first, so that a crash between the two steps repeats this and loses nothing.
    for row in confirmed:
        try:
            lifecycle.queue_webhooks(session, [row] if row.status in FINISHED else [])
        except DataError as error:
            log.error("a job's webhook cannot be stored, and is not sent", id=row.id, cause=str(error))
    outbox.mark_sent(session, [(row.id, row.send_round) for row in confirmed])


def _fail_removed_types(queueless: Sequence[Row], session: Session) -> None:
    """A missing queue is made again, unless `ackline types remove` has forgotten it. Its jobs become dead letters."""
    known = {*catalog.schemas(session), WEBHOOK_TYPE}
    for job in queueless:
        advice = "Start a worker that imports it, and replay the job."
        error = Error(code="unknown_type", message=f"there is no job type {job.type} any more. {advice}")
        if job.type not in known and lifecycle.fail(session, moves.REFUSE, job.id, error):
            dead_letters.file(
                session, DeadLetter(id=job.id, type=job.type, created_at=now(), **error.model_dump())
            )
