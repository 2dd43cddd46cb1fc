"""Results that are ready at about the same time share one message, and so one write to the broker's disk."""

import asyncio
from collections.abc import Callable

from ackline_core.amqp.connection import JSON_LINES
from ackline_core.amqp.reconnecting import ReconnectingConnection

from ..daemon import Daemon

LINGER_S = 0.01  # A result waits at most this long for others.
_MOST_BYTES = 64 * 1024


class _Batch:
    def __init__(self) -> None:
        self.lines: list[bytes] = []
        self.size = 0
        self.confirmed: asyncio.Future[None] = asyncio.get_running_loop().create_future()


class ResultBatcher:
    """`about_to_end` counts the worker's jobs that take only a moment. With none, a result goes at once."""

    def __init__(self, broker: ReconnectingConnection, daemon: Daemon, about_to_end: Callable[[], int]) -> None:
        self._broker, self._daemon, self._about_to_end = broker, daemon, about_to_end
        self._open: _Batch | None = None

    def publish(self, event: bytes) -> asyncio.Future[None]:
        """The future is done once the broker has confirmed the event."""
        if self._open and self._open.size + len(event) > _MOST_BYTES:
            self._close(self._open)
        batch = self._open = self._open or _Batch()
        batch.lines.append(event)
        batch.size += len(event)
        if not self._about_to_end():
            self._close(batch)
        elif len(batch.lines) == 1:
            asyncio.get_running_loop().call_later(LINGER_S, self._close, batch)
        return batch.confirmed

    def _close(self, batch: _Batch) -> None:
        if batch is self._open:
            self._open = None
            self._daemon.spawn(self._send(batch))

    async def _send(self, batch: _Batch) -> None:
        body, results = b"\n".join(batch.lines), self._broker.topology.results
        await self._broker.publish(results, "", body, content_type=JSON_LINES)
        batch.confirmed.set_result(None)
