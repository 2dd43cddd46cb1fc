"""Jobs by their ids, and pages and counts of them, at a cost that does not grow with the table."""

from collections.abc import Collection, Mapping
from datetime import datetime
from functools import partial
from typing import Any, NamedTuple

from ackline_core.batches import batched
from ackline_core.record import UNFINISHED, Record
from ackline_core.store import rows
from ackline_core.store.database import Database

MOST_COUNTED = 10_000
_BATCH = 1000

Filters = Mapping[str, str]


class Period(NamedTuple):
    """The jobs that were submitted at `since` or later, and before `until`."""

    since: datetime | None = None
    until: datetime | None = None

    def has(self, time: datetime) -> bool:
        return (self.since is None or self.since <= time) and (self.until is None or time < self.until)


_ALWAYS = Period()


def find(db: Database, ids: Collection[str]) -> dict[str, Record]:
    """An id that no job has is left out."""
    batches = (db.call(partial(rows.select_ids, ids=batch)) for batch in batched(list(ids), _BATCH))
    return {id: row.to_record() for found in batches for id, row in found.items()}


def page(
    db: Database,
    filters: Filters,
    limit: int,
    last: Record | None = None,
    backwards: bool = False,
    period: Period = _ALWAYS,
) -> list[Record]:
    """Return the jobs that follow `last`, or with `backwards` those just before it. The newest come first."""
    ids, values = _page_ids(db, filters, last, limit, backwards, period)
    return _records(db, f"JOIN ({ids}) AS page USING (id) {_order()}", *values)


def count(db: Database, filters: Filters, most: int = MOST_COUNTED + 1) -> int:
    """Count the jobs that match, and stop at `most`."""
    total = 0
    index, branches = _plan(db, filters)
    for branch in branches:
        some = f"SELECT 1 FROM ackline_jobs FORCE INDEX ({index}) WHERE {_tests(branch)} LIMIT {most - total}"
        total += db.rows(f"SELECT COUNT(*) FROM ({some}) AS counted", *branch.values())[0][0]
    return total


def starting_with(db: Database, prefix: str, limit: int) -> list[Record]:
    """Return the jobs whose id starts with the prefix, in the order of their ids."""
    return _records(
        db, f"WHERE id >= %s AND id < %s ORDER BY id LIMIT {limit}", prefix, f"{prefix}\U0010ffff"
    )


def _records(db: Database, clause: str, *values: Any) -> list[Record]:
    return [row.to_record() for row in db.call(lambda session: rows.select(session, clause, *values))]


def _page_ids(
    db: Database, filters: Filters, last: Record | None, limit: int, backwards: bool, period: Period
) -> tuple[str, list[Any]]:
    index, branches = _plan(db, filters)
    nearest, past = f"{_order(backwards)} LIMIT {limit}", ">" if backwards else "<"
    queries: list[str] = []
    values: list[Any] = []
    for branch in branches:
        where = _tests(branch)
        values += branch.values()
        for test, time in ((">=", period.since), ("<", period.until)):
            if time:
                where += f" AND created_at {test} %s"
                values.append(time)
        if last:
            where += f" AND (created_at {past} %s OR created_at = %s AND id {past} %s)"
            values += (last.created_at, last.created_at, last.id)
        queries.append(
            f"(SELECT id, created_at FROM ackline_jobs FORCE INDEX ({index}) WHERE {where} {nearest})"
        )
    return f"SELECT id FROM ({' UNION ALL '.join(queries)}) AS found {nearest}", values


def _plan(db: Database, filters: Filters) -> tuple[str, list[Filters]]:
    """Choose an index, and split the filters into branches that it holds in time order."""
    name = next((name for name in ("parent", "group", "owner", "failure") if name in filters), None)
    if name and not _is_backlog_shorter(db, filters, name):
        return f"by_{name}", [filters]
    if not filters:
        return "by_time", [filters]
    # That index is in time order only within one status and type, so each pair is read by itself.
    pairs = db.rows("SELECT DISTINCT status, type FROM ackline_jobs FORCE INDEX (by_status)")
    both: list[Filters] = [{"status": status, "type": job_type} for status, job_type in pairs]
    branches: list[Filters] = [
        {**filters, **pair} for pair in both if all(filters.get(one, pair[one]) == pair[one] for one in pair)
    ]
    return "by_status", branches or [{"status": "queued", "type": ""}]  # No job has that type.


def _is_backlog_shorter(db: Database, filters: Filters, name: str) -> bool:
    """Whether fewer jobs have the unfinished status that is asked for than match the filter of this name.

    An owner's or a group's jobs pile up, and few of them are unfinished. But the backlog may be long too, and be
    somebody else's, so both are counted, up to a limit.
    """
    if filters.get("status") not in UNFINISHED:
        return False
    backlog = count(db, {one: filters[one] for one in ("status", "type") if one in filters}, MOST_COUNTED)
    return backlog < MOST_COUNTED and count(db, {name: filters[name]}, backlog + 1) > backlog


def _tests(filters: Filters) -> str:
    return " AND ".join(f"`{name}` = %s" for name in filters) or "TRUE"


def _order(backwards: bool = False) -> str:
    return "ORDER BY created_at, id" if backwards else "ORDER BY created_at DESC, id DESC"
