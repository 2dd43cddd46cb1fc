"""Reading jobs in the ways that a Publisher does not offer.

`ackline status` imports this module, so it must not import the Publisher or the code that writes jobs.
"""

from collections.abc import Collection
from functools import partial

from ackline_core.batches import batched
from ackline_core.errors import no_such_job
from ackline_core.record import Record
from ackline_core.store import listing, rows
from ackline_core.store.database import Database
from ackline_core.store.listing import Filters

MOST_COUNTED = 10_000
_BATCH = 1000


def get(db: Database, id: str) -> Record:
    if record := find(db, [id]).get(id):
        return record
    raise no_such_job(id)


def find(db: Database, ids: Collection[str]) -> dict[str, Record]:
    """An id that no job has is left out."""
    batches = (db.call(partial(rows.select_ids, ids=batch)) for batch in batched(list(ids), _BATCH))
    return {id: row.to_record() for found in batches for id, row in found.items()}


def unfinished_among(db: Database, ids: Collection[str]) -> set[str]:
    return db.call(partial(rows.unfinished_among, ids=ids)) if ids else set()


def page(
    db: Database, filters: Filters, limit: int, last: Record | None = None, backwards: bool = False
) -> list[Record]:
    """Return the jobs that follow `last`, or with `backwards` those just before it. The newest come first."""
    return [
        row.to_record()
        for row in db.call(lambda session: listing.page(session, filters, last, limit, backwards))
    ]


def count(db: Database, filters: Filters, most: int = MOST_COUNTED + 1) -> int:
    """Count the jobs that match, and stop at `most`."""
    return db.call(partial(listing.count, filters=filters, most=most))


def starting_with(db: Database, prefix: str, limit: int) -> list[Record]:
    return [row.to_record() for row in db.call(partial(listing.starting_with, prefix=prefix, limit=limit))]


def lately_rejected(db: Database) -> list[Record]:
    return [row.to_record() for row in db.call(listing.lately_rejected)]
