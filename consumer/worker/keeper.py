"""A worker's part in a job's checkpoints: it reads the last one before a start, and stores those that the job posts."""

import asyncio
import itertools
import time
from collections.abc import Awaitable, Callable
from functools import partial

from ackline_core.checkpoints import Checkpoint
from ackline_core.errors import AcklineError, Unavailable
from ackline_core.logs import log
from ackline_core.messages import JobMessage
from ackline_core.store import checkpoints
from ackline_core.store.database import Database
from ackline_core.waiting import is_set_within

from ..board import NO_ANSWER, Board

_POLL_S = 0.05
_STORE_EVERY_S = 1


class Keeper:
    def __init__(self, db: Database, job: JobMessage, stopping: asyncio.Event) -> None:
        self.last: Checkpoint | None = None  # A start resumes from this one.
        self._db, self._job, self._stopping = db, job, stopping
        self._resumed: Checkpoint | None = None
        self._settled = 0  # Checkpoints up to this number have been stored or refused.
        self._answer = NO_ANSWER

    async def load(self) -> None:
        self.last = self._resumed = await asyncio.to_thread(
            self._db.call, partial(checkpoints.read, job_id=self._job.id)
        )
        self._settled = self.last.number if self.last else 0

    async def follow(self, board: Board) -> None:
        """Store what the running job posts, until cancelled: at once if it asks, and otherwise once a second."""
        self._answer, tried_at, has_failed = NO_ANSWER, time.monotonic(), False
        while True:
            question, is_due = board.open_question(), time.monotonic() - tried_at >= _STORE_EVERY_S
            if (question and not has_failed) or (
                is_due and (question or board.checkpoint_number() > self._settled)
            ):
                has_failed, tried_at = not await self._store(board, question), time.monotonic()
            if self._answer.is_stopping:
                await asyncio.sleep(_POLL_S)
            elif await is_set_within(self._stopping, _POLL_S):
                self._tell(board, is_stopping=True)

    def has_unstored(self, board: Board) -> bool:
        return bool((last := board.checkpoint()) and last.number > self._settled)

    async def flush(self, board: Board, is_unwanted: Callable[[], Awaitable[bool]]) -> None:
        """Store the last checkpoint of an execution that has ended, even if that means waiting for MySQL."""
        for tries in itertools.count():
            if await self._store(board, None) or await is_unwanted():
                return
            if not tries:
                log.warning(
                    "a job's last checkpoint waits for MySQL, and is lost if the worker exits",
                    id=self._job.id,
                )
            await asyncio.sleep(_STORE_EVERY_S)

    async def note_success(self, board: Board) -> None:
        """An output that was saved again has left a version, which a recorder finds only by a checkpoint's row."""
        if not self._settled and (last := board.checkpoint()) and last.outputs:
            await self._store(board, None)

    async def _store(self, board: Board, question: int | None) -> bool:
        """Return False if MySQL is away."""
        new = board.checkpoint()
        if new and new.number <= self._settled:
            new = None
        if not (new or question):
            return True
        has_moved_on = bool(new and new.differs_from(self._resumed))
        store = partial(checkpoints.store, job=self._job, checkpoint=new, has_moved_on=has_moved_on)
        try:
            news: dict[str, object] = {"stored": await asyncio.to_thread(self._db.transaction, store)}
            self.last = new or self.last
        except Unavailable:  # The StatusReader reports outages.
            return False
        except AcklineError as error:
            log.warning("a job's checkpoint cannot be stored", id=self._job.id, cause=str(error))
            news = {"refused": new.number if new else -1, "cause": str(error)[:500]}
        self._settled = new.number if new else self._settled
        self._tell(board, question=question or self._answer.question, **news)
        return True

    def _tell(self, board: Board, **news: object) -> None:
        self._answer = self._answer.model_copy(update=news)
        board.post_answer(self._answer)
