"""Lets any number of coroutines wait for jobs or groups, with one task that reads for all of them."""

import asyncio
import contextvars
import time
from collections.abc import Awaitable, Callable, Collection, Iterator
from dataclasses import dataclass
from typing import Generic, TypeVar

from ackline_core.waiting import is_set_within, poll_pauses

from .polling import NotYet, Seen, may_pass, timed_out, unreadable

T = TypeVar("T")

# Between two looks the poller rests this long for each waiter, which bounds its share of the event loop.
_REST_PER_WAITER_S = 40e-6


@dataclass(eq=False)
class _Waiter(Generic[T]):
    key: str
    timeout: float | None
    pauses: Iterator[float]
    answer: asyncio.Future[T]
    due_at: float = 0


class Poller(Generic[T]):
    """It serves one event loop. Its task runs only while somebody waits."""

    def __init__(self, noun: str, look: Callable[[Collection[str]], Awaitable[Seen[T]]]) -> None:
        self._noun = noun
        self._look = look
        self._waiters: set[_Waiter[T]] = set()
        self._arrived = asyncio.Event()
        self._task: asyncio.Task[None] | None = None

    @property
    def is_idle(self) -> bool:
        return not self._waiters

    async def wait(self, key: str, timeout: float | None) -> T:
        pauses = poll_pauses(None if timeout is None else float(timeout))
        waiter = _Waiter[T](key, timeout, pauses, asyncio.get_running_loop().create_future(), next(pauses))
        self._waiters.add(waiter)
        self._arrived.set()
        if self._task is None:
            # The task outlives its first caller, so it must not keep that caller's context.
            self._task = asyncio.create_task(self._run(), context=contextvars.Context())
        try:
            return await waiter.answer
        finally:
            self._waiters.remove(waiter)
            if not self._waiters:
                self._task.cancel()
                self._task = None

    def fail_all(self, error: Exception) -> None:
        for waiter in self._waiters:
            if not waiter.answer.done():
                waiter.answer.set_exception(error)

    async def _run(self) -> None:
        while True:
            self._arrived.clear()
            now = time.monotonic()
            if due := [waiter for waiter in self._waiters if waiter.due_at <= now]:
                await self._serve(due)
            await asyncio.sleep(len(self._waiters) * _REST_PER_WAITER_S)
            await is_set_within(self._arrived, min(w.due_at for w in self._waiters) - time.monotonic())

    async def _serve(self, waiters: list[_Waiter[T]]) -> None:
        keys = {waiter.key for waiter in waiters}
        seen: Seen[T]
        try:
            seen = await self._look(keys)
        except Exception as error:
            seen = dict.fromkeys(keys, unreadable(error) if may_pass(error) else error)
        for waiter in waiters:
            found = seen[waiter.key]
            if waiter.answer.done():  # It was cancelled during the look.
                continue
            if isinstance(found, Exception):
                waiter.answer.set_exception(found.with_traceback(None))
            elif not isinstance(found, NotYet):
                waiter.answer.set_result(found)
            elif (pause := next(waiter.pauses, None)) is None:
                waiter.answer.set_exception(timed_out(self._noun, waiter.key, waiter.timeout, found))
            else:
                waiter.due_at = time.monotonic() + pause
