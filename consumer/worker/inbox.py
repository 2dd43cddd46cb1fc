"""A worker's part in placing: it offers its room, makes room for the job that it is chosen for, and receives it.

consumer/recorder/placing.py is the other part.
"""

import asyncio
from collections.abc import Callable, Mapping, Sequence
from contextlib import suppress
from functools import partial
from typing import Any

from ackline_core import sizes
from ackline_core.amqp.connection import Connection, Delivery
from ackline_core.amqp.topology import Topology
from ackline_core.errors import Unavailable
from ackline_core.events import Offer
from ackline_core.record import now
from ackline_core.store import placements
from ackline_core.store.database import Database
from ackline_core.store.placements import Placement
from ackline_core.waiting import is_set_within

from ..daemon import NAME
from ..registry import JobType
from .allowance import rank
from .slots import Claim, Kind, Reservation, Slots

_POLL_S = 0.5
_OFFER_S = 0.1


class Inbox:
    def __init__(self, db: Database, topology: Topology, slots: Slots, types: Mapping[str, JobType]) -> None:
        self.queue = topology.new_inbox()
        self._db, self._topology, self._slots, self._types = db, topology, slots, types
        self._places: dict[str, Reservation] = {}
        self._arrived: set[str] = set()
        self._is_wanted = asyncio.Event()  # Some job waits for room.
        self._look_now = asyncio.Event()
        self._listening_on: Connection | None = None

    async def run(self) -> None:
        """Keep a place for each job that a dispatcher has placed here, until cancelled."""
        while True:
            self._look_now.clear()
            arrived_before = set(self._arrived)
            is_wanted, placed = False, list[Placement]()
            with suppress(Unavailable):  # Without MySQL no job can be sent here, so no room is kept for one.
                is_wanted, placed = await asyncio.to_thread(
                    self._db.call, partial(placements.of_worker, name=NAME)
                )
            self._arrived -= arrived_before - {one.job.id for one in placed if one.sent_at}
            self._keep_places(placed)
            (self._is_wanted.set if is_wanted or placed else self._is_wanted.clear)()
            await is_set_within(self._look_now, _POLL_S)

    async def listen(self, connection: Connection, on_delivery: Callable[[Delivery], None]) -> None:
        """Most workers never need an inbox, so its queue is made only once some job waits for room."""
        await self._is_wanted.wait()
        await self._topology.declare_inbox(connection, self.queue)
        await connection.consume(self.queue, 2 * self._slots.whole.slots, on_delivery)
        self._listening_on = connection

    def look_soon(self) -> None:
        """This worker has just set a job aside, so a dispatcher is about to want its offer."""
        asyncio.get_running_loop().call_later(0.05, self._look_now.set)

    def take(self, job_id: str, delivery: Delivery) -> Reservation | None:
        """A job has arrived. Return the place that was kept for it, if there is one."""
        if delivery.queue == self.queue:
            self._arrived.add(job_id)
        return self._places.pop(job_id, None)

    async def until_offer_may_change(self, connection: Connection) -> None:
        """Wait a moment while jobs wait for room. Otherwise wait until some do, but at most a second."""
        if self._is_wanted.is_set():
            await asyncio.wait([connection.closed], timeout=_OFFER_S)
        else:
            wanted: asyncio.Future[Any] = asyncio.ensure_future(self._is_wanted.wait())
            await asyncio.wait([connection.closed, wanted], timeout=1, return_when=asyncio.FIRST_COMPLETED)
            wanted.cancel()

    def offer(self, halted: Sequence[str]) -> Offer | None:
        if not (self._is_wanted.is_set() and self._listening_on and self._listening_on.is_open):
            return None
        return Offer(
            inbox=self.queue,
            spare=self._slots.spare(),
            # Powers of two keep the offer the same from one moment to the next.
            lasting=sorted(
                (2 ** int(seconds).bit_length(), claim.size) for claim, seconds in self._slots.lasting()
            ),
            claims={id: place.is_granted for id, place in self._places.items()},
            arrived=sorted(self._arrived),
            halted=list(halted),
        )

    def _keep_places(self, placed: Sequence[Placement]) -> None:
        for id in self._places.keys() - {one.job.id for one in placed}:
            self._slots.release(self._places.pop(id))
        for job in (one.job for one in placed if not one.sent_at):
            if job.id not in self._places and job.id not in self._arrived and job.type in self._types:
                size, priority = (
                    sizes.on_worker(job.room, self._slots.whole),
                    rank(job.priority, self._types[job.type]),
                )
                # It joins the back of the line, or held jobs would always pass those in the queues.
                claim = Claim(size, now().timestamp(), job.type, priority)
                self._places[job.id] = self._slots.reserve(claim, Kind.PLACE)
