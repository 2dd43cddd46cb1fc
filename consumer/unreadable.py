"""What can still be told about a message that cannot be read, for its dead letter."""

import hashlib
from contextlib import suppress

from pydantic import AliasChoices, AliasPath, BaseModel, Field, ValidationError

from ackline_core.amqp.connection import Envelope
from ackline_core.messages import MAX_KEPT_BYTES, Id, explain
from ackline_core.record import now
from ackline_core.store.dead_letters import DeadLetter

REASON_HEADER = "ackline-reason"
FOREIGN_HEADER = "ackline-foreign"  # The message is in another format, so an id in it names no job.


class _Head(BaseModel):
    id: Id = Field(validation_alias=AliasChoices("id", AliasPath("job", "id")))


def letter_for(envelope: Envelope, error: ValueError | str) -> DeadLetter:
    """Its id is a hash of its bytes, so that a redelivery does not file it twice."""
    body = envelope.body[:MAX_KEPT_BYTES]
    cause = ": ".join(filter(None, explain(error))) if isinstance(error, ValidationError) else str(error)
    kept = "" if body == envelope.body else f" (the first {len(body):,} are kept)"
    message = (
        f"a message of {len(envelope.body):,} bytes{kept} on {envelope.queue} cannot be read: {cause[:500]}"
    )
    return DeadLetter(
        id="message-" + hashlib.sha256(body).hexdigest()[:24],
        code="unparseable",
        message=str(envelope.headers.get(REASON_HEADER) or message),
        body=body,
        created_at=now(),
    )


def job_id_in(envelope: Envelope) -> str | None:
    """Find the job that the message was about, if that can be told, so that it does not wait for ever."""
    if FOREIGN_HEADER in envelope.headers:
        return None
    with suppress(ValidationError):
        return _Head.model_validate_json(envelope.body).id
    found = envelope.properties.message_id
    return found if isinstance(found, str) else None
