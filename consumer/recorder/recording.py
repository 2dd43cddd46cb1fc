"""Write a batch of messages to MySQL, so that no message holds up another. The recorder calls this in a thread."""

from collections.abc import Sequence
from contextlib import suppress
from functools import partial

from ackline_core.amqp.connection import Delivery
from ackline_core.amqp.topology import Topology
from ackline_core.errors import Unavailable
from ackline_core.events import Lost
from ackline_core.logs import log
from ackline_core.store import catalog, outbox
from ackline_core.store.database import Database
from ackline_core.store.failures import DataError

from .reading import Unreadable, as_unreadable, read
from .transaction import Commit, write


def record(db: Database, topology: Topology, deliveries: Sequence[Delivery]) -> Commit:
    """Raises Unavailable only if MySQL cannot be written at all. Recording a message again changes nothing."""
    try:
        messages = {delivery: read(delivery) for delivery in deliveries}
        for queues in {tuple(message.queues) for message in messages.values() if isinstance(message, Lost)}:
            _resend(db, topology, queues)
        return db.transaction(partial(write, messages))
    except Exception as error:
        db.check_writable()
        if len(deliveries) == 1:
            return _set_aside(db, deliveries[0], error)
    # MySQL works, so some message is at fault. Find it, and let the rest through.
    commit = record(db, topology, deliveries[: len(deliveries) // 2])
    commit.add(record(db, topology, deliveries[len(deliveries) // 2 :]))
    return commit


def _set_aside(db: Database, delivery: Delivery, error: Exception) -> Commit:
    """File a message that can never be recorded, with as much as MySQL takes. Postpone any other."""
    if not isinstance(error, Unavailable):
        cause = str(error) if isinstance(error, DataError) else f"recording it raised {type(error).__name__}"
        whole = as_unreadable(delivery, cause)
        bare = whole.letter.model_copy(update={"body": None})
        for message in (whole, Unreadable(bare, whole.job_id), Unreadable(whole.letter, None)):
            with suppress(Exception):
                return db.transaction(partial(write, {delivery: message}))
    cause = str(error) if isinstance(error, Unavailable) else type(error).__name__
    log.warning("a message cannot be recorded now, and is tried again later", cause=cause)
    return Commit(postponed=[delivery])


def _resend(db: Database, topology: Topology, queues: Sequence[str]) -> None:
    """A job queue held jobs of one type. A delay queue or the result queue may have held any."""
    lost = set(queues) & set(db.call(catalog.queues))  # A queue that we never knew is new, not lost.
    if lost:
        types = [job_type for queue in lost if (job_type := topology.type_of(queue))]
        count = db.call(lambda session: outbox.resend(session, types if len(types) == len(lost) else None))
        log.warning("queues were lost; sending unfinished jobs again", queues=sorted(lost), jobs=count)
