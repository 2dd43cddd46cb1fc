"""What the routes that take `wait` share: a limit on their number, and noticing a client that has left."""

import asyncio
import resource
from collections.abc import Iterator
from contextlib import contextmanager, suppress

from fastapi import Request

from ..backend import Backend
from ..problems import HttpProblem

_MAX_WAITING = 15_000
_SPARE_FILES = 200  # These file descriptors are left for other requests and the server's own connections.


@contextmanager
def long_poll(backend: Backend, request: Request) -> Iterator[asyncio.Future[None]]:
    """Admit one more waiting request, and give a future that is done once its client has disconnected."""
    max_waiting = min(_MAX_WAITING, resource.getrlimit(resource.RLIMIT_NOFILE)[0] - _SPARE_FILES)
    if backend.waiting.count >= max_waiting:
        raise HttpProblem(
            429, f"{max_waiting:,} requests are waiting already. Ask without `wait`, or later.", "wait"
        )
    disconnected = asyncio.create_task(_wait_for_disconnect(request))
    try:
        yield disconnected
    finally:
        disconnected.cancel()


async def _wait_for_disconnect(request: Request) -> None:
    with suppress(HttpProblem):  # A request body over the size limit also ends the wait.
        while (await request.receive())["type"] != "http.disconnect":
            pass
