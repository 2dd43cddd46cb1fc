"""The one way in which jobs are accepted: commit their rows, and only then publish them."""

from collections import Counter
from collections.abc import Callable, Sequence
from contextlib import closing
from functools import partial
from typing import Any

from ackline_core import tracing
from ackline_core.errors import BacklogFull, Conflict, InvalidJob
from ackline_core.job_spec import NewJob, no_such_dependency
from ackline_core.messages import JobMessage
from ackline_core.named_files import keys_in
from ackline_core.record import Gate, Record
from ackline_core.store import gates, holds, lifecycle, outbox, rows, uploads
from ackline_core.store.database import Database, Session

from .admission import Admission


def accept(
    db: Database,
    admission: Admission,
    send: Callable[[Sequence[JobMessage]], None] | None,
    jobs: Sequence[NewJob],
    connection: Any = None,
    *,
    has_room: bool = False,
) -> list[Record]:
    """Accept all of these jobs of one type, or none. Without `send`, a recorder sends them from the outbox.

    `has_room` says that the caller has checked the backlog already.
    """
    full = None
    try:
        if not has_room:
            admission.check_backlog(jobs)
    except BacklogFull as error:
        full = error  # A repeat is still answered, since it adds nothing to the backlog.
    rules, keys = admission.rules.get(), {job.idempotency for job in jobs if job.idempotency}
    # Nobody knows when a caller will commit, so its jobs are left to a recorder too.
    send_in_s = outbox.LEASE_S + len(jobs) // 500 if send and connection is None else 0

    has_holds = any(job.depends_on or keys_in(job.message.params, f"{db.namespace}/") for job in jobs)

    def insert(session: Session) -> list[Record]:
        reads = Reads(session) if connection is None else CallerReads(session, db)
        # Look first: a repeated INSERT would hold locks that others need, until the caller commits.
        known = reads.by_key(keys) if keys and (connection is not None or full) else {}
        gate_of: dict[str, Gate | None] = {}
        if new := without_repeats(jobs, known):
            if full:
                raise full
            reads.check_dependencies(new)
            if has_holds and connection is not None:
                session.savepoint()
            held_by = lifecycle.insert(session, new, send_in_s, rules, reads.count_active, with_holds=False)
            gate_of = {job.message.id: gate for job, gate in zip(new, held_by, strict=True)}
            # FOR SHARE sees a repeat that was committed after the caller's snapshot began.
            known |= rows.select_by_key(session, keys - known.keys(), rows.Lock.SHARE)
            if has_holds:
                added = [
                    job for job in new if not job.idempotency or known[job.idempotency].id == job.message.id
                ]
                reads.hold(added)
        return [
            stored_record(job, known[job.idempotency])
            if job.idempotency
            else record_of(job, gate_of[job.message.id])
            for job in jobs
        ]

    if connection is not None:
        with closing(connection.cursor()) as cursor:
            return insert(Session(cursor, db.table_prefix))
    records = db.call(insert) if len(jobs) == 1 and not has_holds else db.transaction(insert)
    pairs = zip(jobs, records, strict=True)
    to_send = [job.message for job, record in pairs if record.id == job.message.id and not record.waiting_for]
    if send and to_send:
        send(to_send)
    return records


def traced(jobs: Sequence[NewJob], accept: Callable[[], list[Record]]) -> list[Record]:
    """Accept jobs as a part of the caller's trace, if there is one."""
    if caller := tracing.remote_caller.get():
        for job in jobs:
            job.message.trace_context = caller
    if caller or not tracing.is_on():
        return accept()
    with tracing.producing("send", [job.message for job in jobs]) as span:
        records = accept()
        if len(records) == 1:  # A repeat with an idempotency key has the first submit's id.
            span.set_attribute(tracing.JOB_ID, records[0].id)
        return records


def record_of(job: NewJob, gate: Gate | None) -> Record:
    """The record of a job that has just been accepted."""
    message = job.message
    return Record(
        **{name: getattr(message, name) for name in ("id", "type", "params", "owner", "group")},
        created_at=message.queued_at,
        priority=message.priority or "normal",
        run_at=job.run_at,
        waiting_for=gate,
        depends_on=job.depends_on or [],
        parent=job.parent,
        metadata=message.metadata or {},
        limits=message.limits,
    )


def without_repeats(jobs: Sequence[NewJob], known: dict[str, rows.Row]) -> list[NewJob]:
    """Leave out each job whose key is stored or comes earlier. A conflict is raised before any row is written."""
    new: dict[str, NewJob] = {}
    for job in jobs:
        key = job.idempotency or job.message.id
        if key in known:
            stored_record(job, known[key])
        elif new.setdefault(key, job).message.params != job.message.params:
            raise Conflict("two of these jobs have the same idempotency key, but other parameters.")
    return list(new.values())


def stored_record(job: NewJob, row: rows.Row) -> Record:
    if row.params != job.message.params:
        raise Conflict(f"this idempotency key belongs to job {row.id}, which has other parameters.")
    return row.to_record()


class Reads:
    """What a submit asks about other jobs, and about its files."""

    def __init__(self, session: Session) -> None:
        self._session = session

    def check_dependencies(self, jobs: Sequence[NewJob]) -> None:
        needed = {id for job in jobs if isinstance(job.depends_on, list) for id in job.depends_on}
        if needed and (unknown := needed - self.existing_ids(needed)):
            raise no_such_dependency(unknown)

    def by_key(self, keys: set[str]) -> dict[str, rows.Row]:
        return rows.select_by_key(self._session, keys)

    def existing_ids(self, ids: set[str]) -> set[str]:
        return rows.existing_ids(self._session, ids)

    def count_active(self, owners: set[tuple[str, str | None]]) -> Counter[tuple[str, str | None]]:
        return gates.count_active(self._session, owners)

    def hold(self, added: Sequence[NewJob]) -> None:
        """Keep what these new jobs need, or refuse them all if a sweep has got to one of their uploads first."""
        holds.add(self._session, [one for job in added for one in lifecycle.holds_of(self._session, job)])
        uploads.check_present(self._session, [job.message.params for job in added])


class CallerReads(Reads):
    """The same for a submit in a caller's transaction, which is asked only about jobs that it may have written.

    It does not see jobs that are newer than its snapshot. At the level SERIALIZABLE, each of its reads would
    also lock rows and the gaps between them, and so hold up other people's jobs until it commits.
    """

    def __init__(self, session: Session, db: Database) -> None:
        super().__init__(session)
        self._db = db

    def by_key(self, keys: set[str]) -> dict[str, rows.Row]:
        if not (written := set(self._db.peek(partial(rows.select_by_key, keys=keys)))):
            return {}
        committed = self._db.call(partial(rows.select_by_key, keys=written))
        return committed | super().by_key(written - committed.keys())

    def existing_ids(self, ids: set[str]) -> set[str]:
        written = self._db.peek(partial(rows.existing_ids, ids=ids))
        committed = self._db.call(partial(rows.existing_ids, ids=written))
        return committed | super().existing_ids(written - committed)

    def count_active(self, owners: set[tuple[str, str | None]]) -> Counter[tuple[str, str | None]]:
        return self._db.peek(partial(gates.count_active, owners=owners))

    def hold(self, added: Sequence[NewJob]) -> None:
        """The caller's account may write only the jobs table, so the holds go through our own connection."""
        new, ids = (
            [one for job in added for one in lifecycle.holds_of(self._session, job)],
            [job.message.id for job in added],
        )
        try:
            self._db.transaction(partial(holds.add_unsettled, new=new))
            self._db.call(partial(uploads.check_present, params=[job.message.params for job in added]))
        except InvalidJob:
            if self._db.call(partial(rows.existing_ids, ids=ids)):  # The connection commits each statement.
                self._db.call(partial(lifecycle.delete, ids=ids))
            else:
                self._session.back_to_savepoint()
            raise
