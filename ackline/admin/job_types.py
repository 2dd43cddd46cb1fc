"""The job types: their schemas, limits and backlogs, and forgetting one that nothing uses any more."""

import asyncio
from collections import defaultdict
from contextlib import closing
from functools import partial
from typing import Any

from ackline_core.amqp.connection import Connection
from ackline_core.amqp.topology import Topology
from ackline_core.errors import Conflict, no_such_type
from ackline_core.lifetimes import Retention
from ackline_core.record import WEBHOOK_TYPE
from ackline_core.settings import Settings
from ackline_core.store import catalog, contests, listing, retention, rows, schedules, type_states, usage
from ackline_core.store.counts import Backlog, backlogs
from ackline_core.store.database import Database, Session
from ackline_core.store.type_states import TypeState

__all__ = ["Backlog", "TypeState", "backlogs"]


def schemas(db: Database) -> dict[str, dict[str, Any]]:
    return db.call(catalog.schemas)


def states(db: Database) -> defaultdict[str, TypeState]:
    """A type that has never been announced or paused has the default state."""
    return defaultdict(TypeState, db.call(type_states.read))


def backlog_of(db: Database, name: str) -> Backlog:
    """A type that has been removed has an empty one for as long as it has jobs."""
    found = {backlog.type: backlog for backlog in backlogs(db, only=name)}
    if name not in found and name != WEBHOOK_TYPE and not listing.count(db, {"type": name}, most=1):
        raise no_such_type(name, schemas(db))
    return found.get(name) or Backlog(type=name)


def recent_attempts(db: Database, name: str) -> list[usage.Sample]:
    """What the type's latest attempts used, oldest first."""
    return db.call(partial(usage.recent, job_type=name))


def usual_mib(db: Database, name: str) -> int:
    """The memory that most of a type's recent attempts have stayed within, or 0 if none has ended."""
    used = db.call(usage.summaries).get(name)
    return round(used.peak_memory_mib.usual) if used else 0


def retention_of(db: Database, name: str) -> Retention:
    if not (rule := db.call(retention.rules).get(name)):
        known = schemas(db)
        if name not in (WEBHOOK_TYPE, *known):
            raise no_such_type(name, known)
    return rule or Retention(type=name)


def remove_type(settings: Settings, name: str) -> dict[str, int]:
    """Return the queues that were kept, each with the number of messages in it."""
    with closing(Database(settings, timeout_s=5)) as db:
        db.call(partial(_check_unused, name))
        return asyncio.run(_remove(settings, db, name))


def _check_unused(name: str, session: Session) -> None:
    if name not in (known := catalog.schemas(session)):
        raise no_such_type(name, known)
    if ids := rows.unfinished_matching(session, {"type": name}):
        raise Conflict(
            f"{name} still has unfinished jobs ({len(ids):,}). Let them end, or run `ackline cancel --type {name}`."
        )
    if names := [one.name for one in schedules.find(session) if one.type == name]:
        raise Conflict(f"{name} still has schedules ({', '.join(names)}). Use `ackline schedule remove`.")
    if names := [one.name for one in contests.headlines(session) if one.type == name and one.is_open]:
        raise Conflict(f"{name} still scores open contests ({', '.join(names)}). Close or remove them.")
    if names := [beat.worker for beat in catalog.workers(session) if name in beat.types]:
        raise Conflict(f"{name} still has live workers ({', '.join(names)}). Restart them without it.")


async def _remove(settings: Settings, db: Database, name: str) -> dict[str, int]:
    queues = Topology(settings.namespace).job_queues(name)
    broker = await Connection.connect(settings, "types remove")
    try:
        # With no recorder running, only the broker knows of a worker.
        found = await asyncio.gather(*map(broker.inspect, queues))
        if any(consumers for _, consumers in filter(None, found)):
            raise Conflict(f"{name} still has live workers on its queues. Restart them without it.")
        # Forget the queues before they go, or a recorder would report them lost and make them again.
        db.transaction(lambda session: catalog.forget_type(session, name, queues))
        kept = {}
        for queue in queues:
            messages, _ = await broker.inspect(queue) or (0, 0)
            if messages:  # Another producer's job has no row yet, so its message is all that there is of it.
                kept[queue] = messages
            else:
                await broker.call(broker.channel.queue_delete, queue)
        return kept
    finally:
        await broker.aclose()
