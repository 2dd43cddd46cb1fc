"""What all executions on one worker share."""

import asyncio
from dataclasses import dataclass, field, replace
from pathlib import Path

from ackline_core import sizes, tracing
from ackline_core.amqp.reconnecting import ReconnectingConnection
from ackline_core.errors import AcklineError, Unavailable
from ackline_core.messages import JobMessage
from ackline_core.outage import Outage
from ackline_core.record import Room
from ackline_core.settings import Settings
from ackline_core.storage import Storage
from ackline_core.store import catalog
from ackline_core.store.database import Database

from ..daemon import Daemon
from .bundles import Bundler
from .decisions import Action
from .inbox import Inbox
from .locks import JobLocks
from .pool import Pool
from .sizing import Sizing
from .slots import Slots
from .status import StatusReader
from .webhooks import WebhookSender


class S3Monitor:
    def __init__(self, storage: Storage, daemon: Daemon) -> None:
        self._storage = storage
        self._daemon = daemon
        self._is_back: asyncio.Future[None] | None = None

    async def outage(self) -> asyncio.Future[None] | None:
        """Return None if our own bucket answers, or else a future that is done when it does."""
        try:
            await asyncio.to_thread(self._storage.probe)
        except AcklineError as error:
            if self._is_back is None or self._is_back.done():
                outage = Outage("S3")
                outage.note(error)
                self._is_back = self._daemon.spawn(outage.retry_until_available(self._storage.probe))
            return self._is_back
        return None


@dataclass
class Context:
    settings: Settings
    daemon: Daemon
    broker: ReconnectingConnection
    results: Bundler
    slots: Slots
    sizing: Sizing
    inbox: Inbox
    pool: Pool | WebhookSender
    status: StatusReader
    locks: JobLocks
    s3: S3Monitor
    db: Database
    scratch: Path
    # MySQL may refuse the query for a job's inputs while it answers the others, so this is logged by itself.
    inputs_outage: Outage = field(default_factory=lambda: Outage("MySQL, for jobs' inputs,"))
    resuming_types: set[str] = field(default_factory=set)  # Jobs of these types are known to use checkpoints.
    requeued_at: dict[str, float] = field(default_factory=dict)  # By job id, on the monotonic clock.
    without_room: Action = Action.REQUEUE  # This becomes of a job while there is room for none.
    is_traced: bool = field(default_factory=tracing.is_on)  # A job's module may have set OpenTelemetry up.

    def for_webhook(self, job: JobMessage, sender: WebhookSender) -> "Context":
        """A webhook takes a slot of its receiver's, and lets other receivers' webhooks pass if there is none."""
        return replace(self, slots=sender.slots_for(job), pool=sender, without_room=Action.WAIT)

    async def may_fit_elsewhere(self, job_type: str, room: Room) -> bool:
        """Whether a live worker with a larger budget could take the job. While MySQL is away, one might."""
        try:
            workers = await asyncio.to_thread(self.db.call, catalog.workers)
        except Unavailable:
            return True
        return any(
            job_type in one.types and sizes.least(room).fits_in(one.whole)
            for one in workers
            if one.memory_mib > self.slots.whole.memory_mib
        )
