"""The Publisher: what a backend uses to submit jobs and read their records."""

import builtins
from collections import deque
from collections.abc import Callable, Collection, Iterable, Sequence
from datetime import datetime
from pathlib import Path
from typing import Any, Self, TypeVar, Unpack, get_args

import msgpack
import zstandard

from ackline_core.contests import Contest
from ackline_core.errors import Conflict, InvalidJob, NotFound, no_such_job, no_such_type
from ackline_core.job_spec import JobSpec, NewJob, Params, check_owner
from ackline_core.leaderboards import Leaderboard
from ackline_core.lifetimes import Age, Erasure, Retention
from ackline_core.limits import Rerun
from ackline_core.options import (
    EntryOptions,
    JobOptions,
    RetryOptions,
    ScheduleOptions,
    SubmitOptions,
    spelled_out,
)
from ackline_core.outputs import EEG_OVERVIEW
from ackline_core.record import FINISHED, WEBHOOK_TYPE, Group, Output, Record, Schedule, Status
from ackline_core.settings import Settings
from ackline_core.store.listing import Period
from ackline_core.store.rows import Row
from ackline_core.type_names import NameOrFunction, name_of

from .contest_store import ContestStore
from .contests import Contests
from .files import Content, Files, Upload
from .job_store import JobStore, MySQLJobStore
from .submit import traced
from .waiter import LONGEST_ID, NotYet, Seen, answer, group_state, job_state, watch

T = TypeVar("T")


class Publisher:
    """Safe across threads and forks. Connections open on first use, and reopen by themselves."""

    def __init__(self, settings: Settings) -> None:
        store = MySQLJobStore(settings)
        self._store: JobStore = store
        self._contest_store: ContestStore = store.contest_store()
        self._files = Files(settings)

    @classmethod
    def from_env(cls, env_file: str | Path | None = None) -> Self:
        return cls(Settings.load(env_file))

    @spelled_out(SubmitOptions)
    def submit(
        self,
        type: NameOrFunction,
        params: Params | None = None,
        *,
        connection: Any = None,
        **options: Unpack[SubmitOptions],
    ) -> Record:
        """Accept a job. Once this returns, the job will run, even if the broker is down now.

        `type` is a job type's name or its function. `params` is a dict or a pydantic model.
        With `connection`, a DB-API connection to the same MySQL server, the job joins the caller's
        transaction: it runs if the caller commits, and never existed otherwise.
        """
        return self._accept(self._prepare(type, [JobSpec(params, **options)]), connection)[0]

    @spelled_out(JobOptions)
    def submit_many(
        self,
        type: NameOrFunction,
        params: Iterable[Params | JobSpec],
        *,
        connection: Any = None,
        **options: Unpack[JobOptions],
    ) -> builtins.list[Record]:
        """Accept all of the jobs, or none. The options apply to each job whose JobSpec does not set its own."""
        if "idempotency_key" in options:
            raise InvalidJob(
                "give each job of a batch its own idempotency_key, in a JobSpec.", "idempotency_key"
            )
        shared = JobSpec(**options)
        specs = [(one if isinstance(one, JobSpec) else JobSpec(one)).over(shared) for one in params]
        return self._accept(self._prepare(type, specs), connection) if specs else []

    def get(self, id: str, *, run: int | None = None) -> Record:
        """A job's record as it stands, or as an earlier run left it."""
        return self._run(id, run).to_record()

    def list(
        self,
        *,
        type: NameOrFunction | None = None,
        status: Status | None = None,
        owner: str | None = None,
        group: str | None = None,
        since: datetime | None = None,
        until: datetime | None = None,
        limit: int = 100,
        after: str | None = None,
    ) -> builtins.list[Record]:
        """Newest first. For the next page, pass the last record's id as `after`.

        `since` and `until` select the jobs that were submitted at `since` or later, and before `until`.
        """
        period = Period(_zoned(since, "since"), _zoned(until, "until"))
        if status is not None and status not in get_args(Status):
            raise InvalidJob(f"status must be one of {', '.join(get_args(Status))}.", "status")
        if not 1 <= limit <= 10_000:
            raise InvalidJob("limit must be from 1 to 10,000; use `after` for more.", "limit")
        given = _given(type=type and name_of(type), status=status, owner=owner, group=group)
        return self._store.page(given, None if after is None else self.get(after), limit, period)

    def wait(self, id: str, timeout: float | None = None) -> Record:
        """Return the job once it has ended, however it ended. Raises TimeoutError, and outlasts a MySQL restart."""
        return _wait("job", self._look_at_jobs, str(id), timeout)

    def group(self, name: str) -> Group:
        """Count a group's jobs. A group that has none has a total of 0."""
        return self._store.group(str(name))

    def wait_group(self, name: str, timeout: float | None = None) -> Group:
        """Return once the group has members and all of them have ended. Raises TimeoutError."""
        return _wait("group", self._look_at_groups, str(name), timeout)

    def cancel(self, id: str) -> Record:
        """Cancel a job that has not ended, and return its record. A job that has ended stays as it is."""
        self._store.cancel([id])
        return self.get(id)

    def cancel_many(
        self, *, type: NameOrFunction | None = None, owner: str | None = None, group: str | None = None
    ) -> int:
        """Cancel the unfinished jobs that match every filter that is given, and return their number."""
        if not (filters := _given(type=type and name_of(type), owner=owner, group=group)):
            raise InvalidJob("give a type, an owner or a group whose jobs are to be cancelled.", "type")
        # The newest go first, so that a job is cancelled before the end of what it waits for can fail it.
        return self._store.cancel(self._store.unfinished(filters))

    @spelled_out(RetryOptions)
    def retry(self, id: str, **options: Unpack[RetryOptions]) -> Record:
        """Start a new run of a job that has ended in any way, and return its record. Earlier runs are kept.

        A job that did not succeed resumes from its checkpoint, unless `from_start` is true.
        A limit that is given here replaces the job's earlier one, for this run and for later ones.
        """
        _refuse_unknown("retry", options, RetryOptions)
        if not self._store.retry(id, Rerun.among(options)):
            raise Conflict(
                f"job {id} cannot be retried, because it has not ended: it is {self.get(id).status}."
            )
        return self.get(id)

    def pause(self, type: NameOrFunction) -> None:
        """Start no more jobs of this type until `resume`. Running jobs finish, and new ones are still accepted."""
        self._set_paused(name_of(type), True)

    def resume(self, type: NameOrFunction) -> None:
        self._set_paused(name_of(type), False)

    @spelled_out(ScheduleOptions)
    def schedule(
        self,
        name: str,
        type: NameOrFunction,
        params: Params | None = None,
        *,
        cron: str,
        tz: str = "UTC",
        **options: Unpack[ScheduleOptions],
    ) -> Schedule:
        """Submit a job at each tick of a cron line. Scheduling a name again replaces its schedule."""
        _refuse_unknown("schedule", options, ScheduleOptions)
        [job] = self._prepare(type, [JobSpec(params, **options)])
        return self._store.schedule(name, cron, tz, job)

    def unschedule(self, name: str) -> bool:
        """Remove a schedule, and return whether there was one. The jobs that it has submitted stay."""
        return self._store.unschedule(name)

    def schedules(self) -> builtins.list[Schedule]:
        return self._store.schedules()

    def open_contest(
        self,
        name: str,
        type: NameOrFunction,
        params: Params | None = None,
        *,
        closes_at: datetime | None = None,
        quota: str | int | None = None,
    ) -> Contest:
        """Open a contest whose entries all get these parameters. For `score`, a worker first checks the truth.

        `quota` is for each owner: "5/d" in any 24 hours, or "100" in all. Opening a contest again sets only its
        deadline and its quota, and lifts one that is left out.
        """
        return self._contests.open(name, name_of(type), params, _zoned(closes_at, "closes_at"), quota)

    def contest(self, name: str) -> Contest:
        return self._contests.describe(name)

    def contests(self) -> builtins.list[Contest]:
        return self._contests.every()

    def remove_contest(self, name: str) -> bool:
        """Remove a contest, and return whether there was one. Its entries stay, as the jobs of a group."""
        return self._contests.remove(name)

    @spelled_out(EntryOptions)
    def enter(
        self, contest: str, params: Params | None = None, *, owner: str, **options: Unpack[EntryOptions]
    ) -> Record:
        """Accept an entry, which is a job in the contest's group. Its files are kept as they are now.

        Raises QuotaExceeded past the owner's quota, and Conflict after the deadline.
        """
        _refuse_unknown("enter", options, EntryOptions)
        return self._contests.enter(contest, JobSpec(params, owner=check_owner(owner), **options))

    def rescore(self, contest: str, params: Params | None = None) -> Contest:
        """Start a new run of every entry, with these parameters laid over the contest's. None removes one.

        The ranking stays as it is until all of those runs have ended, and then switches at once.
        """
        return self._contests.rescore(contest, params)

    def exclude(self, id: str, excluded: bool = True) -> None:
        """Leave an entry out of its contest's rankings, or with False let it count again."""
        self._contests.exclude(str(id), excluded)

    def leaderboard(
        self, group: str, metric: str | None = None, private: bool = False, *, truth: str | Sequence[str] = ()
    ) -> Leaderboard:
        """Rank the owners of a contest's entries, or of any other group's score jobs, by their best score.

        With `private`, each owner's job that was best in public is ranked by its private score. In a group that
        is no contest, `truth` chooses among several truths, by their keys or by jobs that used them.
        """
        return self._contests.leaderboard(
            str(group), metric, private, [truth] if isinstance(truth, str) else truth
        )

    def upload(self, path: Content, name: str | None = None, *, owner: str | None = None) -> str:
        """Put a local file, bytes or the whole of an open binary file in Ackline's bucket, and return the key.

        `name` ends the key, in place of the last 60 characters of the file's own. The same content and name
        get the same key. With `owner`, erasing them finds the file even if no job ever names it.
        """
        owner = None if owner in (None, "") else check_owner(owner)
        secret = self._store.upload_secret()
        key = self._files.upload(path, name, secret, lambda key: self._store.note_upload(key, owner, None))
        if not self._store.confirm_upload(key):
            raise Conflict("the file was erased or pruned while it was being uploaded. Upload it again.")
        return key

    def upload_form(
        self, name: str = "file", max_bytes: int | None = None, *, owner: str | None = None
    ) -> Upload:
        """A short-lived form with which a browser or a phone uploads one file straight to S3."""
        owner = None if owner in (None, "") else check_owner(owner)
        form = self._files.upload_form(name, max_bytes)
        self._store.note_upload(form.key, owner, form.expires_at)
        return form

    def erase(self, owner: str, *, dry_run: bool = False) -> Erasure:
        """Remove an owner's jobs, schedules and uploads for good, and say how many. It is safe to repeat.

        Their running jobs are stopped, and their rooms are computed again. They may submit again afterwards.
        """
        return self._store.erase(check_owner(owner), self._files.storage, dry_run)

    def retain(
        self, type: NameOrFunction, *, files: Age | None = None, records: Age | None = None
    ) -> Retention:
        """Have recorders delete a type's files, and its whole jobs, this long after each job's end.

        An age is a timedelta, or a text such as "30d". None is for ever. This replaces the type's earlier rule.
        """
        rule = Retention.checked(name_of(type), files, records)
        if rule.files_s or rule.records_s:  # The rule of a type that has been removed can still be lifted.
            self._check_known(rule.type, or_has_jobs=True)
        self._store.retain(rule)
        return rule

    def outputs(self, id: str, *, run: int | None = None, private: bool = False) -> dict[str, Output]:
        """A successful job's outputs by name. With `private`, also those that its record does not show."""
        success = self._succeeded(id, run)
        return (success if private else success.to_record()).outputs

    def output_url(self, id: str, name: str, *, run: int | None = None) -> str:
        """A short-lived link to an output of a successful job. It needs no credentials."""
        return self._files.link(_output(self._succeeded(id, run), name)).url

    def logs(self, id: str) -> str:
        """The last 64 KiB that a job printed or logged, in the last of its attempts that printed anything."""
        if not (text := self._store.logs(str(id))):
            self.get(str(id))  # This raises NotFound, unless the job has merely printed nothing.
        return text

    def result(self, id: str, output: str | None = None, *, run: int | None = None) -> Any:
        """A successful job's result: an EEG job's overview, or else the summary.

        With `output`, the bytes of the output that has this name, even if it is private. With `run`, the
        result of that run, which stays after a retry.
        """
        record = self._succeeded(id, run)
        if output is not None:
            return self._files.storage.read(_output(record, output).key)
        if record.type == "eeg" and record.files_deleted_at:
            raise _files_are_gone(record)
        if record.type == "eeg" and EEG_OVERVIEW in record.outputs:
            packed = self._files.storage.read(record.outputs[EEG_OVERVIEW].key)
            return msgpack.unpackb(zstandard.ZstdDecompressor().decompressobj().decompress(packed))
        return record.summary

    def close(self) -> None:
        """Wait up to five seconds for the broker's confirms. What is unconfirmed is safe in the outbox."""
        self._store.close()

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self.close()

    def _prepare(self, type: NameOrFunction, specs: Sequence[JobSpec]) -> builtins.list[NewJob]:
        """The first step of a submit checks the jobs and gives them their ids. The second stores them."""
        name = name_of(type)
        jobs = [self._store.new_job(name, spec) for spec in specs]
        self._files.pinner.pin(jobs)
        return jobs

    def _accept(self, jobs: Sequence[NewJob], connection: Any) -> builtins.list[Record]:
        return traced(jobs, lambda: self._store.accept(jobs, connection))

    @property
    def _contests(self) -> Contests:
        return Contests(self._contest_store, self._store, self._files.storage, self.wait)

    def _check_known(self, job_type: str, *, or_has_jobs: bool = False) -> None:
        known = self._store.type_names()
        if job_type not in (WEBHOOK_TYPE, *known) and not (or_has_jobs and self.list(type=job_type, limit=1)):
            raise no_such_type(str(job_type), known)

    def _set_paused(self, job_type: str, paused: bool) -> None:
        self._check_known(job_type)
        self._store.set_paused(job_type, paused)

    def _run(self, id: str, run: int | None) -> Row:
        if run is not None and (isinstance(run, bool) or not isinstance(run, int) or run < 1):
            raise InvalidJob("run must be a whole number, from 1 up.", "run")
        if found := self._store.find_run(id, run):
            return found
        if run is None:
            raise no_such_job(id)
        raise NotFound(f"job {id} has no such run on record; its newest is run {self.get(id).run}.")

    def _succeeded(self, id: str, run: int | None) -> Row:
        row = self._run(id, run)
        if row.status != "success":
            why = f": {row.error.message}" if row.error and row.status == "failed" else "."
            if earlier := [past.run for past in row.history if not past.error]:
                why = f"{why.removesuffix('.')}. Its run {earlier[-1]} succeeded; ask for that run."
            raise Conflict(f"job {id} has no result, because its status is {row.status}{why}")
        return row

    def _look_at_jobs(self, ids: Collection[str]) -> Seen[Record]:
        possible = [id for id in ids if len(id) <= LONGEST_ID]
        # Reading the statuses first spares many waits their records, but would cost a lone wait a query.
        statuses = self._store.statuses(possible) if len(possible) > 1 else {}
        unfinished = {
            id: NotYet[Record](f"is still {now}") for id, now in statuses.items() if now not in FINISHED
        }
        records = self._store.find([id for id in possible if id not in unfinished])
        return {id: unfinished.get(id) or job_state(id, records.get(id)) for id in ids}

    def _look_at_groups(self, names: Collection[str]) -> Seen[Group]:
        return {name: group_state(self.group(name)) for name in names}


def _wait(noun: str, look: Callable[[Collection[str]], Seen[T]], key: str, timeout: float | None) -> T:
    [last] = deque(watch(look, key, timeout), maxlen=1)
    return answer(noun, key, timeout, last)


def _refuse_unknown(method: str, given: Iterable[str], kind: type) -> None:
    if unknown := set(given).difference(kind.__annotations__):
        raise TypeError(f"{method}() got an unexpected keyword argument {min(unknown)!r}")


def _output(row: Row, name: str) -> Output:
    if row.files_deleted_at:
        raise _files_are_gone(row)
    if name not in row.outputs:
        shown = ", ".join(row.to_record().outputs) or "none"
        raise NotFound(f"job {row.id} has no output {name[:200]}; it has: {shown}.")
    return row.outputs[name]


def _files_are_gone(row: Row) -> NotFound:
    return NotFound(
        f"retention deleted the files of job {row.id} on {row.files_deleted_at:%Y-%m-%d}. "
        "Its record still has its summary."
    )


def _zoned(time: datetime | None, name: str) -> datetime | None:
    if time is None:
        return None
    if not isinstance(time, datetime) or time.utcoffset() is None or not 1000 < time.year < 9999:
        raise InvalidJob(f"{name} must be a datetime with a time zone, in the years 1001 to 9998.", name)
    return time


def _given(**filters: object) -> dict[str, str]:
    return {name: str(value) for name, value in filters.items() if value is not None}
