"""What a message from the result queue or the dead queue means."""

from contextlib import suppress
from dataclasses import dataclass

from pydantic import ValidationError

from ackline_core.amqp.connection import Envelope
from ackline_core.events import Event, Heartbeat, Lost, parse_result
from ackline_core.messages import JobMessage
from ackline_core.store.dead_letters import DeadLetter

from .. import unreadable

_POLICY_KEYS = {"delivery_limit": "delivery-limit", "expired": "message-ttl", "maxlen": "max-length"}


@dataclass
class Unreadable:
    letter: DeadLetter
    job_id: str | None


@dataclass
class Dropped:
    """A healthy job that the broker took out of its queue, because a policy told it to."""

    job: JobMessage
    policy: str


Message = Event | Heartbeat | Lost | Unreadable | Dropped


def read(envelope: Envelope) -> Message:
    headers = envelope.headers
    if unreadable.REASON_HEADER in headers:
        return as_unreadable(envelope, "")
    try:
        return parse_result(envelope.body)
    except ValidationError as error:
        match headers.get("x-death"):
            case [{"reason": str(reason)}, *_] if reason in _POLICY_KEYS:
                with suppress(ValidationError):
                    return Dropped(JobMessage.model_validate_json(envelope.body), _POLICY_KEYS[reason])
        return as_unreadable(envelope, error)


def as_unreadable(envelope: Envelope, cause: ValueError | str) -> Unreadable:
    return Unreadable(unreadable.letter_for(envelope, cause), unreadable.job_id_in(envelope))


def job_id_of(message: Message) -> str | None:
    job: JobMessage | None = getattr(message, "job", None)
    return message.job_id if isinstance(message, Unreadable) else (job and job.id) or None
