"""`submit --wait`: show each job's progress, and then how it ended."""

import time
from collections.abc import Collection
from typing import TYPE_CHECKING

import typer

from ackline.cli import jobs
from ackline.cli.common import err, printable
from ackline_core.errors import AcklineError
from ackline_core.plurals import counted

if TYPE_CHECKING:
    from ackline.publisher.client import Publisher
    from ackline_core.record import Record

_QUIET_S = 0.3  # A job that ends sooner prints no progress.
_HINT_AFTER_S = 10  # A job that is still queued after this long gets a hint.


def wait_for(publisher: "Publisher", records: list["Record"], timeout: float | None, json: bool) -> None:
    """Print every job's record, also after a timeout, so that no id is lost."""
    started, statuses = time.monotonic(), []
    for record in records:
        record = _follow(publisher, record, started, timeout)
        if not json:
            print()
        jobs.show(record, json)
        statuses.append(record.status)
    if unfinished := sum(status not in ("success", "failed", "cancelled") for status in statuses):
        raise AcklineError(
            f"stopped waiting after {timeout:g} s, with {counted(unfinished, 'job')} still to end."
        )
    if set(statuses) != {"success"}:
        raise typer.Exit(1)


def _follow(publisher: "Publisher", record: "Record", started: float, timeout: float | None) -> "Record":
    """Print each change of one job's state to standard error, until it ends or the time is up."""
    from ackline.publisher.waiter import NotYet, Seen, job_state, watch

    def look(ids: Collection[str]) -> "Seen[Record]":
        return {id: job_state(id, publisher.get(id)) for id in ids}

    shown = ""
    for seen in watch(look, record.id, None if timeout is None else started + timeout - time.monotonic()):
        if not isinstance(seen, NotYet):
            return seen
        if seen.value is None:
            state = "waiting for MySQL to come back"
        else:
            state = jobs.describe(record := seen.value)
            is_stuck = record.status == "queued" and not record.waiting_for
            if is_stuck and time.monotonic() - started > _HINT_AFTER_S:
                state += " (`ackline doctor` shows whether a worker and a recorder are running)"
        if state != shown and time.monotonic() - started > _QUIET_S:
            err.print(printable(f"{record.id}  {(shown := state)}"))
    return record
