"""Waiting for a job or a group by looking at it again and again, through any outage of MySQL.

A thread waits by itself, with `watch`. Coroutines share a Waiter, which looks for all of them at once.
"""

import asyncio
import contextvars
import math
import time
from collections.abc import Awaitable, Callable, Collection, Iterator, Mapping
from dataclasses import dataclass
from typing import Generic, TypeVar

from ackline_core.errors import Misconfigured, Unavailable, no_such_job
from ackline_core.record import FINISHED, Group, Record
from ackline_core.waiting import is_set_within, poll_pauses

T = TypeVar("T")

LONGEST_ID = 64  # No job has a longer id, and a huge one would fail the query for all who wait.


@dataclass(frozen=True)
class NotYet(Generic[T]):
    """How far a job or a group is, in the words that a TimeoutError would use."""

    state: str
    value: T | None = None  # This is the record or the counts, if they were read.


# What one look finds for each id or name: the answer, how far it is, or why there is no answer.
Seen = Mapping[str, T | NotYet[T] | Exception]


def job_state(id: str, record: Record | None) -> Record | NotYet[Record] | Exception:
    if record is None:
        return no_such_job(id)
    return record if record.status in FINISHED else NotYet(f"is still {record.status}", record)


def group_state(group: Group) -> Group | NotYet[Group]:
    if 0 < group.total == group.finished:
        return group
    return NotYet(f"has finished {group.finished:,} of {group.total:,} jobs", group)


def answer(noun: str, key: str, timeout: float | None, last: T | NotYet[T]) -> T:
    """Return what a wait found, or raise TimeoutError if it had not ended."""
    if isinstance(last, NotYet):
        raise TimeoutError(f"after {timeout:g} s, {noun} {key} {last.state}")
    return last


def watch(
    look: Callable[[Collection[str]], Seen[T]], key: str, timeout: float | None
) -> Iterator[T | NotYet[T]]:
    """Yield what each look finds, until that is the answer or the time is up."""
    for pause in poll_pauses(timeout):
        time.sleep(pause)
        try:
            found = look([key])[key]
        except Exception as error:
            found = error
        yield (found := _past_outage(found))
        if not isinstance(found, NotYet):
            return


def _past_outage(found: T | NotYet[T] | Exception, known: T | None = None) -> T | NotYet[T]:
    """A wait goes on through an outage, with what it knew before. Any other error is raised."""
    if isinstance(found, Unavailable) and not isinstance(found, Misconfigured):
        return NotYet(f"cannot be read: {found}", known)
    if isinstance(found, Exception):
        raise found
    return found


class Wait(Generic[T]):
    """One coroutine's wait. `pauses` gives the seconds before each look, and the wait ends when it does.

    With `needs_first_look`, an outage at the first look is raised, so the wait always ends with a value.
    """

    def __init__(self, key: str, pauses: Iterator[float], *, needs_first_look: bool = False) -> None:
        self.key = key
        self.last: asyncio.Future[T | NotYet[T]] = asyncio.get_running_loop().create_future()
        self.due_at = time.monotonic() + next(pauses)
        self._pauses = pauses
        self._needs_first_look = needs_first_look
        self._latest: NotYet[T] | None = None

    def give_up(self) -> None:
        """End with what was last seen. If nothing was, end after the first look."""
        self._pauses = iter(())
        if self._latest and not self.last.done():
            self.last.set_result(self._latest)

    def see(self, found: T | NotYet[T] | Exception) -> None:
        if self.last.done():  # It was cancelled or given up during the look.
            return
        try:
            if isinstance(found, Exception) and self._needs_first_look and not self._latest:
                raise found
            found = _past_outage(found, self._latest.value if self._latest else None)
        except Exception as error:
            self.last.set_exception(error.with_traceback(None))
            return
        if isinstance(found, NotYet) and (pause := next(self._pauses, None)) is not None:
            self._latest, self.due_at = found, min(self.due_at, time.monotonic() + pause)
        else:
            self.last.set_result(found)


class Waiter(Generic[T]):
    """It serves one event loop, with a task that runs only while somebody waits.

    `rest_s` says how long to rest between two looks, given the number of waits.
    """

    def __init__(
        self, look: Callable[[Collection[str]], Awaitable[Seen[T]]], rest_s: Callable[[int], float]
    ) -> None:
        self.waits: dict[str, set[Wait[T]]] = {}
        self._look = look
        self._rest_s = rest_s
        self._changed = asyncio.Event()
        self._task: asyncio.Task[None] | None = None

    def __iter__(self) -> Iterator[Wait[T]]:
        return (wait for waits in self.waits.values() for wait in waits)

    async def serve(self, wait: Wait[T]) -> T | NotYet[T]:
        """Return the answer, or how far the job or the group was when the wait ended."""
        self.waits.setdefault(wait.key, set()).add(wait)
        self._changed.set()
        if self._task is None:
            # The task outlives its first caller, so it must not keep that caller's context.
            self._task = asyncio.create_task(self._run(), context=contextvars.Context())
        try:
            return await wait.last
        finally:
            self.waits[wait.key].remove(wait)
            if not self.waits[wait.key]:
                del self.waits[wait.key]
            if not self.waits:
                self._task.cancel()
                self._task = None

    def wake(self, key: str) -> None:
        """Have the next look include this job or group, which may have changed."""
        for wait in self.waits.get(key, ()):
            wait.due_at = 0
            self._changed.set()

    async def _run(self) -> None:
        while True:
            self._changed.clear()
            now = time.monotonic()
            if due := [wait for wait in self if wait.due_at <= now]:
                await self._look_for(due)
            await asyncio.sleep(self._rest_s(sum(map(len, self.waits.values()))))
            await is_set_within(self._changed, min(wait.due_at for wait in self) - time.monotonic())

    async def _look_for(self, waits: list[Wait[T]]) -> None:
        for wait in waits:
            wait.due_at = math.inf  # A `wake` during the look lowers this, and so is not lost.
        keys = {wait.key for wait in waits}
        try:
            seen = await self._look(keys)
        except Exception as error:
            seen = dict.fromkeys(keys, error)
        for wait in waits:
            wait.see(seen[wait.key])
