"""What workers reported in each minute of the last day, by job type, for the console's charts."""

from collections import defaultdict
from collections.abc import Mapping
from dataclasses import astuple, dataclass
from datetime import datetime, timedelta
from typing import Self

from ackline_core.store.database import Session, clock, values_clause


@dataclass(frozen=True)
class Tally:
    finished: int = 0  # These jobs succeeded or failed.
    failed: int = 0
    attempts: int = 0
    waited_s: float = 0  # The attempts waited this long in all before they started.

    def __add__(self, other: Self) -> "Tally":
        return Tally(
            self.finished + other.finished,
            self.failed + other.failed,
            self.attempts + other.attempts,
            self.waited_s + other.waited_s,
        )

    @property
    def mean_wait_s(self) -> float | None:
        return self.waited_s / self.attempts if self.attempts else None


def add(session: Session, tallies: Mapping[tuple[datetime, str], Tally]) -> None:
    """Add to the tallies of these minutes and types. Sorting keeps two recorders from a deadlock."""
    clause, values = values_clause([(*key, *astuple(tallies[key])) for key in sorted(tallies)])
    columns = list(Tally.__dataclass_fields__)
    session.run(
        f"INSERT INTO ackline_activity (minute, type, {', '.join(columns)}) VALUES {clause} AS new"
        " ON DUPLICATE KEY UPDATE "
        + ", ".join(f"{name} = ackline_activity.{name} + new.{name}" for name in columns),
        *values,
    )
    session.run("DELETE FROM ackline_activity WHERE minute < UTC_TIMESTAMP() - INTERVAL 25 HOUR")


def read(session: Session, steps: int, step_minutes: int) -> dict[str, list[Tally]]:
    """Return each active type's tallies, oldest first. The last step ends with the current minute."""
    start = clock(session).replace(second=0, microsecond=0) - timedelta(minutes=steps * step_minutes - 1)
    found: dict[str, list[Tally]] = defaultdict(lambda: [Tally()] * steps)
    for job_type, step, finished, failed, attempts, waited_s in session.rows(
        "SELECT type, LEAST(TIMESTAMPDIFF(MINUTE, %s, minute) DIV %s, %s) AS step, SUM(finished), SUM(failed),"
        " SUM(attempts), SUM(waited_s) FROM ackline_activity WHERE minute >= %s GROUP BY type, step ORDER BY type",
        *(start, step_minutes, steps - 1, start),
    ):
        found[job_type][step] = Tally(int(finished), int(failed), int(attempts), waited_s)
    return dict(found)
