"""Jobs that wait for jobs: whom to check when one ends, how far their dependencies are, and their inputs."""

import json
from collections.abc import Collection, Iterator, Mapping, Sequence

from pydantic import TypeAdapter

from ackline_core.batches import batched
from ackline_core.errors import AcklineError
from ackline_core.groups import Member, Roster, waiters_in
from ackline_core.record import FINISHED, Error, Record, Status, WholeGroup
from ackline_core.store import holds, rows, runs, type_states
from ackline_core.store.database import Session, delete_where, marks, values_clause

SWEEP_BATCH = 100
# This is a column of the job that an edge names. It is NULL if the edge names a group.
_NEEDED = "(SELECT {} FROM ackline_jobs WHERE id = SUBSTRING(edge.needs, 5) AND edge.needs LIKE 'job:%%')"
_PAGE = 100
_MOST_LINKS = 100  # More would hold up the results, in whose transaction they are released.
_IN_GROUP = "FROM ackline_jobs FORCE INDEX (by_group) WHERE `group` = %s"
_NEEDS: TypeAdapter[list[str] | WholeGroup] = TypeAdapter(list[str] | WholeGroup)


class DependencyFailed(AcklineError):
    """A job has passed its gate, but cannot have the successes that it waited for."""


def watch(session: Session, needs: Mapping[str, list[str] | WholeGroup]) -> None:
    """Note what each of these jobs waits for."""
    edges = [
        (name, job_id)
        for job_id, needed in needs.items()
        for name in (
            [f"group:{needed.name}"] if isinstance(needed, WholeGroup) else [f"job:{id}" for id in needed]
        )
    ]
    for batch in batched(edges, 1000):
        clause, values = values_clause(batch)
        session.run(f"INSERT IGNORE INTO ackline_dependencies VALUES {clause}", *values)


def unwatch(session: Session, job_ids: Collection[str]) -> None:
    delete_where(session, "ackline_dependencies", "job_id", job_ids, "by_job")


def dependants(session: Session, ids: Collection[str], groups: Collection[str] = ()) -> list[str]:
    """The jobs that wait for any of these jobs or groups."""
    query = "SELECT DISTINCT job_id FROM ackline_dependencies WHERE needs IN {}"
    needs = [*(f"job:{id}" for id in ids), *(f"group:{name}" for name in groups)]
    return [id for some in batched(needs, 1000) for (id,) in session.rows(query.format(marks(some)), *some)]


def lock_next_links(session: Session, ids: Collection[str]) -> list[rows.Row]:
    """Lock some of the new jobs that wait for one of these and for nothing else, unless their type is paused.

    They are found by their holds, which a submit writes, so no recorder needs to have watched them yet.
    """
    holders = f"SELECT item, holder FROM ackline_holds WHERE item IN {marks(ids)} LIMIT {_MOST_LINKS}"
    clause = (
        f"FORCE INDEX (PRIMARY) JOIN ({holders}) AS hold ON id = SUBSTRING(holder, 5)"
        " WHERE stage = 'jobs' AND run = 1 AND depends_on = CONCAT('[\"', SUBSTRING(item, 5), '\"]')"
        f" AND NOT {type_states.is_paused('type')} FOR UPDATE OF ackline_jobs SKIP LOCKED"
    )
    return rows.select(session, clause, *map(holds.job, ids))


def still_waiting(session: Session, ids: Collection[str]) -> set[str]:
    """Those that wait for a job which is unfinished. The newest is looked at first, since it mostly ends last."""
    unfinished = (
        "SELECT 1 FROM ackline_dependencies AS edge FORCE INDEX (by_job) WHERE edge.job_id = waiter.id"
        f" AND {_NEEDED.format('stage')} IS NOT NULL ORDER BY edge.needs DESC LIMIT 1"
    )
    query = f"SELECT id FROM ackline_jobs AS waiter WHERE id IN {marks(ids)} AND stage = 'jobs' AND ({unfinished})"
    return {id for (id,) in session.rows(query, *ids)} if ids else set()


def sweep(session: Session, after: str) -> dict[str, bool]:
    """The next few jobs that wait for others, each with whether one of those is seen to have ended badly."""
    found = session.rows(
        f"SELECT job_id, {_NEEDED.format('status')} FROM ackline_dependencies AS edge FORCE INDEX (by_job)"
        f" WHERE job_id > %s ORDER BY job_id LIMIT {SWEEP_BATCH}",
        after,
    )
    doomed = {id for id, status in found if status in ("failed", "cancelled")}
    return {id: id in doomed for id, _ in found}


def statuses(session: Session, ids: Collection[str]) -> dict[str, Status]:
    found: dict[str, Status] = {}
    for batch in batched(list(ids), 1000):
        query = f"SELECT JSON_OBJECTAGG(id, CONCAT(status)) FROM ackline_jobs WHERE id IN {marks(batch)}"
        found |= json.loads(session.rows(query, *batch)[0][0] or "{}")
    return found


def verdict(needed: Sequence[str], statuses: Mapping[str, Status], even_if_failed: bool) -> bool | Error:
    """Return whether a job may run now, or why it never can. A dependency that is gone did not succeed."""
    for id in needed:
        status = statuses.get(id, "deleted")
        if status in ("failed", "cancelled", "deleted") and not even_if_failed:
            how = "failed" if status == "failed" else f"was {status}"
            return Error(code="dependency_failed", message=f"it waited for job {id}, which {how}")
    return all(statuses.get(id, "failed") in FINISHED for id in needed)


def is_whole(session: Session, roster: Roster) -> bool:
    """Two short queries mostly answer this, without reading the whole group."""
    # A job that waits for nothing is no waiter, and the newest are the likeliest to be unfinished.
    name = roster.group.name
    unfinished = session.rows(
        f"SELECT id, type, owner, run, status, TRUE {_IN_GROUP} AND stage IS NOT NULL AND depends_on IS NULL"
        " ORDER BY created_at DESC LIMIT 1",
        name,
    )
    if roster.is_busy(map(Member._make, unfinished)):
        return False
    if session.rows(f"SELECT COUNT(*) {_IN_GROUP} AND stage IS NULL", name)[0][0] < roster.group.size:
        return False
    return roster.is_whole(jobs_in(session, name))


def jobs_in(session: Session, group: str) -> list[Member]:
    """A group's jobs in the order of their submits, without those that wait for it."""
    earlier = "SELECT status FROM ackline_runs AS past WHERE job_id = job.id AND past.run = job.run - 1"
    found = session.rows(
        f"SELECT id, depends_on, type, owner, run, status, IF(stage IS NOT NULL AND run > 1, ({earlier}), NULL)"
        " FROM ackline_jobs AS job FORCE INDEX (by_group) WHERE `group` = %s ORDER BY created_at, id",
        group,
    )
    waiters = waiters_in(group, {id: _NEEDS.validate_json(text) for id, text, *_ in found if text})
    return [
        Member(id, type, owner, run - bool(earlier), earlier or status, status not in FINISHED)
        for id, _, type, owner, run, status, earlier in found
        if id not in waiters
    ]


def inputs(session: Session, job_id: str) -> Iterator[Record]:
    """The records of the jobs that a job waited for. A group's come in the order of their submits.

    One of them may have been retried since the job stopped waiting. Its record is then that of the run that the
    job waited for, until a newer run has ended as the job requires. Raises DependencyFailed if there is none.

    A follower that an erasure has started over also gets its own run 0, with the `people` whose jobs are gone.
    """
    if not (job := rows.select_ids(session, [job_id]).get(job_id)):
        return
    needed = job.depends_on
    must_succeed = isinstance(needed, list) and not (job.options and job.options.even_if_failed)
    ends = ("success",) if must_succeed else FINISHED
    for page in batched(needed if isinstance(needed, list) else _standing(session, job.type, needed), _PAGE):
        found = rows.select_ids(session, page)
        for id in page:
            ended = runs.latest(session, found[id], ends) if id in found else None
            if must_succeed and not ended:
                raise DependencyFailed(f"it waited for job {id}, whose success is no longer on record")
            if row := ended or found.get(id):
                yield row.to_record()
    if (kept := runs.remains(session, job)) and kept.summary:
        stored = statuses(session, [one["id"] for one in kept.summary["people"]])
        kept.summary = {"people": [one for one in kept.summary["people"] if one["id"] not in stored]}
        yield kept.to_record()


def roster_of(session: Session, job_type: str, group: WholeGroup) -> Roster:
    state = type_states.read(session, "WHERE name = %s", job_type).get(job_type)
    return Roster(group, state.options.follows if state else None)


def _standing(session: Session, job_type: str, group: WholeGroup) -> list[str]:
    return [
        member.id for member in roster_of(session, job_type, group).standing(jobs_in(session, group.name))
    ]
