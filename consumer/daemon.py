"""What the worker and the recorder share: their background tasks, signals and systemd's watchdog."""

import asyncio
import gc
import os
import signal
import socket
from collections.abc import Coroutine
from typing import Any, TypeVar

from ackline_core import notify
from ackline_core.errors import AcklineError

T = TypeVar("T")

# Containers on one host's network share its name, and each has a process 1. The random part tells them apart.
NAME = f"{socket.gethostname()[:150]}/{os.urandom(3).hex()}:{os.getpid()}"
# A batch of results makes thousands of objects that are soon freed. By default, they would start many collections.
_OBJECTS_PER_COLLECTION = 20_000


class Daemon:
    """Owns the background tasks. If one of them fails, the daemon exits instead of running without it."""

    def __init__(self) -> None:
        self.stopping = asyncio.Event()
        self.hurried = asyncio.Event()  # A second signal says not to wait for anything.
        self._error: AcklineError | None = None
        self._tasks: set[asyncio.Task[Any]] = set()
        self._failure: asyncio.Future[None] = asyncio.get_running_loop().create_future()

    async def run(self, main: Coroutine[Any, Any, None]) -> None:
        for number in (signal.SIGTERM, signal.SIGINT):
            asyncio.get_running_loop().add_signal_handler(number, self._on_signal)
        gc.freeze()  # What has been imported lives for good, so collections need not go through it.
        gc.set_threshold(_OBJECTS_PER_COLLECTION)
        self.spawn(notify.feed_watchdog())
        done = self.spawn(main)
        try:
            await asyncio.wait([done, self._failure], return_when=asyncio.FIRST_COMPLETED)
            (self._failure if self._failure.done() else done).result()
            if self._error:
                raise self._error
        finally:
            for task in self._tasks:
                task.cancel()

    def fail(self, why: str) -> None:
        """Stop as on SIGTERM, and then exit with an error."""
        self._error = AcklineError(why)
        self.stopping.set()

    def spawn(self, work: Coroutine[Any, Any, T]) -> asyncio.Task[T]:
        task = asyncio.create_task(work)
        self._tasks.add(task)
        task.add_done_callback(self._on_done)
        return task

    def _on_done(self, task: asyncio.Task[Any]) -> None:
        self._tasks.discard(task)
        if not task.cancelled() and (error := task.exception()) and not self._failure.done():
            self._failure.set_exception(error)

    def _on_signal(self) -> None:
        (self.hurried if self.stopping.is_set() else self.stopping).set()
