"""Tallies the attempts that were recorded, for the console's charts, and notes what each type's attempts use.

Both are written apart from the results, which they must not slow down. A recorder that is killed
therefore loses its last second of them.
"""

import asyncio
from collections import defaultdict
from collections.abc import Sequence
from contextlib import suppress
from datetime import UTC, datetime
from functools import partial
from itertools import islice

from ackline_core.errors import AcklineError
from ackline_core.events import AttemptEnded, Outcome
from ackline_core.record import LONGEST_WAIT_S, Usage, now
from ackline_core.store import activity, usage
from ackline_core.store.activity import Tally
from ackline_core.store.database import Database
from ackline_core.store.usage import Sample, Samples

from .results import Commit

_WRITE_EVERY_S = 1
# A type's row of usage takes about 2 KiB, so the types take turns when more than this many are busy.
_TYPES_PER_WRITE = 25


class ActivityCounter:
    def __init__(self, db: Database) -> None:
        self._db = db
        self._unwritten: dict[tuple[datetime, str], Tally] = defaultdict(Tally)
        self._samples: dict[str, Samples] = defaultdict(Samples)

    def on_commit(self, commit: Commit) -> None:
        groups: dict[tuple[int, str], list[AttemptEnded]] = defaultdict(list)
        for event in commit.ended:
            groups[int(event.at.timestamp()) // 60, event.job.type].append(event)
        for (minute, name), events in groups.items():
            self._unwritten[datetime.fromtimestamp(60 * minute, UTC), name] += _tally(events)
            if samples := [_sample(one.outcome, one.outcome.usage) for one in events if one.outcome.usage]:
                self._samples[name].note(samples, now().date())

    async def run(self) -> None:
        """When this is cancelled, it writes what is left before it ends."""
        try:
            while True:
                await asyncio.sleep(_WRITE_EVERY_S)
                await self.write()
        finally:
            await self._write_tallies()
            await self._write_usage(len(self._samples))

    async def write(self) -> None:
        """What MySQL does not take now is kept for the next time."""
        await self._write_tallies()
        await self._write_usage(_TYPES_PER_WRITE)

    async def _write_tallies(self) -> None:
        tallies, self._unwritten = self._unwritten, defaultdict(Tally)
        with suppress(AcklineError):
            if tallies:
                await asyncio.to_thread(self._db.transaction, partial(activity.add, tallies=tallies))
            return
        for key, tally in tallies.items():
            self._unwritten[key] += tally

    async def _write_usage(self, most_types: int) -> None:
        by_type = {name: self._samples.pop(name) for name in list(islice(self._samples, most_types))}
        with suppress(AcklineError):
            if by_type:
                await asyncio.to_thread(self._db.transaction, partial(usage.add, by_type=by_type))
            return
        for name, samples in by_type.items():
            self._samples[name] = samples.then(self._samples[name])


def _tally(events: Sequence[AttemptEnded]) -> Tally:
    kinds = [event.kind for event in events]
    waited_s = sum([_seconds(event.outcome.timings_ms.get("queued", 0)) for event in events])
    return Tally(len(kinds) - kinds.count("retrying"), kinds.count("failed"), len(kinds), waited_s)


def _sample(outcome: Outcome, used: Usage) -> Sample:
    time_s = _seconds(sum([ms for stage, ms in outcome.timings_ms.items() if stage != "queued"]))
    return Sample(round(used.peak_memory_mib, 1), round(used.cpu_s, 3), round(time_s, 3))


def _seconds(ms: float) -> float:
    return min(max(ms / 1000, 0), LONGEST_WAIT_S)
