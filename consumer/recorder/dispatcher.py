"""The services that move held jobs on. Every recorder runs them, and row locks keep them out of each other's way."""

import asyncio
import math
import time
from collections.abc import Sequence

from ackline_core import moves
from ackline_core.logs import log
from ackline_core.moves import Stage
from ackline_core.outage import Outage
from ackline_core.store import dispatch, gates, lifecycle, schedules, type_states
from ackline_core.store.database import Database, Session
from ackline_core.store.gates import Entrant
from ackline_core.store.rows import Row

from ..daemon import NAME
from .dependencies import Dependencies
from .followers import Followers
from .outbox import OutboxSender
from .placing import Placing
from .results import Commit
from .service import LOCKED_RETRY_S, Moved, Service, Tell
from .turns import Turns


class Dispatcher(Service):
    """Asks MySQL in one query which services have work, and wakes those."""

    POLL_S = 0.25  # Publishers wake nobody, so it may take this long to notice a job that they hold.

    def __init__(self, db: Database, mysql: Outage, outbox: OutboxSender) -> None:
        super().__init__("the dispatcher")
        self.mysql = mysql
        self._db, self._outbox, self._main_loop = db, outbox, asyncio.get_running_loop()
        self._cron, self._timers = Cron(db, self._tell), Timers(db, self._tell)
        self.dependencies, self._turns = Dependencies(db, self._tell), Turns(db, self._tell)
        self._placing = Placing(db, self._tell)
        self._followers = Followers(db, self._tell)
        self.services = [
            self,
            self._cron,
            self._timers,
            self.dependencies,
            self._turns,
            self._placing,
            self._followers,
        ]
        self._heartbeat_at = -math.inf

    def run_once(self) -> float:
        agenda = self._db.call(dispatch.agenda)
        self._cron.wake(agenda.cron)
        self._timers.wake(agenda.timers)
        self.dependencies.on_agenda(agenda)
        if agenda.turns is not None or agenda.limits is not None:
            self._turns.on_newly_ready()
        if agenda.has_jobs_to_place:
            self._placing.on_jobs_waiting()
        # Publishers hold jobs for their turn only while a dispatcher is alive, so one that fails must not seem so.
        is_working = not any(service.mysql.ongoing for service in self.services[1:])
        if is_working and time.monotonic() - self._heartbeat_at > type_states.DISPATCHER_HEARTBEAT_S:
            self._db.call(lambda session: type_states.note_dispatcher(session, NAME))
            self._heartbeat_at = time.monotonic()
        return self.POLL_S

    def on_commit(self, commit: Commit) -> None:
        self._on_moved(commit.moved)
        self.dependencies.on_ended(list(commit.finished.values()), has_released=bool(commit.moved.released))
        self._followers.on_ended(list(commit.finished.values()))
        self._placing.on_commit(commit)
        # An owner whose job has ended may have others, which were held since the last look.
        if self._turns.on_attempts(commit.ended) or commit.holds_jobs:
            self.wake()

    def on_ended(self, jobs: Sequence[Row]) -> None:
        """Hear of jobs that ended without a worker."""
        self.dependencies.on_ended(jobs)
        self._followers.on_ended(jobs)
        self._turns.on_ended(jobs)

    def _tell(self, moved: Moved) -> None:
        """The services call this from their threads."""
        self._main_loop.call_soon_threadsafe(self._on_moved, moved)

    def _on_moved(self, moved: Moved) -> None:
        self._outbox.on_moved(moved)
        if moved.has_held:
            self.wake()


class Cron(Service):
    """Submits the jobs of the schedules that are due."""

    def __init__(self, db: Database, tell: Tell) -> None:
        super().__init__("schedules")
        self._db, self._tell = db, tell

    def run_once(self) -> float:
        if (due_in_s := self._db.call(dispatch.agenda).cron) is None or due_in_s > 0:
            return due_in_s or math.inf
        for name, cause in self._db.transaction(schedules.fire_due).items():
            log.warning("a schedule cannot fire, and is tried again in a minute", name=name, cause=cause)
        self._tell(Moved(has_held=True, fills_outbox=True))
        return LOCKED_RETRY_S


class Timers(Service):
    """Moves on the jobs whose time has come: those with a delay, and retries."""

    def __init__(self, db: Database, tell: Tell) -> None:
        super().__init__("timers")
        self._db, self._tell = db, tell
        self._rules = gates.CachedRules(db)

    def run_once(self) -> float:
        moved = self._db.transaction(self._wake_due)
        self._tell(moved)
        if (due_in_s := self._db.call(dispatch.agenda).timers) is None:
            return math.inf
        return due_in_s if due_in_s > 0 or moved.released or moved.has_held else LOCKED_RETRY_S

    def _wake_due(self, session: Session) -> Moved:
        # A run waits for its dependencies once, before its first attempt.
        entrants = {
            job.id: Entrant.of(job, has_dependencies=bool(job.depends_on) and not job.attempts)
            for job in dispatch.lock_due(session, Stage.TIME)
        }
        return Moved.to(session, lifecycle.pass_gate(session, moves.WAKE, entrants, self._rules.get()))
