"""What workers tell recorders through the result queue."""

from typing import Annotated, Any, Literal, Self

from pydantic import BaseModel, Field, TypeAdapter, model_validator

from ackline_core.job_spec import NewJob
from ackline_core.messages import (
    MAX_FOLLOW_UPS,
    MAX_LOG_BYTES,
    Document,
    Id,
    JobMessage,
    Label,
    Message,
    TypeName,
    TypeOptions,
    Wait,
)
from ackline_core.record import Error, Output, Progress, Time, cut_to, now

EventKind = Literal["queued", "started", "released", "retrying", "success", "failed"]


class Outcome(BaseModel):
    """How one execution ended: with an error or without."""

    error: Error | None = None
    traceback: Annotated[str, cut_to(16_000)] | None = None
    summary: Document | None = None
    outputs: dict[str, Output] = Field(default_factory=dict, max_length=1000)
    timings_ms: dict[str, Annotated[float, Field(allow_inf_nan=False)]] = Field(default_factory=dict)
    basis: dict[str, str | None] | None = None  # What a score was computed against. No record shows it.
    follow_ups: Annotated[list[NewJob], Field(max_length=MAX_FOLLOW_UPS)] | None = None


class Event(Message):
    """News of a job. It carries the job, so that the recorder can insert a row that is missing."""

    kind: EventKind
    job: JobMessage
    at: Time = Field(default_factory=now)
    worker: Label = ""
    execution: str = Field("", max_length=32)  # This tells two starts of one attempt apart.
    continued: bool | None = None  # A `started` event only brings progress, and is no new start.
    started_at: Time | None = None
    # These ask the recorder to hold the job in MySQL, since no message for it is left in the broker.
    retry_in_s: Wait | None = None  # This goes with `retrying`.
    over_limit: bool | None = None  # This goes with `released`: no dispatcher had let the job through.
    run_at: Time | None = None  # This goes with `queued`.
    # This goes with `released`: the job's message is in a delay queue, and returns to its own after this long.
    back_in_s: Wait | None = None
    progress: Progress | None = None
    # This is the end of what the attempt has printed.
    logs: Annotated[str, cut_to(MAX_LOG_BYTES)] | None = None
    outcome: Outcome = Field(default_factory=Outcome)

    @model_validator(mode="after")
    def _failure_has_a_cause(self) -> Self:
        if self.kind in ("retrying", "failed") and self.outcome.error is None:
            raise ValueError("outcome.error is missing")
        return self


class Heartbeat(Message):
    """A worker is alive. Its first on each connection also announces its job types and queues."""

    kind: Literal["heartbeat"] = "heartbeat"
    worker: Label
    at: Time = Field(default_factory=now)
    types: list[TypeName] = Field(default_factory=list)
    concurrency: int = 0
    memory_mib: int = 0
    running: int = 0
    stopped: bool = False
    jobs: list[Id] | None = None  # It holds these jobs, or has just requeued them. None: it does not say.
    schemas: dict[TypeName, dict[str, Any]] = Field(default_factory=dict)
    options: dict[TypeName, TypeOptions] = Field(default_factory=dict)
    queues: list[Label] = Field(default_factory=list)


class Lost(Message):
    """These queues were found missing, so the messages that they held are gone."""

    kind: Literal["lost"] = "lost"
    queues: list[Label]


Result = Event | Heartbeat | Lost
RESULT: TypeAdapter[Result] = TypeAdapter(Annotated[Result, Field(discriminator="kind")])
