"""What one execution tells the world: its events, its messages for a later try, and its line in the log."""

import asyncio
import itertools
import os
from collections.abc import Awaitable, Callable
from typing import Any

from ackline_core.amqp.reconnecting import ReconnectingConnection
from ackline_core.events import AttemptEnded, Event, Outcome
from ackline_core.logs import log
from ackline_core.messages import JobMessage
from ackline_core.record import STAGES, Progress

from ..daemon import NAME
from .bundles import Bundler
from .process import Child
from .webhooks import WebhookSender

_TIMINGS = {stage: f"{stage}_ms" for stage in STAGES}
_RELAY_S = 0.5
_RELAYS_PER_LOGS = 10  # A running job's logs are large, so they are passed on less often than its progress.


class Reporter:
    """Each publish returns once the broker has confirmed it."""

    def __init__(self, broker: ReconnectingConnection, results: Bundler, job: JobMessage) -> None:
        self.execution = os.urandom(8).hex()
        self.unsent_logs: str | None = None  # The next event takes them along.
        self.job = job
        self._broker, self._results = broker, results

    async def publish_event(self, kind: type[Event], **news: Any) -> None:
        if self.unsent_logs:
            news["logs"], self.unsent_logs = self.unsent_logs, None
        body = kind(job=self.job, worker=NAME, execution=self.execution, **news).encode()
        if issubclass(kind, AttemptEnded):
            await self._results.publish(body)
        else:
            await self._broker.publish(self._broker.topology.results, "", body, job_id=self.job.id)

    async def delay(self, job: JobMessage, seconds: float) -> None:
        topology = self._broker.topology
        await self._broker.publish(
            topology.delay(seconds), topology.params(job.type, job.priority), job.encode(), job_id=job.id
        )

    def log(self, status: str, **more: Any) -> None:
        log.info("job", id=self.job.id, type=self.job.type, attempt=self.job.attempt, status=status, **more)

    def log_outcome(self, kind: type[AttemptEnded], outcome: Outcome) -> None:
        code = {"code": outcome.error.code} if outcome.error else {}
        timings = {name: outcome.timings_ms.get(stage, 0.0) for stage, name in _TIMINGS.items()}
        self.log(kind.model_fields["kind"].default, **code, **timings)


async def relay_progress(
    child: Child | WebhookSender, reporter: Reporter, announce: Callable[[Progress | None], Awaitable[None]]
) -> None:
    """Announce a running job, and again whenever it is further on or has printed more, until cancelled."""
    await announce(told := child.board.progress())
    told_logs = None
    for count in itertools.count():
        await asyncio.sleep(_RELAY_S)
        if count % _RELAYS_PER_LOGS == 0 and (logs := child.logs() or told_logs) != told_logs:
            reporter.unsent_logs = told_logs = logs
        if (latest := child.board.progress() or told) != told or reporter.unsent_logs:
            await announce(told := latest)
