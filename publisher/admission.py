"""Whether a job is accepted: a known type, parameters that fit its schema, and room in the backlog."""

import time
from collections.abc import Sequence

from ackline_core.errors import BacklogFull
from ackline_core.job_spec import JobSpec, NewJob, new_job
from ackline_core.record import now
from ackline_core.schemas import Schemas
from ackline_core.settings import Settings
from ackline_core.store import catalog, counts, gates
from ackline_core.store.database import Database

MAX_DEFERRED = 100_000  # This many jobs of a type may wait for their time or for other jobs.
_SCHEMAS_LAST_S = 5
_COUNT_LASTS_S = 1


class Admission:
    """What MySQL says is cached to keep `submit` at one round trip, but no job is refused from the cache."""

    def __init__(self, db: Database, settings: Settings) -> None:
        self._db = db
        self._settings = settings
        self._schemas, self._schemas_until = Schemas({}), 0.0
        self.rules = gates.CachedRules(db)
        self._waiting: dict[tuple[str, bool], tuple[int, float]] = {}

    def new_job(self, job_type: str, spec: JobSpec) -> NewJob:
        job = new_job(job_type, spec, self._settings.webhook_hosts)
        if time.monotonic() > self._schemas_until or self._schemas.problem(job.message):
            self._schemas = Schemas(self._db.call(catalog.schemas))
            self._schemas_until = time.monotonic() + _SCHEMAS_LAST_S
            if problem := self._schemas.problem(job.message):
                raise problem
        return job

    def check_backlog(self, jobs: Sequence[NewJob]) -> None:
        """The limits are soft: publishers that submit in the same second may pass them together."""
        job_type, limit = jobs[0].message.type, self._settings.max_backlog
        ready = [job for job in jobs if not _is_deferred(job)]
        if len(ready) > limit:
            raise BacklogFull(
                f"{len(ready):,} jobs are more than the backlog's limit of {limit:,}. "
                "Submit fewer at a time, or raise ACKLINE_MAX_BACKLOG."
            )
        if (count := len(jobs) - len(ready)) and self._overflow(
            job_type, True, count, MAX_DEFERRED
        ) is not None:
            raise BacklogFull(
                f"at most {MAX_DEFERRED:,} {job_type} jobs may wait for their time or for other jobs. "
                "Try again when some have run."
            )
        waiting = self._overflow(job_type, False, len(ready), limit) if ready else None
        if waiting is not None and not (waiting + len(ready) <= 2 * limit and self._are_light_users(ready)):
            raise BacklogFull(
                f"the backlog is full: {waiting:,} {job_type} jobs are waiting, and {len(ready):,} more would pass "
                f"the limit of {limit:,}. Try again later, add workers, or raise ACKLINE_MAX_BACKLOG."
            )

    def _overflow(self, job_type: str, deferred: bool, count: int, limit: int) -> int | None:
        """Count these jobs in if they fit under the limit. If they do not, return how many are waiting."""
        waiting, until = self._waiting.get((job_type, deferred), (0, 0.0))
        if time.monotonic() > until or waiting + count > limit:
            waiting = self._db.call(lambda session: counts.waiting(session, job_type, deferred))
            until = time.monotonic() + _COUNT_LASTS_S
        if waiting + count > limit:
            return waiting
        self._waiting[job_type, deferred] = (waiting + count, until)
        return None

    def _are_light_users(self, jobs: Sequence[NewJob]) -> bool:
        """Owners with few jobs waiting may pass the limit, so that one import locks nobody out."""
        owners = {(job.message.type, job.message.owner) for job in jobs}
        if any(owner is None for _, owner in owners):
            return False
        active = self._db.call(lambda session: gates.count_active(session, owners))
        return all(count < gates.FREE_TURNS for count in active.values())


def _is_deferred(job: NewJob) -> bool:
    return bool(job.delay_s or job.depends_on or (job.run_at and job.run_at > now()))
