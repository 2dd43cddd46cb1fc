"""A worker's slots, memory and GPUs, and the order in which waiting jobs get them."""

import asyncio
import bisect
import heapq
import math
import time
from collections import Counter
from collections.abc import Callable, Iterable, Iterator, Sequence
from dataclasses import dataclass
from enum import Enum, auto
from operator import attrgetter
from typing import NamedTuple

from ackline_core.sizes import Size

from .shares import TypeShares

HIGH, NORMAL, LOW = range(3)
_SINCE = attrgetter("claim.since")


class Claim(NamedTuple):
    """The share of a worker that a job takes, and where that job stands in line."""

    size: Size
    since: float = 0
    type: str = ""
    priority: int = NORMAL

    @property
    def lane(self) -> tuple[int, str]:
        return self.priority, self.type


class Kind(Enum):
    JOB = auto()
    PLACE = auto()  # It keeps room for a job that has yet to arrive.
    WISH = auto()  # It is like a place, but takes only room that happens to be free, and holds up nobody.
    GAP = auto()  # It keeps a brief job's room for a moment, until the next job of its type arrives.


@dataclass(eq=False, slots=True)
class Reservation:
    """A place in the line for room. Once it is granted, it holds that room until it is released."""

    claim: Claim
    kind: Kind = Kind.JOB
    is_granted: bool = False
    granted_at: float = 0
    gpus: Sequence[str] = ()
    passed: "Reservation | None" = None  # It started beside this one, for which room was being made.
    at_stake_s: float = 0  # Its job would lose this much work by starting again.
    waiter: asyncio.Future[None] | None = None

    async def is_granted_within(self, seconds: float) -> bool:
        """Only one task may wait at a time. Most jobs wait here, so this uses a bare future and no Event."""
        if not self.is_granted:
            loop = asyncio.get_running_loop()
            self.waiter, timer = loop.create_future(), loop.call_later(seconds, self.wake)
            try:
                await self.waiter
            finally:
                timer.cancel()
        return self.is_granted

    def wake(self) -> None:
        if self.waiter and not self.waiter.done():
            self.waiter.set_result(None)


class Slots:
    def __init__(self, count: int, memory_mib: int, gpus: Sequence[str] = ()) -> None:
        self.whole = Size(count, memory_mib, len(gpus))
        self.shares = TypeShares(self.whole)
        self.on_growth: Callable[[], None] = lambda: None
        # At most one job is paused for lack of memory. It holds more than there is, so nothing starts meanwhile.
        self.paused: Reservation | None = None
        self._gpus = gpus
        # A prefetch may be thousands, so each priority and type has a lane, which is kept with its oldest first.
        self._lanes: dict[tuple[int, str], list[Reservation]] = {}
        self._granted: list[Reservation] = []
        self._by_type: dict[str, set[Reservation]] = {}  # This has them all, granted or not.
        self._gaps: dict[str, Reservation] = {}
        # Room is being made for this one, so it stays first in its priority.
        self._first: Reservation | None = None

    def reserve(self, claim: Claim, kind: Kind = Kind.JOB) -> Reservation:
        self._charge()
        if gap := self._gaps.pop(claim.type, None):
            self._remove(gap)
        self._join(reservation := Reservation(claim, kind))
        self._by_type.setdefault(claim.type, set()).add(reservation)
        if kind is Kind.GAP:
            self._gaps[claim.type] = reservation
        self._grant()
        return reservation

    def release(self, reservation: Reservation) -> None:
        if self._has(reservation):
            self._charge()
            self._remove(reservation)
            self._grant()

    def resize(self, reservation: Reservation, size: Size) -> None:
        """Wait in line for another size instead, giving up the room that was granted."""
        if size == reservation.claim.size:
            return
        if reservation in self._granted:
            self._granted.remove(reservation)
            self._join(reservation)
            reservation.is_granted = False
        reservation.claim = reservation.claim._replace(size=size)
        self._grant()

    def grow(self, reservation: Reservation, used_mib: int, wanted_mib: int) -> bool:
        """Give a running job what it uses, and as much of what it wants as is free. It goes ahead of the line."""
        room_mib = self._free().memory_mib + reservation.claim.size.memory_mib
        if used_mib > room_mib:
            return False
        _set_memory(reservation, min(wanted_mib, room_mib))
        self.on_growth()
        if reservation is self.paused:
            self.paused = None
            self._grant()
        return True

    def pause(self, reservation: Reservation, used_mib: int) -> bool:
        """Let a job that cannot grow wait for memory, unless one with more to lose does. The loser must leave."""
        if self.paused and self.paused.at_stake_s > reservation.at_stake_s:
            return False
        _set_memory(reservation, used_mib)
        self.paused = reservation
        self.on_growth()
        return True

    def spare(self, without: Reservation | None = None) -> Size:
        """The largest job that could start now, without delaying one for which room is being made."""
        first = next((one for one in self._line() if one is not without and one.kind is not Kind.WISH), None)
        room = room_beside(first, self._granted, self.whole) if first else self._free()
        return room if room.slots > 0 and not self.paused else Size()

    def used(self) -> Size:
        """What jobs have reserved. Room that is only kept for a job to come is left out."""
        sizes = [one.claim.size for one in self._granted if one.kind is Kind.JOB]
        return Size(*map(sum, zip(*sizes, strict=True)))

    def lasting(self) -> list[tuple[Claim, float]]:
        """The claims of the running jobs that are not about to end, and about how long each takes in all."""
        return [
            (one.claim, self.shares.length_s(one.claim.type, time.monotonic() - one.granted_at))
            for one in self._granted
            if one.kind is Kind.JOB and not self._is_brief(one)
        ]

    def shortest_in_line_s(self) -> float:
        """About how long the shortest job that waits here will take."""
        return min([self.shares.length_s(name, 0) for _, name in self._lanes], default=math.inf)

    def shortest_running_s(self) -> float:
        names = [one.claim.type for one in self._granted if one.kind is Kind.JOB]
        return min([self.shares.length_s(name, 0) for name in names], default=math.inf)

    def gap_s(self, reservation: Reservation) -> float:
        """How long a brief job's room is kept for its type's next job, so that no long one takes it meanwhile."""
        own = reservation.claim.type
        if not (gap_s := self.shares.gap_s(self._by_type.keys() - {own})):
            return 0
        return gap_s if self._is_brief(reservation) and all(name != own for _, name in self._lanes) else 0

    def _has(self, reservation: Reservation) -> bool:
        return reservation in self._by_type.get(reservation.claim.type, ())

    def _join(self, reservation: Reservation) -> None:
        lane = self._lanes.setdefault(reservation.claim.lane, [])
        bisect.insort(lane, reservation, key=_SINCE)

    def _leave_line(self, reservation: Reservation) -> None:
        lane = self._lanes[key := reservation.claim.lane]
        lane.remove(reservation)
        if not lane:
            del self._lanes[key]
        if reservation is self._first:
            self._first = None

    def _remove(self, reservation: Reservation) -> None:
        if not self._has(reservation):
            return
        others = self._by_type[name := reservation.claim.type]
        others.remove(reservation)
        if not others:
            del self._by_type[name]
        if reservation in self._granted:
            self._granted.remove(reservation)
        else:
            self._leave_line(reservation)
        if reservation is self.paused:
            self.paused = None

    def _is_brief(self, reservation: Reservation) -> bool:
        return self.shares.is_brief(reservation.claim.type, time.monotonic() - reservation.granted_at)

    def _free(self) -> Size:
        return self.whole.without(one.claim.size for one in self._granted)

    def _charge(self) -> None:
        """Book the time since the last change. It counts only while types compete."""
        if len(self._by_type) < 2:
            self.shares.forget()
            return
        rivals = [key for key, lane in self._lanes.items() if any(one.kind is not Kind.WISH for one in lane)]
        rivals += [one.claim.lane for one in self._granted if rivals and self._is_brief(one)]
        highest = min((priority for priority, _ in rivals), default=NORMAL)
        self.shares.charge(
            [(one.claim.type, one.claim.size) for one in self._granted],
            {name for priority, name in rivals if priority == highest},
        )

    def _line(self) -> Iterator[Reservation]:
        """Priority comes first. Within one, types share time, and each type's oldest job goes first."""
        first = self._first
        if len(self._lanes) == 1 and not first:
            return iter(*self._lanes.values())
        running = Counter(one.claim.type for one in self._granted)
        owed = {name: self.shares.debt(name, running[name]) for _, name in self._lanes}
        return heapq.merge(
            [first] if first else [],
            *((one for one in lane if one is not first) for lane in self._lanes.values()),
            key=lambda one: (one.claim.priority, one is not first, owed[one.claim.type], one.claim.since),
        )

    def _grant(self) -> None:
        while self._lanes and len(self._granted) < self.whole.slots and not self.paused:
            chosen, self._first = next_to_start(self._line(), self._granted, self.whole)
            if not chosen:
                break
            if wanted := chosen.claim.size.gpus:
                taken = {gpu for one in self._granted for gpu in one.gpus}
                chosen.gpus = [gpu for gpu in self._gpus if gpu not in taken][:wanted]
            self._leave_line(chosen)
            self._granted.append(chosen)
            chosen.is_granted, chosen.passed, chosen.granted_at = True, self._first, time.monotonic()
            chosen.wake()


def _set_memory(reservation: Reservation, memory_mib: int) -> None:
    claim = reservation.claim
    reservation.claim = claim._replace(size=claim.size._replace(memory_mib=memory_mib))


def next_to_start(
    line: Iterable[Reservation], running: Sequence[Reservation], whole: Size
) -> tuple[Reservation | None, Reservation | None]:
    """Return the job that may start now, and the one ahead of it for which room is being made, if there are such."""
    room, first = whole.without([one.claim.size for one in running]), None
    for one in line:
        if one.claim.size.fits_in(room):
            return one, first
        if first is None and one.kind is not Kind.WISH and one.claim.size.fits_in(whole):
            room, first = room_beside(one, running, whole), one
    return None, first


def room_beside(first: Reservation, running: Sequence[Reservation], whole: Size) -> Size:
    """A job may pass the first in line if that does not fit, but only into room that the first will not need."""
    free = whole.without(one.claim.size for one in running)
    unneeded = whole.without([first.claim.size, *(one.claim.size for one in running if one.passed is first)])
    return Size(*map(min, free, unneeded))
