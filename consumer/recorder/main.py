"""The recorder process: its services record results, release held jobs, send the outbox and look for lost ones."""

import asyncio
from contextlib import suppress

import uvloop

from ackline_core import notify
from ackline_core.amqp.connection import Connection
from ackline_core.amqp.reconnecting import ReconnectingConnection
from ackline_core.amqp.topology import Topology
from ackline_core.errors import Unavailable
from ackline_core.logs import log
from ackline_core.outage import Outage, retry_at_start
from ackline_core.settings import Settings
from ackline_core.storage import Storage
from ackline_core.store import catalog
from ackline_core.store.database import Database
from ackline_core.store.migrate import check_current

from ..daemon import NAME, Daemon
from .activity import ActivityCounter
from .audit import Audit
from .dispatcher import Dispatcher
from .metrics import Metrics
from .outbox import OutboxSender
from .rescoring import Rescoring
from .results import PREFETCH, ResultConsumer
from .retention import RetentionService
from .sweeper import Sweeper

_PATROL_S = 3
_LAST_WRITE_S = 5  # A stopping recorder waits this long for MySQL to take its last tallies.


def run(settings: Settings) -> None:
    async def main() -> None:
        recorder = Recorder(settings)
        await recorder.daemon.run(recorder.run())

    uvloop.run(main())


class Recorder:
    def __init__(self, settings: Settings) -> None:
        self.daemon = Daemon()
        self._db = Database(settings)
        self._mysql = Outage("MySQL")
        self._topology = Topology(settings.namespace)
        self._broker = ReconnectingConnection(settings, f"recorder {NAME}", self._topology.queues((), ()))
        self._metrics = Metrics(settings)
        self._outbox = OutboxSender(self._db, self._mysql, self._broker, self.daemon)
        self._dispatcher = Dispatcher(self._db, self._mysql, self._outbox)
        self._outbox.on_ended = self._dispatcher.on_ended
        self._audit = Audit(self._db, self._broker, on_resent=self._metrics.count_resent)
        self._sweeper = Sweeper(self._db, Storage(settings))
        self._retention = RetentionService(self._db, Storage(settings, timeout_s=5))
        self._activity = ActivityCounter(self._db)
        self._results = ResultConsumer(
            self._db,
            self._mysql,
            self._topology,
            self._dispatcher.dependencies.release_next_links,
            [
                self._metrics.count,
                self._outbox.on_commit,
                self._dispatcher.on_commit,
                self._activity.on_commit,
            ],
        )

    async def run(self) -> None:
        await retry_at_start(asyncio.to_thread, check_current, self._db)
        await self._broker.open()
        self._metrics.serve()
        # Its heartbeat lets publishers know at once that they may hold jobs for a turn.
        with suppress(Unavailable):
            await asyncio.to_thread(self._dispatcher.run_once)
        loops = [
            self._broker.run(self._serve),
            self._results.run(),
            self._outbox.run(),
            *(service.run() for service in self._dispatcher.services),
            self._audit.run(),
            self._sweeper.run(),
            self._retention.run(),
            Rescoring(self._db).run(),
        ]
        counting = self.daemon.spawn(self._activity.run())
        tasks = [counting, *map(self.daemon.spawn, loops)]
        notify.send("READY=1")
        log.info("recorder ready")
        await self.daemon.stopping.wait()
        notify.send("STOPPING=1")
        with suppress(TimeoutError):  # What is not acked by then is delivered again.
            await asyncio.wait_for(self._results.committing.acquire(), 2)
        for task in tasks:
            task.cancel()
        await self._broker.close()
        await asyncio.wait([counting], timeout=_LAST_WRITE_S)

    async def _serve(self, connection: Connection) -> None:
        """Consume, and patrol the queues, since one may vanish while no worker is there to notice."""
        for queue in (self._topology.results, self._topology.dead):
            await connection.consume(queue, PREFETCH, self._results.on_delivery)
        while connection.is_open:
            if not self._mysql.ongoing:
                with suppress(Unavailable):
                    known = await asyncio.to_thread(self._db.call, catalog.queues)
                    self._broker.queues = list(dict.fromkeys([*self._topology.queues((), ()), *known]))
            if await self._topology.missing(connection, self._broker.queues):
                await self._broker.repair()
            await asyncio.wait([connection.closed], timeout=_PATROL_S)
