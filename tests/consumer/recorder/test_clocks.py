"""Only MySQL's clock decides, so a machine whose own is an hour off changes nothing."""

from datetime import timedelta

import pytest

from ackline_core.events import Heartbeat
from ackline_core.messages import TypeOptions
from ackline_core.record import now
from ackline_core.store import catalog, type_states
from tests.support.service import until

off_by_an_hour = pytest.mark.parametrize("off_s", ["-3600", "3600"])


def is_about_now(time):
    return abs(time - now()) < timedelta(minutes=10)


@off_by_an_hour
def test_a_worker_and_a_recorder_run_rated_jobs_and_retries_and_date_them_rightly(scheduling, off_s):
    scheduling.program = "tests.support.wrong_clock"
    scheduling.recorder(CLOCK_OFF_S=off_s)
    scheduling.worker(CLOCK_OFF_S=off_s)
    for job in scheduling.jobs.submit_many("rated", [{"fail_attempts": 1}] * 3):
        job = scheduling.finish(job, 30)
        assert (job.status, job.attempts) == ("success", 2)
        assert all(map(is_about_now, (job.started_at, job.run_at, job.finished_at)))
    assert is_about_now(until(lambda: scheduling.db.call(catalog.workers))[0].at)


@off_by_an_hour
def test_a_publishers_room_waits_for_its_own_timeout(scheduling, off_s):
    scheduling.run()
    scheduling.program = "tests.support.wrong_clock"
    wait = ("--depends-on-group", "room", "--group-size", 2, "--group-timeout", 600)
    assert scheduling.start("submit", "flow", *wait, CLOCK_OFF_S=off_s).wait() == 0
    [room] = scheduling.jobs.list()
    assert is_about_now(room.created_at)
    first = scheduling.jobs.submit("flow")
    scheduling.finish(
        scheduling.jobs.submit("flow", depends_on=[first.id])
    )  # By now the room has been checked.
    assert scheduling.jobs.get(room.id).waiting_for == "jobs"


def test_an_announcement_from_the_future_does_not_outrank_later_ones(scheduling):
    for at, most in [(now() + timedelta(hours=1), 7), (None, 3)]:
        beat = Heartbeat(worker="w", at=at or now(), options={"timed": TypeOptions(max_running=most)})
        scheduling.db.call(lambda session, beat=beat: catalog.note_heartbeat(session, beat))
    assert scheduling.db.call(type_states.read)["timed"].options.max_running == 3
