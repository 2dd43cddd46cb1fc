"""Which cron lines are taken, and when they tick."""

from datetime import UTC, datetime, timedelta

import pytest

from ackline import InvalidJob
from ackline_core.cron import next_tick
from ackline_core.store import schedules

# Berlin's clocks change at 01:00 UTC on these days: from 02:00 to 03:00, and from 03:00 back to 02:00.
FORWARD, BACK = datetime(2027, 3, 28, tzinfo=UTC), datetime(2027, 10, 31, tzinfo=UTC)


def ticks_in_the_night(cron, day):
    """The ticks from 00:00 until 03:00 UTC, as a recorder would find them whenever it looked."""
    moments = (day + timedelta(minutes=5 * step - 1) for step in range(37))
    ticks = {next_tick(cron, "Europe/Berlin", moment) for moment in moments}
    return sorted(f"{tick:%H:%M}" for tick in ticks if tick < day + timedelta(hours=3))


@pytest.mark.parametrize(
    ("cron", "forward", "back"),
    [
        ("30 2 * * *", ["01:00"], ["00:30"]),
        ("*/30 2 * * *", ["01:00"], ["00:00", "00:30"]),
        ("0 */2 * * *", ["01:00", "02:00"], ["00:00"]),
        ("*/30 2,3 * * *", ["01:00", "01:30"], ["00:00", "00:30", "02:00", "02:30"]),
        ("0 30 2 * * *", ["01:00"], ["00:30"]),
    ],
)
def test_time_of_day_that_repeats_or_does_not_exist_ticks_once(cron, forward, back):
    assert (ticks_in_the_night(cron, FORWARD), ticks_in_the_night(cron, BACK)) == (forward, back)


@pytest.mark.parametrize("cron", ["30 * * * *", "30 0-23 * * *", "30 */1 * * *"])
@pytest.mark.parametrize("day", [FORWARD, BACK])
def test_line_for_every_hour_keeps_its_pace_when_the_clocks_change(cron, day):
    assert ticks_in_the_night(cron, day) == ["00:30", "01:30", "02:30"]


@pytest.mark.parametrize(
    ("name", "first"),
    [
        ("@hourly", "2027-02-10 13:00"),
        ("@daily", "2027-02-11 00:00"),
        (" @Midnight ", "2027-02-11 00:00"),
        ("@weekly", "2027-02-14 00:00"),
        ("@monthly", "2027-03-01 00:00"),
        ("@yearly", "2028-01-01 00:00"),
        ("@annually", "2028-01-01 00:00"),
        ("0 9 L mar-apr *", "2027-03-31 09:00"),
    ],
)
def test_names_are_taken(name, first):
    tick = schedules.first_tick("s", name, "UTC", datetime(2027, 2, 10, 12, 30, tzinfo=UTC))
    assert f"{tick:%Y-%m-%d %H:%M}" == first


@pytest.mark.parametrize(
    ("cron", "cause"),
    [
        ("0 3 * * * *", "five fields.*has 6"),
        ("0 3 * *", "five fields.*has 4"),
        ("@reboot", "@hourly, @daily"),
    ],
)
def test_new_line_needs_five_fields_or_a_known_name(service, cron, cause):
    with pytest.raises(InvalidJob, match=cause):
        service.jobs.schedule("nightly", "act", cron=cron)
    assert service.jobs.schedules() == []


def test_stored_line_with_seconds_keeps_firing_at_its_times(service):
    service.jobs.schedule("stored", "act", cron="@yearly")
    service.db.run("UPDATE ackline_schedules SET cron = '15 3 * * * *', next_run_at = UTC_TIMESTAMP(6)")
    assert service.db.transaction(schedules.fire_due) == {}
    [stored], [job] = service.jobs.schedules(), service.jobs.list()
    assert (stored.last_job_id, stored.next_run_at.minute, stored.next_run_at.second) == (job.id, 3, 15)
