"""Results that are ready at about the same time share one message, and so one write to the broker's disk."""

import asyncio
import math
import time

from ackline_core.amqp.connection import JSON_LINES
from ackline_core.amqp.reconnecting import ReconnectingConnection

from ..daemon import Daemon
from .slots import Slots

# A result waits this long at most for short jobs that stand in line, since the slots have work meanwhile. Once the
# last of them has started, the broker must soon be free to send more, so it waits only for a moment. A job counts
# as short if its type's last ones took less time than that wait.
_FOR_LINE_S, _FOR_RUNNING_S = 0.15, 0.01
_MOST_RESULTS, _MOST_BYTES = 25, 64 * 1024


class _Bundle:
    def __init__(self) -> None:
        self.lines: list[bytes] = []
        self.size = 0
        self.due_at = math.inf
        self.confirmed: asyncio.Future[None] = asyncio.get_running_loop().create_future()


class Bundler:
    """On a worker that is idle, or that has only long jobs, each result goes at once."""

    def __init__(self, broker: ReconnectingConnection, daemon: Daemon, slots: Slots) -> None:
        self._broker, self._daemon, self._slots = broker, daemon, slots
        self._open: _Bundle | None = None

    def publish(self, event: bytes) -> asyncio.Future[None]:
        """The future is done once the broker has confirmed the event. Others share it, so it must not be cancelled."""
        if self._open and self._open.size + len(event) > _MOST_BYTES:
            self._close(self._open)
        bundle = self._open = self._open or _Bundle()
        bundle.lines.append(event)
        bundle.size += len(event)
        if len(bundle.lines) >= _MOST_RESULTS or not (wait_s := self._wait_s()):
            self._close(bundle)
        elif (due_at := time.monotonic() + wait_s) < bundle.due_at:
            bundle.due_at = due_at
            asyncio.get_running_loop().call_later(wait_s, self._close, bundle)
        return bundle.confirmed

    async def flush(self) -> None:
        """Return once the broker has the results that were waiting."""
        if bundle := self._open:
            self._close(bundle)
            await asyncio.shield(bundle.confirmed)

    def _wait_s(self) -> float:
        if self._slots.shortest_in_line_s() < _FOR_LINE_S:
            return _FOR_LINE_S
        return _FOR_RUNNING_S if self._slots.shortest_running_s() < _FOR_RUNNING_S else 0

    def _close(self, bundle: _Bundle) -> None:
        if bundle is self._open:
            self._open = None
            self._daemon.spawn(self._send(bundle))

    async def _send(self, bundle: _Bundle) -> None:
        body, results = b"\n".join(bundle.lines), self._broker.topology.results
        await self._broker.publish(results, "", body, content_type=JSON_LINES)
        bundle.confirmed.set_result(None)
