"""What travels through the broker: versioned JSON, whose readers accept unknown fields."""

import hashlib
from typing import Annotated, Any, Literal

from pydantic import (
    AfterValidator,
    BaseModel,
    ConfigDict,
    Field,
    ValidationError,
    ValidationInfo,
    field_validator,
)
from pydantic_core import to_json

from ackline_core.directions import Direction
from ackline_core.limits import Limits, Units
from ackline_core.record import (
    LONGEST_WAIT_S,
    WEBHOOK_TYPE,
    Priority,
    Time,
    now,
)

TYPE_PATTERN = r"^[A-Za-z0-9_][A-Za-z0-9_.-]{0,63}$"
MAX_DOCUMENT_BYTES = 256 * 1024  # This applies to parameters, and to a summary.
MAX_DEPTH = 32
# JSON is read to 200 levels, and a job's message must still be readable inside an event.
_MAX_UNKNOWN_DEPTH = 100
MAX_KEPT_BYTES = 1024 * 1024  # This much is kept of a message that cannot be read.
MAX_LOG_BYTES = 64 * 1024
DEFAULT_TIMEOUT_S = 3600
MAX_FOLLOW_UPS = 1000
MOST_PINS = 500  # A job's row has room for this many. Its other uploads are pinned when it first reads them.
MAX_RETRY_REQUESTS = 100  # After this many in a run, `Retry` is an exception like any other.
# A chain's link may bring the record of the job before it in this header, as it was at its `checked_at`.
INPUT_HEADER = "ackline-input"
NO_DEAD_LETTER_CODES = ("rejected", "expired", "dependency_failed")
CRASH_CODES = ("crashed", "memory_limit", "time_limit")


def check_depth(value: Any, most: int = MAX_DEPTH) -> None:
    """Check a value that was parsed from JSON. One that a caller has built needs `extent.check_extent`."""
    level = [value]
    for _ in range(most + 1):
        containers = [item for item in level if isinstance(item, dict | list | tuple)]
        if not containers:
            return
        level = [
            inner for item in containers for inner in (item.values() if isinstance(item, dict) else item)
        ]
    raise ValueError(f"nested more than {most} levels deep")


def _check_unknown(value: Any) -> Any:
    check_depth(value, _MAX_UNKNOWN_DEPTH)
    return value


def check_document(document: dict[str, Any]) -> dict[str, Any]:
    if not document:
        return document
    text = to_json(document, inf_nan_mode="null")  # Measure it as its next reader will get it.
    if len(text) > MAX_DOCUMENT_BYTES:
        raise ValueError(f"larger than {MAX_DOCUMENT_BYTES // 1024} KiB of JSON; put large data in S3")
    if text.count(b"{") + text.count(b"[") > MAX_DEPTH:
        check_depth(document)
    return document


def last_of_log(printed: bytes | bytearray) -> str:
    """The end of some output as text, which takes at most MAX_LOG_BYTES in UTF-8."""
    whole = printed[-MAX_LOG_BYTES:].lstrip(bytes(range(0x80, 0xC0)))  # The cut may have split a character.
    return whole.decode(errors="replace").encode()[-MAX_LOG_BYTES:].decode(errors="ignore")


Document = Annotated[dict[str, Any], AfterValidator(check_document)]
Id = Annotated[str, Field(min_length=1, max_length=64)]
TypeName = Annotated[str, Field(pattern=TYPE_PATTERN)]
Label = Annotated[str, Field(max_length=191)]
MetricName = Annotated[str, Field(min_length=1, max_length=100)]
Count = Annotated[int, Field(ge=1, le=1_000_000)]
Counter = Annotated[int, Field(ge=0, lt=2**32)]
Wait = Annotated[float, Field(ge=0, le=LONGEST_WAIT_S)]
Key = tuple[str, int, int]  # A job's id, run and attempt.


class Message(BaseModel):
    v: Literal[1] = 1

    def encode(self) -> bytes:
        return self.__pydantic_serializer__.to_json(self, exclude_none=True)


class JobMessage(Message):
    """A job on its way to a worker. Only `id` and `type` are required."""

    model_config = ConfigDict(extra="allow")  # Fields of a later release are passed on.
    __pydantic_extra__: dict[str, Annotated[Any, AfterValidator(_check_unknown)]]

    id: Id
    type: TypeName
    params: dict[str, Any] = Field(default_factory=dict)
    owner: Label | None = None
    group: Label | None = None
    run: Count = 1
    attempt: Count = 1
    crashes: Counter = 0  # How many attempts of this run ended with one of CRASH_CODES.
    send_round: Counter = 0  # The row's send_round when this message, or its first attempt, left the outbox.
    queued_at: Time = Field(default_factory=now)
    failed_at: Time | None = None  # When the last attempt failed. This one gets a process that is newer.
    interruptions: Counter | None = None  # How many transfers with S3 have broken in this run.
    retry_requests: Counter | None = None  # How many attempts of this run raised `Retry`.
    priority: Priority | None = None  # It is left out if it is normal.
    metadata: Document | None = None
    expires_at: Time | None = None  # A job that has not started by then fails instead.
    has_inputs: bool | None = None  # It waited for other jobs, whose records the worker reads for it.
    group_size: Counter | None = None  # It waited for this many jobs of a group.
    group_owners: list[Label] | None = None  # It waited for a job of each of these.
    dispatched_at: Time | None = None  # A dispatcher released it, so it is within its type's limits.
    checked_at: Time | None = None  # MySQL then had it as new and its type as not paused, so it could start.
    trace_context: dict[str, str] | None = None  # This has OpenTelemetry's headers, such as `traceparent`.
    # A webhook's query may hold a secret, so it is kept out of its job's record.
    url_query: str | None = None
    pins: dict[str, str] | None = None  # The ETag of each form's upload at the submit, by its key's digest.
    limits: Limits | None = None  # These are the job's own, which win over its type's.
    wanted_mib: Counter | None = None  # An earlier start has shown that it needs about this much memory.

    @field_validator("params")
    @classmethod
    def _params_fit(cls, params: dict[str, Any], info: ValidationInfo) -> dict[str, Any]:
        """A webhook's parameters hold a whole record, which may be larger than any job's own."""
        if info.data.get("type") != WEBHOOK_TYPE:
            return check_document(params)
        check_depth(params)
        return params

    @property
    def key(self) -> Key:
        """Two messages with the same key are copies of each other."""
        return self.id, self.run, self.attempt


class TypeOptions(BaseModel):
    """What publishers and dispatchers need to know of a job type, besides its schema."""

    max_running: Annotated[int, Field(ge=1, strict=True)] | None = None
    max_running_per_owner: Annotated[int, Field(ge=1, strict=True)] | None = None
    # The lowest rate, 0.0001/h, is about one start in a year.
    rate: (
        Annotated[str, Field(pattern=r"^0*[1-9]\d{0,8}(\.\d+)?/[smh]$|^0?\.0{0,3}[1-9]\d*/[smh]$")] | None
    ) = None
    fair: bool = True
    cpus: Units | None = None  # A job takes this many slots, unless it has a number of its own.
    follows: TypeName | None = None  # Its jobs follow a group's jobs of this type. See store/followers.py.
    metrics: Annotated[dict[MetricName, Direction], Field(min_length=1, max_length=100)] | None = None
    # Only workers enforce these. The console shows a job's usage beside them.
    memory_mib: int | tuple[int, int] | None = None
    timeout_s: float | None = DEFAULT_TIMEOUT_S
    gpus: int | None = None

    @property
    def limited(self) -> bool:
        return bool(self.max_running or self.max_running_per_owner or self.rate)

    @property
    def interval_s(self) -> float:
        """The time between two starts that the rate asks for."""
        count, _, unit = (self.rate or "inf/s").partition("/")
        return {"s": 1, "m": 60, "h": 3600}[unit] / float(count)


def derived_id(parent: str, run: int, position: int | str) -> str:
    """The id of a job that another's run gives rise to. It is the same however often that run is computed."""
    return hashlib.sha256(f"{run} {parent}".encode()).hexdigest()[:24] + f"{position:0>8}"


def explain(error: ValidationError) -> tuple[str, str]:
    """The first wrong field and what is wrong with it, without its value."""
    problem = error.errors(include_input=False, include_url=False)[0]
    return ".".join(map(str, problem["loc"])), problem["msg"].removeprefix("Value error, ")
