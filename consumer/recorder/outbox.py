"""Sends what is due in the outbox: jobs that their publisher could not send, released jobs, and cancels."""

import asyncio
from collections.abc import Callable, Sequence
from functools import partial

from ackline_core.amqp.connection import Connection
from ackline_core.amqp.reconnecting import ReconnectingConnection
from ackline_core.errors import Unavailable
from ackline_core.logs import log
from ackline_core.outage import Outage
from ackline_core.record import FINISHED
from ackline_core.store import lifecycle, outbox
from ackline_core.store.database import Database, Session
from ackline_core.store.failures import DataError
from ackline_core.store.rows import Row
from ackline_core.waiting import is_set_within

from ..daemon import Daemon
from . import publishing
from .transaction import Commit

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
        self._filled = asyncio.Event()
        self.on_ended: Callable[[Sequence[Row]], None] = lambda _: None

    def wake(self) -> None:
        self._filled.set()

    def on_commit(self, commit: Commit) -> None:
        if commit.filled_outbox:
            self.wake()

    def send(self, leased: Sequence[Row]) -> None:
        """Send jobs that a dispatcher has just released. Those that cannot go now are due when their lease ends."""

        async def publish(connection: Connection) -> None:
            confirmed = await publishing.queue(connection, self._broker.topology, leased)
            self._confirmed += confirmed

        if self._broker.current and not self._broker.current.blocked:
            self._daemon.spawn(publish(self._broker.current))

    async def run(self) -> None:
        topology = self._broker.topology
        while True:
            connection = await self._broker.connected()
            self._filled.clear()
            await self._mark_sent()
            try:
                due = await asyncio.to_thread(outbox.lease, self._db)
            except Unavailable:
                await self._mysql.retry_until_available(self._db.check_writable)
                await asyncio.sleep(_RESULTS_FIRST_S)
                continue
            if not any(due):
                await is_set_within(self._filled, _POLL_S)
                continue
            confirmed = await publishing.queue(connection, topology, due.to_queue)
            confirmed += await publishing.announce(connection, topology, due.to_announce)
            self._confirmed += confirmed
            self.on_ended(due.to_announce)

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
