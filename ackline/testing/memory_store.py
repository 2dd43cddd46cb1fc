"""The jobs table in a dict, with a clock that can skip ahead.

Its jobs make the same moves as those in MySQL. It runs one at a time, so it has no turns and no limits.
"""

import math
import threading
import time
from collections import Counter, defaultdict
from collections.abc import Collection, Iterable, Mapping, Sequence
from dataclasses import dataclass, field
from datetime import datetime, timedelta
from typing import Any, get_args

from ackline.consumer import registry
from ackline.publisher.submit import record_of, stored_record, without_repeats
from ackline_core import moves
from ackline_core.checkpoints import Checkpoint
from ackline_core.events import AttemptEnded, HandedBack, Retrying, Started
from ackline_core.groups import Member, Roster, basis_of, waiters_in
from ackline_core.job_spec import JobSpec, NewJob, new_job, no_such_dependency
from ackline_core.lifetimes import Erasure, Retention
from ackline_core.limits import Rerun
from ackline_core.messages import JobMessage
from ackline_core.moves import Move, Stage
from ackline_core.named_files import uploads_in
from ackline_core.record import FINISHED, Error, Group, Priority, Record, Schedule, Status, WholeGroup, now
from ackline_core.schemas import Schemas
from ackline_core.settings import Settings
from ackline_core.storage import Storage
from ackline_core.store import awaiting, dependencies, followers, rooms, schedules, transitions, uploads
from ackline_core.store.listing import Period
from ackline_core.store.new_rows import Options
from ackline_core.store.rows import Row


@dataclass
class _Job:
    row: Row
    submitted_at: float  # This and `due_at` are by the store's own clock.
    due_at: float
    logs: str = ""
    checkpoint: Checkpoint | None = None  # As in MySQL, it is void unless the row has a `checkpointed_at`.
    earlier_runs: list[Row] = field(default_factory=list)

    def latest(self, ends: Collection[str] = FINISHED) -> Row:
        """Its latest run that has ended in one of these ways, or else its row."""
        return next((run for run in (self.row, *self.earlier_runs[::-1]) if run.status in ends), self.row)


class MemoryJobStore:
    def __init__(self, settings: Settings) -> None:
        self.ended: list[str] = []  # The ids of the jobs that ran, or could not, in the order of their ends.
        self._settings = settings
        self._lock = threading.RLock()  # An AsyncPublisher and a test client call from threads.
        self._jobs: dict[str, _Job] = {}
        self._unfinished: dict[str, _Job] = {}
        self._by_key: dict[str, Row] = {}
        self._followers: dict[str, float] = {}  # Each has the time at which its day ends.
        self._paused: set[str] = set()
        self._schedules: dict[str, Schedule] = {}
        self._uploaders: dict[str, set[str]] = defaultdict(set)  # These are owners, by an upload's key.
        self._deleted_uploads: set[str] = set()
        self._skipped_s = 0.0

    # These are the methods of a JobStore.

    def new_job(self, job_type: str, spec: JobSpec, job_id: str | None = None) -> NewJob:
        job = new_job(job_type, spec, self._settings.webhook_hosts, job_id)
        types = sorted(registry.load(()).items())
        schemas = Schemas({name: known.schema() if name == job_type else {} for name, known in types})
        if problem := schemas.problem(job.message):
            problem.add_note("A FakePublisher knows the job types whose modules have been imported.")
            raise problem
        return job

    def accept(self, jobs: Sequence[NewJob], connection: Any) -> list[Record]:
        with self._lock:
            new = without_repeats(jobs, self._by_key)
            self.check_dependencies(new)
            self._check_present([job.message.params for job in new])
            self._insert(new)
            return [
                stored_record(job, self._by_key[job.idempotency]).model_copy(deep=True)
                if job.idempotency
                else _record(self._jobs[job.message.id].row)
                for job in jobs
            ]

    def find(self, ids: Sequence[str]) -> dict[str, Record]:
        with self._lock:
            return {id: _record(self._jobs[id].row) for id in ids if id in self._jobs}

    def find_run(self, id: str, run: int | None) -> Row | None:
        with self._lock:
            runs = [self._jobs[id].row, *self._jobs[id].earlier_runs] if id in self._jobs else []
            return next((row.model_copy(deep=True) for row in runs if run in (None, row.run)), None)

    def statuses(self, ids: Collection[str]) -> dict[str, Status]:
        return {id: self._jobs[id].row.status for id in ids if id in self._jobs}

    def page(
        self, filters: Mapping[str, str], after: Record | None, limit: int, period: Period
    ) -> list[Record]:
        ids = list(self._jobs)
        older = ids[: ids.index(after.id)] if after else ids
        found = [row.id for row in self._matching(older, filters) if period.has(row.created_at)]
        return list(self.find(found[::-1][:limit]).values())

    def group(self, name: str) -> Group:
        found = Counter[str](row.status for row in self._matching(self._jobs, {"group": name}))
        counts = {status: found[status] for status in get_args(Status)}
        finished = sum(found[status] for status in FINISHED)
        return Group(group=name, total=found.total(), finished=finished, counts=counts)

    def unfinished(self, filters: Mapping[str, str]) -> list[str]:
        return [row.id for row in self._matching(self._unfinished, filters)]

    def cancel(self, ids: Sequence[str]) -> int:
        with self._lock:
            jobs = [self._unfinished[id] for id in ids if id in self._unfinished]
            for job in jobs:
                self._end(job.row, moves.CANCEL, "cancelled", job.row.error)
            return len(jobs)

    def retry(self, id: str, how: Rerun) -> bool:
        with self._lock:
            if id not in self._jobs or id in self._unfinished:
                return False
            row = self._jobs[id].row
            self._rerun(self._jobs[id], Stage.JOBS if row.depends_on else Stage.IN_FLIGHT)
            if how.limits:
                row.options = row.options or Options()
                row.options.limits = how.limits.over(row.options.limits)
            row.checkpointed_at = None if how.from_start else row.checkpointed_at
            return True

    def logs(self, id: str) -> str:
        return self._jobs[id].logs if id in self._jobs else ""

    def type_names(self) -> list[str]:
        return sorted(registry.load(()))

    def set_paused(self, job_type: str, paused: bool) -> None:
        (self._paused.add if paused else self._paused.discard)(job_type)

    def schedule(self, name: str, cron: str, tz: str, job: NewJob) -> Schedule:
        first_tick = schedules.first_tick(name, cron, tz, now())
        self._check_present(job.message.params)
        self.unschedule(name)
        self._schedules[name] = schedules.describe(job, name=name, cron=cron, tz=tz, next_run_at=first_tick)
        return self._schedules[name]

    def unschedule(self, name: str) -> bool:
        if (gone := self._schedules.pop(name, None)) and gone.owner:
            for key in self._uploads_in(gone.params):
                self._uploaders[key].add(gone.owner)
        return gone is not None

    def schedules(self) -> list[Schedule]:
        return [schedule for _, schedule in sorted(self._schedules.items())]

    def upload_secret(self) -> bytes:
        """It is always the same, so that a test's keys are too."""
        return b""

    def note_upload(self, key: str, owner: str | None, expires_at: datetime | None) -> None:
        self._deleted_uploads.discard(key)
        self._uploaders[key].update(filter(None, [owner]))

    def confirm_upload(self, key: str) -> bool:
        return key not in self._deleted_uploads

    def erase(self, owner: str, storage: Storage, dry_run: bool) -> Erasure:
        with self._lock:
            going: dict[str, Row] = {}
            for row in (job.row for job in self._jobs.values()):  # A parent comes before its follow-ups.
                if row.owner == owner or (not row.owner and row.parent in going):
                    going[row.id] = row
            names = [name for name, one in self._schedules.items() if one.owner == owner]
            own = {key for key, owners in self._uploaders.items() if owner in owners}
            own.update(self._uploads_in([row.params for row in going.values()]))
            own.update(self._uploads_in([self._schedules[name].params for name in names]))
            shared = {key for key in own if self._uploaders[key] - {owner}} | own.intersection(
                self._uploads_in([job.row.params for id, job in self._jobs.items() if id not in going])
                + self._uploads_in([one.params for one in self._schedules.values() if one.owner != owner])
            )
            if not dry_run:
                self._forget_members(set(going), owner, storage)
                self._remove(going, storage)
                self._schedules = {name: one for name, one in self._schedules.items() if name not in names}
                self._deleted_uploads |= own - shared
                for key in own:
                    self._uploaders[key].discard(owner)
                for key in own - shared:
                    storage.delete(key)
            counts = {"uploads": len(own - shared), "shared_uploads": len(shared)}
            return Erasure(jobs=len(going), schedules=len(names), dry_run=dry_run, **counts)

    def retain(self, rule: Retention) -> None:
        """The Publisher has checked the rule. It is applied by recorders, of which a test has none."""

    def close(self) -> None:
        """There is nothing to close, and a test may still read the jobs."""

    # These are for the runner.

    def __len__(self) -> int:
        return len(self._jobs)

    def clock(self) -> float:
        return time.monotonic() + self._skipped_s

    def restore(self, records: Iterable[Record]) -> None:
        """Keep these records as they stand. Their jobs never run."""
        self._jobs |= {
            record.id: _Job(Row(**dict(record), options=Options(limits=record.limits)), 0, 0)
            for record in records
        }

    def check_dependencies(self, jobs: Iterable[NewJob], coming: Collection[str] = ()) -> None:
        needed = {id for job in jobs if isinstance(job.depends_on, list) for id in job.depends_on}
        if unknown := {id for id in needed if id not in self._jobs and id not in coming}:
            raise no_such_dependency(unknown)

    def inputs(self, id: str) -> list[Record]:
        """As in MySQL, an input that has been retried since is given as the run that the job waited for."""
        row = self._jobs[id].row
        needed = row.depends_on
        must_succeed = isinstance(needed, list) and not (row.options and row.options.even_if_failed)
        ends = ("success",) if must_succeed else FINISHED
        if isinstance(needed, WholeGroup):
            needed = [one.id for one in Roster(needed, _follows(row)).standing(self._jobs_in(needed.name))]
        return [_record(self._jobs[id].latest(ends)) for id in needed if id in self._jobs]

    def start_next(self) -> JobMessage | None:
        """Start the job with the highest priority that may run now. Among equals it is the oldest."""
        with self._lock:
            ends = -1
            while ends != (ends := len(self.ended)):  # A job that can never run may have dependants too.
                for job in list(self._unfinished.values()):
                    self._pass_gates(job)
            self._follow()
            rows = (job.row for job in self._unfinished.values())
            ready = [
                r for r in rows if r.status != "running" and not r.waiting_for and r.type not in self._paused
            ]
            if not ready:
                return None
            row = min(ready, key=lambda row: get_args(Priority).index(row.priority))
            message = JobMessage.model_validate_json(row.to_message().encode())
            transitions.apply(row, Started(job=message))
            return message

    def checkpoint(self, id: str) -> Checkpoint | None:
        return self._jobs[id].checkpoint if self._jobs[id].row.checkpointed_at else None

    def keep(self, id: str, checkpoint: Checkpoint) -> None:
        if job := self._jobs.get(id):
            job.checkpoint, job.row.checkpointed_at = checkpoint, now()

    def record(self, event: AttemptEnded | HandedBack, logs: str) -> None:
        """Note how an execution ended."""
        with self._lock:
            if not (job := self._jobs.get(event.job.id)):
                return  # It was erased while it ran.
            job.logs = logs or job.logs
            if job.row.status != "running" or not transitions.apply(job.row, event):
                return  # It was cancelled while it ran.
            if isinstance(event, HandedBack):
                return
            if isinstance(event, Retrying):
                job.due_at = self.clock() + event.retry_in_s
                return
            self.ended.append(self._unfinished.pop(job.row.id).row.id)
            self._insert(event.outcome.follow_ups or ())
            self._follow()

    def skip_ahead(self, limit: float) -> bool:
        """Move the clock to the next time that a job waits for, but not past `limit`. Return whether one came."""
        with self._lock:
            soonest = min(map(_wakes_at, self._unfinished.values()), default=math.inf)
            if (target := min(soonest, limit)) < math.inf:
                self._skipped_s += max(0, target - self.clock())
            return soonest <= self.clock()

    def _uploads_in(self, params: Any) -> list[str]:
        return uploads_in(params, self._settings.namespace)

    def _check_present(self, params: Any) -> None:
        if gone := self._deleted_uploads.intersection(self._uploads_in(params)):
            raise uploads.was_deleted(min(gone))

    def _remove(self, ids: Collection[str], storage: Storage) -> None:
        for id in ids:
            del self._jobs[id]
            self._unfinished.pop(id, None)
            self._followers.pop(id, None)
            for prefix in (storage.output_prefix, storage.checkpoint_prefix, storage.pin_prefix):
                storage.delete_under(prefix(id))
        self._by_key = {key: row for key, row in self._by_key.items() if row.id not in ids}

    def _matching(self, ids: Iterable[str], filters: Mapping[str, str]) -> list[Row]:
        with self._lock:
            rows = [self._jobs[id].row for id in ids]
        return [row for row in rows if all(row[name] == value for name, value in filters.items())]

    def _jobs_in(self, group: str) -> list[Member]:
        rows = self._matching(self._jobs, {"group": group})
        waiters = waiters_in(group, {row.id: row.depends_on for row in rows})
        runs = [self._jobs[row.id].latest() for row in rows if row.id not in waiters]
        return [Member(r.id, r.type, r.owner, r.run, r.status, r.id in self._unfinished) for r in runs]

    def _rerun(self, job: _Job, target: Stage) -> None:
        job.earlier_runs.append(job.row.model_copy(deep=True))
        row, job.submitted_at, job.due_at = job.row, self.clock(), self.clock()
        self._unfinished[row.id] = job
        row.make(moves.RERUN, target)
        row.status, row.run, row.attempts, row.outputs, row.timings_ms = "queued", row.run + 1, 0, {}, {}
        row.error = row.summary = row.basis = row.started_at = row.finished_at = None

    def _follow(self) -> None:
        """Run again the followers that are out of date. Members that can run now go first, and share that run."""
        for job in (self._jobs[id] for id, ends_at in self._followers.items() if self.clock() < ends_at):
            if job.row.basis and isinstance(needed := job.row.depends_on, WholeGroup):
                roster, jobs = Roster(needed, _follows(job.row)), self._jobs_in(needed.name)
                is_busy = roster.is_busy(one for one in jobs if not self._jobs[one.id].row.waiting_for)
                if not is_busy and job.row.basis != basis_of(roster.standing(jobs)):
                    self._rerun(job, Stage.IN_FLIGHT)

    def _forget_members(self, ids: set[str], owner: str, storage: Storage) -> None:
        for job in self._jobs.values():
            if not (follows := _follows(job.row)):
                for run in (job.row, *job.earlier_runs):
                    awaiting.take_out(run, owner)
                continue
            room = job.row.model_copy(deep=True)
            if rooms.take_out(room, follows, self._jobs_in, ids, owner):
                row = job.row
                row.params, row.depends_on, row.options = room.params, room.depends_on, room.options
                if row.status == "success":
                    self._rerun(job, Stage.IN_FLIGHT)
                job.earlier_runs.clear()
                storage.delete_under(storage.output_prefix(row.id))

    def _insert(self, jobs: Iterable[NewJob]) -> None:
        for job in jobs:
            if job.delay_s:
                job.run_at = now() + timedelta(seconds=job.delay_s)
            wait_s = job.delay_s or ((job.run_at - now()).total_seconds() if job.run_at else 0)
            record = record_of(job, "time" if wait_s > 0 else "jobs" if job.depends_on else None)
            options = Options(
                even_if_failed=job.even_if_failed, limits=job.message.limits, pins=job.message.pins
            )
            row = Row(**dict(record), options=options)
            self._jobs[row.id] = self._unfinished[row.id] = _Job(row, self.clock(), self.clock() + wait_s)
            if job.idempotency:
                self._by_key[job.idempotency] = row

    def _pass_gates(self, job: _Job) -> None:
        row, needed = job.row, job.row.depends_on
        if job.due_at <= self.clock():
            row.make(moves.WAKE, Stage.JOBS if needed and not row.attempts else Stage.IN_FLIGHT)
        if row.stage is not Stage.JOBS:
            return
        if isinstance(needed, WholeGroup):
            is_whole = Roster(needed, _follows(row)).is_whole(self._jobs_in(needed.name))
            answer: bool | Error = is_whole or _wakes_at(job) <= self.clock()
        else:
            answer = dependencies.verdict(
                needed, self.statuses(needed), bool(row.options and row.options.even_if_failed)
            )
        if isinstance(answer, Error):
            self._end(row, moves.GIVE_UP, "failed", answer)
            self.ended.append(row.id)
        elif answer:
            row.make(moves.UNBLOCK, Stage.IN_FLIGHT)
            if _follows(row):
                self._followers.setdefault(row.id, self.clock() + followers.FOLLOW_FOR.total_seconds())

    def _end(self, row: Row, move: Move, status: Status, error: Error | None) -> None:
        row.make(move, Stage.ENDED)
        row.status, row.error, row.finished_at, row.progress = status, error, now(), None
        del self._unfinished[row.id]


def _wakes_at(job: _Job) -> float:
    """When time alone will move the job on."""
    if job.row.waiting_for == "jobs" and isinstance(job.row.depends_on, WholeGroup):
        return job.submitted_at + job.row.depends_on.timeout_s
    return job.due_at if job.row.waiting_for == "time" else math.inf


def _follows(row: Row) -> str | None:
    known = registry.load(()).get(row.type)
    return known.options.follows if known else None


def _record(row: Row) -> Record:
    return row.to_record().model_copy(deep=True)
