"""Errors that users are meant to read. Each message names the cause and, where there is one, the next step."""

from collections.abc import Iterable
from datetime import datetime, timedelta


class AcklineError(Exception):
    """The base of every error that Ackline raises on purpose."""


class Unavailable(AcklineError):
    """A server cannot be reached, or refuses our credentials. The same call may work later."""


class Misconfigured(Unavailable):
    """A server answers, but refuses in a way that lasts until a person changes something."""


class InvalidJob(AcklineError, ValueError):
    """An unknown job type, or an argument that does not fit. `field` names it."""

    def __init__(self, message: str, field: str = "params") -> None:
        super().__init__(message)
        self.field = field


class NotFound(AcklineError, LookupError):
    """No such job, output or dead letter."""


def no_such_job(id: str) -> NotFound:
    return NotFound(f"there is no job {id[:80]}.")


def no_such_type(name: str, known: Iterable[str]) -> NotFound:
    return NotFound(f"there is no job type {name[:80]}; the known ones are {', '.join(known)}.")


def no_such_group(name: str) -> NotFound:
    return NotFound(f"no job is in the group {name[:200]}.")


class Conflict(AcklineError):
    """An idempotency key was reused with other parameters, or the job's status forbids the call."""


class BacklogFull(AcklineError):
    """Too many jobs of this type are waiting. Try again later."""


class QuotaExceeded(AcklineError):
    """The owner has used up a contest's quota. `retry_at` is when it allows another entry, or None for never."""

    def __init__(self, message: str, retry_at: datetime | None = None) -> None:
        super().__init__(message)
        self.retry_at = retry_at


class Rejected(AcklineError):
    """Raise this in a job whose input is wrong or missing: it fails at once, with this message."""


class Retry(AcklineError):
    """Raise this in a job to have it run again after `delay`. That uses up none of its retry delays."""

    def __init__(self, message: str = "the job asked to be retried", *, delay: float | timedelta = 1) -> None:
        if not isinstance(message, str):
            raise TypeError("give a Retry's delay by name, as in Retry(delay=60)")
        super().__init__(message)
        self.delay = delay.total_seconds() if isinstance(delay, timedelta) else float(delay)
        if not 0 <= self.delay <= 366 * 86400:
            raise ValueError("a Retry's delay must be from 0 seconds to a year")
