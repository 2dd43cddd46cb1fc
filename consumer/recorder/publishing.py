"""What a recorder publishes: jobs to their queues, outcomes to other services, and results that must wait."""

import asyncio
from collections.abc import Sequence

from ackline_core.amqp.connection import Connection, Envelope, Nacked, Unroutable
from ackline_core.amqp.topology import PAUSE_S, Topology
from ackline_core.logs import log
from ackline_core.messages import INPUT_HEADER
from ackline_core.store.rows import Row

from ..unreadable import job_id_in
from .service import Moved

_MOST_INPUT_BYTES = 3000  # A message's headers must fit in one frame, and a broker may set those to 4 KiB.


async def queue(connection: Connection, topology: Topology, moved: Moved) -> list[BaseException | None]:
    """Send jobs to their queues or inboxes. For each, return why the broker did not confirm it, or None if it did."""
    confirms = []
    for row in moved.released:
        message, inbox = row.to_message(), moved.inboxes.get(row.id)
        message.checked_at, headers = moved.checked_at, {"inbox": inbox} if inbox else {}
        # Another owner's record would stay in the broker after their erasure.
        if (needed := moved.inputs.get(row.id)) and needed.owner == row.owner:
            record = needed.to_record().model_dump_json()
            headers |= {INPUT_HEADER: record} if len(record.encode()) <= _MOST_INPUT_BYTES else {}
        confirms.append(
            connection.publish(
                topology.inboxes if inbox else "",
                topology.params(row.type, row.priority),
                message.encode(),
                job_id=row.id,
                headers=headers or None,
            )
        )
    return await asyncio.gather(*confirms, return_exceptions=True)


async def announce(connection: Connection, topology: Topology, rows: Sequence[Row]) -> list[Row]:
    """Tell other services, if any listen, that jobs have ended. Return those that need not be told again.

    One job of each routing key goes first. If that reaches no queue, neither would the others.
    """

    async def publish(some: Sequence[Row]) -> dict[str, BaseException | None]:
        confirms = [
            connection.publish(
                topology.finished,
                _key(row),
                row.to_record().model_dump_json().encode(),
                job_id=row.id,
                mandatory=len(rows) > 1,
            )
            for row in some
        ]
        return dict(
            zip(
                (row.id for row in some), await asyncio.gather(*confirms, return_exceptions=True), strict=True
            )
        )

    firsts = {_key(row): row for row in reversed(rows)}
    errors = await publish(list(firsts.values())[::-1])
    heard = {key for key, row in firsts.items() if not isinstance(errors[row.id], Unroutable)}
    errors |= await publish([row for row in rows if row.id not in errors and _key(row) in heard])
    for job_id, error in errors.items():
        if isinstance(error, Nacked):  # Another service's full queue must not stop the recording of results.
            log.warning("a subscriber's queue refused an outcome", id=job_id)
    return [row for row in rows if isinstance(errors.get(row.id), Nacked | Unroutable | None)]


def _key(row: Row) -> str:
    return f"{row.type}.{row.status}"


async def postpone(connection: Connection, topology: Topology, envelopes: Sequence[Envelope]) -> bool:
    """Have messages come back in a second, and return whether the broker has confirmed all of them."""
    confirms = [
        connection.publish(
            topology.delay(PAUSE_S),
            one.queue,
            one.body,
            job_id=job_id_in(one),
            headers=one.properties.headers,
        )
        for one in envelopes
    ]
    return not any(await asyncio.gather(*confirms, return_exceptions=True))
