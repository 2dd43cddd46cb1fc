"""Reads a Celery message as the event that queues an EEG job."""

from datetime import datetime
from typing import Any, Literal
from uuid import UUID

from pydantic import BaseModel, Field, StrictInt, field_validator
from pydantic_core import from_json

from ackline_core.events import Queued
from ackline_core.messages import MAX_KEPT_BYTES, Id, JobMessage, Label
from ackline_core.record import LONGEST_WAIT_S, Time, now

TASK = "celery_worker.eeg_seperation"  # The backend spells it this way.
# These fields of a message name the tasks that a Celery worker would send once this one has ended.
_NEXT_TASKS = {
    "chain": "a chain",
    "callbacks": "callbacks",
    "errbacks": "error callbacks",
    "chord": "a chord",
}


class _Request(BaseModel):
    jobuuid: Id
    eeguuid: str = Field(min_length=1, max_length=1024)
    task_type: Literal["seperation"] = "seperation"
    uid: StrictInt | Label | None = None

    @field_validator("jobuuid", "eeguuid", "uid", mode="before")
    @classmethod
    def _uuid_as_text(cls, value: Any) -> Any:
        """Celery's JSON encoder, kombu, sends a `uuid.UUID` as a tagged object."""
        match value:
            case {"__type__": "uuid", "__value__": {"hex": str(digits)}}:
                return str(UUID(digits))
        return value


class _Times(BaseModel):
    """Celery sends a `countdown` as an `eta`. Like its workers, we take a time with no zone to be in UTC."""

    eta: Time | None = None
    expires: Time | None = None

    @field_validator("eta")
    @classmethod
    def _within_a_year(cls, eta: datetime | None) -> datetime | None:
        if eta and (eta - now()).total_seconds() > LONGEST_WAIT_S:
            raise ValueError("it is more than a year away, which is the longest that a job can wait")
        return eta


def to_event(body: bytes, headers: dict[str, Any]) -> Queued:
    """Raises ValueError. Only JSON is read, whatever the message says it is, since a pickle could run code."""
    if len(body) > MAX_KEPT_BYTES:
        raise ValueError(f"it is over the limit of {MAX_KEPT_BYTES:,} bytes")
    match _parse(body):
        case [list(args), dict(kwargs), *embedded] if "task" in headers:  # This is Celery's protocol 2.
            argument = _only_argument(headers["task"], args, kwargs)
            _refuse_next_tasks(*embedded)
            times = _Times.model_validate(headers)
        case {"task": task, **call} if "jobuuid" not in call:  # This is Celery's protocol 1.
            argument = _only_argument(task, call.get("args") or [], call.get("kwargs") or {})
            _refuse_next_tasks(call)
            times = _Times.model_validate(call)
        case bare:
            argument, times = bare, _Times()
    request = _Request.model_validate(_parse(argument) if isinstance(argument, str) else argument)
    owner = None if request.uid is None else str(request.uid)
    job = JobMessage(
        id=request.jobuuid, type="eeg", params={"key": request.eeguuid}, owner=owner, expires_at=times.expires
    )
    return Queued(job=job, run_at=times.eta)


def _parse(text: str | bytes) -> Any:
    try:
        return from_json(text)
    except ValueError as error:
        raise ValueError(f"it is not plain JSON ({error})") from None


def _refuse_next_tasks(*parts: Any) -> None:
    for part in parts:
        if isinstance(part, dict) and (
            found := [what for name, what in _NEXT_TASKS.items() if part.get(name)]
        ):
            raise ValueError(
                f"it has {' and '.join(found)}, which Ackline cannot run. Send the task by itself, "
                "and start the next step when its job has ended"
            )


def _only_argument(task: Any, args: Any, kwargs: Any) -> Any:
    if task != TASK:
        raise ValueError(f"its task is {str(task)[:100]!r}, not {TASK}")
    if not isinstance(args, list) or not isinstance(kwargs, dict) or len(args) + len(kwargs) != 1:
        raise ValueError("the task takes exactly one argument")
    return next(iter(args or kwargs.values()))
