"""Counts the jobs of the groups that requests wait for, with one query at a time however many wait."""

import asyncio

from ackline_core.errors import Unavailable
from ackline_core.record import Group
from ackline_core.store import counts
from ackline_core.store.database import Database

_READ_EVERY_S = 0.2  # A shorter interval answers sooner, and a longer one runs fewer queries.


class GroupCounts:
    def __init__(self, db: Database) -> None:
        self._db = db
        self._to_read: dict[str, asyncio.Task[Group | Unavailable]] = {}
        self._querying = asyncio.Lock()

    async def read(self, name: str) -> Group:
        """Return the group's next count, which every request that asks before it begins will share."""
        if name not in self._to_read:
            self._to_read[name] = asyncio.create_task(self._count_soon(name))
        found = await asyncio.shield(self._to_read[name])
        if isinstance(found, Unavailable):
            raise Unavailable(str(found))
        return found

    async def _count_soon(self, name: str) -> Group | Unavailable:
        await asyncio.sleep(_READ_EVERY_S)
        async with self._querying:
            del self._to_read[name]
            try:
                return await asyncio.to_thread(self._db.call, lambda session: counts.of_group(session, name))
            except Unavailable as error:
                return error
