"""The only module that writes a job's row. It makes the moves of ackline_core/moves.py in MySQL.

Three columns follow from a job's stage. `due_at` says when a recorder must look at a held job. `send_after` puts
a job in the outbox, for its queue if it is in flight and for an announcement if it has ended. `send_round` counts
those calls to send, so that a late confirm of an earlier one cannot undo a newer one.
"""

from collections.abc import Iterator, Mapping, Sequence
from datetime import datetime, timedelta
from functools import partial
from typing import Any

from pydantic_core import to_json

from ackline_core import moves
from ackline_core.batches import batched
from ackline_core.job_spec import NewJob
from ackline_core.limits import AS_IT_WAS, Rerun
from ackline_core.messages import JobMessage, derived_id
from ackline_core.moves import Move, Stage
from ackline_core.record import WEBHOOK_TYPE, Error, Gate, Room, now
from ackline_core.store import erased, gates, holds, new_rows, rows, runs, type_states
from ackline_core.store.database import Session, delete_where, marks, values_clause
from ackline_core.store.gates import Entrant, Rules
from ackline_core.store.rows import BY_ID, JSON_COLUMNS, Row, at_stage

# A sender has this long to get its confirm before a recorder sends the row too. A shorter time recovers sooner
# from a sender that died, and a longer one makes fewer copies while the broker is slow.
LEASE_S = 5
_BATCH = 500
_STATEMENT_SIZE = 400_000  # Statements are split at about this many characters of values.
_NOW = "UTC_TIMESTAMP(6)"
_ANY_DATE = 2000_01_01  # MySQL reads this number as a date.
_LEAVE_ALONE = "id = ackline_jobs.id"
_CHANGED_BY_EVENTS = (
    *("status", "attempts", "history", "progress", "summary", "error", "outputs", "timings_ms"),
    *("started_at", "finished_at", "execution", "starts", "basis", "cut_transfers", "room"),
    *("checkpointed_at", "latest_start", "interruptions"),
)


def insert(
    session: Session,
    jobs: Sequence[NewJob],
    send_in_s: float | None,
    rules: Rules | None = None,
    count_active: gates.CountActive | None = None,
    *,
    with_holds: bool = True,
) -> list[Gate | None]:
    """Add queued jobs, leaving alone those that exist, and return the gate that holds each.

    With `send_in_s`, those that are not held go in the outbox, and a recorder sends them after that many
    seconds. Without it they are in the broker already, so nothing holds them. A lone job that its caller is about
    to send gets its `checked_at`, which spares an idle worker a query.
    """
    clock = now()
    for position, job in enumerate(jobs):
        # Its wait counts from here, and the microseconds keep a batch in its order.
        if send_in_s is not None:
            job.message.queued_at = clock + timedelta(microseconds=position)
        if job.delay_s:
            job.run_at = clock + timedelta(seconds=job.delay_s)
    held_by: list[Gate | None] = [None] * len(jobs)
    if send_in_s is not None:
        entrants = [
            Entrant.of(job.message, bool(job.run_at and job.run_at > clock), bool(job.depends_on))
            for job in jobs
        ]
        held_by = gates.choose(
            count_active or partial(gates.count_active, session),
            rules or gates.read_rules(session),
            entrants,
        )
    new, ready_types = [], set()
    for job, gate in zip(jobs, held_by, strict=True):
        moves.SUBMIT.check(stage := Stage.behind(gate))
        due_at = job.run_at if stage is Stage.TIME else clock if gate else None
        # One due job makes a recorder look at all of its type's. A job with a key may be a repeat, and add no row.
        if stage in moves.READY and not job.idempotency:
            due_at = None if job.message.type in ready_types else due_at
            ready_types.add(job.message.type)
        state = {"stage": stage, "run": job.message.run, "created_at": job.message.queued_at}
        send_after = None if gate or send_in_s is None else clock + timedelta(seconds=send_in_s)
        new.append(
            new_rows.columns(job) | state | {"run_at": job.run_at, "due_at": due_at, "send_after": send_after}
        )
    # Most jobs use no option, and their rows are written without those columns.
    names = list(dict.fromkeys(name for row in new for name, value in row.items() if value is not None))
    cells = [[_cell(name, row.get(name)) for name in names] for row in new]
    if (
        send_in_s
        and held_by == [None]
        and _insert_unless_paused(session, names, cells[0], jobs[0].message.type)
    ):
        jobs[0].message.checked_at = clock
    else:
        _upsert(session, names, cells, _LEAVE_ALONE)
    if with_holds:  # A submit notes them itself, once it knows which of its jobs are no repeats.
        holds.add(session, [hold for job in jobs for hold in holds_of(session, job)])
    return held_by


def holds_of(session: Session, job: NewJob | Row) -> list[holds.Hold]:
    own = job.message if isinstance(job, NewJob) else job
    return holds.of_job(session, own.id, own.params, job.depends_on)


def delete(session: Session, ids: Sequence[str]) -> None:
    """Delete only the rows. deletion.py deletes all that belongs to a job."""
    delete_where(session, "ackline_jobs", "id", ids)


def save(session: Session, jobs: Sequence[Row], before: Mapping[str, Mapping[str, Any]]) -> None:
    """Write back rows that this transaction has locked, and that events have moved.

    `before` has each row's fields as they were read, by id. A column that is unchanged in all rows is left out.
    """
    pairs = [(vars(row), before[row.id]) for row in jobs]
    changed = [name for name in _CHANGED_BY_EVENTS if any(new[name] != old[name] for new, old in pairs)]
    names = ["stage", "run_at", *changed]
    # No event puts a job in flight, so a job whose stage changes has nothing left to send.
    due_at = f"WHEN 'time' THEN new.run_at WHEN 'limit' THEN {_NOW} WHEN 'room' THEN {_NOW} WHEN 'jobs' THEN due_at"
    assignments = [
        "send_after = IF(new.stage <=> ackline_jobs.stage, send_after, NULL)",
        f"due_at = CASE new.stage {due_at} END",
        *(f"{name} = new.{name}" for name in names),
    ]
    # An upsert does many rows in one statement. The columns that have no default get values that are never used.
    cells = [
        [row.id, b"", b"", _ANY_DATE, *[_cell(name, getattr(row, name)) for name in names]] for row in jobs
    ]
    _upsert(session, ["id", "type", "params", "created_at", *names], cells, ", ".join(assignments))


def pass_gate(session: Session, move: Move, jobs: Mapping[str, Entrant], rules: Rules) -> dict[str, Stage]:
    """Let locked jobs through the gate that holds them, and on to the later ones. Return where each is now.

    The caller sends those that are in flight. If it fails to, the outbox does.
    """
    targets = _targets(session, jobs, rules)
    for target in sorted(set(targets.values())):
        ids = [id for id, own in targets.items() if own is target]
        _move(session, move, ids, target, f"ready_at = {_NOW}, released_at = NULL", send_in_s=LEASE_S)
    return targets


def unblock(session: Session, jobs: Sequence[Row], rules: Rules) -> list[Row]:
    """Let locked jobs go on that have waited for others. Return those that are in flight, as they now stand."""
    targets = pass_gate(session, moves.UNBLOCK, {job.id: Entrant.of(job) for job in jobs}, rules)
    released = [job for job in jobs if targets[job.id] is Stage.IN_FLIGHT]
    for job in released:
        job.waiting_for, job.ready_at, job.released_at, job.send_round = None, now(), None, job.send_round + 1
    return released


def release(session: Session, ids: Sequence[str]) -> None:
    """Put locked jobs in flight, as their turn has come. The caller sends them, or else the outbox does."""
    _move(session, moves.RELEASE, ids, Stage.IN_FLIGHT, f"released_at = {_NOW}", send_in_s=LEASE_S)


def place(session: Session, ids: Sequence[str]) -> None:
    """Put locked jobs in flight, as a worker has room for each. The caller sends them, or else the outbox does."""
    _move(session, moves.PLACE, ids, Stage.IN_FLIGHT, f"released_at = {_NOW}", send_in_s=LEASE_S)


def strand(session: Session, ids: Sequence[str], room: Room) -> None:
    """Hold jobs that wait in a queue which no worker reads, because their type needs more than any has."""
    _move(
        session, moves.STRAND, ids, Stage.ROOM, "room = %s", _cell("room", room), where="status <> 'running'"
    )


def resend(session: Session, ids: Sequence[str], *, in_s: float = 0, send_round: int | None = None) -> int:
    """Put jobs that are in flight back in the outbox. With `send_round`, only if nobody has done so since."""
    where = "TRUE" if send_round is None else f"send_round = {send_round}"
    return _move(session, moves.RESEND, ids, Stage.IN_FLIGHT, send_in_s=in_s, where=where)


def cancel(session: Session, ids: Sequence[str]) -> int:
    """Cancel those that have not ended, and return their number."""
    return _move(session, moves.CANCEL, ids, Stage.ENDED, "status = 'cancelled'")


def fail(session: Session, move: Move, job_id: str, error: Error) -> bool:
    """End a job that can never run, if it is still where the move begins."""
    return bool(
        _move(session, move, [job_id], Stage.ENDED, "status = 'failed', error = %s", _cell("error", error))
    )


def rerun(session: Session, ids: Sequence[str], how: Rerun = AS_IT_WAS, *, waits: bool = True) -> list[str]:
    """Start a new run of those jobs that have ended, and return their ids. They pass the gates as a submit does.

    Without `waits`, they take their inputs as those stand, and do not wait for them again.
    """
    locked = rows.select_ids(session, ids, rows.Lock.UPDATE).values()
    if not (jobs := {row.id: row for row in locked if row.stage in moves.RERUN.origins}):
        return []
    # The outbox may not have got to a cancel yet. Any other end has its webhook, unless that has been pruned.
    unannounced = session.rows(
        f"SELECT id FROM {BY_ID} WHERE id IN {marks(jobs)} AND send_after IS NOT NULL", *jobs
    )
    queue_webhooks(session, [jobs[id] for (id,) in unannounced])
    runs.keep(session, jobs)
    holds.add(
        session, [hold for row in jobs.values() if row.files_deleted_at for hold in holds_of(session, row)]
    )
    for id in (row.id for row in jobs.values() if row.checkpointed_at):
        session.run(f"UPDATE ackline_checkpoints SET check_at = {_NOW} WHERE job_id = %s", id)
    if how.from_start:
        _update(session, list(jobs), "checkpointed_at = NULL")
    if how.limits:
        patch = new_rows.Options(limits=how.limits).model_dump_json(exclude_none=True)
        _update(session, list(jobs), "options = JSON_MERGE_PATCH(COALESCE(options, '{}'), %s)", patch)
    afresh = (
        "status = 'queued', run = run + 1, attempts = 0, starts = 0, cut_transfers = 0, error = NULL,"
        " summary = NULL, outputs = NULL, timings_ms = NULL, basis = NULL, started_at = NULL, finished_at = NULL,"
        f" files_deleted_at = NULL, released_at = NULL, ready_at = {_NOW}, run_at = LEAST(run_at, {_NOW})"
    )
    entrants = {
        id: Entrant.of(row, has_dependencies=waits and bool(row.depends_on)) for id, row in jobs.items()
    }
    targets = _targets(session, entrants, gates.read_rules(session))
    for target in sorted(set(targets.values())):
        _move(session, moves.RERUN, [id for id, own in targets.items() if own is target], target, afresh)
    return list(jobs)


def queue_webhooks(session: Session, ended: Sequence[Row]) -> bool:
    """Add the job that delivers the webhook of each run that has one, once. Return whether there were any."""
    jobs = [_webhook_job(row, row.options.webhook) for row in ended if row.options and row.options.webhook]
    if jobs:
        insert(session, jobs, send_in_s=0, rules=Rules({}, has_dispatcher=False))
        # The outbox holds no lock on a job whose end it announces, and an erasure may have taken the job meanwhile.
        parents = {str(job.parent) for job in jobs}
        session.rows(f"SELECT status FROM {BY_ID} WHERE id IN {marks(parents)} FOR SHARE", *parents)
        gone = erased.jobs_among(session, parents | {job.message.id for job in jobs})
        delete(session, late := [job.message.id for job in jobs if gone & {job.parent, job.message.id}])
        erased.note_jobs(session, late)
    return bool(jobs)


# These change no job's stage. They note how far the recorders and the outbox have got with it.


def rewrite(session: Session, job: Row) -> None:
    """Store a locked job's parameters, dependencies and options, which an erasure or a rescoring has changed."""
    options = job.options.model_dump(exclude_none=True) if job.options else None
    cells = {"params": job.params, "depends_on": job.depends_on or None, "options": options or None}
    assignments = ", ".join(f"{name} = %s" for name in cells)
    _update(session, [job.id], assignments, *(_cell(name, value) for name, value in cells.items()))


def look_again(session: Session, ids: Sequence[str], at: datetime | None) -> None:
    """Say when a recorder must next look at these locked jobs. With None, only news of others moves them."""
    _update(session, ids, "due_at = %s", at)


def note_room(session: Session, job_id: str, room: Room) -> None:
    """Say whether a locked job that waits for room has a problem. One that has is out of the line."""
    _update(session, [job_id], f"room = %s, due_at = {'NULL' if room.problem else _NOW}", _cell("room", room))


def note_checkpoint(session: Session, job_id: str, has_moved_on: bool) -> None:
    """A job that gets on with its work is not to blame for the deaths of its workers so far."""
    _update(session, [job_id], f"checkpointed_at = {_NOW}" + ", starts = 0" * has_moved_on)


def note_files_deleted(session: Session, ids: Sequence[str]) -> None:
    _update(session, ids, f"files_deleted_at = {_NOW}, outputs = NULL, checkpointed_at = NULL")
    runs.note_files_deleted(session, ids)


def lease(session: Session, ids: Sequence[str]) -> None:
    _update(session, ids, f"send_after = {_NOW} + INTERVAL {LEASE_S} SECOND")


def mark_sent(session: Session, ids: Sequence[str], send_round: int) -> None:
    where = f"send_round = {send_round} AND send_after IS NOT NULL"
    _update(session, ids, f"send_after = NULL, sent_at = {_NOW}", where=where)


def note_delay(session: Session, ids: Sequence[str], seconds: float) -> None:
    """These jobs' messages are in a delay queue, and will join the back of their own after so many seconds."""
    _update(session, ids, f"sent_at = {_NOW} + INTERVAL %s SECOND", seconds)


def _targets(session: Session, jobs: Mapping[str, Entrant], rules: Rules) -> dict[str, Stage]:
    held_by = gates.choose(partial(gates.count_active, session), rules, list(jobs.values()))
    return dict(zip(jobs, map(Stage.behind, held_by), strict=True))


def _move(
    session: Session,
    move: Move,
    ids: Sequence[str],
    target: Stage,
    changes: str = "",
    *values: str,
    send_in_s: float = 0,
    where: str = "TRUE",
) -> int:
    """Move those of the jobs that are where the move begins, and return their number."""
    move.check(target)
    send = f"due_at = NULL, send_after = {_NOW} + INTERVAL {send_in_s} SECOND, send_round = send_round + 1"
    if target is Stage.ENDED:
        arrival = f"stage = NULL, progress = NULL, finished_at = {_NOW}, {send}"
    elif target is Stage.IN_FLIGHT:
        arrival = f"stage = '{target}', {send}"
    else:
        arrival = f"stage = '{target}', due_at = {_NOW}, send_after = NULL"
    assignments = ", ".join(filter(None, [arrival, changes]))
    return _update(session, ids, assignments, *values, where=f"{at_stage(move.origins)} AND {where}")


def _update(session: Session, ids: Sequence[str], assignments: str, *values: Any, where: str = "TRUE") -> int:
    return sum(
        session.run(
            f"UPDATE {BY_ID} SET {assignments} WHERE id IN {marks(batch)} AND {where}", *values, *batch
        )
        for batch in batched(ids, _BATCH)
    )


def _insert_unless_paused(
    session: Session, names: Sequence[str], cells: Sequence[Any], job_type: str
) -> bool:
    """Return whether the row was added. In this form of INSERT, the subquery takes no lock."""
    statement = (
        f"INSERT INTO ackline_jobs (`{'`, `'.join(names)}`) SELECT {marks(cells)[1:-1]}"
        f" WHERE NOT {type_states.is_paused('%s')} ON DUPLICATE KEY UPDATE {_LEAVE_ALONE}"
    )
    return bool(session.run(statement, *cells, job_type))


def _upsert(session: Session, names: Sequence[str], cells: Sequence[Sequence[Any]], if_there: str) -> None:
    for batch in _batches(session, cells):
        clause, values = values_clause(batch)
        session.run(
            f"INSERT INTO ackline_jobs (`{'`, `'.join(names)}`) VALUES {clause} AS new"
            f" ON DUPLICATE KEY UPDATE {if_there}",
            *values,
        )


def _webhook_job(ended: Row, webhook: str) -> NewJob:
    url, _, query = webhook.partition("#")[0].partition("?")
    message = JobMessage(
        id=derived_id(ended.id, ended.run, "webhook"),
        type=WEBHOOK_TYPE,
        params={"url": url, "body": ended.to_record().model_dump_json()},
        url_query=query or None,
        trace_context=ended.options.trace_context if ended.options else None,
    )
    return NewJob(message=message, parent=ended.id)


def _cell(name: str, value: Any) -> Any:
    if value is not None and name in JSON_COLUMNS:
        return to_json(value, inf_nan_mode="null").decode()
    return None if value is Stage.ENDED else value


def _batches(session: Session, cells: Sequence[Sequence[Any]]) -> Iterator[list[Sequence[Any]]]:
    batch: list[Sequence[Any]] = []
    size = 0
    for row in cells:
        row_size = sum([len(cell) if isinstance(cell, str) else 16 for cell in row])
        # A character may take four bytes, and each byte is sent as two.
        if batch and size + row_size > min(_STATEMENT_SIZE, session.max_allowed_packet // 10):
            yield batch
            batch, size = [], 0
        batch.append(row)
        size += row_size
    if batch:
        yield batch
