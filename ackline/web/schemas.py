"""The API's request and response models. Records and dead letters use the library's own classes."""

import json
from typing import Any

from pydantic import (
    AwareDatetime,
    BaseModel,
    ConfigDict,
    Field,
    StrictBool,
    StrictFloat,
    StrictInt,
    TypeAdapter,
    ValidationError,
    field_validator,
)

from ackline_core.job_spec import JobSpec
from ackline_core.messages import Id, Label, TypeName, check_depth, explain
from ackline_core.record import Priority, Record, Schedule, Status, WholeGroup
from ackline_core.store.counts import Backlog
from ackline_core.store.dead_letters import CodeCount, DeadLetter

_WHOLE_GROUP = TypeAdapter(WholeGroup)


class _RequestModel(BaseModel):
    # Refuse unknown fields. Ignoring a misspelt filter would return other owners' jobs.
    model_config = ConfigDict(extra="forbid")

    @field_validator("*", mode="before")
    @classmethod
    def _is_storable(cls, value: Any) -> Any:
        check_depth(value)
        try:
            json.dumps(value, ensure_ascii=False).encode()
        except UnicodeError:
            raise ValueError("it holds half of a surrogate pair") from None
        return value


class _Labels(_RequestModel):
    owner: Label | StrictInt | None = Field(None, description="Whose job this is. A number is kept as text.")
    group: Label | StrictInt | None = Field(None, description="Jobs that belong together, such as a room's.")


class _CommonOptions(_Labels):
    """The options that a schedule's jobs may have too."""

    priority: Priority | None = None
    webhook: str | None = Field(None, description="A URL that gets the record when the job ends.")
    metadata: dict[str, Any] | None = Field(None, description="Anything of yours, up to 16 KiB.")


class _Options(_CommonOptions):
    delay: StrictFloat | None = Field(None, description="Seconds to wait, up to a year.")
    run_at: AwareDatetime | None = Field(None, description="When to start, with a time zone.")
    depends_on: list[Id] | WholeGroup | None = Field(None, description="The jobs that must end first.")
    even_if_failed: StrictBool | None = Field(None, description="Run however those jobs ended.")

    @field_validator("delay", mode="before")
    @classmethod
    def _delay_is_a_number(cls, value: Any) -> Any:
        if isinstance(value, str):
            raise ValueError("it must be a number of seconds, such as 600, with no quotes and no unit")
        return value

    @field_validator("depends_on", mode="before")
    @classmethod
    def _group_is_whole(cls, value: Any) -> Any:
        """Say what is wrong with a group. The union's own first error is only that it is no list."""
        try:
            if isinstance(value, dict):
                _WHOLE_GROUP.validate_python(value)
        except ValidationError as error:
            raise ValueError("its {}: {}".format(*explain(error))) from None
        return value

    def spec(self) -> JobSpec:
        return JobSpec(**{name: value for name, value in self if name not in ("type", "jobs")})


class BatchJob(_Options):
    params: dict[str, Any] = Field({}, examples=[{"key": "rec/f995.edf"}])
    idempotency_key: str | None = Field(None, min_length=1, max_length=255)


class NewJob(BatchJob):
    type: TypeName = Field(examples=["eeg"])


class NewBatch(_Options):
    type: TypeName = Field(examples=["eeg"])
    jobs: list[BatchJob] = Field(max_length=1000)


class Batch(BaseModel):
    jobs: list[Record] = Field(description="In the order of the request.")


class JobFilter(_Labels):
    type: TypeName | None = None


class Cancellation(BaseModel):
    cancelled: int


class NewSchedule(_CommonOptions):
    type: TypeName = Field(examples=["eeg"])
    params: dict[str, Any] = {}
    cron: str = Field(examples=["0 3 * * *"])
    tz: str = Field("UTC", examples=["Europe/Berlin"])


class Schedules(BaseModel):
    schedules: list[Schedule]


class JobTypes(BaseModel):
    types: list[Backlog]


class Pause(BaseModel):
    type: str
    paused: bool


class NewUpload(_RequestModel):
    name: str = Field("file", max_length=1024, description="The file's name, which ends its key.")
    max_bytes: StrictInt | None = Field(None, ge=1, description="By default, the server's limit.")


class JobQuery(_RequestModel):
    type: TypeName | None = None
    status: Status | None = None
    owner: Label | None = None
    group: Label | None = None
    limit: int = Field(100, ge=1, le=1000)
    after: Id | None = Field(None, description="The last page's `next`.")


class DeadLetterQuery(_RequestModel):
    type: TypeName | None = None
    code: str | None = Field(None, max_length=32)
    cause: str | None = Field(None, max_length=32, description="A `cause` from `by_exception`.")
    limit: int = Field(100, ge=1, le=1000)
    after: str | None = Field(None, pattern="^[0-9]{1,17}$", description="The last page's `next`.")


class DeadLetterPage(BaseModel):
    causes: list[CodeCount] = Field(description="Counts over all pages.")
    dead_letters: list[DeadLetter]
    next: str | None
