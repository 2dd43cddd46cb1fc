"""What the attempts of each job type have used: their memory, their CPU and their time."""

from collections.abc import Mapping
from datetime import date
from typing import NamedTuple

from pydantic import BaseModel, Field

from ackline_core import sizes
from ackline_core.store.database import Session, marks, values_clause

_RECENT = 100
_DAYS = 7


class Sample(NamedTuple):
    """What one attempt used."""

    peak_memory_mib: float
    cpu_s: float
    time_s: float


class Spread(BaseModel):
    usual: float = Field(description=f"Three quarters of the last {_RECENT} attempts used no more.")
    highest: float = Field(description=f"The most on the last {_DAYS} days on which the type ran.")


class TypeUsage(BaseModel):
    """What a type's attempts use, the failed ones included."""

    peak_memory_mib: Spread
    cpu_s: Spread
    time_s: Spread


class Samples(BaseModel):
    """A type's latest attempts, oldest first, and the highest of each figure on its latest days."""

    recent: list[Sample] = Field(default_factory=list)
    highest: dict[date, Sample] = Field(default_factory=dict)

    def note(self, samples: list[Sample], day: date) -> None:
        self._extend(samples, {day: Sample(*map(max, zip(*samples, strict=True)))})

    def then(self, later: "Samples") -> "Samples":
        joined = Samples(recent=self.recent, highest=self.highest)
        joined._extend(later.recent, later.highest)
        return joined

    def summary(self) -> TypeUsage:
        usual = map(sizes.usual, zip(*self.recent, strict=True))
        highest = map(max, zip(*self.highest.values(), strict=True))
        # The recent attempts of a type that seldom runs may be older than its days.
        spreads = (Spread(usual=one, highest=max(one, top)) for one, top in zip(usual, highest, strict=True))
        return TypeUsage(**dict(zip(Sample._fields, spreads, strict=True)))

    def _extend(self, recent: list[Sample], highest: Mapping[date, Sample]) -> None:
        self.recent.extend(recent)
        del self.recent[:-_RECENT]
        for day, sample in highest.items():
            self.highest[day] = Sample(*map(max, self.highest.get(day, sample), sample))
        for day in sorted(self.highest)[:-_DAYS]:
            del self.highest[day]


def add(session: Session, by_type: Mapping[str, Samples]) -> None:
    """Add these to what is stored. It needs a transaction."""
    names = sorted(by_type)
    # This locks each type's row, even a new one. The order keeps two recorders from a deadlock.
    clause, values = values_clause([(name, "{}", "") for name in names])
    session.run(f"INSERT INTO ackline_usage VALUES {clause} ON DUPLICATE KEY UPDATE type = type", *values)
    found = session.rows(f"SELECT type, samples FROM ackline_usage WHERE type IN {marks(names)}", *names)
    joined = {name: Samples.model_validate_json(text).then(by_type[name]) for name, text in found}
    clause, values = values_clause(
        [(name, one.model_dump_json(), one.summary().model_dump_json()) for name, one in joined.items()]
    )
    session.run(
        f"INSERT INTO ackline_usage VALUES {clause} AS new"
        " ON DUPLICATE KEY UPDATE samples = new.samples, summary = new.summary",
        *values,
    )


def summaries(session: Session) -> dict[str, TypeUsage]:
    found = session.rows("SELECT type, summary FROM ackline_usage")
    return {name: TypeUsage.model_validate_json(text) for name, text in found}


def recent(session: Session, job_type: str) -> list[Sample]:
    """One type's latest attempts, oldest first."""
    found = session.rows("SELECT samples FROM ackline_usage WHERE type = %s", job_type)
    return Samples.model_validate_json(found[0][0]).recent if found else []


def recent_peaks(session: Session) -> dict[str, list[float]]:
    """The peaks of each type's latest attempts, in MiB and oldest first."""
    return {
        name: [sample.peak_memory_mib for sample in Samples.model_validate_json(text).recent]
        for name, text in session.rows("SELECT type, samples FROM ackline_usage")
    }
