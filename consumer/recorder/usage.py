"""How long each owner's jobs of one type take, and how much of the workers' time the owner has had of late.

A recorder keeps this in memory, from the results that it sees. Losing it costs a few seconds of exact shares.
"""

import math
from collections.abc import Iterable
from dataclasses import dataclass

from ackline_core.events import Event

from .turns import Share

# Jobs are released this long before a slot is free for them. Longer rides out a slow recorder;
# shorter lets a newcomer start sooner.
LEAD_S = 0.5
_MEMORY_S = 10  # Time that an owner has had fades over about this long.
_PAST_WEIGHT = 8  # The time that an owner has had counts this much more than its jobs in flight.
_OVERHEAD_S = 0.003  # A worker spends about this on any job.
_MOST_OWNERS = 2000


@dataclass(slots=True)
class _Owner:
    duration_s: float | None = None
    used_s: float = 0
    used_at: float = 0
    served_at: float = -math.inf

    def recently_used_s(self, now: float) -> float:
        return self.used_s * math.exp((self.used_at - now) / _MEMORY_S)


class Usage:
    def __init__(self) -> None:
        self._owners: dict[str | None, _Owner] = {}

    def add(self, ended: Event, now: float) -> None:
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
