"""When a cron line ticks."""

from collections.abc import Iterator
from datetime import UTC, datetime, timedelta
from zoneinfo import ZoneInfo, ZoneInfoNotFoundError

from cronsim import CronSim, CronSimError

from ackline_core.errors import InvalidJob

_NAMED_LINES = {
    "@hourly": "0 * * * *",
    "@daily": "0 0 * * *",
    "@midnight": "0 0 * * *",
    "@weekly": "0 0 * * 0",
    "@monthly": "0 0 1 * *",
    "@yearly": "0 0 1 1 *",
    "@annually": "0 0 1 1 *",
}
_HOUR_FIELD = -4  # It is counted from the end, since a stored line may begin with a field for seconds.


def check_new_line(cron: str) -> None:
    """Refuse a sixth field. It would be read as seconds, so one stray star would make a daily job hourly."""
    if (count := len(_fields(cron))) != 5:
        raise _wrong(f"it needs five fields, for minute, hour, day, month and weekday, but has {count}")


def next_tick(cron: str, tz: str, after: datetime) -> datetime | None:
    """Return the first tick after a time, in UTC. It also reads a stored line that has a field for seconds."""
    try:
        zone = ZoneInfo(tz)
    except (ZoneInfoNotFoundError, ValueError, TypeError, OSError):
        raise InvalidJob("tz must name a time zone, such as Europe/Berlin or UTC.", "tz") from None
    try:
        # From the second pass through a repeated hour, the times of day that follow belong to the first.
        return next((tick for tick in _ticks(_fields(cron), zone, after) if tick > after), None)
    except CronSimError as error:
        raise _wrong(str(error).lower()) from None


def _ticks(fields: list[str], zone: ZoneInfo, after: datetime) -> Iterator[datetime]:
    """A line for every hour keeps its pace when the clocks change. Any other names times of day, once each."""
    local = after.astimezone(zone)
    times_of_day = CronSim(" ".join(fields), local.replace(tzinfo=None))
    if len(times_of_day.hours) < 24:
        return (_first_moment_at(time, zone) for time in times_of_day)
    fields[_HOUR_FIELD] = "*"  # This is the only spelling for which cronsim follows real time.
    return (tick.astimezone(UTC) for tick in CronSim(" ".join(fields), local))


def _first_moment_at(time: datetime, zone: ZoneInfo) -> datetime:
    """When the zone's clocks first show this time, or jump past it."""
    while True:
        moment = time.replace(tzinfo=zone, fold=0).astimezone(UTC)
        if moment.astimezone(zone).replace(tzinfo=None) == time:
            return moment
        time = time.replace(second=0) + timedelta(minutes=1)


def _fields(cron: object) -> list[str]:
    if not isinstance(cron, str) or len(cron) > 255:
        raise _wrong("it must be a text of at most 255 characters")
    line = cron.strip().lower()
    if line.startswith("@") and line not in _NAMED_LINES:
        raise _wrong(f"the names are {', '.join(_NAMED_LINES)}")
    return _NAMED_LINES.get(line, line).split()


def _wrong(cause: str) -> InvalidJob:
    return InvalidJob(f"cron is wrong ({cause}). It looks like `0 3 * * *` or `@daily`.", "cron")
