"""Single passes of a dispatcher. No daemon runs, so each test decides what happens between two of them."""

from contextlib import closing
from datetime import timedelta
from functools import partial
from types import SimpleNamespace

import pytest

from ackline import JobSpec, WholeGroup
from ackline.admin.prune import prune
from ackline.consumer.recorder.dependencies import Dependencies
from ackline.consumer.recorder.dispatcher import Timers
from ackline.consumer.recorder.results import write
from ackline.consumer.recorder.turns import ReadyJobs, Turns
from ackline_core import type_names
from ackline_core.events import Outcome
from ackline_core.job_spec import new_job
from ackline_core.messages import TypeOptions
from ackline_core.record import Error, now
from ackline_core.store import dispatch, rows, schedules, type_states
from tests.support.events import event_of
from tests.support.service import Service, until

FAILURE = Outcome(error=Error(code="exception", message="no"))


@pytest.fixture(scope="module")
def _service(servers, tmp_path_factory):
    with closing(
        Service(servers.env(), tmp_path_factory.mktemp("passes"), "tests.support.scheduled_jobs")
    ) as service:
        yield service


@pytest.fixture
def service(_service):
    for table in ("jobs", "dependencies", "schedules", "dead_letters"):
        _service.db.run(f"DELETE FROM ackline_{table}")
    return _service


def report(service, id, kind, **news):
    row = service.db.call(partial(rows.select_ids, ids=[id]))[id]
    service.db.transaction(partial(write, {"delivery": event_of(kind, job=row.to_message(), **news)}))


def waits_for(service, id):
    """Make enough passes to take a job through its time and its dependencies."""
    timers, dependencies = Timers(service.db, print), Dependencies(service.db, print)
    for _ in range(2):
        timers.run_once()
        dependencies.on_agenda(service.db.call(dispatch.agenda))
        dependencies.run_once()
    return service.jobs.get(id).waiting_for


def age(service):
    back = "UTC_TIMESTAMP() - INTERVAL 2 DAY"
    service.db.run(
        f"UPDATE ackline_jobs SET created_at = {back}, finished_at = IF(finished_at, {back}, NULL)"
    )


@pytest.mark.parametrize(
    ("type", "priority", "slots"), [("two_at_once", "normal", 2), ("timed", "low", 1)], ids=["limit", "low"]
)
def test_no_owner_starves_when_there_are_more_than_a_pass_visits(service, monkeypatch, type, priority, slots):
    monkeypatch.setattr(dispatch, "MOST_LANES", 3)
    service.db.call(lambda session: type_states.note_dispatcher(session, "test"))
    specs = [JobSpec(owner=owner, priority=priority) for owner in "abcde" for _ in range(9)]
    service.publisher().submit_many(type, specs)
    ready, served = ReadyJobs(), set()
    for _ in range(4):
        # As in a recorder, a pass that releases jobs is followed by one that finds no room.
        assert [len(ready.release(service.db, type, slots)[0]) for _ in range(2)] == [2, 0]
        for id, owner in service.db.rows("SELECT id, owner FROM ackline_jobs WHERE stage = 'flight'"):
            served.add(owner)
            report(service, id, "success")
    assert served == set("abcde")


@pytest.fixture
def turns(service):
    """The type `unfair` may run one job of each owner, and one such job is in flight."""
    one_each = {"unfair": TypeOptions(max_running_per_owner=1, fair=False)}
    service.db.call(lambda session: type_states.announce(session, one_each, now()))
    turns, jobs = Turns(service.db, print), service.publisher()
    turns.SURVEY_EVERY_S = 0

    def passes():
        if service.db.call(dispatch.agenda).limits is not None:
            turns.on_newly_ready()
        return turns.run_once()

    def release(job):
        until(lambda: (passes(), not jobs.get(job.id).waiting_for)[1], 10, "the job is still held")

    release(jobs.submit_many("unfair", [JobSpec(owner="m", idempotency_key=n) for n in range(2)])[0])
    passes()  # The survey has now seen all that has happened.
    return SimpleNamespace(jobs=jobs, passes=passes, release=release)


def test_a_new_job_is_found_behind_a_repeat_in_its_batch(turns):
    turns.release(
        turns.jobs.submit_many("unfair", [JobSpec(owner="m", idempotency_key=1), JobSpec(owner="b")])[1]
    )


def test_a_newcomer_is_found_wherever_the_last_pass_stopped(turns, monkeypatch):
    monkeypatch.setattr(dispatch, "MOST_LANES", 2)
    others = turns.jobs.submit_many("unfair", [JobSpec(owner=owner) for owner in "nopqrstu" * 2])
    for job in others[:8]:
        turns.release(job)
    for owner in "azb":
        for _ in range(3):
            turns.passes()
        turns.release(turns.jobs.submit("unfair", owner=owner))


def test_a_job_that_was_locked_when_its_turn_came_is_tried_again(service, turns):
    job = turns.jobs.submit("unfair", owner="b")
    service.db.run(
        "UPDATE ackline_jobs SET due_at = IF(id = %s, NULL, UTC_TIMESTAMP(6)) WHERE stage = 'limit'", job.id
    )
    service.db.transaction(
        lambda session: (rows.select_ids(session, [job.id], rows.Lock.UPDATE), turns.passes())
    )
    assert turns.jobs.get(job.id).waiting_for == "limit"
    turns.release(job)


@pytest.mark.parametrize("damage", ["tz = 'Mars/Olympus'", "cron = 'daily'", "job = '{}'"])
def test_a_schedule_that_cannot_be_read_holds_up_no_other_and_fires_once_mended(service, damage):
    def fire():
        service.db.run("UPDATE ackline_schedules SET next_run_at = UTC_TIMESTAMP(6) - INTERVAL 1 SECOND")
        problems = service.db.transaction(schedules.fire_due)
        assert service.db.call(dispatch.agenda).cron > 0
        return list(problems), sorted(job.owner for job in service.jobs.list())

    for name in ("bad", "good"):
        service.jobs.schedule(name, "timed", cron="0 3 1 7 *", owner=name)
    service.db.run(f"UPDATE ackline_schedules SET {damage} WHERE name = 'bad'")
    assert fire() == (["bad"], ["good"])
    service.jobs.schedule("bad", "timed", cron="0 3 1 7 *", owner="bad")
    assert fire() == ([], ["bad", "good"])


def test_a_new_run_waits_for_its_group_afresh_but_a_new_attempt_does_not(service):
    room = service.jobs.submit("flow", depends_on=WholeGroup("room", size=1, timeout_s=600))
    member = service.jobs.submit("flow", group="room")
    report(service, member.id, "failed", outcome=FAILURE)
    assert waits_for(service, room.id) is None
    report(service, room.id, "success")
    age(service)
    service.jobs.retry(member.id)
    service.jobs.retry(room.id)
    assert waits_for(service, room.id) == "jobs"
    report(service, member.id, "success")
    assert waits_for(service, room.id) is None
    service.jobs.retry(member.id)
    report(service, room.id, "retrying", outcome=FAILURE, retry_in_s=0)
    assert waits_for(service, room.id) is None


def test_a_follow_up_begins_to_wait_when_its_parent_has_succeeded(service):
    parent = service.jobs.submit("flow")
    follow_up = new_job("flow", JobSpec(depends_on=WholeGroup("parts", size=1, timeout_s=600)), ())
    follow_up.message.queued_at -= timedelta(hours=1)  # The parent computed for that long after its submit.
    report(service, parent.id, "success", outcome=Outcome(follow_ups=[follow_up]))
    assert waits_for(service, follow_up.message.id) == "jobs"


@pytest.mark.parametrize("by_group", [False, True])
def test_prune_keeps_what_a_dead_letter_needs_for_its_replay(service, by_group):
    part, other = service.jobs.submit("flow", group="parts"), service.jobs.submit("flow")
    total = service.jobs.submit("flow", depends_on=WholeGroup("parts", size=1) if by_group else [part.id])
    for job in (part, other):
        report(service, job.id, "success")
    report(service, total.id, "failed", outcome=FAILURE)
    age(service)
    prune(service.settings, now(), dry_run=False)
    assert {job.id for job in service.jobs.list()} == {part.id, total.id}


def test_a_types_function_stands_for_its_name_in_every_call(service, monkeypatch):
    def flow(job):
        pass

    monkeypatch.setattr(type_names, "_functions", {"flow": flow})
    jobs = service.jobs
    job = jobs.submit(flow, delay=600)
    assert [one.id for one in jobs.list(type=flow)] == [job.id]
    for call, paused in ((jobs.pause, True), (jobs.resume, False)):
        call(flow)
        assert service.db.call(type_states.read)["flow"].paused is paused
    assert jobs.cancel_many(type=flow) == 1
