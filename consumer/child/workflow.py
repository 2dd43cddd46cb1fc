"""A running job's inputs, and the follow-up jobs that it submits."""

from collections.abc import Collection, Mapping, Sequence
from functools import cached_property
from typing import TYPE_CHECKING

from ackline_core import tracing
from ackline_core.errors import InvalidJob
from ackline_core.job_spec import JobSpec, NewJob, new_job, no_such_dependency
from ackline_core.messages import MAX_FOLLOW_UPS, derived_id
from ackline_core.record import Record
from ackline_core.settings import Settings

from ..registry import JobType
from .protocol import RunRequest

if TYPE_CHECKING:
    from ackline_core.schemas import Schemas
    from ackline_core.store.database import Database

_MAX_FOLLOW_UP_BYTES = 4 * 2**20


class FollowUpChecker:
    """Checks jobs as a publisher does. It asks MySQL only about the types and ids that this process does not know.

    Its imports are made on first use, because most processes never submit a job.
    """

    def __init__(self, settings: Settings, types: Mapping[str, JobType]) -> None:
        self._settings = settings
        self._types = types

    def new_job(self, job_type: str, spec: JobSpec, job_id: str, known_ids: Collection[str]) -> NewJob:
        job = new_job(job_type, spec, self._settings.webhook_hosts, job_id)
        if self._schemas.problem(job.message):
            self._schemas = self._read_schemas(from_mysql=job_type not in self._types)
            if problem := self._schemas.problem(job.message):
                raise problem
        if isinstance(job.depends_on, list) and (others := set(job.depends_on).difference(known_ids)):
            from ackline_core.store.rows import existing_ids

            if unknown := others - self._db.call(lambda session: existing_ids(session, others)):
                raise no_such_dependency(unknown)
        return job

    @cached_property
    def _schemas(self) -> "Schemas":
        return self._read_schemas(from_mysql=False)

    @cached_property
    def _db(self) -> "Database":
        from ackline_core.store.database import Database

        return Database(self._settings)

    def _read_schemas(self, *, from_mysql: bool) -> "Schemas":
        from ackline_core.schemas import Schemas

        schemas = {name: job_type.schema() for name, job_type in self._types.items()}
        if from_mysql:
            from ackline_core.store import catalog

            schemas = self._db.call(catalog.schemas) | schemas
        return Schemas(schemas)


class JobWorkflow:
    def __init__(self, request: RunRequest, checker: FollowUpChecker) -> None:
        self.follow_ups: list[NewJob] = []
        self._job, self._input, self._inputs_file = request.job, request.input, request.inputs_file
        self._checker = checker
        self._known_ids = {request.job.id}
        self._bytes = 0

    def inputs(self) -> list[Record]:
        if self._inputs_file is None:
            return [Record.model_validate_json(self._input)] if self._input else []
        with self._inputs_file.open("rb") as lines:
            return [Record.model_validate_json(line) for line in lines]

    def resume(self, follow_ups: Sequence[NewJob]) -> None:
        """Take over the follow-ups of a checkpoint."""
        self.follow_ups = list(follow_ups)
        self._known_ids.update(job.message.id for job in follow_ups)
        self._bytes = sum(map(_size, follow_ups))

    def submit(self, job_type: str, spec: JobSpec) -> str:
        if len(self.follow_ups) >= MAX_FOLLOW_UPS:
            raise InvalidJob(f"a job may submit at most {MAX_FOLLOW_UPS:,} follow-up jobs.", "type")
        job_id = derived_id(self._job.id, self._job.run, len(self.follow_ups))
        job = self._checker.new_job(job_type, spec, job_id, self._known_ids)
        job.parent, job.message.trace_context = self._job.id, self._job.trace_context
        if self._job.trace_context and tracing.is_on():
            with tracing.producing("create", [job.message]):
                pass  # The recorder sends it later, so this span only marks where it came from.
        size = _size(job)
        if self._bytes + size > _MAX_FOLLOW_UP_BYTES:
            raise InvalidJob(f"a job's follow-ups may take at most {_MAX_FOLLOW_UP_BYTES >> 20} MiB in all.")
        self._bytes += size
        self.follow_ups.append(job)
        self._known_ids.add(job_id)
        return job_id


def _size(job: NewJob) -> int:
    return len(job.model_dump_json(exclude_none=True).encode())
