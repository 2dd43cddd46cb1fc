"""What workers tell recorders through the result queue. Each kind has one meaning, and its own fields."""

from typing import Annotated, Any, Literal, Self

from pydantic import BaseModel, Field, TypeAdapter, model_validator

from ackline_core.causes import Origin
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
from ackline_core.record import Cause, Error, Output, Progress, Room, Time, Usage, cut_to, now
from ackline_core.sizes import Size


class Outcome(BaseModel):
    """How one execution ended: with an error or without."""

    error: Error | None = None
    traceback: Annotated[str, cut_to(16_000)] | None = None
    origin: Origin | None = None
    summary: Document | None = None
    outputs: dict[str, Output] = Field(default_factory=dict, max_length=1000)
    timings_ms: dict[str, Annotated[float, Field(allow_inf_nan=False)]] = Field(default_factory=dict)
    usage: Usage | None = None
    basis: dict[str, str | None] | None = None  # What a score was computed against. No record shows it.
    follow_ups: Annotated[list[NewJob], Field(max_length=MAX_FOLLOW_UPS)] | None = None


class Event(Message):
    """News of a job. It carries the job, so that the recorder can insert a row that is missing."""

    job: JobMessage
    at: Time = Field(default_factory=now)
    worker: Label = ""
    execution: str = Field("", max_length=32)  # This tells two starts of one attempt apart.
    logs: Annotated[str, cut_to(MAX_LOG_BYTES)] | None = None  # This is the end of what it has printed.


class Queued(Event):
    """A job has come from another kind of producer, and has yet to be sent to its queue."""

    kind: Literal["queued"] = "queued"
    run_at: Time | None = None


class Running(Event):
    started_at: Time | None = None
    progress: Progress | None = None


class Started(Running):
    """An execution has begun. One that ends within a moment does not say so."""

    kind: Literal["started"] = "started"


class Progressed(Running):
    """An execution that has started is further on, or has printed more."""

    kind: Literal["progressed"] = "progressed"


class HandedBack(Event):
    """An execution that had started is given up, and its attempt is not counted."""

    kind: Literal["handed_back"] = "handed_back"
    started_at: Time | None = None
    cause: Cause | None = None


class Held(Event):
    """The job's type has limits, and no dispatcher had let it through. The worker drops its message."""

    kind: Literal["held"] = "held"


class NeedsRoom(Event):
    """The job is too big for the room that this worker has. The worker drops its message."""

    kind: Literal["needs_room"] = "needs_room"
    room: Room


class Delayed(Event):
    """The job's message is in a delay queue, from which it returns to its own. The audit must know that."""

    kind: Literal["delayed"] = "delayed"
    back_in_s: Wait


class Logged(Event):
    """This brings the last logs of an execution that was stopped, because its job was cancelled."""

    kind: Literal["logged"] = "logged"


class AttemptEnded(Event):
    kind: Literal["retrying", "success", "failed"]
    started_at: Time | None = None
    outcome: Outcome = Field(default_factory=Outcome)

    @model_validator(mode="after")
    def _failure_has_a_cause(self) -> Self:
        if self.kind != "success" and self.outcome.error is None:
            raise ValueError("outcome.error is missing")
        return self


class Retrying(AttemptEnded):
    """The attempt has failed, and the job waits in MySQL for its next one."""

    kind: Literal["retrying"] = "retrying"
    retry_in_s: Wait = 0  # Release 0.2 gave no time for a retry that it had put in a delay queue.


class Succeeded(AttemptEnded):
    kind: Literal["success"] = "success"


class Failed(AttemptEnded):
    kind: Literal["failed"] = "failed"


def ending(outcome: Outcome, retry_in_s: float | None) -> tuple[type[AttemptEnded], dict[str, Any]]:
    """The kind of event that tells how an attempt ended, and its fields."""
    if retry_in_s is not None:
        return Retrying, {"outcome": outcome, "retry_in_s": retry_in_s}
    return Failed if outcome.error else Succeeded, {"outcome": outcome}


class Offer(BaseModel):
    """The room that a worker has for the jobs that are held for room. It says so only while there are some."""

    inbox: Label  # A job that is placed on the worker is sent to this queue.
    spare: Size  # A job of this size would start at once.
    # These are its running jobs that are not brief: about how many seconds each takes, and its size.
    lasting: list[tuple[int, Size]] = Field(default_factory=list)
    # It makes room for these jobs. True means that it has.
    claims: dict[Id, bool] = Field(default_factory=dict)
    arrived: list[Id] = Field(default_factory=list)  # These have come, so the sizes above count them.
    halted: list[TypeName] = Field(default_factory=list)  # It takes none of these types' jobs for now.


class Heartbeat(Message):
    """A worker is alive. Its first on each connection also announces its job types and queues."""

    kind: Literal["heartbeat"] = "heartbeat"
    worker: Label
    at: Time = Field(default_factory=now)
    types: list[TypeName] = Field(default_factory=list)
    concurrency: int = 0
    memory_mib: int = 0
    gpus: int = 0
    used: Size = Size()  # Its running jobs have reserved this much.
    stopping: bool = False  # It finishes its jobs, and takes no more.
    capacity: dict[TypeName, int] = Field(default_factory=dict)  # It can run this many of each type at once.
    # It knows these types, but can never fit them.
    too_big: dict[TypeName, Room] = Field(default_factory=dict)
    offer: Offer | None = None
    running: int = 0
    stopped: bool = False
    jobs: list[Id] = Field(default_factory=list)  # It holds these jobs, or has just requeued them.
    schemas: dict[TypeName, dict[str, Any]] = Field(default_factory=dict)
    options: dict[TypeName, TypeOptions] = Field(default_factory=dict)
    queues: list[Label] = Field(default_factory=list)

    @property
    def whole(self) -> Size:
        return Size(self.concurrency, self.memory_mib, self.gpus)


class Lost(Message):
    """These queues were found missing, so the messages that they held are gone."""

    kind: Literal["lost"] = "lost"
    queues: list[Label]


class _Released(Event):
    """Releases up to 0.2 sent this one kind for several things, and may have left some in the queue."""

    kind: Literal["released"]
    over_limit: bool | None = None
    back_in_s: Wait | None = None

    def translated(self) -> Event:
        kind = Held if self.over_limit else HandedBack if self.back_in_s is None else Delayed
        return kind.model_validate({name: value for name, value in self if name != "kind"})


_News = Queued | Started | Progressed | HandedBack | Held | NeedsRoom | Delayed | Logged
_Stored = _News | Retrying | Succeeded | Failed | Heartbeat | Lost | _Released
_STORED: TypeAdapter[_Stored] = TypeAdapter(Annotated[_Stored, Field(discriminator="kind")])


def parse_result(body: bytes) -> Event | Heartbeat | Lost:
    """Read a message of the result queue. Raises pydantic's ValidationError."""
    message = _STORED.validate_json(body)
    return message.translated() if isinstance(message, _Released) else message
