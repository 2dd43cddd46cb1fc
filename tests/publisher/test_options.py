"""The options of a submit: what is refused, and what a batch shares."""

import pickle
from dataclasses import FrozenInstanceError, replace
from datetime import UTC, datetime, timedelta

import pytest

from ackline import Conflict, InvalidJob, JobSpec, NotFound, WholeGroup, job_type
from ackline.testing import FakePublisher
from ackline_core.cron import next_tick

SOON = datetime.now(UTC) + timedelta(hours=1)


def test_bad_options_name_their_field_and_store_nothing(service):
    for field, options in [
        ("run_at", {"run_at": datetime(2030, 1, 1)}),
        ("run_at", {"run_at": SOON + timedelta(days=400)}),
        ("delay", {"run_at": SOON, "delay": 1}),
        *(("delay", {"delay": delay}) for delay in (timedelta(days=400), -1, float("nan"), "5", True)),
        ("priority", {"priority": "urgent"}),
        ("metadata.a", {"metadata": {"a": object()}}),
        ("metadata", {"metadata": [1]}),
        ("metadata", {"metadata": {"a": "x" * 20_000}}),
        *(("depends_on", {"depends_on": ids}) for ids in ("abc", ["unknown"], [str(n) for n in range(1001)])),
        *(("depends_on", {"depends_on": WholeGroup("g", size)}) for size in (0, 10_001)),
    ]:
        with pytest.raises(InvalidJob, match=field) as refusal:
            service.jobs.submit_many("act", [{}, JobSpec({}, **options)])
        assert refusal.value.field == field
    for field, options in [
        ("cron", {"cron": "61 * * * *"}),
        ("cron", {"cron": "0 0 30 2 *"}),
        ("tz", {"tz": "Mars/Base"}),
    ]:
        with pytest.raises(InvalidJob, match=field):
            service.jobs.schedule("s", "act", **{"cron": "* * * * *"} | options)
    with pytest.raises(InvalidJob, match="a type, an owner or a group"):
        service.jobs.cancel_many()
    with pytest.raises(NotFound, match="no job type"):
        service.jobs.pause("nothing")
    assert (service.jobs.list(), service.jobs.schedules()) == ([], [])


@pytest.mark.parametrize(
    "options",
    [
        {"rate": "10"},
        {"rate": "0/s"},
        {"rate": "5/d"},
        {"rate": "0.00000001/h"},
        {"max_running": 0},
        {"retry_delays": [-1]},
    ],
)
def test_a_job_type_with_a_bad_option_is_refused_by_its_name(options):
    with pytest.raises(InvalidJob, match=next(iter(options))):
        job_type("wrong", **options)


def test_each_job_of_a_batch_may_have_its_own_options_and_key(service):
    specs = [{"n": 0}, JobSpec({"n": 1}, owner="b", idempotency_key="k", run_at=SOON, metadata={"r": "é"})]
    plain, own, repeat = service.jobs.submit_many(
        "act", [*specs, specs[1]], owner="a", group="g", delay=60, priority="low"
    )
    assert (plain.owner, plain.priority, plain.waiting_for) == ("a", "low", "time")
    assert (own.owner, own.group, own.run_at, own.metadata, repeat.id) == ("b", "g", SOON, {"r": "é"}, own.id)
    assert [service.jobs.get(job.id) for job in (plain, own)] == [plain, own]
    with pytest.raises(Conflict):
        service.jobs.submit_many("act", [{}, JobSpec({"n": 2}, owner="b", idempotency_key="k")], group="g")
    assert service.jobs.group("g").total == 2
    assert service.jobs.cancel_many(group="g", owner="b") == 1
    with pytest.raises(TimeoutError, match="1 of 2"):
        service.jobs.wait_group("g", timeout=0)


@pytest.mark.parametrize("day", [datetime(2027, 3, 27, tzinfo=UTC), datetime(2027, 10, 30, tzinfo=UTC)])
def test_a_local_time_that_repeats_or_does_not_exist_ticks_once(day):
    moments = (day + timedelta(minutes=10 * n) for n in range(6 * 48))
    ticks = {next_tick("30 2 * * *", "Europe/Berlin", moment) for moment in moments}
    assert sorted(tick.date() for tick in ticks) == [(day + timedelta(days=n)).date() for n in range(3)]


def test_an_option_that_a_call_does_not_take_is_a_type_error():
    jobs = FakePublisher()
    with pytest.raises(TypeError, match="ownr"):
        jobs.submit("eeg", {"key": "a"}, ownr="ann")
    with pytest.raises(TypeError, match="delay"):
        jobs.schedule("s", "eeg", {"key": "a"}, cron="* * * * *", delay=5)
    assert (jobs.list(), jobs.schedules()) == ([], [])


def test_a_job_spec_is_a_frozen_dataclass_that_can_be_pickled():
    spec = JobSpec({"n": 1}, owner="ann")
    assert pickle.loads(pickle.dumps(spec)) == spec
    assert replace(spec, delay=5) == JobSpec({"n": 1}, owner="ann", delay=5) != spec
    with pytest.raises(FrozenInstanceError):
        spec.owner = "bo"
