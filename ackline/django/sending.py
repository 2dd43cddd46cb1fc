"""Hands a task's job to Ackline, so that it runs only if the caller's transactions commit."""

import json
from collections.abc import Callable
from functools import cache
from typing import Any

from django.db import DatabaseError, connections
from django.tasks.exceptions import InvalidTaskBackend

from ackline.admin import dead_letters
from ackline.publisher.client import Publisher
from ackline.publisher.job_store import MySQLJobStore
from ackline.publisher.submit import traced
from ackline_core.job_spec import JobSpec, NewJob
from ackline_core.record import Record
from ackline_core.store.identity import grants_to_join, is_same_server

from .results import RETURN_VALUE

_TABLE_ACCESS_DENIED = 1142


class TaskPublisher(Publisher):
    """A Publisher whose submit has two steps, since a task needs its id before the commit that sends it."""

    _store: MySQLJobStore

    def enqueue(self, job_type: str, spec: JobSpec) -> str:
        """Check a job now, so that a refusal still comes inside the caller's transaction. Return its id."""
        [job] = self._prepare(job_type, [spec])
        self._store.admission.check_backlog([job])
        pending = [one for one in connections.all(initialized_only=True) if _is_in_transaction(one)]
        if len(pending) == 1 and pending[0].vendor == "mysql" and is_same_server(self._store.db, pending[0]):
            self._join(job, pending[0])
        elif pending:
            _after_all_commit(pending, lambda: self._store_checked(job, None))
        else:
            self._store_checked(job, None)
        return job.message.id

    def traceback(self, record: Record) -> str | None:
        if record.status != "failed":
            return None
        letters = dead_letters.find(self._store.db, dead_letters.Selection([record.id]), whole=True)
        return letters[0].traceback if letters else None

    def return_value(self, record: Record) -> Any:
        summary = record.summary or {}
        if "saved_as" in summary:  # It was too large for the job's row.
            summary = json.loads(self.result(record.id, summary["saved_as"], run=record.run))
        return summary.get(RETURN_VALUE)

    def _store_checked(self, job: NewJob, connection: Any) -> None:
        traced([job], lambda: self._store.accept([job], connection, has_room=True))

    def _join(self, job: NewJob, connection: Any) -> None:
        try:
            self._store_checked(job, connection)
        except DatabaseError as error:
            if error.args[:1] != (_TABLE_ACCESS_DENIED,):
                raise
            raise InvalidTaskBackend(
                f"the database {connection.alias!r} is on Ackline's MySQL server, so tasks join its transactions. "
                f"Grant its account {grants_to_join(self._store.db)}."
            ) from error


@cache
def publisher() -> TaskPublisher:
    """Django makes a backend for each thread and each async request. They share the process's connections."""
    return TaskPublisher.from_env()


def _is_in_transaction(connection: Any) -> bool:
    # `get_autocommit` would open a connection that is closed.
    return connection.connection is not None and not connection.get_autocommit()


def _after_all_commit(pending: list[Any], send: Callable[[], object]) -> None:
    """Django drops a callback at a rollback, so `send` is not called if any of these rolls back."""
    left = len(pending)

    def committed() -> None:
        nonlocal left
        left -= 1
        if not left:
            send()

    for connection in pending:
        connection.on_commit(committed)
