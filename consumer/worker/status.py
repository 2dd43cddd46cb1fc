"""The worker's view of MySQL. The worker goes on without it."""

import asyncio
import time
from collections.abc import Callable, Collection
from contextlib import suppress

from ackline_core import record
from ackline_core.errors import Unavailable
from ackline_core.messages import JobMessage, Key
from ackline_core.outage import Outage
from ackline_core.store import job_states
from ackline_core.store.database import Database
from ackline_core.store.job_states import JobState
from ackline_core.store.migrate import check_current
from ackline_core.waiting import is_set_within

from .decisions import Action, decide, has_yet_to_start

_TIMEOUT_S = 2  # A job waits this long for MySQL's answer, and then starts without it.
# A status check is cached this long. Longer saves queries; shorter leaves less time to miss a cancel.
CACHE_S = 0.1
_FRESH_S = 0.02  # A job reaches an idle worker within this time. One that takes longer is checked again.
_WATCH_S = 0.5

_Question = tuple[JobMessage, asyncio.Future[JobState | None]]


def until_next_watch_s() -> float:
    """Seconds until the jobs that are being watched are next checked. They are checked together, in one SELECT."""
    return 1.5 * _WATCH_S - (time.monotonic() + _WATCH_S / 2) % _WATCH_S


def is_fresh(job: JobMessage) -> bool:
    """Whether its sender has only just seen it in MySQL. That is as good as an answer from the cache."""
    return job.checked_at is not None and abs(record.now() - job.checked_at).total_seconds() < _FRESH_S


class StatusReader:
    """All questions that are open at one moment share one SELECT."""

    def __init__(self, db: Database) -> None:
        self._db = db
        self._outage = Outage("MySQL")
        self._questions: list[_Question] = []
        self._wake = asyncio.Event()
        self._may_run: dict[Key, float] = {}  # These jobs may start without a query, until the given time.
        self._asked_at = 0.0
        # Each paused type's future is done when it resumes.
        self.pauses: dict[str, asyncio.Future[None]] = {}
        self.on_pause: Callable[[], None] = lambda: None

    @property
    def is_available(self) -> bool:
        return not self._outage.ongoing

    async def open(self) -> None:
        """Connect before the first job asks, because a handshake on a busy machine could outlast the timeout.

        Tables of another release are refused.
        """
        with suppress(Unavailable):
            await asyncio.to_thread(check_current, self._db)
            reading = await asyncio.to_thread(self._db.call, lambda session: job_states.read(session, "", ()))
            self._note_pauses(reading.paused)

    async def check(self, job: JobMessage) -> Action:
        if is_fresh(job):
            return Action.RUN
        now = time.monotonic()
        cached = self._may_run.get(job.key, 0) > now
        if self._outage.ongoing or (cached and now - self._asked_at < 0.8 * CACHE_S):
            return Action.RUN
        answer = self._ask(job)
        # A cached job does not wait for the answer. It asks only to renew the cache for the jobs behind it.
        return Action.RUN if cached else decide(job, await answer)

    async def still_waits(self, job: JobMessage) -> bool:
        """Whether a job that this worker gave up has yet to start somewhere."""
        return self._outage.ongoing or has_yet_to_start(job, await self._ask(job))

    def _ask(self, job: JobMessage) -> asyncio.Future[JobState | None]:
        answer = asyncio.get_running_loop().create_future()
        self._questions.append((job, answer))
        self._wake.set()
        return answer

    async def until(self, job: JobMessage, actions: Collection[Action]) -> None:
        """Return once the job's status calls for one of these actions."""
        while await self.check(job) not in actions:
            await asyncio.sleep(until_next_watch_s())

    async def run(self) -> None:
        """Answer questions until cancelled. A query each second finds pauses, and the end of an outage."""
        while True:
            self._wake.clear()
            questions, self._questions = self._questions, []
            _answer(questions, await self._read(questions))
            if not self._wake.is_set():
                await is_set_within(self._wake, 1)

    async def _read(self, questions: list[_Question]) -> dict[Key, JobState]:
        def give_up() -> None:
            self._outage.note("no answer")
            _answer([*questions, *self._questions], {})

        loop, keys = asyncio.get_running_loop(), {job.key for job, _ in questions}
        began, after = time.monotonic(), None
        if questions:
            # While questions come quickly, each query also reads the jobs that are next in line.
            after = min(keys)[0] if began - self._asked_at < 2 * CACHE_S else None
            self._asked_at = began
        timer = loop.call_later(_TIMEOUT_S, give_up)
        try:
            states, may_run, paused = await loop.run_in_executor(
                None,
                self._db.call,
                lambda session: job_states.read(session, self._db.table_prefix, keys, after),
            )
        except Unavailable as error:
            self._outage.note(error)
            return {}
        finally:
            timer.cancel()
        self._outage.over()
        self._note_pauses(paused)
        may_run += [job.key for job, _ in questions if decide(job, states.get(job.key)) is Action.RUN]
        self._may_run = {key: until for key, until in self._may_run.items() if until > began}
        self._may_run |= dict.fromkeys(may_run, began + CACHE_S)
        return states

    def _note_pauses(self, paused: set[str]) -> None:
        for name in self.pauses.keys() - paused:
            self.pauses.pop(name).set_result(None)
        for name in paused - self.pauses.keys():
            self.pauses[name] = asyncio.get_running_loop().create_future()
            self.on_pause()


def _answer(questions: list[_Question], states: dict[Key, JobState]) -> None:
    for job, answer in questions:
        if not answer.done():
            answer.set_result(states.get(job.key))
