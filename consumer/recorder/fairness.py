"""Whose held jobs are released next. This is decided from plain values, with no server."""

import heapq
import math
from collections import Counter
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass
from typing import NamedTuple, get_args

from ackline_core.events import AttemptEnded
from ackline_core.messages import TypeOptions
from ackline_core.record import Priority
from ackline_core.store.dispatch import Lane
from ackline_core.store.gates import takes_turns

# Jobs are released this long before a slot is free for them. Longer rides out a slow recorder;
# shorter lets a newcomer start sooner.
LEAD_S = 0.5
_MEMORY_S = 10  # Time that an owner has had fades over about this long.
_PAST_WEIGHT = 8  # The time that an owner has had counts this much more than its jobs in flight.
_OVERHEAD_S = 0.003  # A worker spends about this on any job.
_MOST_OWNERS = 2000


class Share(NamedTuple):
    """What is known of one owner. The first three are in slots."""

    # A short job fills only part of a slot until the next pass, so it takes several to keep one busy.
    cost: float = 1
    weight: float = 1  # One of its jobs in flight counts this much against its turn.
    past: float = 0  # The time that it has had of late counts this much against its turn.
    served_at: float = -math.inf


class Situation(NamedTuple):
    options: TypeOptions
    slots: int  # The live workers can run this many of the type's jobs at once.
    allowance: float  # The type's rate allows this many releases now.
    in_flight: Mapping[str | None, int]
    shares: Mapping[str | None, Share]


def choose(situation: Situation, lanes: Sequence[Lane]) -> list[str]:
    """Return the ids to release: by priority, and within one from the owner who has had the least."""
    flight = _Flight(situation)
    chosen: list[str] = []
    for priority in get_args(Priority):
        line = [(flight.rank(lane, 0), n, 0) for n, lane in enumerate(lanes) if lane.priority == priority]
        heapq.heapify(line)
        some_are_unread = False
        while line and len(chosen) < flight.most:
            _, n, position = heapq.heappop(line)
            if not flight.admits(lane := lanes[n]):
                continue
            chosen.append(lane.ids[position])
            flight.add(lane.owner)
            if position + 1 < len(lane.ids):
                heapq.heappush(line, (flight.rank(lane, position + 1), n, position + 1))
            else:
                some_are_unread |= lane.has_more
        if some_are_unread:  # They come before any job of a lower priority, so the next pass goes on.
            break
    return chosen


class _Flight:
    """The jobs in flight, with those that have been chosen so far."""

    def __init__(self, situation: Situation) -> None:
        self._options, self._slots, allowance, in_flight, self._shares = situation
        self._counts = Counter(in_flight)
        self._load = sum(self._shares[owner].cost * count for owner, count in in_flight.items())
        total = self._counts.total()
        self.most = min(allowance, (self._options.max_running or math.inf) - total)
        if self._options.rate:  # Jobs that piled up behind busy workers would later start in a burst.
            self.most = min(self.most, self._slots - total)

    def rank(self, lane: Lane, position: int) -> tuple[float, float, str]:
        if not self._options.fair:
            return 0, 0, lane.submitted[position]
        share = self._shares[lane.owner]
        return share.past + share.weight * self._counts[lane.owner], share.served_at, lane.submitted[position]

    def admits(self, lane: Lane) -> bool:
        options, count = self._options, self._counts[lane.owner]
        if lane.owner is not None and count >= (options.max_running_per_owner or math.inf):
            return False
        # Under a limit every job is held, so those with no owner take turns as if they had one.
        if not takes_turns(options, "" if options.limited else lane.owner, lane.priority):
            return True
        if lane.priority == "low":
            return self._load <= self._slots
        # Jobs with no owner never wait for an owner's turn, so an owner's jobs do not wait for theirs.
        bypassing = (
            self._counts[None] * self._shares[None].cost if self._counts[None] and not options.limited else 0
        )
        return count == 0 or self._load - bypassing <= self._slots

    def add(self, owner: str | None) -> None:
        self._counts[owner] += 1
        self._load += self._shares[owner].cost


@dataclass(slots=True)
class _Owner:
    duration_s: float | None = None
    used_s: float = 0
    used_at: float = 0
    served_at: float = -math.inf

    def recently_used_s(self, now: float) -> float:
        return self.used_s * math.exp((self.used_at - now) / _MEMORY_S)


class Usage:
    """How long each owner's jobs of one type take, and how much of the workers' time the owner has had of late.

    A recorder keeps this in memory, from the results that it sees. Losing it costs a few seconds of exact shares.
    """

    def __init__(self) -> None:
        self._owners: dict[str | None, _Owner] = {}

    def add(self, ended: AttemptEnded, now: float) -> None:
        spent_ms = sum(ms for stage, ms in ended.outcome.timings_ms.items() if stage != "queued")
        self.add_seconds(ended.job.owner, max(0, spent_ms) / 1000 + _OVERHEAD_S, now)

    def add_seconds(self, name: str | None, seconds: float, now: float) -> None:
        owner = self._touch(name)
        owner.duration_s = seconds if owner.duration_s is None else 0.8 * owner.duration_s + 0.2 * seconds
        owner.used_s, owner.used_at = (
            owner.recently_used_s(now) + seconds * (1 - _counted_ahead(seconds)),
            now,
        )

    def served(self, names: Iterable[str | None], now: float) -> None:
        for name in names:
            self._touch(name).served_at = now

    def share(self, name: str | None, now: float) -> Share:
        """Until one of an owner's jobs has ended, each is taken to fill a slot."""
        owner = self._owners.get(name) or _Owner()
        if (seconds := owner.duration_s) is None:
            return Share(served_at=owner.served_at)
        cost = seconds / (seconds + LEAD_S)
        return Share(
            cost=cost,
            weight=cost * (1 + _PAST_WEIGHT * _counted_ahead(seconds)),
            past=_PAST_WEIGHT * owner.recently_used_s(now) / _MEMORY_S,
            served_at=owner.served_at,
        )

    def _touch(self, name: str | None) -> _Owner:
        """Forget the owner that has been idle longest, if there are too many."""
        owner = self._owners[name] = self._owners.pop(name, _Owner())
        if len(self._owners) > _MOST_OWNERS:
            del self._owners[next(iter(self._owners))]
        return owner


def _counted_ahead(seconds: float) -> float:
    """A long job's time would have faded by its end, so this part of it counts while the job is in flight."""
    return seconds / (seconds + _MEMORY_S)
