"""One start of a job's function in a child: what it is given, how it is followed, and what recorders hear of it."""

import asyncio
import time
from collections.abc import Callable, Sequence
from contextlib import suppress
from datetime import datetime
from pathlib import Path

from ackline_core import tracing
from ackline_core.amqp.connection import Delivery
from ackline_core.events import HandedBack, Progressed, Started
from ackline_core.messages import INPUT_HEADER, JobMessage
from ackline_core.record import Cause, Progress, now

from ..board import Board
from ..child.protocol import RunRequest, RunResult
from ..registry import JobType
from .allowance import Allowance
from .context import Context
from .decisions import Action
from .inputs import save_inputs
from .keeper import Keeper
from .process import Child
from .reporter import Reporter, relay_progress
from .status import CACHE_S, is_fresh
from .webhooks import WebhookSender

_SHORT_JOB_S = 0.2  # A job that ends sooner costs one event and no lock.


class Start:
    def __init__(
        self,
        context: Context,
        job_type: JobType,
        allowance: Allowance,
        reporter: Reporter,
        interrupt: Callable[[], None],
    ) -> None:
        self.started_at: datetime | None = None
        self.must_announce = self.checkpoint_is_unknown = False
        self.is_unwanted = False  # The job was cancelled, or has ended or been held elsewhere.
        self._context, self._type, self._allowance, self._reporter = context, job_type, allowance, reporter
        self._interrupt = interrupt
        self._keeper = Keeper(context.db, reporter.job, context.daemon.stopping)
        self._helpers: Sequence[asyncio.Handle | asyncio.Task[None]] = ()
        self._board: Board | None = None
        self._input: str | None = None
        self._inputs_file: Path | None = None
        self._announced = False  # Recorders know of this start, and the job's lock is ours.

    @property
    def _job(self) -> JobMessage:
        return self._reporter.job

    async def prepare(self, *, may_resume: bool, delivery: Delivery) -> None:
        """Read the job's checkpoint and its inputs from MySQL, unless a fresh message has brought those."""
        context = self._context
        if may_resume:
            await self._keeper.load()
        if isinstance(brought := delivery.headers.get(INPUT_HEADER), str) and is_fresh(self._job):
            self._input = brought
        elif self._job.has_inputs:
            self._inputs_file = context.scratch / f"{self._reporter.execution}.inputs"
            await save_inputs(context.db, self._job.id, self._inputs_file)
            context.inputs_outage.over()

    async def run(self, in_process_newer_than: datetime | None) -> RunResult:
        context, checked_at = self._context, time.monotonic()
        with context.pool.lend(self._type, self._allowance, in_process_newer_than) as child:
            await child.warm_up()
            if not child.can_run(self._type):
                context.daemon.fail(
                    "a job's process cannot load the job types as this worker did. "
                    "Start again, after mending them if they are broken."
                )
                return RunResult()
            self.started_at = started_at = now()
            if self.must_announce:
                # This job may kill the worker, and those that have ended must not be blamed with it.
                await context.results.flush()
                await self._announce()
            if time.monotonic() - checked_at > CACHE_S and await self._is_dropped():
                self.is_unwanted = True
                return RunResult()
            result = await self._run_in(child, started_at)
            ended_at = now()
        if result.outgrew_mib:
            self._allowance.ask_for_more(result.outgrew_mib)
        if outcome := result.outcome:
            may_rerun = not self._type.failure_is_final
            if outcome.error and may_rerun and child.leftovers_may_explain(outcome.error.code, self._type):
                await self.keep_checkpoint(result)
                await self.withdraw("leftovers")
                return await self.run(in_process_newer_than=ended_at)
            self._allowance.note_run(outcome.usage, (ended_at - started_at).total_seconds())
            queued_s = max(0.0, (started_at - self._job.queued_at).total_seconds())
            outcome.timings_ms["queued"] = round(queued_s * 1000, 1)
            compute_ms = outcome.timings_ms.get("compute", (ended_at - started_at).total_seconds() * 1000)
            outcome.timings_ms["compute"] = round(max(0, compute_ms - outcome.timings_ms.get("paused", 0)), 1)
        return result

    async def keep_checkpoint(self, result: RunResult) -> None:
        """Store what is left of the job's last checkpoint, before anyone hears that it has ended."""
        if self._board and result.outcome and not result.outcome.error:
            await self._keeper.note_success(self._board)
        elif self._board and self._keeper.has_unstored(self._board):
            if not self._announced:  # Another producer's job gets its row only from an event.
                await self._announce()
            await self._keeper.flush(self._board, self._is_dropped)

    async def withdraw(self, cause: Cause | None) -> None:
        """Give up a job that had started, without counting the attempt."""
        if self._announced:
            self._announced = False
            self._context.locks.release(self._job, once_recorded=False)
        if self.started_at:
            await self._reporter.publish_event(HandedBack, started_at=self.started_at, cause=cause)
        self._reporter.log("handed back", cause=cause)

    def close(self) -> None:
        self._interrupt = lambda: None  # Its execution is then freed at once, without a garbage collection.
        if self._announced:  # Otherwise the lock may be an earlier execution's, whose outcome is on its way.
            self._context.locks.release(self._job, once_recorded=True)
        if self._inputs_file:
            with suppress(OSError):  # It may never have been written.
                self._inputs_file.unlink()

    async def _run_in(self, child: Child | WebhookSender, started_at: datetime) -> RunResult:
        spans = tracing.Attempt(self._job, started_at) if self._context.is_traced else None
        job, result = spans.job if spans else self._job, None
        self._helpers = [asyncio.get_running_loop().call_later(_SHORT_JOB_S, self._follow, child)]
        try:
            request = RunRequest(
                job=job,
                execution=self._reporter.execution,
                input=self._input,
                inputs_file=self._inputs_file,
                checkpoint=self._keeper.last,
                checkpoint_is_unknown=self.checkpoint_is_unknown,
            )
            result = await child.run(request, self._type, self._allowance)
            return result
        finally:
            for helper in self._helpers:
                helper.cancel()
            self._reporter.unsent_logs, self._board = child.logs(), child.board
            if spans:
                spans.end(result.outcome if result else None)

    def _follow(self, child: Child | WebhookSender) -> None:
        """While a long job runs, pass its progress on, store its checkpoints, and stop it if it is cancelled."""
        relay, keep = relay_progress(child, self._reporter, self._announce), self._keeper.follow(child.board)
        self._helpers = [
            self._context.daemon.spawn(work) for work in (relay, keep, self._stop_if_cancelled())
        ]

    async def _stop_if_cancelled(self) -> None:
        await self._context.status.until(self._job, [Action.DROP])
        self.is_unwanted = True
        self._interrupt()

    async def _announce(self, progress: Progress | None = None) -> None:
        kind, self._announced = Progressed if self._announced else Started, True
        self._context.locks.acquire(self._job)
        await self._reporter.publish_event(kind, progress=progress, started_at=self.started_at)

    async def _is_dropped(self) -> bool:
        return await self._context.status.check(self._job) is Action.DROP
