"""The check behind /healthz. It needs no token, so any number of callers must cost MySQL little."""

import asyncio

from ackline.admin import Database, ReadOnly
from ackline_core.errors import Unavailable

_GATHER_S = 0.02  # Each check waits this long for more callers, which also limits the rate of checks.


class HealthCheck:
    def __init__(self, db: Database) -> None:
        self._db = db
        self._running: asyncio.Task[str | None] | None = None

    async def problem(self) -> str | None:
        """Say why jobs cannot be accepted, if they cannot. Callers that overlap share one check."""
        if self._running is None or self._running.done():
            self._running = asyncio.create_task(self._check())
        return await asyncio.shield(self._running)

    async def _check(self) -> str | None:
        await asyncio.sleep(_GATHER_S)
        try:
            await asyncio.to_thread(self._db.check_writable)
        except Unavailable as error:  # Its own message names the server, which strangers must not learn.
            return "MySQL is read-only." if isinstance(error, ReadOnly) else "MySQL is unavailable."
        return None
