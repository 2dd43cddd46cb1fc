"""One job's way through a worker: reserve room, check its status, run it, report the outcome, and ack.

This file decides what becomes of the delivery. start.py runs the job's function.
"""

import asyncio
import time
from collections.abc import Callable
from contextlib import suppress
from enum import Enum, auto

from ackline_core.amqp.connection import Delivery
from ackline_core.amqp.topology import PAUSE_S
from ackline_core.errors import AcklineError, Unavailable
from ackline_core.events import (
    Delayed,
    Held,
    Logged,
    NeedsRoom,
    Outcome,
    ending,
)
from ackline_core.logs import log
from ackline_core.messages import JobMessage
from ackline_core.record import Error, now
from ackline_core.store.dependencies import DependencyFailed
from ackline_core.waiting import is_set_within

from ..child.fork_server import CannotStart
from ..child.protocol import RunResult
from ..registry import WEBHOOK, JobType
from .allowance import Allowance
from .context import Context
from .decisions import (
    MAX_STARTS,
    RUNNABLE,
    Action,
    interruption_delay,
    may_have_started,
    retry_in_s,
    stop_may_explain,
)
from .reporter import Reporter
from .slots import Kind, Reservation
from .start import Start
from .subscription import Subscription

# A job that is too big waits this long, and one for which nothing has room twice as long.
_WAIT_FOR_ROOM_S = 0.5
_SIGNAL_LAG_S = 0.02  # A signal to every process may break a job this long before the worker has handled it.


class State(Enum):
    WAITING = auto()  # It waits for room, and for MySQL's answer.
    RUNNING = auto()
    INTERRUPTED = auto()  # It was killed, because the worker is stopping or nobody wants its result any more.
    REPORTING = auto()
    ENDED = auto()  # It has given up its delivery, and a copy that comes now starts a new execution.


class Execution:
    def __init__(
        self,
        context: Context,
        job: JobMessage,
        job_type: JobType,
        subscription: Subscription,
        delivery: Delivery,
        kept: Reservation | None,
        on_end: Callable[[], object],
    ) -> None:
        self.state = State.WAITING
        self._context = context
        self._job = job
        self._first_round = job.send_round
        self._type = job_type
        self._subscription, self._delivery = subscription, delivery
        self._on_end = on_end
        self._reporter = Reporter(context.broker, context.results, job)
        self._allowance = Allowance(context.slots, context.sizing, job, job_type, kept)
        self._start = Start(context, job_type, self._allowance, self._reporter, self.interrupt)
        self._task = context.daemon.spawn(self._execute())

    @property
    def is_computed(self) -> bool:
        """False for a webhook, which takes none of the worker's slots."""
        return self._type is not WEBHOOK

    @property
    def _is_placed(self) -> bool:
        return self._delivery.queue == self._context.inbox.queue

    async def report_then_ack(self, outcome: Outcome, wait_s: float | None) -> None:
        kind, fields = ending(outcome, wait_s)
        # Ack last: a crash before it repeats the job; a crash after an early ack would lose it.
        await self._reporter.publish_event(kind, started_at=self._start.started_at, **fields)
        self._end().ack()
        self._reporter.log_outcome(kind, outcome)

    def adopt(self, job: JobMessage, subscription: Subscription, copy: Delivery) -> None:
        """The job was delivered again. Keep one message, together with its own delivery, and ack the other.

        The one that MySQL sent last is kept, because recorders ignore what a worker says of an earlier one.
        Of two that are alike, the newer delivery is kept, since the older may be from a queue that is gone.
        """
        if job.send_round < self._job.send_round:
            copy.ack()
            return
        self._delivery.ack()
        self._job = self._reporter.job = job
        self._subscription, self._delivery = subscription, copy

    def interrupt(self) -> None:
        """Kill the job if it is running."""
        if self.state is State.RUNNING:
            self.state = State.INTERRUPTED
            self._task.cancel()

    def _end(self) -> Delivery:
        """Give up the delivery. This is the only way to it, so an execution settles one delivery, once."""
        self.state = State.ENDED
        self._allowance.release()
        self._start.close()
        self._on_end()
        delivery = self._delivery
        del self._delivery
        return delivery

    async def _execute(self) -> None:
        match await self._wait_for_turn():
            case Action.REQUEUE:
                await self._requeue()
            case Action.SET_ASIDE:
                await self._set_aside()
            case Action.DROP:
                await self._drop()
            case Action.WAIT:
                await self._try_later(self._job, PAUSE_S)
            case Action.HOLD:
                delivery = self._end()  # A dispatcher may send it back before the confirm comes.
                await self._reporter.publish_event(Held)
                delivery.ack()
            case Action.GIVE_UP:
                await self._fail(
                    "crashed", f"the job started {MAX_STARTS} times, and each time its worker died"
                )
            case Action.RUN if self._job.expires_at and self._job.expires_at < now():
                await self._fail("expired", "the job expired before it could start")
            case action:
                await self._prepare_and_attempt(action)

    async def _fail(self, code: str, message: str, *, may_retry: bool = False) -> None:
        """Fail an attempt whose function was never called."""
        self._allowance.release()
        outcome = Outcome(error=Error(code=code, message=message))
        wait_s = retry_in_s(
            RunResult(outcome=outcome), self._job, self._type, self._context.settings.retry_delays
        )
        await self.report_then_ack(outcome, wait_s if may_retry else None)

    async def _prepare_and_attempt(self, action: Action) -> None:
        """Read the job's checkpoint and inputs. It waits for MySQL uncounted, but other trouble may never pass."""
        context, job, start = self._context, self._job, self._start
        # It may be what killed the last worker, so this start must count.
        start.must_announce = self._delivery.redelivered or self._is_placed
        # While MySQL is away, a job that may have a checkpoint runs only until it asks for that.
        start.checkpoint_is_unknown = (
            action is Action.RUN and not context.status.is_available and may_have_started(job, self._delivery)
        )
        if start.checkpoint_is_unknown and job.type in context.resuming_types:
            return await self._try_later(job, PAUSE_S)
        try:
            await start.prepare(may_resume=action is not Action.RUN, delivery=self._delivery)
        except Unavailable as error:
            if job.has_inputs:
                context.inputs_outage.note(error)
            return await self._try_later(self._job, PAUSE_S)
        except DependencyFailed as error:
            return await self._fail("dependency_failed", str(error))
        except AcklineError as error:
            log.warning("a job cannot be given its inputs", id=job.id, cause=str(error))
            return await self._fail(
                "exception", f"the job cannot be given its inputs: {error}", may_retry=True
            )
        return await self._attempt()

    async def _wait_for_turn(self) -> Action:
        """Find out where the job stands, and wait for room."""
        context, job, allowance = self._context, self._job, self._allowance
        if context.locks.is_ours(job):
            return Action.WAIT
        if self._type.options.limited and not job.dispatched_at:
            return Action.HOLD
        lack = None
        if not allowance.can_ever_fit or (allowance.wants_a_larger_worker and not self._is_placed):
            allowance.release()
            lack = Action.SET_ASIDE
        elif not self._delivery.redelivered:
            # A job that nobody has seen yet most likely runs, so one check will do, once there is room.
            lack = await self._wait_for_room()
        if lack is context.without_room:
            return lack
        action = await context.status.check(job)
        if action is Action.RUN_ALONE:
            allowance.take_whole_worker()
        if action in RUNNABLE and not lack and not allowance.is_granted:
            lack = await self._wait_for_room()
            action = await context.status.check(job)
        if action not in RUNNABLE:
            return action
        # A delivery whose connection is gone is on its way to some worker again.
        may_start = self._delivery.connection.is_open and not self._subscription.halted
        return (lack or action) if may_start else Action.REQUEUE

    async def _wait_for_room(self) -> Action | None:
        """Return None once the job has its room, or else what to do with it."""
        allowance = self._allowance
        for _ in range(2):
            if await allowance.is_granted_within(_WAIT_FOR_ROOM_S):
                return None
            if not self.is_computed or not allowance.leaves_room_unused():
                continue
            # The jobs behind one of the usual size would not fit either, so the rest of them stay in the broker.
            if not (allowance.is_usual and await self._subscription.has_set_one_aside()):
                if allowance.is_usual:
                    self._subscription.set_aside = self._job
                return Action.SET_ASIDE
        return self._context.without_room

    async def _attempt(self) -> None:
        context, delays = self._context, self._context.settings.retry_delays
        result, self.state = RunResult(), State.RUNNING
        try:
            with suppress(asyncio.CancelledError):  # Only `interrupt` cancels a running job.
                result = await self._start.run(in_process_newer_than=self._job.failed_at)
        except CannotStart as error:
            context.daemon.fail(str(error))
        self._allowance.release()
        self.state = State.REPORTING
        await self._start.keep_checkpoint(result)
        if self._start.is_unwanted:
            if self._reporter.unsent_logs:
                await self._reporter.publish_event(Logged)
            await self._drop()
            self._reporter.log("stopped")
        elif result.outgrew_mib and (
            not result.outcome or await context.may_fit_elsewhere(self._job.type, self._allowance.room)
        ):
            await self._start.withdraw("needs_memory")
            await self._set_aside()
        elif result.interrupted == "mysql_away":
            context.resuming_types.add(self._job.type)
            await self._start.withdraw("mysql_away")
            await self._try_later(self._job, PAUSE_S)
        elif result.outcome and self._type.failure_is_final:  # Neither a stop nor S3 excuses its failure.
            await self.report_then_ack(result.outcome, retry_in_s(result, self._job, self._type, delays))
        elif (outcome := result.outcome) is None or (
            stop_may_explain(outcome.error) and await is_set_within(context.daemon.stopping, _SIGNAL_LAG_S)
        ):
            await self._start.withdraw("worker_stopped" if context.daemon.stopping.is_set() else None)
            await self._requeue()
        elif result.s3_trouble and (s3_is_back := await context.s3.outage()):
            await self._start.withdraw("s3_away")
            self._subscription.halt(until=s3_is_back)
            await self._requeue()
        elif result.s3_trouble == "transfer" and (wait_s := interruption_delay(self._job, delays)):
            await self._start.withdraw("transfer_cut")
            count = (self._job.interruptions or 0) + 1
            await self._try_later(self._job.model_copy(update={"interruptions": count}), wait_s)
        else:
            await self.report_then_ack(outcome, retry_in_s(result, self._job, self._type, delays))

    async def _drop(self) -> None:
        """A newer message may have come since MySQL said to drop the job. That one must be judged afresh."""
        if self._job.send_round > self._first_round:
            await self._requeue()
        else:
            self._end().ack()

    async def _requeue(self) -> None:
        allowance = self._allowance
        if self._delivery.connection.is_open:
            # A placed job would come straight back from the inbox, and a message cannot say that its job has grown.
            if allowance.remember_growth() or self._is_placed:
                return await self._set_aside()
            # The place is kept before ours is released, so that nobody takes it.
            if not allowance.is_granted and self.is_computed and allowance.leaves_room_unused():
                self._subscription.keep_place(allowance.claim, Kind.WISH)
            else:
                self._subscription.keep_place(allowance.smallest_claim(), Kind.PLACE)
        self._context.requeued_at[self._job.id] = time.monotonic()
        return self._subscription.requeue(self._end())

    async def _set_aside(self) -> None:
        """Have the job held in MySQL, until a dispatcher has found a worker with room for it."""
        delivery = self._end()  # A dispatcher may send it back before the confirm comes.
        await self._reporter.publish_event(NeedsRoom, room=self._allowance.room)
        delivery.ack()
        self._context.inbox.look_soon()

    async def _try_later(self, job: JobMessage, seconds: float) -> None:
        """Send the same attempt through a delay queue. It may come back before its confirm does."""
        delivery = self._end()
        await self._reporter.delay(job, seconds)
        # Tell the audit where the job is. While MySQL is away, such events would only pile up.
        if self._context.status.is_available:
            await self._reporter.publish_event(Delayed, back_in_s=seconds)
        delivery.ack()
