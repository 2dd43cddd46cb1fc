"""How job types share one worker's time. The type that has had the least while others waited goes next."""

import math
import time
from collections.abc import Collection, Iterable

from ackline_core.sizes import Size

_BRIEF_S = 2
# A type's next job may take a second to come through a dispatcher. That is worth only a little of a long job's time.
_GAP_S, _GAP_SHARE = 1, 0.05
# However long a type has held the worker, it waits at most about this long for the others to catch up.
_LONGEST_S = 60


class TypeShares:
    def __init__(self, whole: Size) -> None:
        self._whole = whole
        # A type has had this many more slot-seconds than its poorest rival.
        self._debts: dict[str, float] = {}
        self._durations: dict[str, float] = {}
        self._charged_at = time.monotonic()
        self._last_long = "", -math.inf  # A long job of this type ended at this time.

    def note_run(self, job_type: str, seconds: float) -> None:
        self._durations[job_type] = (self._durations.get(job_type, seconds) + seconds) / 2
        if seconds >= _BRIEF_S:
            self._last_long = job_type, time.monotonic()

    def gap_s(self, others: Collection[str]) -> float:
        """How long these types may be kept waiting. One whose long job has just ended is about to want room too."""
        last, ended_at = self._last_long
        names = [*others, last] if time.monotonic() - ended_at < _BRIEF_S else others
        longest_s = max([self._durations.get(name, _LONGEST_S) for name in names]) if names else 0
        return min(_GAP_S, longest_s * _GAP_SHARE) if longest_s >= _BRIEF_S else 0

    def length_s(self, job_type: str, so_far_s: float) -> float:
        """Until one of a type's jobs has ended, they are taken to be long."""
        return max(self._durations.get(job_type, _LONGEST_S), so_far_s)

    def is_brief(self, job_type: str, so_far_s: float) -> bool:
        return self.length_s(job_type, so_far_s) < _BRIEF_S

    def debt(self, job_type: str, running: int) -> float:
        """Its running jobs count ahead of their time, or a type of long jobs would take every slot that is free."""
        ahead_s = min(self._durations.get(job_type, _BRIEF_S), _LONGEST_S)
        return self._debts.get(job_type, 0) + running * ahead_s

    def charge(self, running: Iterable[tuple[str, Size]], rivals: Collection[str]) -> None:
        """Charge for the time since the last call, in which these jobs ran and those types wanted room."""
        now, whole, debts = time.monotonic(), self._whole, self._debts
        for job_type, size in running:
            # A job that takes half of the memory counts as half of the slots.
            slots = max(size.slots, whole.slots * size.memory_mib / max(1, whole.memory_mib))
            debts[job_type] = debts.get(job_type, 0) + slots * (now - self._charged_at)
        least = min((debts.get(name, 0) for name in rivals), default=float("inf"))
        most = _LONGEST_S * whole.slots
        self._debts = {name: min(debt - least, most) for name, debt in debts.items() if debt > least}
        self._charged_at = now

    def forget(self) -> None:
        """No types have competed since the last call."""
        self._debts.clear()
        self._charged_at = time.monotonic()
