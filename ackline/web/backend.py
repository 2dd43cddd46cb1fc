"""The web server's connections, and what the API and the console both add to the operations. Its calls block."""

from typing import Annotated, Any

from fastapi import Depends, Request
from pydantic import BaseModel, Field

from ackline.admin import connect, job_types, service
from ackline.admin.contests import read_private_scores
from ackline.publisher.admission import Admission
from ackline.publisher.client import Publisher
from ackline.publisher.files import Files, PresignedUrl
from ackline_core.errors import Conflict, InvalidJob, NotFound, Rejected
from ackline_core.job_spec import JobSpec
from ackline_core.record import Record
from ackline_core.settings import Settings

from .access import Access
from .long_polls import LongPolls
from .outages import Outages

_BUCKET_PARAMS = {"eeg": ("bucket",), "score": ("bucket", "truth_bucket")}


class JobPage(BaseModel):
    jobs: list[Record]
    next: str | None = Field(description="Pass it as `after`. Null on the last page.")


class Backend:
    def __init__(self, settings: Settings) -> None:
        self.settings = settings
        self.files = Files(settings)
        self.max_upload_bytes = self.files.max_upload_bytes
        self.access = Access(settings.require("api_token"), settings.backend_token)
        self.jobs = Publisher(settings)
        self.db = connect(settings)
        self.storage = self.files.storage
        self._admission = Admission(self.db, settings)
        self.waiting = LongPolls(settings, self.db, self.jobs)
        self.outages = Outages(settings, self.db, self.storage)

    def submit(self, type: str, params: dict[str, Any], **options: Any) -> Record:
        self._check_buckets(type, params)
        return self.jobs.submit(type, params, **options)

    def check(self, type: str, spec: JobSpec) -> None:
        """Raise InvalidJob unless such a job could be submitted."""
        self._check_buckets(type, spec.params)
        self._admission.new_job(type, spec)

    def _check_buckets(self, type: str, params: dict[str, Any]) -> None:
        # Workers check buckets for every job type. Checking here as well tells the caller at once.
        for name in _BUCKET_PARAMS.get(type, ()):
            if isinstance(bucket := params.get(name), str):
                try:
                    self.storage.check_readable(bucket[:256])
                except Rejected as error:
                    raise InvalidJob(f"{error}.", f"params.{name}") from None

    def page(self, limit: int, **filters: Any) -> JobPage:
        try:
            found = self.jobs.list(limit=limit + 1, **filters)
        except NotFound as error:
            raise InvalidJob(f"after is wrong: {error}", "after") from None
        return JobPage(jobs=found[:limit], next=found[limit - 1].id if found[limit:] else None)

    def marks(self, states: dict[str, job_types.TypeState] | None = None) -> dict[str, Any]:
        """What any list of jobs must know beside their records. A page that has read the types' states gives them.

        `abandoned` maps each job whose status is `running`, though no worker runs it, to the words of its badge.
        """
        # While results are held up, a job that has ended looks the same as one whose worker died.
        words = "unknown" if self.outages.hides_results() else "worker lost"
        return {
            "abandoned": dict.fromkeys(service.abandoned(self.db), words),
            "paused_types": {
                name for name, one in (states or job_types.states(self.db)).items() if one.paused
            },
        }

    def cancel(self, id: str) -> Record:
        record = self.jobs.cancel(id)
        if record.status != "cancelled":
            raise Conflict(f"job {id} had already ended; its status is {record.status}.")
        return record

    def result(self, id: str, private: bool = False, run: int | None = None) -> Any:
        return read_private_scores(self.jobs, id, run) if private else self.jobs.result(id, run=run)

    def links(self, id: str, private: bool, run: int | None) -> dict[str, PresignedUrl]:
        outputs = self.jobs.outputs(id, run=run, private=private)
        return {name: self.files.link(output) for name, output in outputs.items()}

    def close(self) -> None:
        self.jobs.close()
        self.db.close()


async def _backend(request: Request) -> Backend:
    backend: Backend = request.app.state.backend
    return backend


BackendDep = Annotated[Backend, Depends(_backend)]
