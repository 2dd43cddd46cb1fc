"""Where a Publisher keeps its contests. This is MySQL, unless a FakePublisher puts memory there."""

from collections.abc import Callable, Sequence
from datetime import datetime
from functools import partial
from typing import Any, Protocol

from ackline_core.comparable import Submission
from ackline_core.contests import Contest, Edition, NewEntry, StoredContest
from ackline_core.directions import Direction
from ackline_core.job_spec import NewJob
from ackline_core.leaderboards import Standing
from ackline_core.messages import JobMessage
from ackline_core.named_files import uploads_in
from ackline_core.record import Record
from ackline_core.store import catalog, contests, outbox, scores, type_states
from ackline_core.store.database import Database, Session

from .admission import Admission
from .sender import has_real_threads
from .submit import record_of


class ContestStore(Protocol):
    """`enter` and `rescore` check the contest's rules once more, at a moment when nobody else can change it."""

    def schemas(self) -> dict[str, dict[str, Any]]: ...
    def metrics_of(self, job_type: str) -> dict[str, Direction] | None: ...
    def can_run(self, job_type: str) -> bool: ...
    def note_copy(self, key: str, owner: str | None, original: str) -> None: ...
    def named(self, name: str) -> StoredContest | None: ...
    def every(self) -> list[StoredContest]: ...
    def describe(self, contest: StoredContest) -> Contest: ...
    def create(self, contest: StoredContest) -> None: ...
    def set_terms(self, contest: StoredContest, closes_at: datetime | None, quota: str | None) -> None: ...
    def remove(self, contest: StoredContest) -> None: ...
    def repeat_of(self, idempotency: str | None, asked: str) -> Record | None: ...
    def counted(self, contest: StoredContest, owner: str) -> list[datetime]: ...
    def enter(self, contest: StoredContest, job: NewJob, entry: NewEntry) -> Record: ...
    def exclude(self, id: str, is_excluded: bool) -> bool: ...
    def rescore(self, contest: StoredContest, edition: Edition) -> None: ...
    def standings(
        self, name: str, metric: str | None, private: bool
    ) -> tuple[StoredContest, str, list[Standing]] | None: ...
    def submissions(self, group: str) -> list[Submission]: ...


class MySQLContestStore:
    def __init__(
        self, db: Database, admission: Admission, send: Callable[[Sequence[JobMessage]], None]
    ) -> None:
        self._db, self._admission, self._send = db, admission, send

    def schemas(self) -> dict[str, dict[str, Any]]:
        return self._db.call(catalog.schemas)

    def metrics_of(self, job_type: str) -> dict[str, Direction] | None:
        state = self._db.call(type_states.read).get(job_type)
        return state.options.metrics if state else None

    def can_run(self, job_type: str) -> bool:
        state = self._db.call(type_states.read).get(job_type)
        is_taken = any(job_type in beat.types for beat in self._db.call(catalog.workers))
        return is_taken and not (state and state.paused)

    def note_copy(self, key: str, owner: str | None, original: str) -> None:
        originals = uploads_in(original, self._db.namespace)
        self._db.transaction(lambda session: contests.note_copy(session, key, owner, originals))

    def named(self, name: str) -> StoredContest | None:
        return self._db.call(lambda session: contests.named(session, name))

    def every(self) -> list[StoredContest]:
        return self._db.call(contests.every)

    def describe(self, contest: StoredContest) -> Contest:
        return self._db.call(lambda session: contests.describe(session, contest))

    def create(self, contest: StoredContest) -> None:
        self._db.transaction(lambda session: contests.create(session, contest))

    def set_terms(self, contest: StoredContest, closes_at: datetime | None, quota: str | None) -> None:
        self._db.call(lambda session: contests.set_terms(session, contest.id, closes_at, quota))

    def remove(self, contest: StoredContest) -> None:
        contests.remove(self._db, contest.id)

    def repeat_of(self, idempotency: str | None, asked: str) -> Record | None:
        return self._db.call(lambda session: contests.repeat_of(session, idempotency, asked))

    def counted(self, contest: StoredContest, owner: str) -> list[datetime]:
        return self._db.call(lambda session: contests.counted(session, contest, owner))

    def enter(self, contest: StoredContest, job: NewJob, entry: NewEntry) -> Record:
        self._admission.check_backlog([job])
        rules, is_sent_here = self._admission.rules.get(), has_real_threads()

        def insert(session: Session) -> Record:
            found = contests.enter(session, contest, job, entry, rules, outbox.LEASE_S * is_sent_here)
            return found if isinstance(found, Record) else record_of(job, found)

        record = self._db.transaction(insert)
        if is_sent_here and record.id == job.message.id and not record.waiting_for:
            self._send([job.message])
        return record

    def exclude(self, id: str, is_excluded: bool) -> bool:
        return self._db.call(lambda session: contests.exclude(session, id, is_excluded))

    def rescore(self, contest: StoredContest, edition: Edition) -> None:
        self._db.transaction(lambda session: contests.add_edition(session, contest, edition))
        while self._db.transaction(partial(contests.rerun_some, contest_id=contest.id)):
            pass

    def standings(
        self, name: str, metric: str | None, private: bool
    ) -> tuple[StoredContest, str, list[Standing]] | None:
        return scores.of_contest(self._db, name, metric, private)

    def submissions(self, group: str) -> list[Submission]:
        return scores.of_group(self._db, group)
