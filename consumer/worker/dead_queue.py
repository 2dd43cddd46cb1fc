"""A worker sends the messages that it cannot read to the dead queue, from where a recorder files them."""

from ackline_core.amqp.connection import Delivery
from ackline_core.amqp.reconnecting import ReconnectingConnection
from ackline_core.logs import log

from ..unreadable import FOREIGN_HEADER, REASON_HEADER, job_id_in, letter_for


async def send_to_dead_queue(
    broker: ReconnectingConnection, delivery: Delivery, error: ValueError, *, is_foreign: bool = False
) -> None:
    letter = letter_for(delivery, error)
    headers = {REASON_HEADER: letter.message} | ({FOREIGN_HEADER: "yes"} if is_foreign else {})
    await broker.publish(
        "", broker.topology.dead, letter.body or b"", job_id=job_id_in(delivery), headers=headers
    )
    delivery.ack()
    log.warning("a message cannot be read, and becomes a dead letter", queue=delivery.queue)
