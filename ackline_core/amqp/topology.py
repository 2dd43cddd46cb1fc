"""The queues and exchanges, and what is done when one is missing."""

import asyncio
import os
from collections.abc import Collection, Iterable
from typing import Any

from ackline_core.amqp.connection import Connection
from ackline_core.events import Lost

# The wait of a job that crashed, or that another worker is running. Its delay queue always exists.
PAUSE_S = 1.0


class Topology:
    """Jobs go through the default exchange, straight to their queue, so there is no binding to lose."""

    def __init__(self, namespace: str) -> None:
        self.results = f"{namespace}.results"  # This names the fanout, and the one queue that is bound to it.
        self.dead = f"{namespace}.dead"  # Unreadable messages pass through here on their way to MySQL.
        self.undecodable = f"{namespace}.undecodable"  # Messages whose AMQP headers pika refuses stay here.
        self.finished = f"{namespace}.finished"  # Other services bind to this topic exchange by type.status.
        self._params = f"{namespace}.params."
        self._high = f"{namespace}.high."
        self._delay = f"{namespace}.delay."
        self._web = f"{namespace}.web."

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
        # Arguments can never change, so no setting goes in them. The default delivery limit drops a
        # message at its 20th redelivery, and -1 means "none" only from RabbitMQ 4.
        arguments: dict[str, Any] = {"x-queue-type": "quorum", "x-delivery-limit": 1_000_000_000}
        if queue != self.undecodable:
            # Without the last two, dead-lettering can lose messages.
            arguments |= {
                "x-dead-letter-exchange": "",
                "x-dead-letter-strategy": "at-least-once",
                "x-overflow": "reject-publish",
            }
            if queue.startswith(self._delay):
                arguments["x-message-ttl"] = int(queue.removeprefix(self._delay))
            else:
                arguments["x-dead-letter-routing-key"] = self.undecodable if queue == self.dead else self.dead
        await broker.call(broker.channel.queue_declare, queue, durable=True, arguments=arguments)
