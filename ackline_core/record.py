"""A job's record: the same fields in Python, in `--json` and over HTTP."""

from collections.abc import Callable, Set
from dataclasses import dataclass, field
from datetime import UTC, datetime, timedelta
from typing import Annotated, Any, Literal
from uuid import UUID

from pydantic import AfterValidator, BaseModel, BeforeValidator, ConfigDict, Field

from ackline_core.limits import Limits

Status = Literal["queued", "running", "retrying", "success", "failed", "cancelled"]
Priority = Literal["high", "normal", "low"]
Gate = Literal["time", "jobs", "turn", "limit", "room"]
Cause = Literal[
    "worker_lost",
    "worker_stopped",
    "needs_memory",
    "s3_away",
    "transfer_cut",
    "mysql_away",
    "leftovers",
    "ran_twice",
]
LONGEST_WAIT_S = 366 * 86400
MOST_GROUP_MEMBERS = 10_000
WEBHOOK_TYPE = "ackline.webhook"
UNFINISHED = ("queued", "running", "retrying")
FINISHED = ("success", "failed", "cancelled")
STAGES = ("queued", "download", "compute", "encode", "upload")

_mysql_is_ahead = timedelta(0)


def now() -> datetime:
    """The time by MySQL's clock, which all machines share. Until MySQL has answered, it is this machine's."""
    return datetime.now(UTC) + _mysql_is_ahead


def follow_clock(read: Callable[[], datetime]) -> None:
    """Read MySQL's clock, and correct `now` if that time cannot have fallen within the call."""
    global _mysql_is_ahead
    asked_at, theirs, answered_at = datetime.now(UTC), read(), datetime.now(UTC)
    if not asked_at <= theirs - _mysql_is_ahead <= answered_at:
        _mysql_is_ahead = theirs - (asked_at + (answered_at - asked_at) / 2)


def _in_utc(time: datetime) -> datetime:
    """The range is checked in UTC, which is how the time is written for its next reader."""
    try:
        time = time.astimezone(UTC) if time.tzinfo else datetime.combine(time, time.time(), UTC)
    except OverflowError:
        time = datetime.max
    if not 1971 <= time.year < 9999:
        raise ValueError("the year is out of range")
    return time


def cut_to(limit: int) -> BeforeValidator:
    """Keep both ends of a text that is too long: a traceback's cause is at its end."""

    def cut(text: Any) -> Any:
        if not isinstance(text, str):
            return text
        if len(text) > limit:
            text = f"{text[: limit // 2]} [cut] {text[7 - limit // 2 :]}"
        return text.encode(errors="replace").decode()  # JSON and MySQL refuse lone surrogates

    return BeforeValidator(cut)


Time = Annotated[datetime, AfterValidator(_in_utc)]


class _Fields(BaseModel):
    def __getitem__(self, name: str) -> Any:
        """`error["code"]` works as it does on the JSON, beside `error.code`."""
        return self.__dict__[name]


class Error(_Fields):
    code: str = Field(max_length=32)
    message: Annotated[str, cut_to(2000)]


class Output(_Fields):
    key: str = Field(max_length=1024)
    bytes: int
    content_type: str = Field(max_length=255)


class Progress(_Fields):
    fraction: float = Field(ge=0, le=1)
    message: Annotated[str, cut_to(200)] = ""


class Usage(_Fields):
    """What an attempt used, in the job's process and all that it started."""

    peak_memory_mib: float = Field(ge=0, allow_inf_nan=False)
    cpu_s: float = Field(ge=0, allow_inf_nan=False)


class Room(_Fields):
    """What a job needs of a worker."""

    memory_mib: int = Field(ge=0, description="It cannot start with less memory than this.")
    wanted_mib: int = Field(0, ge=0, description="It gets this much if any worker's budget is as large.")
    cpus: int = Field(1, ge=1)
    gpus: int = Field(0, ge=0)
    alone: bool = Field(False, description="Workers have died under it, so it takes a whole one.")
    problem: Annotated[str, cut_to(500)] | None = Field(
        None, description="Why no live worker can ever run it."
    )


class Attempt(_Fields):
    """One attempt that has ended. `error` is null if it succeeded."""

    run: int
    attempt: int
    worker: str
    started_at: Time | None
    finished_at: Time
    error: Error | None
    usage: Usage | None = None


class Interruption(_Fields):
    """A start that was not counted as an attempt."""

    run: int
    attempt: int
    worker: str
    started_at: Time
    ended_at: Time = Field(
        description="A lost worker cannot say, so then this is when the job was next heard of."
    )
    cause: Cause


@dataclass(frozen=True)
class WholeGroup:
    """Wait until a group's other jobs have ended in any way, or until `timeout_s` after the submit.

    Give `size` to wait for that many jobs, or `owners` to wait for a job of each. Their number is then the `size`.
    """

    __pydantic_config__ = ConfigDict(
        revalidate_instances="always", extra="forbid", coerce_numbers_to_str=True
    )

    name: Annotated[str, Field(min_length=1, max_length=191)]
    # A submit refuses a size of 0, but a stored job has it once all whom it waited for are erased.
    size: Annotated[int, Field(ge=0, le=MOST_GROUP_MEMBERS, strict=True)] = 0
    timeout_s: Annotated[float, Field(gt=0, le=LONGEST_WAIT_S)] = 3600
    owners: list[Annotated[str, Field(max_length=191)]] | None = field(default=None, hash=False, kw_only=True)

    def __post_init__(self) -> None:
        """Owners are often numbers or UUIDs. What is no list of owners is left for the submit to refuse."""
        given: Any = self.owners
        if isinstance(given, list | tuple | Set) and all(isinstance(one, str | int | UUID) for one in given):
            object.__setattr__(self, "owners", owners := list(dict.fromkeys(map(str, given))))
            object.__setattr__(self, "size", self.size or len(owners))


class Group(_Fields):
    """How far a group's jobs are."""

    group: str
    total: int
    finished: int = Field(description="Those that have ended, however they ended.")
    counts: dict[Status, int]


class Schedule(_Fields):
    """A job that is submitted at each tick of a cron line."""

    name: str
    type: str
    params: dict[str, Any]
    cron: str
    tz: str
    owner: str | None = None
    group: str | None = None
    priority: Priority = "normal"
    limits: Limits | None = None
    next_run_at: Time | None = None
    last_run_at: Time | None = None
    last_job_id: str | None = None


class Record(_Fields):
    """What is known about a job, as it stood when it was read."""

    id: str
    type: str
    status: Status = "queued"
    params: dict[str, Any]
    owner: str | None = None
    group: str | None = None
    run: int = 1
    attempts: int = 0
    history: list[Attempt] = Field(default_factory=list)
    progress: Progress | None = None
    summary: dict[str, Any] | None = None
    error: Error | None = None
    outputs: dict[str, Output] = Field(default_factory=dict)
    timings_ms: dict[str, float] = Field(default_factory=dict)
    created_at: Time
    started_at: Time | None = None
    finished_at: Time | None = None
    priority: Priority = "normal"
    run_at: Time | None = None
    waiting_for: Gate | None = None
    depends_on: list[str] | WholeGroup = Field(default_factory=list)
    parent: str | None = None
    metadata: dict[str, Any] = Field(default_factory=dict)
    limits: Limits | None = Field(None, description="The limits that were given for this job alone.")
    usage: Usage | None = Field(None, description="What the latest attempt of this run used.")
    checkpointed_at: Time | None = Field(None, description="When the checkpoint that it has now was stored.")
    files_deleted_at: Time | None = Field(None, description="When its type's retention took its files.")
    interruptions: list[Interruption] = Field(default_factory=list, description="The last 100.")
    room: Room | None = Field(None, description="What it needs, while it waits for room.")

    def __setstate__(self, state: dict[str, Any]) -> None:
        """A record that an earlier release pickled lacks the newer fields."""
        super().__setstate__(state | {"__dict__": vars(self.model_construct(**state["__dict__"]))})
