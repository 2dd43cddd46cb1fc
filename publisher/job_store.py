"""Where a Publisher keeps its jobs. This is MySQL and the broker, unless a FakePublisher puts memory there."""

import atexit
import logging
import os
from collections.abc import Collection, Mapping, Sequence
from datetime import datetime
from typing import Any, Protocol

from ackline_core.amqp.connection import addresses
from ackline_core.job_spec import JobSpec, NewJob
from ackline_core.lifetimes import Erasure, Retention
from ackline_core.limits import Rerun
from ackline_core.messages import JobMessage
from ackline_core.record import Group, Record, Schedule, Status
from ackline_core.removal.erase import erase
from ackline_core.settings import Settings
from ackline_core.storage import Storage
from ackline_core.store import (
    cancellation,
    catalog,
    counts,
    dead_letters,
    dependencies,
    job_logs,
    listing,
    retention,
    rows,
    runs,
    schedules,
    type_states,
    uploads,
)
from ackline_core.store.database import Database, Session
from ackline_core.store.listing import Period
from ackline_core.store.rows import Row

from .admission import Admission
from .contest_store import MySQLContestStore
from .sender import Sender, has_real_threads
from .submit import accept


class JobStore(Protocol):
    """The Publisher has checked the arguments, and words the errors about jobs and types that are missing."""

    def new_job(self, job_type: str, spec: JobSpec) -> NewJob: ...
    def accept(self, jobs: Sequence[NewJob], connection: Any) -> list[Record]: ...
    def find(self, ids: Sequence[str]) -> dict[str, Record]: ...
    def find_run(self, id: str, run: int | None) -> Row | None: ...
    def statuses(self, ids: Collection[str]) -> dict[str, Status]: ...
    def page(
        self, filters: Mapping[str, str], after: Record | None, limit: int, period: Period
    ) -> list[Record]: ...
    def group(self, name: str) -> Group: ...
    def unfinished(self, filters: Mapping[str, str]) -> list[str]: ...
    def cancel(self, ids: Sequence[str]) -> int: ...
    def retry(self, id: str, how: Rerun) -> bool: ...
    def logs(self, id: str) -> str: ...
    def type_names(self) -> list[str]: ...
    def set_paused(self, job_type: str, paused: bool) -> None: ...
    def schedule(self, name: str, cron: str, tz: str, job: NewJob) -> Schedule: ...
    def unschedule(self, name: str) -> bool: ...
    def schedules(self) -> list[Schedule]: ...
    def upload_secret(self) -> bytes: ...
    def note_upload(self, key: str, owner: str | None, expires_at: datetime | None) -> None: ...
    def confirm_upload(self, key: str) -> bool: ...
    def erase(self, owner: str, storage: Storage, dry_run: bool) -> Erasure: ...
    def retain(self, rule: Retention) -> None: ...
    def close(self) -> None: ...


class MySQLJobStore:
    def __init__(self, settings: Settings) -> None:
        addresses(settings, "publisher")  # Refuse a wrong URL now, not after a job has been accepted.
        self._settings = settings
        self.db = Database(settings, timeout_s=5)
        self.admission = Admission(self.db, settings)
        self._upload_secret = b""
        self._senders: dict[int, Sender] = {}  # One for each process, since a thread does not survive a fork.

    def contest_store(self) -> MySQLContestStore:
        return MySQLContestStore(self.db, self.admission, self._send)

    def new_job(self, job_type: str, spec: JobSpec) -> NewJob:
        return self.admission.new_job(job_type, spec)

    def accept(self, jobs: Sequence[NewJob], connection: Any, *, has_room: bool = False) -> list[Record]:
        send = self._send if has_real_threads() else None
        return accept(self.db, self.admission, send, jobs, connection, has_room=has_room)

    def find(self, ids: Sequence[str]) -> dict[str, Record]:
        return listing.find(self.db, ids)

    def find_run(self, id: str, run: int | None) -> Row | None:
        def read(session: Session) -> Row | None:
            row = rows.select_ids(session, [id]).get(id)
            return runs.numbered(session, row, run) if row and run else row

        return self.db.call(read)

    def statuses(self, ids: Collection[str]) -> dict[str, Status]:
        return self.db.call(lambda session: dependencies.statuses(session, ids))

    def page(
        self, filters: Mapping[str, str], after: Record | None, limit: int, period: Period
    ) -> list[Record]:
        return listing.page(self.db, filters, limit, after, period=period)

    def group(self, name: str) -> Group:
        return self.db.call(lambda session: counts.of_group(session, name))

    def unfinished(self, filters: Mapping[str, str]) -> list[str]:
        return self.db.call(lambda session: rows.unfinished_matching(session, filters))

    def cancel(self, ids: Sequence[str]) -> int:
        return cancellation.cancel(self.db, ids)

    def retry(self, id: str, how: Rerun) -> bool:
        return self.db.transaction(lambda session: dead_letters.retry(session, id, how))

    def logs(self, id: str) -> str:
        logs = self.db.call(lambda session: job_logs.latest(session, id))
        return logs.text if logs else ""

    def type_names(self) -> list[str]:
        return list(self.db.call(catalog.schemas))

    def set_paused(self, job_type: str, paused: bool) -> None:
        self.db.call(lambda session: type_states.set_paused(session, job_type, paused))

    def schedule(self, name: str, cron: str, tz: str, job: NewJob) -> Schedule:
        return self.db.transaction(lambda session: schedules.put(session, name, cron, tz, job))

    def unschedule(self, name: str) -> bool:
        return self.db.transaction(lambda session: schedules.remove(session, name))

    def schedules(self) -> list[Schedule]:
        return self.db.call(schedules.find)

    def upload_secret(self) -> bytes:
        self._upload_secret = self._upload_secret or self.db.call(catalog.upload_secret)
        return self._upload_secret

    def note_upload(self, key: str, owner: str | None, expires_at: datetime | None) -> None:
        self.db.transaction(lambda session: uploads.note(session, key, owner, expires_at))

    def confirm_upload(self, key: str) -> bool:
        return self.db.call(lambda session: uploads.confirm(session, key))

    def erase(self, owner: str, storage: Storage, dry_run: bool) -> Erasure:
        return erase(self.db, storage, owner, dry_run=dry_run)

    def retain(self, rule: Retention) -> None:
        self.db.call(lambda session: retention.put(session, rule))

    def close(self) -> None:
        if sender := self._senders.pop(os.getpid(), None):
            atexit.unregister(self.close)
            if problem := sender.close():
                logging.getLogger("ackline").warning("accepted, and left for a recorder to send: %s", problem)
        self.db.close()

    def _send(self, jobs: Sequence[JobMessage]) -> None:
        pid = os.getpid()
        if pid not in self._senders:
            # A fork could inherit a held lock, so there is none. Of two threads that race here, one backs out.
            new = Sender(self._settings, self.db)
            if self._senders.setdefault(pid, new) is new:
                atexit.register(self.close)
            else:
                new.close()
        self._senders[pid].send(jobs)
