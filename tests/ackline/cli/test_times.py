"""Durations and times as people type them."""

from datetime import UTC, datetime

import pytest
import typer

from ackline.cli.times import parse_duration, parse_time, parse_zoned_time
from tests.support.finished_jobs import store_finished


@pytest.mark.parametrize(
    "text",
    ["5400", "5400.0", "90m", "90 min", "1.5h", "1h30m", "1h 30min", " 1 Hour 30 Minutes ", "5400000ms"],
)
def test_a_duration_may_be_written_in_many_ways(text):
    assert parse_duration(text) == 5400


@pytest.mark.parametrize("text", ["", "-5", "-5m", "nan", "1:30", "1h30", "1,5h", "1 month", "soon", "m"])
def test_a_duration_that_is_unclear_is_refused(text):
    with pytest.raises(typer.BadParameter, match="such as 90, 10m"):
        parse_duration(text)


@pytest.mark.parametrize(
    "text",
    [
        "2026-12-01T07:00Z",
        "2026-12-01T07:00:00.000Z",
        "2026-12-01 07:00 UTC",
        "2026-12-01T08:00+01:00",
        "2026-12-01 08:00:00 +0100",
        "2026-12-01 02:00 -05:00",
        "2026-12-01 08:00 Europe/Berlin",
    ],
)
def test_a_time_may_name_its_zone_in_many_ways(text):
    assert parse_zoned_time(text) == parse_time(text) == datetime(2026, 12, 1, 7, tzinfo=UTC)


@pytest.mark.parametrize(
    ("text", "cause"),
    [
        ("2026-12-01 08:00", "no time zone.*2026-12-01T08:00:00[+-]"),
        ("10m", "use --delay"),
        ("01/12/2026 08:00", "a date, a time and a zone"),
        ("2026-12-01 08:00 Berlin", "Europe/Berlin"),
        ("2026-12-01 08:00 Europe", "Europe/Berlin"),
        ("2026-12-01 08:00Z Europe/Berlin", "a zone"),
        ("0001-01-01T00:00+05:00", "a date"),
    ],
)
def test_a_start_time_that_is_unclear_is_refused(text, cause):
    with pytest.raises(typer.BadParameter, match=cause):
        parse_zoned_time(text)


def test_an_age_needs_its_unit():
    with pytest.raises(typer.BadParameter, match="give an age"):
        parse_time("30")


@pytest.mark.parametrize("parse", [parse_duration, parse_time])
@pytest.mark.parametrize("text", ["3M", "3 M", "1.5M", "1w 3M", "3MS", "3Ms"])
def test_a_capital_m_may_mean_months_and_is_refused(parse, text):
    with pytest.raises(typer.BadParameter, match=r"months.*3min.*90d"):
        parse(text)


def test_other_units_may_be_capitals():
    assert parse_duration("1W 1D 1H 1MIN 1S") == 8 * 86400 + 3661


def test_prune_with_an_unclear_age_deletes_nothing(service):
    ids = store_finished(service.db, "g", "act", [("ann", {}, {})])
    service.db.run(
        "UPDATE ackline_jobs SET created_at = created_at - INTERVAL 1 DAY, finished_at = created_at"
    )
    done = service.cli("prune", "--older-than", "3M")
    assert ([one.id for one in service.jobs.list()], done.returncode) == (ids, 2)
