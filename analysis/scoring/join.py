"""The checked join: every id of the truth is predicted once, and nothing else is.

Both files are sorted the same way, so they match exactly when their ids agree row by row. Unlike a
hash join, that costs no more when ids repeat, and it spills to disk at any size. A team's own scorer
gets the joined rows from `checked_join`.
"""

from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass, field
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Any

from .csv_table import Check, CsvTable
from .database import Database, literal, open_database
from .errors import SHOWN, Side, first_few
from .formats import copy_as_csv
from .header import Columns, choose_columns, is_id_name
from .selection import Selector
from .values import ColumnReader, Label, Number, Usage, load

_ORDER = "hash(id)"  # A hash sorts much faster than the text itself.
_BOTH = "truth POSITIONAL JOIN predictions"


class Join:
    """Load the truth, then the predictions. The view `joined` then has `id`, `private`, and each
    reader under the name that it was given."""

    def __init__(self, db: Database, columns: Columns, predictions: Path, truth: Path) -> None:
        self.db, self.columns = db, columns
        self.truth = CsvTable(db, truth, columns.truth, columns.truth_id)
        self.predictions = CsvTable(db, predictions, columns.predictions, columns.prediction_id)
        self._order = _ORDER

    def load_truth(self, **readers: ColumnReader) -> None:
        table = self.truth
        # If both files had such a row it would join like any other, and be scored.
        not_data = ["Total", "TOTAL", "Grand Total", self.columns.truth.cells[self.columns.truth_id]]
        listed = ", ".join(literal(text.replace("\0", "")) for text in not_data)
        stray = Check(f"id IN ({listed})", "a total or a second header in place of an id")
        load(table, {**readers, "private": Usage(self.columns.usage)}, self._order, [stray])
        ties = f"SELECT {_ORDER} = lag({_ORDER}) OVER () AS tie FROM truth"
        if self.db.row(f"SELECT bool_or(tie) FROM ({ties})")[0]:
            # Report lines, not ids: if the wrong column was taken for the id, it holds truth values.
            self.db.run(f"CREATE TABLE lines AS SELECT id, line FROM {table.rows} ORDER BY id, line")
            repeats = "SELECT line FROM lines QUALIFY id = lag(id) OVER ()"
            table.check([Check(f"line IN ({repeats})", "a duplicate of an earlier line's id")])
            # Two different ids share a hash, so sort by their text as well.
            self._order += ", id"
            self.db.run(f"CREATE OR REPLACE TABLE truth AS FROM truth ORDER BY {self._order}")

    def load_predictions(self, **readers: ColumnReader) -> None:
        load(self.predictions, readers, self._order)
        if not self._ids_agree():
            self._match_scientific_ids()
            if not self._ids_agree():
                raise Side.PREDICTIONS.error("; ".join(self._mismatches()))
        self.db.run(f"CREATE VIEW joined AS SELECT truth.*, predictions.* EXCLUDE (id) FROM {_BOTH}")

    def _ids_agree(self) -> bool:
        return not self.db.row(f"SELECT bool_or(truth.id IS DISTINCT FROM predictions.id) FROM {_BOTH}")[0]

    def _match_scientific_ids(self) -> None:
        """R writes the id 100000 as 1e+05. Give such predictions the truth's spelling of their id.

        Only ids that have no exact partner are paired, so two spellings in one file stay two ids.
        """
        mantissa = "replace(split_part(lower(id), 'e', 1), '.', '')"
        width = "TRY_CAST(right(id, 2) AS INTEGER) + 1 + starts_with(id, '-')::INTEGER"
        scientific = r"contains(id, '+') AND regexp_full_match(id, '-?[1-9](\.\d+)?[eE]\+\d\d')"
        anywhere = (
            f"SELECT 1 FROM (SELECT id FROM truth UNION ALL SELECT id FROM predictions) WHERE {scientific}"
        )
        if not self.db.run(f"{anywhere} LIMIT 1").fetchall():
            return
        digits = f"if({scientific} AND length({mantissa}) <= {width}, rpad({mantissa}, {width}, '0'), id)"

        def unmatched(table: str, other: str) -> str:
            return f"""(SELECT {digits} AS digits, min(id) AS id FROM {table} ANTI JOIN {other} USING (id)
                        GROUP BY digits)"""

        self.db.run(f"""
            CREATE TABLE respelt AS SELECT given.id AS id, known.id AS truth_id
            FROM {unmatched("predictions", "truth")} AS given
            JOIN {unmatched("truth", "predictions")} AS known USING (digits)""")
        self.db.run(f"""
            CREATE OR REPLACE TABLE predictions AS
            FROM (SELECT coalesce(truth_id, id) AS id, predictions.* EXCLUDE (id)
                  FROM predictions LEFT JOIN respelt USING (id))
            ORDER BY {self._order}""")

    def _mismatches(self) -> Iterator[str]:
        repeated, some = self._ids("SELECT id FROM predictions GROUP BY id HAVING count(*) > 1")
        if repeated:
            yield f"{_count(repeated, 'appears', 'appear')} twice or more (duplicate): {some}"
        unknown, some = self._ids("SELECT DISTINCT id FROM predictions ANTI JOIN truth USING (id)")
        if unknown:
            yield f"{_count(unknown, 'is', 'are')} not in the truth (unknown): {some}"
        missing, some = self._ids("SELECT id FROM truth ANTI JOIN predictions USING (id)")
        if missing and self._truth_ids_are_ids(missing, unknown):
            yield f"{_count(missing, 'is', 'are')} missing: {some}"
        elif missing:
            yield f"{_count(missing, 'is', 'are')} missing (check which column is the id: see --id)"

    def _ids(self, query: str) -> tuple[int, str]:
        count, some = self.db.row(f"SELECT count(*), min(id, {SHOWN}) FROM ({query})")
        return count, first_few(some or [], count)

    def _truth_ids_are_ids(self, missing: int, unknown: int) -> bool:
        """Whether missing ids are safe to list. If the columns are mixed up, they are truth values."""
        header, column = self.columns.truth, self.columns.truth_id
        if header.name(column) == "id":
            return True
        if header.find("id") is not None:
            return False
        most_match = 2 * missing < self.db.row("SELECT count(*) FROM truth")[0]
        called_ids = is_id_name(header.cells[column]) and column < self.columns.target
        return bool(most_match or (called_ids and not unknown))


def _count(ids: int, one: str, many: str) -> str:
    return f"1 id {one}" if ids == 1 else f"{ids:,} ids {many}"


@contextmanager
def open_join(
    predictions: Path,
    truth: Path,
    workdir: Path | None,
    id: str | None,
    target: str | None,
    prediction: str | None,
) -> Iterator[Join]:
    with TemporaryDirectory(prefix="scoring-", dir=workdir) as name:
        folder = Path(name).resolve()
        copies = folder / "predictions.csv", folder / "truth.csv"
        wide = copy_as_csv(predictions, copies[0], Side.PREDICTIONS)
        wide |= copy_as_csv(truth, copies[1], Side.TRUTH)
        columns = choose_columns(*copies, id, target, prediction)
        wide |= len(columns.predictions.cells) > 100
        with open_database(folder, wide=wide) as db:
            yield Join(db, columns, *copies)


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
