"""The loop that releases held jobs. Every recorder runs it, and row locks keep them out of each other's way."""

import asyncio
import math
import time
from collections import defaultdict
from collections.abc import Sequence
from contextlib import suppress

from ackline_core.errors import Unavailable
from ackline_core.events import Event
from ackline_core.logs import log
from ackline_core.outage import Outage
from ackline_core.store import dispatch, schedules, type_states
from ackline_core.store.database import Database
from ackline_core.store.rows import Row
from ackline_core.waiting import is_set_within

from ..daemon import NAME
from .deferred import DeferredJobs, Moved
from .outbox import OutboxSender
from .ready import LiveSlots, ReadyJobs
from .transaction import Commit

# Publishers do not wake a dispatcher, so this is how long it may take to notice a job that they hold.
_POLL_S = 0.25
_SHORTEST_PAUSE_S = 0.002
_COSTLY_S = 0.02


class Dispatcher:
    def __init__(self, db: Database, mysql: Outage, outbox: OutboxSender) -> None:
        self._db = db
        self._mysql = mysql
        self._outbox = outbox
        self._loop = asyncio.get_running_loop()
        self._wake = asyncio.Event()
        self._attempts: list[Event] = []
        self._ended: list[Row] = []
        self._ends_matter = False  # Some held job waits for the end of another.
        # Only the thread that makes a pass touches these.
        self._deferred = DeferredJobs(db)
        self._ready: dict[str, ReadyJobs] = defaultdict(ReadyJobs)
        self._slots = LiveSlots(db)
        self._heartbeat_at = float("-inf")
        self._has_dependants = self._has_released = False

    async def open(self) -> None:
        """Let publishers know at once that they may hold jobs for their turn."""
        with suppress(Unavailable):
            await asyncio.to_thread(self._send_heartbeat)
            await asyncio.to_thread(self._db.call, type_states.forget_old_dispatchers)

    def on_commit(self, commit: Commit) -> None:
        self._attempts += commit.ended
        self._ended += commit.finished.values()
        # An owner may have jobs that were held since the last pass.
        if commit.holds_jobs or any(self._ends_matter or event.job.owner for event in commit.ended):
            self._wake.set()

    def on_ended(self, jobs: Sequence[Row]) -> None:
        """Hear of jobs that ended without a worker."""
        self._ended += jobs
        if jobs and self._ends_matter:
            self._wake.set()

    async def run(self) -> None:
        idle_pause_s = _SHORTEST_PAUSE_S
        while True:
            self._wake.clear()
            news, self._attempts, self._ended = (self._attempts, self._ended), [], []
            self._has_released, began = False, time.monotonic()
            next_pass_at = await self._mysql.retry_until_available(self._pass, *news)
            if self._has_released:
                idle_pause_s = _SHORTEST_PAUSE_S
            elif (took_s := time.monotonic() - began) > _COSTLY_S:
                await asyncio.sleep(min(2 * took_s, _POLL_S / 2))  # It counted a long backlog for nothing.
            pause_s = next_pass_at - time.monotonic()
            await is_set_within(self._wake, max(idle_pause_s, pause_s))
            # What stays due from pass to pass is locked by someone else, so look less and less often.
            idle_pause_s = min(1.5 * idle_pause_s, _POLL_S / 5) if pause_s <= 0 else _SHORTEST_PAUSE_S

    def _pass(self, attempts: list[Event], ended: list[Row]) -> float:
        """Release what may go now, and return when the next pass is due."""
        ready_types: set[str] = set()
        if checked := bool(ended and self._has_dependants):  # This comes first, since a chain waits for it.
            ready_types |= self._send(self._deferred.check_dependants(ended))
        agenda, began = self._db.call(dispatch.agenda), time.monotonic()
        self._has_dependants = agenda.has_dependants
        timers = [began + s for s in (_POLL_S, agenda.due_in_s, agenda.schedule_in_s) if s is not None]
        if agenda.schedule_in_s is not None and agenda.schedule_in_s <= 0:
            for name, cause in self._db.transaction(schedules.fire_due).items():
                log.warning("a schedule cannot fire, and is tried again in a minute", name=name, cause=cause)
            self._loop.call_soon_threadsafe(self._outbox.wake)
        if agenda.due_in_s is not None and agenda.due_in_s <= 0:
            ready_types |= self._send(self._deferred.take_due())
        if self._has_dependants or self._deferred.next_check_at < math.inf:
            ready_types |= self._send(self._deferred.check_dependants([] if checked else ended))
        while attempts:
            event = attempts.pop(0)
            self._ready[event.job.type].usage.add(event, time.monotonic())
        for job_type in (ready_types := ready_types | agenda.ready_types):
            jobs, again_in_s = self._ready[job_type].release(self._db, job_type, self._slots.of(job_type))
            self._send(Moved(jobs))
            timers.append(time.monotonic() + again_in_s)
        self._ends_matter = self._has_dependants or bool(ready_types)
        self._send_heartbeat()  # This comes last, so that a dispatcher whose passes fail does not look alive.
        return min(*timers, self._deferred.next_check_at)

    def _send(self, moved: Moved) -> set[str]:
        """Have released jobs sent while the pass goes on, and return the types that have new jobs ready."""
        if moved.released:
            self._has_released = True
            self._loop.call_soon_threadsafe(self._outbox.send, moved.released)
        if moved.has_failures:
            self._loop.call_soon_threadsafe(self._outbox.wake)
        return moved.ready_types

    def _send_heartbeat(self) -> None:
        if time.monotonic() - self._heartbeat_at > type_states.DISPATCHER_HEARTBEAT_S:
            self._db.call(lambda session: type_states.note_dispatcher(session, NAME))
            self._heartbeat_at = time.monotonic()
