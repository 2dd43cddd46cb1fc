"""What all executions on one worker share."""

import asyncio
from dataclasses import dataclass, field, replace
from pathlib import Path

from ackline_core import tracing
from ackline_core.amqp.reconnecting import ReconnectingConnection
from ackline_core.errors import AcklineError
from ackline_core.messages import JobMessage, Key
from ackline_core.outage import Outage
from ackline_core.settings import Settings
from ackline_core.storage import Storage
from ackline_core.store.database import Database

from ..daemon import Daemon
from .decisions import RUNNABLE, Action
from .locks import JobLocks
from .pool import Pool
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
    slots: Slots
    pool: Pool | WebhookSender
    status: StatusReader
    locks: JobLocks
    s3: S3Monitor
    db: Database
    scratch: Path
    # MySQL may refuse the query for a job's inputs while it answers the others, so this is logged by itself.
    inputs_outage: Outage = field(default_factory=lambda: Outage("MySQL, for jobs' inputs,"))
    # These jobs wait to run alone. When one comes back, it reserves the whole worker before others start.
    suspects: set[Key] = field(default_factory=set)
    requeued_at: dict[str, float] = field(default_factory=dict)  # By job id, on the monotonic clock.
    # What becomes of a job that gets no room. None returns it to the front of its queue, for another worker.
    without_room: Action | None = None
    is_traced: bool = field(default_factory=tracing.is_on)  # A job's module may have set OpenTelemetry up.

    def for_webhook(self, job: JobMessage, sender: WebhookSender) -> "Context":
        """A webhook takes a slot of its receiver's, and lets other receivers' webhooks pass if there is none."""
        return replace(self, slots=sender.slots_for(job), pool=sender, without_room=Action.WAIT)

    async def still_waits(self, job: JobMessage) -> bool:
        """Whether a job that was requeued has yet to start somewhere."""
        waits = await self.status.check(job) in RUNNABLE
        if not waits:
            self.suspects.discard(job.key)
        return waits
