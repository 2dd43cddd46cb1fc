"""Reading jobs in the ways that a Publisher does not offer.

`ackline status` imports this module, so it must not import the Publisher or the code that writes jobs.
"""

from collections.abc import Collection
from functools import partial

from ackline_core.errors import no_such_job
from ackline_core.record import Record
from ackline_core.store import rows
from ackline_core.store.database import Database
from ackline_core.store.listing import MOST_COUNTED, Period, count, find, page, starting_with

__all__ = ["MOST_COUNTED", "Period", "count", "find", "page", "starting_with"]


def get(db: Database, id: str) -> Record:
    if record := find(db, [id]).get(id):
        return record
    raise no_such_job(id)


def unfinished_among(db: Database, ids: Collection[str]) -> set[str]:
    return db.call(partial(rows.unfinished_among, ids=ids)) if ids else set()
