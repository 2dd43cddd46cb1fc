"""The checked join, as a team's own scorer uses it."""

from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

from .database import Database
from .join import open_join
from .selection import Selector
from .values import Label, Number


@dataclass(frozen=True, slots=True)
class Pair:
    id: str
    truth: Any = field(repr=False)  # Logging a pair must not reveal the truth.
    prediction: Any
    private: bool


class Pairs:
    """The joined rows, in an order that depends only on their ids. They can be iterated repeatedly."""

    def __init__(self, db: Database) -> None:
        self._db = db

    def __len__(self) -> int:
        return int(self._db.row("SELECT count(private) FROM truth")[0])

    def __iter__(self) -> Iterator[Pair]:
        query = "SELECT id, actual, predicted, private FROM joined WHERE private IS NOT NULL"
        return (Pair(*row) for row in self._db.stream(query))


@contextmanager
def checked_join(
    predictions: str | Path,
    truth: str | Path,
    *,
    workdir: str | Path | None = None,
    id: str | None = None,
    target: str | None = None,
    prediction: str | None = None,
    numbers: bool = False,
) -> Iterator[Pairs]:
    """Join two files under the score job's rules, or raise `BadInput` before the first row.

    Values are text, or finite floats with `numbers`. Scratch files go into `workdir`.
    """
    reader = Number if numbers else Label
    scratch = Path(workdir) if workdir else None
    with open_join(Path(predictions), Path(truth), scratch, id, target, prediction) as join:
        join.load_truth(actual=reader(join.columns.target))
        column = Selector(join.predictions, join.columns).values(numbers=numbers)
        join.load_predictions(predicted=reader(column))
        yield Pairs(join.db)
