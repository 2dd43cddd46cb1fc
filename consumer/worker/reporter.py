"""What one execution tells the world: its events, its messages for a later try, and its line in the log."""

import os
from typing import Any

from ackline_core.amqp.reconnecting import ReconnectingConnection
from ackline_core.events import Event
from ackline_core.logs import log
from ackline_core.messages import JobMessage

from ..daemon import NAME


class Reporter:
    """Each publish returns once the broker has confirmed it."""

    def __init__(self, broker: ReconnectingConnection, job: JobMessage) -> None:
        self.execution = os.urandom(8).hex()
        self.unsent_logs: str | None = None  # The next event takes them along.
        self.job = job
        self._broker = broker

    async def publish_event(self, kind: type[Event], **news: Any) -> None:
        logs, self.unsent_logs = self.unsent_logs, None
        event = kind(job=self.job, worker=NAME, execution=self.execution, logs=logs or None, **news)
        await self._broker.publish(self._broker.topology.results, "", event.encode(), job_id=self.job.id)

    async def delay(self, job: JobMessage, seconds: float) -> None:
        topology = self._broker.topology
        await self._broker.publish(
            topology.delay(seconds), topology.params(job.type, job.priority), job.encode(), job_id=job.id
        )

    def log(self, status: str, **more: Any) -> None:
        log.info("job", id=self.job.id, type=self.job.type, attempt=self.job.attempt, status=status, **more)
