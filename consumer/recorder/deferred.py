"""Moves on the jobs that wait for their time or for other jobs."""

import math
import time
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from datetime import datetime, timedelta
from functools import cache, partial

from ackline_core.record import FINISHED, Error, Status, WholeGroup
from ackline_core.store import dependencies, dispatch, gates, lifecycle, rows, type_states
from ackline_core.store.database import Database, Session
from ackline_core.store.dispatch import DueJob
from ackline_core.store.rows import Row

# The sweep finds the jobs whose dependencies ended unseen, as when a recorder died right after its commit.
_SWEEP_EVERY_S = 2
_LOCKED_RETRY_S = 0.02
# A check reads all that a job waits for, so the next must wait this long for each of those.
_REST_PER_DEPENDENCY_S = 20e-6


def verdict(needed: Sequence[str], statuses: Mapping[str, Status], even_if_failed: bool) -> bool | Error:
    """Return whether a job may run now, or why it never can. A dependency that is gone did not succeed."""
    for id in needed:
        status = statuses.get(id, "deleted")
        if status in ("failed", "cancelled", "deleted") and not even_if_failed:
            how = "failed" if status == "failed" else f"was {status}"
            return Error(code="dependency_failed", message=f"it waited for job {id}, which {how}")
    return all(statuses.get(id, "failed") in FINISHED for id in needed)


@dataclass
class Moved:
    """What one transaction did."""

    released: list[Row] = field(default_factory=list)
    has_failures: bool = False  # The outbox announces those.
    ready_types: set[str] = field(default_factory=set)  # These have new jobs that wait for a turn or a limit.


class DeferredJobs:
    def __init__(self, db: Database) -> None:
        self._db = db
        self._to_check: dict[str, float] = {}  # Each of these jobs is checked again at the given time.
        self._resting: dict[str, float] = {}  # None of these is checked before the given time.
        self._swept_at, self._swept_to = -math.inf, ""
        self._rules = type_states.CachedRules(db)

    @property
    def next_check_at(self) -> float:
        return min(self._to_check.values(), default=math.inf)

    def take_due(self) -> Moved:
        """Move on the jobs whose time has come, and note what newly submitted jobs wait for."""
        return self._db.transaction(self._take_due)

    def check_dependants(self, ended: Sequence[Row]) -> Moved:
        """Check the jobs that wait for these, and any others whose check is due."""
        self._db.call(partial(self._find_dependants, ended))
        now = time.monotonic()
        if not (ids := [id for id, at in self._to_check.items() if at <= now][: dispatch.DUE_BATCH]):
            return Moved()
        moved, busy = self._db.transaction(partial(self._check_ids, ids))
        for id in ids:
            del self._to_check[id]
        self._to_check |= dict.fromkeys(busy, now + _LOCKED_RETRY_S)
        return moved

    def _find_dependants(self, ended: Sequence[Row], session: Session) -> None:
        now, found = time.monotonic(), set()
        if ended:
            found |= dependencies.dependants(
                session, {row.id for row in ended}, {row.group for row in ended if row.group}
            )
        if now - self._swept_at > _SWEEP_EVERY_S:
            page = dependencies.next_to_sweep(session, self._swept_to)
            self._swept_at, self._swept_to = now, page[-1] if len(page) == dependencies.SWEEP_BATCH else ""
            found.update(page)
        self._resting = {id: until for id, until in self._resting.items() if until > now}
        self._to_check = {id: self._resting.get(id, now) for id in found} | self._to_check

    def _take_due(self, session: Session) -> Moved:
        jobs = dispatch.lock_due(session)
        dispatch.clear_due(session, [job.id for job in jobs], now_ready=False)
        moved = self._pass_gate(session, [job for job in jobs if job.stage == "time"])
        for job in jobs:
            if job.stage == "jobs" and job.depends_on:
                # The check comes after this commit. A dependency that ends later than that finds the job.
                dependencies.watch(session, job.id, job.depends_on)
                self._to_check[job.id] = 0
                if isinstance(job.depends_on, WholeGroup):
                    gates.hold(session, [job.id], "jobs", _deadline(job, job.depends_on))
        return moved

    def _check_ids(self, ids: Sequence[str], session: Session) -> tuple[Moved, set[str]]:
        """Check the dependencies of these jobs. Also return the ids of those that another transaction holds."""
        locked = dispatch.lock_ids(session, ids)
        busy = rows.existing_ids(session, set(ids) - {job.id for job in locked})
        jobs = [job for job in locked if job.stage == "jobs"]
        statuses = dependencies.statuses(
            session, {id for job in jobs if isinstance(job.depends_on, list) for id in job.depends_on}
        )
        is_whole, clock = cache(partial(dependencies.is_whole, session)), cache(partial(rows.clock, session))
        passing, waiting = [], set()
        for job in jobs:
            needed = job.depends_on or []
            if isinstance(needed, WholeGroup):
                size = needed.size
                answer: bool | Error = is_whole(needed) or clock() >= _deadline(job, needed)
            else:
                size, answer = len(needed), verdict(needed, statuses, bool(job.options.even_if_failed))
            if isinstance(answer, Error):
                lifecycle.fail(session, job.id, answer)
            elif answer:
                passing.append(job)
            else:
                waiting.add(job.id)
                self._resting[job.id] = time.monotonic() + size * _REST_PER_DEPENDENCY_S
        moved = self._pass_gate(session, passing)
        moved.has_failures = len(passing) + len(waiting) < len(jobs)
        dependencies.unwatch(session, set(ids) - waiting - busy)
        return moved, busy

    def _pass_gate(self, session: Session, jobs: Sequence[DueJob]) -> Moved:
        """Let jobs through the gate that holds them, and on to the later ones."""
        if not jobs:
            return Moved()
        entrants = [
            gates.Entrant(job.type, job.owner, job.priority, has_dependencies=_has_yet_to_wait_for_jobs(job))
            for job in jobs
        ]
        chosen = gates.choose(partial(gates.count_active, session), self._rules.get(), entrants)
        held_by = dict(zip((job.id for job in jobs), chosen, strict=True))
        dispatch.clear_due(session, [id for id, gate in held_by.items() if gate], now_ready=True)
        gates.hold_each(session, held_by)
        return Moved(
            released=gates.release(session, [id for id, gate in held_by.items() if not gate], now_ready=True),
            ready_types={job.type for job in jobs if held_by[job.id] in ("turn", "limit")},
        )


def _deadline(job: DueJob, group: WholeGroup) -> datetime:
    return job.submitted_at + timedelta(seconds=group.timeout_s)


def _has_yet_to_wait_for_jobs(job: DueJob) -> bool:
    """A run waits for its dependencies once, before its first attempt."""
    return job.stage == "time" and bool(job.depends_on) and not job.attempts
