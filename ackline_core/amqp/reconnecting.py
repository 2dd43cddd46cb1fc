"""The one loop that reconnects to RabbitMQ. It also declares the queues, and publishes until confirmed."""

import asyncio
import time
from collections.abc import AsyncIterator, Awaitable, Callable, Collection
from contextlib import asynccontextmanager
from typing import Any

from ackline_core.amqp.connection import Connection, Unroutable
from ackline_core.amqp.topology import Topology
from ackline_core.errors import Unavailable
from ackline_core.logs import log
from ackline_core.outage import Outage, retry, retry_at_start
from ackline_core.settings import Settings


class ReconnectingConnection:
    """`queues` are declared on each new connection."""

    def __init__(self, settings: Settings, name: str, queues: Collection[str] = ()) -> None:
        self.topology = Topology(settings.namespace)
        self.queues = queues
        self.current: Connection | None = None
        self._settings = settings
        self._name = name
        self._outage = Outage("RabbitMQ")
        self._connected = asyncio.Event()
        self._repairing = asyncio.Lock()
        self._repaired_at = 0.0

    async def open(self) -> None:
        """Connect now, or raise Unavailable. Without this call, `run` waits for the broker."""
        await retry_at_start(self._connect)

    async def run(self, serve: Callable[[Connection], Awaitable[None]]) -> None:
        """Call `serve` on each connection in turn, until cancelled. It may run until that connection is lost."""
        while True:
            connection = self.current or await retry(self._connect, self.on_outage, longest_pause_s=2)
            self._outage.over()
            try:
                await serve(connection)
                await asyncio.shield(connection.closed)
            except Unavailable as error:
                connection.close(str(error))
            self.current = None
            self.on_outage(connection.closed.result())
            await asyncio.sleep(0.1)  # A channel that fails as soon as it is used must not make this spin.

    def on_outage(self, cause: object) -> None:
        self._outage.note(cause)

    def on_alarm(self, blocked: bool) -> None:
        if blocked:
            log.warning("RabbitMQ has a memory or disk alarm; waiting for it to clear")
        else:
            log.info("RabbitMQ's alarm has cleared")

    async def connected(self) -> Connection:
        while not (self.current and self.current.is_open):
            self._connected.clear()
            await self._connected.wait()
        return self.current

    @asynccontextmanager
    async def separate(self, purpose: str) -> AsyncIterator[Connection]:
        """A second connection, for questions to which the broker may answer by hanging up."""
        connection = await Connection.connect(self._settings, f"{self._name} {purpose}")
        try:
            yield connection
        finally:
            await connection.aclose()

    async def publish(self, exchange: str, key: str, body: bytes, **options: Any) -> None:
        """Return once the broker has confirmed the message, through however many reconnects that takes."""

        async def attempt() -> None:
            connection, sent_at = await self.connected(), time.monotonic()
            try:
                await connection.publish(exchange, key, body, **options)
            except Unroutable:
                await self.repair(unless_since=sent_at)
                raise

        await retry(attempt, lambda _: None, longest_pause_s=0.2)

    async def repair(self, unless_since: float = float("inf")) -> None:
        """Declare the missing queues and bindings. Many publishes fail together, and one repair serves them all."""
        async with self._repairing:
            if (connection := self.current) and self._repaired_at < unless_since:
                try:
                    await self._declare(connection)
                except Unavailable as error:
                    connection.close(str(error))

    async def close(self) -> None:
        if self.current:
            await self.current.aclose()

    async def _connect(self) -> Connection:
        connection = await Connection.connect(self._settings, self._name, self.on_alarm)
        try:
            await self._declare(connection)
        except BaseException:
            connection.close()
            raise
        self.current = connection
        self._connected.set()
        return connection

    async def _declare(self, connection: Connection) -> None:
        if self.queues and (missing := await self.topology.declare(connection, self.queues)):
            log.warning("created missing queues", queues=missing)
        self._repaired_at = time.monotonic()
