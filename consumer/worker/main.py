"""The worker process: it connects, takes deliveries and stops gracefully. execution.py follows each job."""

import asyncio
import math
import os
import signal
import time
from collections import Counter
from collections.abc import Awaitable, Callable
from contextlib import closing, suppress
from functools import partial
from itertools import islice
from pathlib import Path

import uvloop

from ackline_core import notify, sizes
from ackline_core.amqp.connection import Connection, Delivery
from ackline_core.amqp.reconnecting import ReconnectingConnection
from ackline_core.amqp.topology import Topology
from ackline_core.errors import AcklineError, Unavailable
from ackline_core.events import Heartbeat, Offer
from ackline_core.logs import log
from ackline_core.lookups import SeparateLookups
from ackline_core.messages import JobMessage, Key
from ackline_core.record import Room
from ackline_core.settings import Settings
from ackline_core.sizes import Size
from ackline_core.storage import Storage
from ackline_core.store import usage
from ackline_core.store.catalog import HEARTBEAT_S
from ackline_core.store.database import Database
from ackline_core.waiting import is_set_within

from .. import health, procfs, registry
from ..child.fork_server import ForkServer
from ..daemon import NAME, Daemon
from ..registry import WEBHOOK, JobType
from . import celery_bridge, orphans, webhooks
from .bundles import Bundler
from .context import Context, S3Monitor
from .dead_queue import send_to_dead_queue
from .execution import Execution, State
from .inbox import Inbox
from .locks import JobLocks
from .pool import Pool, scratch_folder
from .sizing import Sizing
from .slots import Slots
from .status import StatusReader
from .subscription import Subscription

_BUDGET_SHARE = 0.8  # The rest is for the worker itself, and for jobs that overshoot between two polls.
_MOST_LISTED = 100_000  # A heartbeat with this many job ids still fits in its column.
# A job without room goes back and forth between its queue and the workers, so the audit could miss it in both
# places. Heartbeats therefore go on listing a job for this long after it was requeued.
_LIST_REQUEUED_S = 60
_LAST_CONFIRMS_S = 5  # A stopping worker waits this long for the broker's confirms.


class _Loop(SeparateLookups, uvloop.Loop):  # type: ignore[misc]  # uvloop's stubs differ from asyncio's.
    """A webhook's receiver whose name hangs holds up neither other receivers nor the way back to RabbitMQ."""


def run(settings: Settings) -> None:
    async def main(forks: ForkServer, scratch: Path) -> None:
        worker = Worker(settings, forks, scratch)
        worker.context.daemon.spawn(orphans.reap())
        with closing(worker.pool):
            await worker.context.daemon.run(worker.run())

    # Until the daemon handles SIGTERM there is no job to finish, and job types may take minutes to import.
    # The signal's default action would do, but Linux does not apply it to a container's process 1.
    signal.signal(signal.SIGTERM, lambda *_: os._exit(0))
    with closing(ForkServer(settings)) as forks, scratch_folder() as scratch:
        uvloop.run(main(forks, scratch), loop_factory=_Loop)


class Worker:
    def __init__(self, settings: Settings, forks: ForkServer, scratch: Path) -> None:
        slots = make_slots(settings)
        is_given = "prefetch" in settings.model_fields_set
        self._prefetch = settings.prefetch if is_given else max(settings.prefetch, slots.whole.slots)
        topology, daemon = Topology(settings.namespace), Daemon()
        types, self._too_big = choose_types(settings, slots.whole)
        self._computed = [job_type for job_type in types.values() if job_type is not WEBHOOK]
        db = Database(settings, timeout_s=5)
        self.pool = Pool(forks, scratch, slots, self._computed)
        self._webhooks = webhooks.WebhookSender(settings) if WEBHOOK.name in types else None
        broker = ReconnectingConnection(
            settings, f"worker {NAME}", topology.queues(types, settings.retry_delays)
        )
        self.context = Context(
            settings,
            daemon,
            broker,
            Bundler(broker, daemon, slots),
            slots,
            Sizing(slots.whole, self._computed),
            Inbox(db, topology, slots, types),
            self.pool,
            StatusReader(db),
            JobLocks(Database(settings, timeout_s=5)),
            S3Monitor(Storage(settings, timeout_s=3), daemon),
            db,
            scratch,
        )
        self.context.status.on_pause = self._halt_paused
        self._types = types
        self._type_of_queue = {queue: types[name] for name in types for queue in topology.job_queues(name)}
        self._subscriptions: dict[str, Subscription] = {}
        self._executions: dict[Key, Execution] = {}
        settings.require("s3_bucket")
        celery_bridge.check(settings)
        if slots.whole.slots > self._prefetch:
            log.warning("at most --prefetch jobs of one type run at once; raise it to fill every slot")

    async def run(self) -> None:
        context, daemon = self.context, self.context.daemon
        if (port := context.settings.worker_health_port) is not None:
            health.serve("/healthz", context.settings.metrics_host, port)
        await context.status.open()
        await context.broker.open()
        with suppress(Unavailable):  # What other workers have measured spares this one its first guesses.
            for name, peaks in (await asyncio.to_thread(context.db.call, usage.recent_peaks)).items():
                context.sizing.note(name, *peaks)
        if self._computed:
            await self.pool.warm_up(context.sizing.smallest())
        daemon.spawn(context.inbox.run())
        daemon.spawn(context.status.run())
        daemon.spawn(context.locks.run())
        connected = daemon.spawn(context.broker.run(self._serve))
        if context.settings.celery_queue:
            daemon.spawn(celery_bridge.run(context.settings, context.broker, daemon))
        notify.send("READY=1")
        log.info(
            "worker ready", **self._heartbeat().model_dump(include={"types", "concurrency", "memory_mib"})
        )
        await daemon.stopping.wait()
        await self._stop()
        connected.cancel()
        await context.broker.close()

    async def _serve(self, connection: Connection) -> None:
        """Subscribe to the job queues, and send heartbeats until the connection is lost."""
        context, tasks = self.context, []
        if not context.daemon.stopping.is_set():
            self._subscriptions = {queue: self._subscribe(connection, queue) for queue in self._type_of_queue}
            self._halt_paused()
            listeners = [partial(one.run) for one in self._subscriptions.values()]
            listeners.append(partial(context.inbox.listen, connection, self._on_delivery))
            tasks = [context.daemon.spawn(_until_lost(connection, one)) for one in listeners]
        try:
            await self._send_heartbeats(connection)
        finally:
            for task in tasks:
                task.cancel()

    async def _send_heartbeats(self, connection: Connection) -> None:
        """A dispatcher acts on the room that heartbeats tell of, so a change in it is told without waiting."""
        sent: Heartbeat | None = None
        sent_at = -math.inf
        while connection.is_open:
            offer, age_s = self._offer(), time.monotonic() - sent_at
            has_news = sent and (offer != sent.offer or (age_s > 1 and self._capacity() != sent.capacity))
            if (age_s >= HEARTBEAT_S or has_news) and not connection.blocked:
                sent, sent_at = self._heartbeat(announce=not sent), time.monotonic()
                connection.publish(self.context.broker.topology.results, "", sent.encode())
            await self.context.inbox.until_offer_may_change(connection)

    def _subscribe(self, connection: Connection, queue: str) -> Subscription:
        prefetch, slots = self._prefetch, self.context.slots
        if self._type_of_queue[queue] is WEBHOOK:
            prefetch, slots = webhooks.PREFETCH, Slots(webhooks.PER_RECEIVER, memory_mib=0)
        return Subscription(
            connection, queue, prefetch, slots, self._on_delivery, self.context.status.still_waits
        )

    def _halt_paused(self) -> None:
        for queue, subscription in self._subscriptions.items():
            if resumed := self.context.status.pauses.get(self._type_of_queue[queue].name):
                subscription.halt(until=resumed)

    def _on_delivery(self, delivery: Delivery) -> None:
        context = self.context
        try:
            job = JobMessage.model_validate_json(delivery.body)
            is_placed = delivery.queue == context.inbox.queue
            queue = context.broker.topology.params(job.type, job.priority) if is_placed else delivery.queue
            if (job_type := self._type_of_queue.get(queue)) is None or job.type != job_type.name:
                raise ValueError("its type is not this queue's")
        except ValueError as error:
            context.daemon.spawn(send_to_dead_queue(context.broker, delivery, error))
            return
        if delivery.redelivered:  # Another worker may have started it since its sender looked.
            job.checked_at = None
        subscription, kept = self._subscriptions[queue], context.inbox.take(job.id, delivery)
        if execution := self._executions.get(job.key):
            execution.adopt(job, subscription, delivery)
            if kept:
                context.slots.release(kept)
        else:
            forget = partial(self._executions.pop, job.key)
            if self._webhooks and job_type is WEBHOOK:
                context = context.for_webhook(job, self._webhooks)
            self._executions[job.key] = Execution(
                context, job, job_type, subscription, delivery, kept, forget
            )

    async def _stop(self) -> None:
        grace, broker = self.context.settings.grace, self.context.broker
        notify.send(f"STOPPING=1\nEXTEND_TIMEOUT_USEC={int((grace + 30) * 1e6)}")
        log.info("worker stopping", running=self._heartbeat().running, grace_s=grace)
        for subscription in self._subscriptions.values():
            subscription.halt(until=asyncio.Future())
        await self._drain(grace, self.context.daemon.hurried)
        for execution in self._executions.values():
            execution.interrupt()
        await self._drain(_LAST_CONFIRMS_S, asyncio.Event())
        with suppress(TimeoutError):
            goodbye = Heartbeat(worker=NAME, stopped=True).encode()
            await asyncio.wait_for(broker.publish(broker.topology.results, "", goodbye), 1)

    async def _drain(self, seconds: float, enough: asyncio.Event) -> None:
        deadline = time.monotonic() + seconds
        while self._executions and time.monotonic() < deadline and not await is_set_within(enough, 0.02):
            pass

    def _heartbeat(self, *, announce: bool = False) -> Heartbeat:
        whole = self.context.slots.whole
        return Heartbeat(
            worker=NAME,
            types=list(self._types),
            concurrency=whole.slots,
            memory_mib=whole.memory_mib,
            gpus=whole.gpus,
            used=self.context.slots.used(),
            stopping=self.context.daemon.stopping.is_set(),
            capacity=self._capacity(),
            too_big=self._too_big,
            offer=self._offer(),
            running=sum(one.state is State.RUNNING and one.is_computed for one in self._executions.values()),
            jobs=self._jobs_to_list(),
            schemas={job_type.name: job_type.schema() for job_type in self._computed if announce},
            options={job_type.name: job_type.options for job_type in self._computed if announce},
            queues=list(self.context.broker.queues) if announce else [],
        )

    def _capacity(self) -> dict[str, int]:
        """How many jobs of each type can really run at once, beside the long jobs of other types."""
        slots, sizing = self.context.slots, self.context.sizing
        lasting = [claim for claim, _ in slots.lasting()]
        rest, running = slots.whole.without(one.size for one in lasting), Counter(one.type for one in lasting)
        return {
            one.name: max(1, min(self._prefetch, running[one.name] + sizing.usual(one).times_in(rest)))
            for one in self._computed
        }

    def _offer(self) -> Offer | None:
        halted = {self._type_of_queue[queue].name for queue, one in self._subscriptions.items() if one.halted}
        return self.context.inbox.offer(sorted(halted))

    def _jobs_to_list(self) -> list[str]:
        requeued_at, since = self.context.requeued_at, time.monotonic() - _LIST_REQUEUED_S
        for id in [id for id, at in requeued_at.items() if at < since]:
            del requeued_at[id]
        return list(islice({id for id, _, _ in self._executions}.union(requeued_at), _MOST_LISTED))


async def _until_lost(connection: Connection, listen: Callable[[], Awaitable[None]]) -> None:
    try:
        await listen()
    except Unavailable as error:
        connection.close(str(error))


def make_slots(settings: Settings) -> Slots:
    return Slots(
        count=settings.concurrency or min(procfs.available_cores(), settings.prefetch),
        memory_mib=settings.memory_mib or int(procfs.available_mib() * _BUDGET_SHARE),
        gpus=settings.gpus,
    )


def choose_types(settings: Settings, whole: Size) -> tuple[dict[str, JobType], dict[str, Room]]:
    """Return the types that this worker takes, and what those need that are too big for it."""
    known = registry.load(settings.imports) | {WEBHOOK.name: WEBHOOK}
    if unknown := [name for name in settings.types if name not in known]:
        raise AcklineError(
            f"unknown job type {unknown[0]}; this worker has {', '.join(known)}. Add --import."
        )
    wanted = {name: known[name] for name in settings.types or known}
    needs = {name: Sizing(whole, ()).room(job_type, job_type.limits) for name, job_type in wanted.items()}
    too_big = {name: room for name, room in needs.items() if not sizes.least(room).fits_in(whole)}
    fitting = {name: job_type for name, job_type in wanted.items() if name not in too_big}
    if too_big:
        names = ", ".join(f"{name} ({sizes.least(room).describe()})" for name, room in too_big.items())
        problem = f"job type {names} can never fit in this worker's budget of {whole.describe()}"
        if not fitting.keys() - {WEBHOOK.name}:
            raise AcklineError(f"{problem}. Raise --memory-mib or -c, or name its GPUs in --gpus.")
        log.warning(f"{problem}, and is left to other workers")
    return fitting, {name: room.model_copy(update={"wanted_mib": 0}) for name, room in too_big.items()}
