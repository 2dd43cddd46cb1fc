"""Lets many requests wait for jobs to end, while the number of queries to MySQL stays constant.

An event from RabbitMQ only says which job's row to read again. The answer always comes from MySQL,
so a late, repeated or lost event cannot make it wrong.
"""

import asyncio
from contextlib import suppress
from functools import partial
from itertools import islice

from ackline_core.amqp.connection import Connection, Delivery
from ackline_core.amqp.reconnecting import ReconnectingConnection
from ackline_core.amqp.topology import Topology
from ackline_core.errors import Unavailable, no_such_job
from ackline_core.record import FINISHED, Group, Record
from ackline_core.settings import Settings
from ackline_core.store import rows
from ackline_core.store.database import Database
from ackline_core.store.rows import Row

from .group_counts import GroupCounts

_BATCH = 1000
_LONGEST_ID = 64
_READ_EVERY_S = 0.05  # A shorter interval answers sooner, and a longer one runs fewer queries.
_SWEEP_EVERY_S = 2


class JobWaiter:
    def __init__(self, settings: Settings, db: Database) -> None:
        self.count = 0
        self._settings = settings
        self._db = db
        self._waiters: dict[str, set[asyncio.Event]] = {}
        self._to_read: dict[str, asyncio.Future[Row | Unavailable | None]] = {}
        self._reads_pending = asyncio.Event()
        self._groups = GroupCounts(db)
        self._stopping = False

    async def run(self) -> None:
        broker = ReconnectingConnection(self._settings, "web")
        try:
            await asyncio.gather(self._read_batches(), broker.run(self._subscribe), self._sweep())
        finally:
            await broker.close()

    async def until_ended(self, id: str, seconds: float, disconnected: asyncio.Future[None]) -> Record:
        """Return the job's record as soon as it ends, the time is up or the client disconnects."""
        clock, wake = asyncio.get_running_loop().time, asyncio.Event()
        deadline = clock() + seconds
        # Register before the first read, so that an event that arrives during it is not missed.
        self._waiters.setdefault(id, set()).add(wake)
        disconnected.add_done_callback(lambda _: wake.set())
        self.count += 1
        try:
            row = await self.read(id)
            while True:
                if row is None:
                    raise no_such_job(id)
                if row.status in FINISHED or clock() >= deadline or self._stopping or disconnected.done():
                    return row.to_record()
                with suppress(TimeoutError):
                    async with asyncio.timeout_at(deadline):
                        await wake.wait()
                if self._stopping or disconnected.done():
                    return row.to_record()
                wake.clear()
                with suppress(Unavailable):  # The sweep wakes this request again once MySQL is back.
                    row = await self.read(id)
        finally:
            self.count -= 1
            self._waiters[id].remove(wake)
            if not self._waiters[id]:
                del self._waiters[id]

    async def until_group_ended(self, name: str, seconds: float, disconnected: asyncio.Future[None]) -> Group:
        """Return the counts once the group has jobs and all have ended, or as `until_ended` would give up."""
        self.count += 1
        try:
            deadline, group = asyncio.get_running_loop().time() + seconds, await self._groups.read(name)
            with suppress(TimeoutError):
                async with asyncio.timeout_at(deadline):
                    while not (0 < group.total == group.finished or self._stopping or disconnected.done()):
                        with suppress(Unavailable):
                            group = await self._groups.read(name)
            return group
        finally:
            self.count -= 1

    async def read(self, id: str) -> Row | None:
        """Read a job's row as part of the next batched query."""
        if len(id) > _LONGEST_ID:  # No job has such an id, and a batch of them would be too large for MySQL.
            return None
        if id not in self._to_read:
            self._to_read[id] = asyncio.get_running_loop().create_future()
            self._reads_pending.set()
        found = await asyncio.shield(self._to_read[id])  # Other requests share this future.
        if isinstance(found, Unavailable):
            raise Unavailable(str(found))
        return found

    def release(self) -> None:
        """Answer every waiting request now, because the server is stopping."""
        self._stopping = True
        for id in self._waiters:
            self._wake(id)

    def _wake(self, id: str) -> None:
        for wake in self._waiters.get(id, ()):
            wake.set()

    async def _read_batches(self) -> None:
        while True:
            await self._reads_pending.wait()
            batch = {id: self._to_read.pop(id) for id in list(islice(self._to_read, _BATCH))}
            if not self._to_read:
                self._reads_pending.clear()
            found = await asyncio.to_thread(self._select, list(batch))
            for id, future in batch.items():
                future.set_result(found if isinstance(found, Unavailable) else found.get(id))
            await asyncio.sleep(_READ_EVERY_S)

    def _select(self, ids: list[str]) -> dict[str, Row] | Unavailable:
        try:
            return self._db.call(lambda session: rows.select_ids(session, ids))
        except Unavailable as error:
            return error

    async def _sweep(self) -> None:
        """Wake the requests whose job ended without an event. One query serves all waiting requests."""
        while True:
            await asyncio.sleep(_SWEEP_EVERY_S)
            if awaited := set(self._waiters):
                with suppress(Unavailable):
                    unfinished = await asyncio.to_thread(
                        self._db.call, partial(rows.unfinished_among, ids=awaited)
                    )
                    for id in awaited.difference(unfinished):
                        self._wake(id)

    async def _subscribe(self, broker: Connection) -> None:
        def on_event(delivery: Delivery) -> None:
            self._wake(str(delivery.properties.message_id))
            delivery.ack()

        topology = Topology(self._settings.namespace)
        channel, finished, queue = broker.channel, topology.finished, topology.new_web_queue()
        await broker.call(channel.exchange_declare, finished, "topic", durable=True)
        await broker.call(channel.queue_declare, queue, exclusive=True, arguments={"x-max-length": 10_000})
        await broker.call(channel.queue_bind, queue, finished, "#")
        await broker.consume(queue, 500, on_event)
