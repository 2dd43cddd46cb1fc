"""A message as two files, its body and its AMQP properties, and what must hold for any that a daemon reads."""

from datetime import UTC, datetime
from decimal import Decimal

import pika

from ackline.consumer.recorder.reading import Unreadable, read
from ackline.consumer.unreadable import REASON_HEADER, job_id_in, letter_for
from ackline_core.amqp.connection import Delivery
from ackline_core.events import Event
from ackline_core.store import transitions
from ackline_core.store.rows import Row
from tests.fuzz.mutations import TIMES, how_many

_HEADER_VALUES = (
    *(None, True, -1, 2**62, "", "é" * 3000, b"\xff", Decimal("1.5"), datetime(2030, 1, 1, tzinfo=UTC)),
    *([], {}, [{}], [None], [{"reason": []}], [{"reason": b"\xff"}], *TIMES),
)


class DeadLettered(Exception):
    """The message cannot be read, and its dead letter says why."""


def mutate_headers(random, headers, names):
    return headers | {random.choice(names): random.choice(_HEADER_VALUES) for _ in range(how_many(random))}


def as_files(body, headers, message_id=None):
    properties = pika.BasicProperties(headers=headers, message_id=message_id)
    return {"body": body, "properties": b"".join(properties.encode())}


def delivery_of(files):
    properties = pika.BasicProperties()
    properties.decode(files["properties"])
    return Delivery("a.queue", properties, files["body"], None, "", 1, False)


def delivery_in(folder):
    return delivery_of({file.name: file.read_bytes() for file in folder.iterdir()})


def dead_letter(delivery, error):
    """Take a message that a worker refuses through the dead queue, and return the refusal."""
    letter = letter_for(delivery, error)
    filed = read(delivery_of(as_files(letter.body, {REASON_HEADER: letter.message}, job_id_in(delivery))))
    assert isinstance(filed, Unreadable)
    assert filed.letter.message == letter.message
    return DeadLettered(letter.message[:1000])


def record(event):
    """A recorder must be able to read the event, apply it to a row at any stage, and read that row again."""
    received = read(delivery_of(as_files(event.encode(), None)))
    assert isinstance(received, Event), received.letter.message
    job = received.job
    fields = {name: getattr(job, name) for name in ("id", "type", "params", "owner", "group", "run")}
    for status, attempts in (("queued", 0), ("running", job.attempt), ("failed", job.attempt)):
        row = Row(**fields, status=status, attempts=attempts, created_at=job.queued_at)
        if transitions.apply(row, received):
            Row.model_validate_json(row.model_dump_json()).to_message().encode()
