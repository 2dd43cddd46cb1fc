"""Does in the test's own process what a worker and its child do for a job, without their limits."""

import asyncio
import contextvars
import io
import logging
import math
import os
import sys
import tempfile
import threading
from collections.abc import Callable, Collection, Container, Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager, redirect_stderr, redirect_stdout
from pathlib import Path
from typing import Any

from ackline.consumer import registry
from ackline.consumer.board import Answer, Board
from ackline.consumer.child.execute import execute
from ackline.consumer.child.protocol import RunRequest
from ackline.consumer.child.workflow import FollowUpChecker, JobWorkflow
from ackline.consumer.worker.decisions import MAX_STARTS, retry_in_s
from ackline_core.checkpoints import Checkpoint, Stored
from ackline_core.errors import AcklineError
from ackline_core.events import Failed, HandedBack, ending
from ackline_core.job_spec import JobSpec, NewJob
from ackline_core.messages import JobMessage, last_of_log
from ackline_core.record import Record, now
from ackline_core.settings import Settings
from ackline_core.storage import Storage

from .memory_store import MemoryJobStore

_WORKER = "ackline.testing"
_MOST_NEW_JOBS = 5000  # A run in which jobs submit more than this many is taken to be endless.
# Jobs share this process's event loop and its standard streams, so they run one at a time.
_one_at_a_time = threading.RLock()


class Runner:
    def __init__(
        self,
        store: MemoryJobStore,
        storage: Storage,
        settings: Settings,
        retry_delays: Sequence[float],
        stop_at: Container[int],
    ) -> None:
        self._stop_at, self._stops_in_place = stop_at, 0
        self._store = store
        self._storage = storage
        self._checker = _Checker(settings, store)
        self._retry_delays = retry_delays

    def run(self, is_enough: Callable[[], bool], within_s: float = math.inf) -> list[Record]:
        """Run jobs until that is enough or none is left, and return the records of those that ended."""
        try:
            asyncio.get_running_loop()
        except RuntimeError:
            pass  # Jobs stay in the test's thread, where they see its transaction.
        else:  # An `async def` job's loop cannot run inside that of an async test.
            with ThreadPoolExecutor(1) as thread:
                return thread.submit(contextvars.copy_context().run, self.run, is_enough, within_s).result()
        with _one_at_a_time:
            store = self._store
            limit, jobs_before, ends_before = store.clock() + within_s, len(store), len(store.ended)
            while not is_enough():
                if len(store) - jobs_before > _MOST_NEW_JOBS:
                    raise AcklineError(
                        f"jobs have submitted over {_MOST_NEW_JOBS:,} more, and may never end. "
                        "For a job that repeats after a delay, use run_all(within=SECONDS)."
                    )
                if message := store.start_next():
                    self._attempt(message)
                elif is_enough() or not store.skip_ahead(limit):
                    break
            return list(store.find(store.ended[ends_before:]).values())

    def _attempt(self, message: JobMessage) -> None:
        job_type, started_at = registry.load(())[message.type], now()
        request = RunRequest(
            job=message, execution=os.urandom(8).hex(), checkpoint=self._store.checkpoint(message.id)
        )
        workflow = _Workflow(request, self._checker, self._store.inputs(message.id))
        with (
            tempfile.TemporaryDirectory(prefix="ackline-") as folder,
            tempfile.TemporaryFile() as notes,
            _captured_output() as printed,
        ):
            board = _Board(notes.fileno(), request, self._stop_at)
            result = execute(
                job_type, request, Path(folder, request.execution), self._storage, board, workflow
            )
            if checkpoint := board.checkpoint():
                self._store.keep(message.id, checkpoint)
        if (outcome := result.outcome) is None:
            self._check_moves_on(request, checkpoint)
            stop = HandedBack(job=message, worker=_WORKER, started_at=started_at, cause=result.interrupted)
            return self._store.record(stop, printed())
        wait_s = retry_in_s(result, message, job_type, self._retry_delays)
        if outcome.error and outcome.error.message == "KeyboardInterrupt":
            raise KeyboardInterrupt  # Here it comes from whoever runs the tests.
        kind, fields = ending(outcome, wait_s)
        if kind is Failed and outcome.traceback:
            print(outcome.traceback, file=sys.stderr)  # A test runner shows this if the test fails.
        event = kind(job=message, worker=_WORKER, started_at=started_at, **fields)
        # The trip through JSON gives the summary and the follow-ups the types that a real one would.
        return self._store.record(kind.model_validate_json(event.encode()), printed())

    def _check_moves_on(self, request: RunRequest, checkpoint: Checkpoint | None) -> None:
        has_moved_on = checkpoint and checkpoint.differs_from(request.checkpoint)
        self._stops_in_place = 0 if has_moved_on else self._stops_in_place + 1
        if self._stops_in_place >= MAX_STARTS:
            raise AcklineError(
                f"the job was stopped at the same checkpoint {MAX_STARTS} times in a row, and would never end. "
                "Make a checkpoint after its step's work, with the state that the next step begins from."
            )


class _Board(Board):
    """It plays a worker that begins to stop just before each of the chosen checkpoints."""

    def __init__(self, descriptor: int, request: RunRequest, stop_at: Container[int]) -> None:
        super().__init__(descriptor, request.execution)
        self._resumed_at = request.checkpoint.number if request.checkpoint else 0
        self._stop_at = stop_at

    def answer(self) -> Answer:
        return Answer(is_stopping=max(self._resumed_at, self.checkpoint_number()) + 1 in self._stop_at)

    def ask_to_store(self) -> Answer:
        last = self.checkpoint()
        return Answer(stored=Stored(last.number, last.folder) if last else None)


class _Checker(FollowUpChecker):
    def __init__(self, settings: Settings, store: MemoryJobStore) -> None:
        super().__init__(settings, {})
        self._store = store

    def new_job(self, job_type: str, spec: JobSpec, job_id: str, known_ids: Collection[str]) -> NewJob:
        job = self._store.new_job(job_type, spec, job_id)
        self._store.check_dependencies([job], known_ids)
        return job


class _Workflow(JobWorkflow):
    def __init__(self, request: RunRequest, checker: FollowUpChecker, inputs: list[Record]) -> None:
        super().__init__(request, checker)
        self._inputs = inputs

    def inputs(self) -> list[Record]:
        return self._inputs


@contextmanager
def _captured_output() -> Iterator[Callable[[], str]]:
    """Keep what a job prints or logs from Python, and still let the test's own streams have it.

    Yield a function that returns the end of the output. As under a worker, logging starts at INFO.
    """
    kept, root = io.StringIO(), logging.root
    handler, level = logging.StreamHandler(kept), root.level
    handler.setFormatter(logging.Formatter(logging.BASIC_FORMAT))
    root.addHandler(handler)
    root.setLevel(logging.INFO if level == logging.WARNING else level)
    out: Any = _Tee(sys.stdout, kept)
    err: Any = _Tee(sys.stderr, kept)
    try:
        with redirect_stdout(out), redirect_stderr(err):
            yield lambda: last_of_log(kept.getvalue().encode(errors="replace"))
    finally:
        root.removeHandler(handler)
        root.setLevel(level)


class _Tee:
    def __init__(self, stream: Any, copy: io.StringIO) -> None:
        self._stream = stream
        self._copy = copy

    def write(self, text: str) -> int:
        self._stream.write(text)
        return self._copy.write(text)

    def __getattr__(self, name: str) -> Any:
        return getattr(self._stream, name)
