"""The service that moves on the jobs which wait for other jobs."""

import math
import time
from collections import deque
from collections.abc import Mapping, Sequence
from datetime import datetime, timedelta
from functools import cache, partial
from itertools import islice

from ackline_core import moves
from ackline_core.groups import Roster
from ackline_core.moves import Stage
from ackline_core.record import Error, WholeGroup, now
from ackline_core.store import dependencies, dispatch, followers, gates, lifecycle, rows
from ackline_core.store.database import Database, Session
from ackline_core.store.dispatch import Agenda, DueJob
from ackline_core.store.gates import Entrant
from ackline_core.store.rows import Row

from .service import LOCKED_RETRY_S, Moved, Service, Tell


class Dependencies(Service):
    """A job is checked when it begins to wait, and then when one of the jobs that it waits for ends."""

    # The sweep finds the jobs whose dependencies ended unseen, as when a recorder died right after its commit.
    SWEEP_EVERY_S = 1
    # While chains move on by themselves, passes come only this often, so that they leave them the CPU.
    BESIDE_CHAINS_S = 0.1
    # A job that ends this soon after its submit may be the first link of a chain that no agenda has shown yet.
    TOO_NEW = timedelta(seconds=0.1)
    FIRST_LINK_S = 0.005  # A pass then looks, once the job's caller has had a moment to submit the second.

    def __init__(self, db: Database, tell: Tell) -> None:
        super().__init__("dependencies")
        self._db, self._tell = db, tell
        self._rules = gates.CachedRules(db)
        self._ended: deque[Row] = deque()
        # These jobs are to be checked. True says to read all that they wait for, even if some of it is unfinished.
        self._to_check: dict[str, bool] = {}
        self._due_rows_at = self._pause_s = 0.0
        self._has_dependants = False
        self._swept_at, self._swept_to = -math.inf, ""

    def on_ended(self, jobs: Sequence[Row], *, has_released: bool = False) -> None:
        self._ended += jobs
        if jobs and self._has_dependants:
            self._pause_s = self.BESIDE_CHAINS_S if has_released else 0
            self.wake(self._pause_s)
        elif jobs and now() - jobs[-1].created_at < self.TOO_NEW:
            self.wake(self.FIRST_LINK_S)

    def on_agenda(self, agenda: Agenda) -> None:
        self._note(agenda)
        self.wake(self._pause_s if self._ended and agenda.has_dependants else agenda.dependencies)

    def release_next_links(self, session: Session, succeeded: Mapping[str, Row]) -> Moved:
        """Let the jobs go on that waited only for one of these, in the transaction that records their success.

        This spares each link of a chain a pass. Whatever it leaves is found by the next pass.
        """
        if not (succeeded and self._has_dependants):
            return Moved()
        rules, checked_at = self._rules.get(), now()
        follows = followers.followed(rules.options)
        links = [job for job in dependencies.lock_next_links(session, succeeded) if job.type not in follows]
        released = lifecycle.unblock(session, links, rules)
        inputs = {
            job.id: succeeded[id]
            for job in released
            if isinstance(job.depends_on, list)
            for id in job.depends_on
        }
        return Moved(released, has_held=len(released) < len(links), checked_at=checked_at, inputs=inputs)

    def run_once(self) -> float:
        pause_s, self._pause_s = self._pause_s, 0
        self._db.call(self._find_dependants)
        locked: list[str] = []
        if batch := dict(islice(self._to_check.items(), dispatch.DUE_BATCH)):
            moved, locked = self._db.transaction(partial(self._check, batch))
            self._tell(moved)
            for id in batch:
                del self._to_check[id]
            self._to_check |= {id: batch[id] for id in locked}
        if self._due_rows_at <= time.monotonic():
            self._due_rows_at = math.inf  # If this pass fails, the next agenda says again that rows are due.
            if due := self._db.transaction(_watch_due):
                self._due_rows_at, self._has_dependants = time.monotonic() + pause_s, True
            # The check comes after that commit. A dependency that ends later than that finds the job.
            self._to_check |= dict.fromkeys(due, True)
        if self._to_check:
            return 0 if len(self._to_check) > len(locked) else LOCKED_RETRY_S
        return min(self.SWEEP_EVERY_S, self._due_rows_at - time.monotonic())

    def _note(self, agenda: Agenda) -> None:
        self._has_dependants = agenda.has_dependants or agenda.dependencies is not None
        if agenda.dependencies is not None:
            self._due_rows_at = time.monotonic() + agenda.dependencies

    def _find_dependants(self, session: Session) -> None:
        ended = self._ended.copy()  # Another thread may add more meanwhile.
        # Mostly no job waits, and asking that costs less than naming every job that has ended. The answer also
        # tells of a job that was submitted just now to wait for one of them.
        if ended:
            self._note(dispatch.agenda(session))
        if ended and self._has_dependants:
            groups = {row.group for row in ended if row.group}
            for id in dependencies.dependants(session, [row.id for row in ended], groups):
                self._to_check.setdefault(id, False)
            failed = [row.id for row in ended if row.status != "success"]
            self._to_check |= dict.fromkeys(dependencies.dependants(session, failed), True)
        for _ in ended:
            self._ended.popleft()
        if self._has_dependants and time.monotonic() - self._swept_at >= self.SWEEP_EVERY_S:
            page = dependencies.sweep(session, self._swept_to) or dependencies.sweep(session, "")
            self._swept_at, self._swept_to = time.monotonic(), max(page, default="")
            self._to_check |= {id: whole or self._to_check.get(id, False) for id, whole in page.items()}

    def _check(self, batch: dict[str, bool], session: Session) -> tuple[Moved, list[str]]:
        """Also return the ids of the jobs that another transaction holds."""
        waiting = dependencies.still_waiting(session, [id for id, whole in batch.items() if not whole])
        if not (ids := [id for id in batch if id not in waiting]):
            return Moved(), []
        found = dispatch.lock_ids(session, ids)
        locked = rows.existing_ids(session, set(ids) - {job.id for job in found})
        jobs = [job for job in found if job.stage is Stage.JOBS]
        needed = {id for job in jobs if isinstance(job.depends_on, list) for id in job.depends_on}
        statuses, is_whole = (
            dependencies.statuses(session, needed),
            cache(partial(dependencies.is_whole, session)),
        )
        rules = self._rules.get()
        follows = followers.followed(rules.options)
        passing, has_failures = {}, False
        for job in jobs:
            if isinstance(job.depends_on, WholeGroup):
                roster = Roster(job.depends_on, follows.get(job.type))
                answer: bool | Error = now() >= _deadline(job, job.depends_on) or is_whole(roster)
            else:
                answer = dependencies.verdict(
                    job.depends_on or [], statuses, bool(job.options.even_if_failed)
                )
            if isinstance(answer, Error):
                has_failures |= lifecycle.fail(session, moves.GIVE_UP, job.id, answer)
            elif answer:
                passing[job.id] = Entrant.of(job)
            else:
                waiting.add(job.id)
        followers.register(session, follows, [id for id, job in passing.items() if job.type in follows])
        moved = Moved.to(session, lifecycle.pass_gate(session, moves.UNBLOCK, passing, rules))
        dependencies.unwatch(session, [id for id in ids if id not in waiting and id not in locked])
        return moved._replace(fills_outbox=has_failures), sorted(locked)


def _watch_due(session: Session) -> list[str]:
    """Note what new jobs wait for. One that waits for a group is due again when its time is up."""
    jobs = dispatch.lock_due(session, Stage.JOBS)
    dependencies.watch(session, {job.id: job.depends_on or [] for job in jobs})
    lifecycle.look_again(
        session, [job.id for job in jobs if not isinstance(job.depends_on, WholeGroup)], None
    )
    for job in jobs:
        if isinstance(job.depends_on, WholeGroup):
            lifecycle.look_again(session, [job.id], _deadline(job, job.depends_on))
    return [job.id for job in jobs]


def _deadline(job: DueJob, group: WholeGroup) -> datetime:
    return job.submitted_at + timedelta(seconds=group.timeout_s)
