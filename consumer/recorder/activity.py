"""Tallies the attempts that were recorded, for the console's charts.

The tallies are written apart from the results, which they must not slow down. A recorder that stops
therefore loses its last second of them.
"""

import asyncio
from collections import defaultdict
from contextlib import suppress
from datetime import datetime
from functools import partial

from ackline_core.errors import AcklineError
from ackline_core.record import LONGEST_WAIT_S
from ackline_core.store import activity
from ackline_core.store.activity import Tally
from ackline_core.store.database import Database

from .results import Commit

_WRITE_EVERY_S = 1


class ActivityCounter:
    def __init__(self, db: Database) -> None:
        self._db = db
        self._unwritten: dict[tuple[datetime, str], Tally] = defaultdict(Tally)

    def on_commit(self, commit: Commit) -> None:
        for event in commit.ended:
            waited_s = min(max(event.outcome.timings_ms.get("queued", 0) / 1000, 0), LONGEST_WAIT_S)
            tally = Tally(int(event.kind != "retrying"), int(event.kind == "failed"), 1, waited_s)
            self._unwritten[event.at.replace(second=0, microsecond=0), event.job.type] += tally

    async def run(self) -> None:
        while True:
            await asyncio.sleep(_WRITE_EVERY_S)
            await self._write()

    async def _write(self) -> None:
        """What MySQL does not take now is kept for the next time."""
        tallies, self._unwritten = self._unwritten, defaultdict(Tally)
        with suppress(AcklineError):
            if tallies:
                await asyncio.to_thread(self._db.transaction, partial(activity.add, tallies=tallies))
            return
        for key, tally in tallies.items():
            self._unwritten[key] += tally
