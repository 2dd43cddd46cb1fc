"""The audit: a job that is unfinished, but in no queue and on no worker, is sent again.

MySQL knows which jobs are unfinished, so a purged queue or a bug that drops a message loses nothing.
"""

import asyncio
from collections.abc import Callable
from functools import partial

from ackline_core.amqp.connection import Connection
from ackline_core.amqp.reconnecting import ReconnectingConnection
from ackline_core.amqp.topology import Topology
from ackline_core.errors import Unavailable
from ackline_core.logs import log
from ackline_core.store import audit, catalog
from ackline_core.store.audit import Missing, QueueState
from ackline_core.store.database import Database, clock

# A job must be missing at two looks this far apart. That leaves time for heartbeats and results on their way.
INTERVAL_S = 30


async def find_missing(db: Database, connection: Connection, topology: Topology) -> set[Missing]:
    """Take one look. It finds nothing while results wait to be recorded, since those would explain a job.

    Raises Unavailable if a queue cannot be counted, as while it has no leader.
    """
    at, workers = await asyncio.to_thread(db.call, lambda session: (clock(session), catalog.workers(session)))
    on_workers = {id for worker in workers for id in worker.jobs}
    sent = await asyncio.to_thread(db.call, partial(audit.count_sent, on_workers=on_workers))
    if not sent or await _ready(connection, topology.results):
        return set()
    missing: set[Missing] = set()
    for (job_type, is_high), count in sent.items():
        ready = await _ready(connection, topology.params(job_type, "high" if is_high else None))
        # A queue that is missing is left to the recorder's check of its queues, which declares it again.
        if ready is not None and ready < count:
            state = QueueState(job_type, is_high, at, ready)
            look = partial(audit.missing_from, prefix=db.table_prefix, queue=state, on_workers=on_workers)
            missing.update(await asyncio.to_thread(db.call, look))
    return missing


async def _ready(connection: Connection, queue: str) -> int | None:
    counts = await connection.inspect(queue)
    return counts[0] if counts else None


class Audit:
    def __init__(
        self, db: Database, broker: ReconnectingConnection, on_resent: Callable[[int], None]
    ) -> None:
        self._db = db
        self._broker = broker
        self._on_resent = on_resent
        self._suspects: set[Missing] = set()

    async def run(self) -> None:
        while True:
            await asyncio.sleep(INTERVAL_S)
            await self.run_once()

    async def run_once(self) -> None:
        earlier, self._suspects = self._suspects, set()  # A look that fails is no sighting.
        try:
            self._suspects = await self._look()
            await self._send_again(self._suspects & earlier)
        except Unavailable as error:
            log.warning("the audit cannot look for lost jobs", cause=str(error))

    async def _look(self) -> set[Missing]:
        if (await self._broker.connected()).blocked:  # An alarm holds up the workers' heartbeats and results.
            return set()
        async with self._broker.separate("audit") as connection:
            return await find_missing(self._db, connection, self._broker.topology)

    async def _send_again(self, lost: set[Missing]) -> None:
        for job_type in {job.type for job in lost}:
            jobs = sorted(job for job in lost if job.type == job_type)
            if count := await asyncio.to_thread(self._db.call, partial(audit.send_again, jobs=jobs)):
                self._on_resent(count)
                log.warning(
                    "the audit found jobs in no queue and on no worker, and sent them again",
                    type=job_type,
                    jobs=count,
                    ids=[job.id for job in jobs[:20]],
                )
