"""How much room a job gets at its start: what its limits say, or else about what its type's recent jobs used."""

import math
from collections import defaultdict, deque
from collections.abc import Iterable
from functools import lru_cache

from ackline_core import sizes
from ackline_core.limits import Limits
from ackline_core.record import Room
from ackline_core.sizes import Size

from ..registry import WEBHOOK, JobType

_FIRST_GUESS_MIB = 128  # A low guess costs little, since a job grows in place.
_RECENT = 40
_MARGIN = 1.1
LEAP = 1.5  # A job that had to wait or to move gets this many times what it used, so that it seldom has to again.


class Sizing:
    def __init__(self, whole: Size, types: Iterable[JobType]) -> None:
        self._whole = whole
        self._types = list(types)
        self._peaks: dict[str, deque[tuple[float, bool]]] = defaultdict(lambda: deque(maxlen=_RECENT))
        self._usual_mib: dict[str, int] = {}

    def note(self, job_type: str, *peaks_mib: float, was_stopped: bool = False) -> None:
        """A job that was stopped for lack of memory is taken to need what those did that got further."""
        recent = self._peaks[job_type]
        recent.extend((peak, was_stopped) for peak in peaks_mib)
        needs = [peak for peak, was_stopped in recent if not was_stopped]
        needs += [
            sizes.usual([peak for peak in needs if peak > stopped_at] or [stopped_at * LEAP])
            for stopped_at, was_stopped in recent
            if was_stopped
        ]
        if needs:
            self._usual_mib[job_type] = math.ceil(sizes.usual(needs) * _MARGIN)

    def room(self, job_type: JobType, limits: Limits, wanted_mib: int | None = None) -> Room:
        """`wanted_mib` is what an earlier start of this job has shown that it needs."""
        if job_type is WEBHOOK:
            return Room(memory_mib=0)
        guess_mib = 0 if limits.memory_mib else _FIRST_GUESS_MIB
        usual_mib = min(self._usual_mib.get(job_type.name, guess_mib), self._whole.memory_mib)
        return _room(
            limits.least_mib, min(max(wanted_mib or 0, usual_mib), limits.most_mib), limits.cpus, limits.gpus
        )

    def usual(self, job_type: JobType) -> Size:
        return sizes.on_worker(self.room(job_type, job_type.limits), self._whole)

    def smallest(self, *others: Size) -> Size:
        """With less room than this, the worker can start no job at all."""
        return Size(*map(min, zip(*map(self.usual, self._types), *others, strict=True)))


@lru_cache(256)
def _room(memory_mib: int, wanted_mib: int, cpus: int | None, gpus: int | None) -> Room:
    """Most jobs need what the one before did. Nothing changes a Room in place, so they can share it."""
    return Room(memory_mib=memory_mib, wanted_mib=wanted_mib, cpus=cpus or 1, gpus=gpus or 0)
