"""Waiting for a job or a group by reading it again and again, through any outage of MySQL."""

import time
from collections.abc import Callable, Collection, Iterator, Mapping
from dataclasses import dataclass
from typing import TypeGuard, TypeVar

from ackline_core.errors import Misconfigured, Unavailable
from ackline_core.waiting import poll_pauses

T = TypeVar("T")


@dataclass(frozen=True)
class NotYet:
    """How far a job or a group is, in the words that a TimeoutError would use."""

    state: str


# What one look finds for each id or name: the answer, how far it is, or why there never will be one.
Seen = Mapping[str, T | NotYet | Exception]


def may_pass(error: Exception) -> TypeGuard[Unavailable]:
    """Whether a wait goes on after this error."""
    return isinstance(error, Unavailable) and not isinstance(error, Misconfigured)


def watch(read: Callable[[], T], timeout: float | None) -> Iterator[T | Unavailable]:
    """Yield each value that is read, or why it could not be, until the time is up."""
    for pause in poll_pauses(timeout):
        time.sleep(pause)
        try:
            yield read()
        except Exception as error:
            if not may_pass(error):
                raise
            yield error


def wait_for(noun: str, look: Callable[[Collection[str]], Seen[T]], key: str, timeout: float | None) -> T:
    for seen in watch(lambda: look([key])[key], timeout):
        if isinstance(seen, Unavailable):
            latest = unreadable(seen)
        elif isinstance(seen, NotYet):
            latest = seen
        elif isinstance(seen, Exception):
            raise seen
        else:
            return seen
    raise timed_out(noun, key, timeout, latest)


def unreadable(error: Unavailable) -> NotYet:
    return NotYet(f"cannot be read: {error}")


def timed_out(noun: str, key: str, timeout: float | None, latest: NotYet) -> TimeoutError:
    return TimeoutError(f"after {timeout:g} s, {noun} {key} {latest.state}")
