"""Takes the messages that a backend sends to Celery, and turns each into an EEG job.

The recorder makes the job's row from a `queued` event, once however often it comes. The message is acked
only when that row can be read, so from its ack on the job is as safe as a submitted one.
"""

import asyncio
from contextlib import closing, suppress
from functools import partial

from ackline_core.amqp.connection import UNDECODABLE_HEADER, Connection, Delivery
from ackline_core.amqp.reconnecting import ReconnectingConnection
from ackline_core.errors import AcklineError, Unavailable
from ackline_core.events import Event
from ackline_core.logs import log
from ackline_core.outage import Outage
from ackline_core.settings import Settings
from ackline_core.store import rows
from ackline_core.store.database import Database
from ackline_core.waiting import poll_pauses

from ..daemon import Daemon
from .celery_messages import to_event
from .dead_queue import send_to_dead_queue

_PREFETCH = 50  # Forwarding takes no slot, so it need not follow --prefetch.
_RESEND_S = 10  # Events are sent again after this long, in case the result queue was lost with them.
_RETRY_S = 1  # A queue that is missing or cannot be read is tried again after this long.


def check(settings: Settings) -> None:
    queue = settings.celery_queue
    if queue.startswith((f"{settings.namespace}.", "amq.")) or len(queue.encode(errors="replace")) > 255:
        raise AcklineError(
            "--celery-queue is wrong: it must name the backend's queue, in at most 255 bytes, "
            f"and not one that starts with `{settings.namespace}.` or `amq.`."
        )


async def run(settings: Settings, broker: ReconnectingConnection, daemon: Daemon) -> None:
    """Forward the Celery queue's messages until cancelled. `broker` is used only to publish."""
    consumer = _CeleryConsumer(settings, broker, daemon)
    try:
        await consumer.run(consumer.serve)
    finally:
        await consumer.close()


class _CeleryConsumer(ReconnectingConnection):
    """Consumes on a connection of its own, because any trouble with a queue closes the whole connection."""

    def __init__(self, settings: Settings, broker: ReconnectingConnection, daemon: Daemon) -> None:
        super().__init__(settings, "Celery bridge")
        self._broker = broker
        self._daemon = daemon
        self._queue_outage = Outage("the Celery queue")
        self._queue_is_plain = False

    def on_outage(self, cause: object) -> None:
        self._queue_outage.note(cause)

    async def serve(self, connection: Connection) -> None:
        serving = self._daemon.spawn(self._consume(connection))
        try:
            await asyncio.shield(connection.closed)
        finally:
            serving.cancel()
        if self._queue_outage.ongoing:
            await asyncio.sleep(_RETRY_S)

    async def _wait_for_queue(self, connection: Connection, queue: str) -> None:
        """Leave a missing queue for Celery to declare, unless we have seen that it has no arguments.

        Celery is refused if the queue exists with other arguments than its own. But it declares only once
        on each connection, so what it sends to a queue that was deleted since then is dropped.
        """
        while not self._queue_is_plain and not await connection.exists(queue):
            self.on_outage(f"{queue} does not exist; Celery declares it with a connection's first task")
            await asyncio.sleep(_RETRY_S)
        self._queue_is_plain = await connection.declare_plain(queue)

    async def _consume(self, connection: Connection) -> None:
        queue, stopping = self._settings.celery_queue, self._daemon.stopping
        inbox: asyncio.Queue[Delivery] = asyncio.Queue()
        forwarding = self._daemon.spawn(_forward(inbox, self._broker, self._settings))
        try:
            await self._wait_for_queue(connection, queue)
            if not stopping.is_set():
                connection.deliver_undecodable()
                tag = await connection.consume(queue, _PREFETCH, inbox.put_nowait)
                self._queue_outage.over()
                log.info("taking Celery messages", queue=queue)
                # A worker that is stopping takes no new messages, but still forwards those that it has.
                await stopping.wait()
                await connection.call(connection.channel.basic_cancel, tag)
            await asyncio.shield(connection.closed)
        except Unavailable as error:
            connection.close(str(error))
        finally:
            forwarding.cancel()


async def _forward(
    inbox: asyncio.Queue[Delivery], broker: ReconnectingConnection, settings: Settings
) -> None:
    with closing(Database(settings, timeout_s=5)) as db:
        while True:
            events = {}
            for delivery in [await inbox.get(), *(inbox.get_nowait() for _ in range(inbox.qsize()))]:
                try:
                    events[delivery] = _read(delivery)
                except ValueError as error:
                    await send_to_dead_queue(broker, delivery, error, is_foreign=True)
            while events:
                await asyncio.gather(
                    *(
                        broker.publish(broker.topology.results, "", event.encode())
                        for event in events.values()
                    )
                )
                await _settle_recorded(db, broker, events)


def _read(delivery: Delivery) -> Event:
    headers = delivery.headers
    if UNDECODABLE_HEADER in headers:
        raise ValueError(f"its AMQP headers cannot be decoded ({headers[UNDECODABLE_HEADER]})")
    return to_event(delivery.body, headers)


async def _settle_recorded(
    db: Database, broker: ReconnectingConnection, events: dict[Delivery, Event]
) -> None:
    """Settle and remove each event as its job's row appears, until none is left or it is time to resend them."""
    for pause in poll_pauses(_RESEND_S):
        if not events:
            return
        await asyncio.sleep(0.01 + pause)
        with suppress(Unavailable):
            recorded = await asyncio.to_thread(
                db.call, partial(rows.select_ids, ids={event.job.id for event in events.values()})
            )
            for delivery in [delivery for delivery, event in events.items() if event.job.id in recorded]:
                asked = events.pop(delivery).job
                row = recorded[asked.id]
                if (row.type, row.params, row.owner) == (asked.type, asked.params, asked.owner):
                    delivery.ack()
                else:  # Its sender would take the other job's result for this request's.
                    cause = f"its jobuuid {asked.id} belongs to a job with another eeguuid or uid"
                    await send_to_dead_queue(broker, delivery, ValueError(cause), is_foreign=True)
