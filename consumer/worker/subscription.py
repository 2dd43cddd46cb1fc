"""When a worker listens to a job queue. It never holds more than the prefetch, and gives back what cannot start."""

import asyncio
import time
from collections.abc import Awaitable, Callable
from enum import Enum, auto

from ackline_core.amqp.connection import Connection, Delivery
from ackline_core.messages import JobMessage
from ackline_core.sizes import Size
from ackline_core.waiting import is_set_within

from .slots import Claim, Kind, Reservation, Slots
from .status import until_next_watch_s

_WIDEN_AFTER_S = 5


class State(Enum):
    LISTENING = auto()
    CANCELLING = auto()  # The broker may still deliver, so a requeued job would come straight back.
    PAUSED = auto()


class Subscription:
    """One queue's consumer, on one connection."""

    def __init__(
        self,
        connection: Connection,
        queue: str,
        prefetch: int,
        slots: Slots,
        on_delivery: Callable[[Delivery], None],
        still_waits: Callable[[JobMessage], Awaitable[bool]],
    ) -> None:
        self._connection = connection
        self._queue = queue
        self._prefetch = prefetch
        self._slots = slots
        self._on_delivery = on_delivery
        self._still_waits = still_waits
        self._state = State.PAUSED
        self._state_changed = asyncio.Event()
        self._halts: set[asyncio.Future[None]] = set()
        self._to_requeue: list[Delivery] = []
        self._place: Reservation | None = None  # It stands in line for the jobs that were requeued.
        # This job of the usual size waits for room in MySQL. Until it starts, the others stay in the broker.
        self.set_aside: JobMessage | None = None

    @property
    def halted(self) -> bool:
        """True while it waits for more than room: S3 is down, its type is paused, or the worker is stopping."""
        return bool(self._halts) and not all(halt.done() for halt in self._halts)

    def halt(self, until: asyncio.Future[None]) -> None:
        self._halts.add(until)
        self._give_up_place()
        self._stop_listening()

    async def has_set_one_aside(self) -> bool:
        if (job := self.set_aside) and not await self._still_waits(job) and job is self.set_aside:
            self.set_aside = None
        return self.set_aside is not None

    def keep_place(self, claim: Claim, kind: Kind) -> None:
        """Do not listen again until there is this much room."""
        if self.halted or (self._place and self._place.claim.since < claim.since):
            return
        if self._place:
            self._place.kind = kind
            self._slots.resize(self._place, claim.size)
        self._place = self._place or self._slots.reserve(claim, kind)

    def requeue(self, delivery: Delivery) -> None:
        """Return a job to the broker, as soon as it cannot come straight back."""
        self._stop_listening()
        if self._state is State.PAUSED:
            delivery.requeue()
        else:
            self._to_requeue.append(delivery)

    async def run(self) -> None:
        """Listen, pause and listen again, until cancelled or until the connection is lost."""
        try:
            while True:
                window = await self._wait_for_room()
                self._state = State.LISTENING
                await self._listen(tag := await self._consume(window), window)
                self._state = State.CANCELLING
                await self._connection.call(self._connection.channel.basic_cancel, tag)
                self._state = State.PAUSED
                while self._to_requeue:
                    self._to_requeue.pop(0).requeue()
        finally:
            self._give_up_place()

    async def _wait_for_room(self) -> int:
        """Return how many jobs a new consumer may take."""
        while True:
            if self.halted:
                await asyncio.wait(self._halts)
            elif self._place and not await self._place.is_granted_within(until_next_watch_s()):
                await self._shrink_wish_if_unwanted()
            else:
                # Wait for the finished job's ack, which frees one prefetch slot.
                await asyncio.sleep(0.02 if self._place or self._unacked() else 0)
                # A cancelled consumer's messages stay ours, and a new one gets a full prefetch on top.
                if (window := self._prefetch - self._unacked()) > 0 and not self.halted:
                    self._halts.clear()
                    return window

    async def _shrink_wish_if_unwanted(self) -> None:
        """Once the job that was set aside has started, the next may take its place, so any free slot will do."""
        place = self._place
        if place and place.kind is Kind.WISH and not await self.has_set_one_aside():
            place.kind = Kind.PLACE
            self._slots.resize(place, Size(slots=1))

    async def _consume(self, window: int) -> str:
        """Hold the requeued job's place for a moment longer, until it has arrived and reserved its own."""
        place, self._place = self._place, None

        def deliver(delivery: Delivery) -> None:
            nonlocal place
            self._on_delivery(delivery)
            if place:
                self._slots.release(place)
                place = None

        if place:
            asyncio.get_running_loop().call_later(0.1, self._slots.release, place)
        return await self._connection.consume(self._queue, window, deliver)

    async def _listen(self, tag: str, window: int) -> None:
        """Return when told to stop, or when a new consumer would get a wider window than this one has."""
        since = time.monotonic()
        while self._state is State.LISTENING:
            self._state_changed.clear()
            if window == self._prefetch:
                await self._state_changed.wait()
            elif not await is_set_within(self._state_changed, 0.05):
                starves = window < self._slots.whole.slots or time.monotonic() - since > _WIDEN_AFTER_S
                if starves and self._prefetch - self._unacked(but=tag) > window:
                    return

    def _stop_listening(self) -> None:
        if self._state is State.LISTENING:
            self._state = State.CANCELLING
            self._state_changed.set()

    def _give_up_place(self) -> None:
        if self._place:
            self._slots.release(self._place)
            self._place = None

    def _unacked(self, but: str = "") -> int:
        unsettled = self._connection.unsettled.values()
        return sum(delivery.queue == self._queue and delivery.consumer != but for delivery in unsettled)
