"""Lets many requests wait for jobs and groups to end, while the number of queries to MySQL stays constant.

An event from RabbitMQ only says which job's row to read again. The answer always comes from MySQL,
so a late, repeated or lost event cannot make it wrong.
"""

import asyncio
import math
import resource
import time
from collections.abc import Callable, Collection, Iterator
from contextlib import suppress
from typing import TypeVar, cast

from starlette.types import Receive

from ackline.admin import Database, records
from ackline.publisher.client import Publisher
from ackline.publisher.waiter import LONGEST_ID, NotYet, Seen, Wait, Waiter, group_state, job_state
from ackline_core.amqp.connection import Connection, Delivery
from ackline_core.amqp.reconnecting import ReconnectingConnection
from ackline_core.amqp.topology import Topology
from ackline_core.errors import Unavailable
from ackline_core.record import Group, Record
from ackline_core.settings import Settings

from .problems import HttpProblem

T = TypeVar("T")

_MAX_WAITING = 15_000
_SPARE_FILES = 200  # These file descriptors are left for other requests and the server's own connections.
# Shorter rests between two looks answer sooner, and longer ones run fewer queries.
_JOBS_REST_S = 0.05
_GROUPS_REST_S = 0.2
_SWEEP_EVERY_S = 2


class LongPolls:
    def __init__(self, settings: Settings, db: Database, publisher: Publisher) -> None:
        self.count = 0
        self._settings = settings
        self._db = db
        self._publisher = publisher
        self._jobs = _waiter(self._look_at_jobs, _JOBS_REST_S)
        self._groups = _waiter(self._look_at_groups, _GROUPS_REST_S)
        self._stopping = False

    async def run(self) -> None:
        """Listen for the ends of jobs. Without this, a job's wait lasts until its time is up."""
        broker = ReconnectingConnection(self._settings, "web")
        try:
            await asyncio.gather(broker.run(self._subscribe), self._sweep())
        finally:
            await broker.close()

    async def job(self, id: str, seconds: float, receive: Receive) -> Record:
        """Return the job's record as soon as it ends, the time is up or the client disconnects."""
        return await self._hold(self._jobs, id, _pauses(seconds, math.inf), receive)

    async def group(self, name: str, seconds: float, receive: Receive) -> Group:
        """The same for a group's counts. No event says that a group has ended, so every look includes it."""
        return await self._hold(self._groups, name, _pauses(seconds, 0), receive)

    def release(self) -> None:
        """Answer every waiting request now, because the server is stopping."""
        self._stopping = True
        for waiter in (self._jobs, self._groups):
            for wait in waiter:
                wait.give_up()

    async def _hold(self, waiter: Waiter[T], key: str, pauses: Iterator[float], receive: Receive) -> T:
        most = min(_MAX_WAITING, resource.getrlimit(resource.RLIMIT_NOFILE)[0] - _SPARE_FILES)
        if self.count >= most:
            raise HttpProblem(
                429, f"{most:,} requests are waiting already. Ask without `wait`, or later.", "wait"
            )
        wait = Wait[T](key, pauses, needs_first_look=True)
        if self._stopping:
            wait.give_up()
        listening = asyncio.create_task(_give_up_on_disconnect(wait, receive))
        self.count += 1
        try:
            last = await waiter.serve(wait)
            return cast(T, last.value) if isinstance(last, NotYet) else last
        finally:
            self.count -= 1
            listening.cancel()

    def _look_at_jobs(self, ids: Collection[str]) -> Seen[Record]:
        found = records.find(self._db, [id for id in ids if len(id) <= LONGEST_ID])
        return {id: job_state(id, found.get(id)) for id in ids}

    def _look_at_groups(self, names: Collection[str]) -> Seen[Group]:
        return {name: group_state(self._publisher.group(name)) for name in names}

    async def _sweep(self) -> None:
        """Wake the requests whose job ended without an event. One query serves all waiting requests."""
        while True:
            await asyncio.sleep(_SWEEP_EVERY_S)
            if awaited := {id for id in self._jobs.waits if len(id) <= LONGEST_ID}:
                with suppress(Unavailable):
                    for id in awaited - await asyncio.to_thread(records.unfinished_among, self._db, awaited):
                        self._jobs.wake(id)

    async def _subscribe(self, broker: Connection) -> None:
        def on_event(delivery: Delivery) -> None:
            self._jobs.wake(str(delivery.properties.message_id))
            delivery.ack()

        topology = Topology(self._settings.namespace)
        channel, finished, queue = broker.channel, topology.finished, topology.new_web_queue()
        await broker.call(channel.exchange_declare, finished, "topic", durable=True)
        await broker.call(channel.queue_declare, queue, exclusive=True, arguments={"x-max-length": 10_000})
        await broker.call(channel.queue_bind, queue, finished, "#")
        await broker.consume(queue, 500, on_event)


def _waiter(look: Callable[[Collection[str]], Seen[T]], rest_s: float) -> Waiter[T]:
    return Waiter(lambda keys: asyncio.to_thread(look, keys), lambda _: rest_s)


def _pauses(seconds: float, longest: float) -> Iterator[float]:
    """The first look comes at once, and the last when the time is up."""
    deadline = time.monotonic() + seconds
    yield 0
    while (left := deadline - time.monotonic()) > 0:
        yield min(left, longest)


async def _give_up_on_disconnect(wait: Wait[T], receive: Receive) -> None:
    with suppress(HttpProblem):  # A request body over the size limit also ends the wait.
        while (await receive())["type"] != "http.disconnect":
            pass
    wait.give_up()
