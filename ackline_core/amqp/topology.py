"""The queues and exchanges, and what is done when one is missing."""

import asyncio
import os
from collections.abc import Collection, Iterable
from typing import Any

from ackline_core.amqp.connection import Connection
from ackline_core.events import Lost

# The wait of a job that crashed, or that another worker is running. Its delay queue always exists.
PAUSE_S = 1.0
_INBOX_WAIT_MS, _INBOX_LIFE_MS = 2000, 60_000
# Arguments can never change, so no setting goes in them. The default delivery limit drops a
# message at its 20th redelivery, and -1 means "none" only from RabbitMQ 4.
_QUORUM = {"x-queue-type": "quorum", "x-delivery-limit": 1_000_000_000}
# Without the last two, dead-lettering can lose messages.
_DEAD_LETTERING = {
    "x-dead-letter-exchange": "",
    "x-dead-letter-strategy": "at-least-once",
    "x-overflow": "reject-publish",
}


class Topology:
    """Jobs go through the default exchange, straight to their queue, so there is no binding to lose."""

    def __init__(self, namespace: str) -> None:
        self.results = f"{namespace}.results"  # This names the fanout, and the one queue that is bound to it.
        self.dead = f"{namespace}.dead"  # Unreadable messages pass through here on their way to MySQL.
        self.undecodable = f"{namespace}.undecodable"  # Messages whose AMQP headers pika refuses stay here.
        self.finished = f"{namespace}.finished"  # Other services bind to this topic exchange by type.status.
        # This exchange routes by the header `inbox`, which names a queue.
        self.inboxes = f"{namespace}.inboxes"
        self._params = f"{namespace}.params."
        self._high = f"{namespace}.high."
        self._delay = f"{namespace}.delay."
        self._web = f"{namespace}.web."
        self._inbox = f"{namespace}.inbox."

    def params(self, job_type: str, priority: str | None = None) -> str:
        """High jobs have a second queue, because the priorities of quorum queues differ by version."""
        return (self._high if priority == "high" else self._params) + job_type

    def job_queues(self, job_type: str) -> list[str]:
        return [self.params(job_type), self.params(job_type, "high")]

    def delay(self, seconds: float) -> str:
        """A fanout and its queue. A message waits there, then goes to the queue that its key names."""
        return f"{self._delay}{max(1, round(seconds * 1000))}"

    def new_web_queue(self) -> str:
        """A name for the queue through which one web server hears of finished jobs."""
        return self._web + os.urandom(8).hex()

    def new_inbox(self) -> str:
        """A name for the queue through which one worker gets the jobs that are placed on it."""
        return self._inbox + os.urandom(8).hex()

    async def declare_inbox(self, broker: Connection, queue: str) -> None:
        """An inbox is a delay queue that its worker reads.

        A job that the worker does not take, or gives back by dying, goes on to the queue that its key names.
        The broker removes an inbox that nobody has read for a while.
        """
        times = {"x-message-ttl": _INBOX_WAIT_MS, "x-expires": _INBOX_LIFE_MS}
        channel = broker.channel
        await broker.call(
            channel.queue_declare, queue, durable=True, arguments=_QUORUM | _DEAD_LETTERING | times
        )
        await broker.call(
            channel.queue_bind, queue, self.inboxes, arguments={"x-match": "all", "inbox": queue}
        )

    def type_of(self, queue: str) -> str | None:
        return queue.split(".", 2)[2] if queue.startswith((self._params, self._high)) else None

    def queues(self, types: Iterable[str], delays: Iterable[float]) -> list[str]:
        waits = sorted({PAUSE_S, *delays})
        for_jobs = [queue for job_type in types for queue in self.job_queues(job_type)]
        named = [self.dead, self.results, *for_jobs, *map(self.delay, waits), self.undecodable]
        return list(dict.fromkeys(named))

    async def missing(self, broker: Connection, queues: Collection[str]) -> list[str]:
        found = await asyncio.gather(*map(broker.exists, queues))
        return [queue for queue, exists in zip(queues, found, strict=True) if not exists]

    async def declare(
        self, broker: Connection, queues: Collection[str], new: Collection[str] = ()
    ) -> list[str]:
        """Declare what is missing, and return those queues. Those that are not `new` are reported lost.

        A queue that was seen is left alone. It may be deleted by now, and declaring it would hide that loss.
        """
        missing = await self.missing(broker, queues)
        if lost := [queue for queue in missing if queue not in new]:
            # Make a queue again only after its loss is reported, so that a crash cannot hide the loss.
            # If the result queue is among them, the report goes to the dead queue, which recorders also read.
            mailbox = self.dead if self.results in missing else self.results
            if mailbox in missing:
                await self._declare_queue(broker, mailbox)
            await broker.publish("", mailbox, Lost(queues=lost).encode())
        channel = broker.channel
        await broker.call(channel.exchange_declare, self.finished, "topic", durable=True)
        await broker.call(channel.exchange_declare, self.inboxes, "headers", durable=True)
        for queue in queues:
            if queue in missing or queue in new:  # The broker refuses a new one that has other arguments.
                await self._declare_queue(broker, queue)
            if self.has_fanout(queue):
                await broker.call(channel.exchange_declare, queue, "fanout", durable=True)
                await broker.call(channel.queue_bind, queue, queue)
        return missing

    def has_fanout(self, queue: str) -> bool:
        return queue == self.results or queue.startswith(self._delay)

    async def _declare_queue(self, broker: Connection, queue: str) -> None:
        arguments: dict[str, Any] = dict(_QUORUM)
        if queue != self.undecodable:
            arguments |= _DEAD_LETTERING
            if queue.startswith(self._delay):
                arguments["x-message-ttl"] = int(queue.removeprefix(self._delay))
            else:
                arguments["x-dead-letter-routing-key"] = self.undecodable if queue == self.dead else self.dead
        await broker.call(broker.channel.queue_declare, queue, durable=True, arguments=arguments)
