"""Scores one file: reads what the metrics need, joins it to the truth, and sums up each split.

A summary's notes are about what is legal but probably a mistake. A note names no label, and is computed from
the headers and the public rows alone.
"""

from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from . import BINARY_METRICS, LABEL_METRICS, NUMBER_METRICS, POSITIVE_METRICS, RANKING_METRICS
from .classes import Class, Classes, class_name
from .errors import Side, first_few, quoted
from .header import WEIGHT, Columns, class_column_sets, class_in_name
from .join import Join, open_join
from .metrics import ConfusionMatrix, Score, log_loss, macro_roc_auc, ranking, regression
from .selection import Selector
from .values import ColumnReader, Label, Line, Number, Probabilities

Summary = dict[str, Any]


@dataclass(frozen=True)
class Scores:
    """`reading` gives the `id` column, the `target` column and the `positive` class that were used.

    Each has one spelling, whether a default or a parameter chose it, so two scores against one truth are
    comparable when their readings are equal. It can name a class of the truth, so it is in neither summary.
    """

    public: Summary
    private: Summary | None
    reading: dict[str, str | None]


def score_files(
    predictions: Path,
    truth: Path,
    metrics: Sequence[str],
    *,
    id: str | None = None,
    target: str | None = None,
    prediction: str | None = None,
    positive: str | None = None,
    workdir: Path | None = None,
    progress: Callable[[float, str], None] = lambda fraction, message: None,
) -> Scores:
    with open_join(predictions, truth, workdir, id, target, prediction) as join:
        scorer = _Scorer(join, metrics, positive)
        progress(0.1, "reading the truth")
        scorer.read_truth()
        progress(0.4, "reading the predictions")
        scorer.read_predictions()
        progress(0.8, "scoring")
        public, private = scorer.summary(private=False), scorer.summary(private=True)
        return Scores(public, private if private["rows"] else None, scorer.reading())


class _Scorer:
    def __init__(self, join: Join, metrics: Sequence[str], positive: str | None) -> None:
        self._join, self._db, self._columns = join, join.db, join.columns
        self._metrics = list(dict.fromkeys(metrics))
        self._named_positive = positive
        self._labels = LABEL_METRICS.intersection(metrics)
        self._numbers = NUMBER_METRICS.intersection(metrics)
        self._ranking = RANKING_METRICS.intersection(metrics)
        self._log_loss = "log_loss" in metrics
        self._score_metrics = self._ranking | {"log_loss"}.intersection(metrics)
        self._macro = False  # Whether roc_auc is the mean over several classes.
        self._score_name = "predicted"  # The scores' name in SQL. A column that serves twice is read once.
        self._read: dict[str, tuple[int, ...]] = {}  # The columns that each metric reads.
        self._value_column: int
        self._label_column: int
        self._score_column: int
        self._classes: Classes
        self._class_columns: list[Class] = []
        self._predicted: dict[str, Class] = {}
        self._positive: Class | None = None

    def read_truth(self) -> None:
        """Settle all that the scores mean, including the positive class, before any prediction is read."""
        target = self._columns.target
        readers: dict[str, ColumnReader] = {"actual": Number(target)} if self._numbers else {}
        if self._labels or self._score_metrics:
            self._join.load_truth(**readers, actual_label=Label(target))
            self._classes = Classes(self._join.truth, target)
        else:
            self._join.load_truth(**readers)
        if POSITIVE_METRICS.intersection(self._metrics):
            self._positive = self._classes.positive(self._named_positive)
        if self._positive is None:
            if self._labels & BINARY_METRICS or "average_precision" in self._ranking:
                raise self._classes.no_positive()
            self._macro = "roc_auc" in self._ranking

    def read_predictions(self) -> None:
        per_class = self._choose_columns()
        readers: dict[str, ColumnReader] = {}
        if per_class:
            readers |= {"at_line": Line(), "total": per_class}
        if self._numbers:
            readers["predicted"] = Number(self._value_column)
        if self._labels:
            readers["predicted_label"] = Label(self._label_column)
        if self._score_metrics and not per_class:
            if self._numbers and self._value_column != self._score_column:
                self._score_name = "predicted_score"
            readers[self._score_name] = Number(self._score_column, self._log_loss)
            self._classes.check_spellings([])
            self._check_one_column_is_enough()
            self._check_column_is_positive()
        self._join.load_predictions(**readers)

        if self._labels:
            self._predicted = self._classes.of_predictions(self._join.predictions, self._label_column)
            self._classes.check_spellings(self._predicted)
        if self._labels & BINARY_METRICS and self._named_positive is None:
            self._classes.check_no_third_class(self._join.predictions, self._label_column, self._predicted)
        if per_class:
            self._pick_probabilities(per_class)

    def _choose_columns(self) -> Probabilities | None:
        """Choose each metric's column, and return the class columns if there are any."""
        table, columns = self._join.predictions, self._columns
        for_labels = for_scores = columns.chosen is not None
        if for_scores and self._labels and self._score_metrics:
            # One column seldom suits both kinds of metric, so --prediction applies to the kind that it suits.
            for_scores = Selector(table, columns).option_holds_scores()
            for_labels = not for_scores
        names = {i: columns.predictions.cells[i] for i in columns.others()}
        per_class, named_alike = None, {}
        if self._score_metrics and not for_scores and not (per_class := self._find_class_columns(names)):
            named_alike = self._columns_named_alike(names)
            per_class = self._find_class_columns(named_alike)
        class_columns = list(named_alike or (per_class.columns if per_class else ()))
        selector = Selector(table, columns, class_columns)
        if self._numbers:
            self._value_column = selector.values()
            self._read |= dict.fromkeys(self._numbers, (self._value_column,))
        if self._labels:
            self._label_column = selector.labels(use_option=for_labels)
            self._read |= dict.fromkeys(self._labels, (self._label_column,))
        if per_class:
            # Listing only the columns that match the truth would reveal which classes it has.
            listed = (
                class_columns if named_alike else sorted([*class_columns, *selector.further_class_columns()])
            )
            self._read |= dict.fromkeys(self._score_metrics, tuple(listed))
        elif self._score_metrics:
            self._score_column = selector.scores(use_option=for_scores)
            self._read |= dict.fromkeys(self._score_metrics, (self._score_column,))
        return per_class

    def _columns_named_alike(self, names: dict[int, str]) -> dict[int, str]:
        """Return the one set of columns, such as `prob_cat` and `prob_dog`, that has every class, or none."""
        classes = self._classes
        sets = [
            one for one in class_column_sets(names) if classes.known <= set(map(classes.of, one.values()))
        ]
        return sets[0] if len(sets) == 1 else {}

    def _find_class_columns(self, labels: dict[int, str]) -> Probabilities | None:
        """`labels` maps each column to the label that its name may stand for."""
        classes = self._classes
        found = {i: of for i, label in labels.items() if (of := classes.of(label)) in classes.known}
        if len(labels) < 2 or not found:
            return None
        classes.check_spellings(labels.values())
        self._class_columns = list(found.values())
        if len(set(self._class_columns)) < len(found):
            raise Side.PREDICTIONS.error("two of its columns name the same class")
        if lacking := classes.known - set(self._class_columns):
            # Count only the classes of public rows, because the others are secret.
            public = self._db.stream("SELECT DISTINCT actual_label FROM truth WHERE NOT private")
            count = len(lacking & {classes.of_truth[label] for (label,) in public})
            detail = f", and has none for {count} of the truth's classes" if count else ""
            raise Side.PREDICTIONS.error(f"it needs one column per class{detail}")
        return Probabilities(list(found), [i for i in labels if i not in found])

    def _pick_probabilities(self, per_class: Probabilities) -> None:
        """Read the file again, keeping each row's probability of its actual class and of the positive one."""
        place = {of: i for i, of in enumerate(self._class_columns, start=1)}
        truth = self._classes.of_truth
        self._db.run(
            """CREATE TABLE wanted AS
               SELECT actual_label, private, place, total
               FROM joined JOIN (SELECT unnest(?) AS actual_label, unnest(?) AS place) USING (actual_label)
               ORDER BY at_line""",
            [list(truth), [place[of] for of in truth.values()]],
        )
        # A positive class with no column has no rows either, so its scores do not matter.
        positive = 1 if self._positive is None else place.get(self._positive, 1)
        scores = per_class.pick(str(positive)) if self._ranking else "NULL"
        # A row may add up to a little more than 1, for rounding. That must not buy a lower loss.
        p = f"{per_class.pick('place')} / greatest(total, 1)"
        self._db.run(f"""
            CREATE TABLE picked AS
            SELECT actual_label, private, {p} AS p, {scores} AS predicted
            FROM {self._join.predictions.rows} POSITIONAL JOIN wanted""")
        if self._macro:
            self._db.run(f"""
                CREATE VIEW by_class AS
                SELECT private, place AS actual_place, unnest({per_class.each()}) AS score,
                       unnest(range(1, {len(place) + 1}))::SMALLINT AS class_place
                FROM {self._join.predictions.rows} POSITIONAL JOIN wanted""")

    def _check_one_column_is_enough(self) -> None:
        if self._positive is None:
            raise self._classes.no_positive()
        # The loss of one class against the rest is another, lower number than the loss over all classes.
        if self._log_loss and len(self._classes.known) > 2:
            raise Side.PREDICTIONS.error("with more than two classes, log_loss needs one column per class")

    def _check_column_is_positive(self) -> None:
        name = self._columns.predictions.cells[self._score_column]
        in_name = class_in_name(name)
        named = self._classes.of(in_name or name)
        # A bare number is not taken for a class, because pandas calls any unnamed column 0.
        if (in_name or isinstance(named, str)) and named in self._classes.known and named != self._positive:
            raise Side.PREDICTIONS.error(
                f"its column {quoted(name)} is named after a class other than the positive one"
            )

    def reading(self) -> dict[str, str | None]:
        truth = self._columns.truth
        return {
            "id": truth.name(self._columns.truth_id),
            "target": truth.name(self._columns.target),
            "positive": None if self._positive is None else class_name(self._positive),
        }

    def summary(self, *, private: bool) -> Summary:
        (count,) = self._db.row("SELECT count(*) FROM truth WHERE private = ?", private)
        found, row_notes = self._scores(private, count) if count else ({}, [])
        scores = {name: found.get(name, "the truth has no public rows") for name in self._metrics}
        read = {column for columns in self._read.values() for column in columns}
        return {
            "format": 1,
            "rows": count,
            "target": self._columns.truth.shown(self._columns.target),
            "scores": {name: None if isinstance(s, str) else s for name, s in scores.items()},
            "undefined": {name: s for name, s in scores.items() if isinstance(s, str)},
            "columns": {name: self._column_names(name) for name in self._metrics},
            "notes": [*([] if private else row_notes), *_note_unused_weights(self._columns, read)],
        }

    def _column_names(self, metric: str) -> str:
        names = [self._columns.predictions.cells[i] for i in self._read[metric]]
        return names[0] if len(names) == 1 else first_few(names, len(names))

    def _scores(self, private: bool, count: int) -> tuple[dict[str, Score], list[str]]:
        """The scores of the public or the private rows, and the notes on those rows."""
        db, rows, score = self._db, f"joined WHERE private = {private}", self._score_name
        scores: dict[str, Score] = {}
        row_notes: list[str] = []
        if self._numbers:
            scores |= regression(db, f"SELECT actual, predicted FROM {rows}")
        if self._labels:
            matrix = ConfusionMatrix(lambda: self._confusion(rows), self._positive)
            scores |= {name: matrix.score(name) for name in self._labels}
            row_notes = _note_unknown_labels(matrix.unknown_labels())
        if self._class_columns:
            rows = f"picked WHERE private = {private}"
        if self._macro:
            each = "SELECT class_place AS place, score, class_place = actual_place AS hit FROM by_class"
            scores |= macro_roc_auc(db, f"{each} WHERE private = {private}", count)
        elif self._ranking or (self._log_loss and not self._class_columns):
            kind = "TABLE" if self._ranking else "VIEW"  # Only rows that are read again are worth storing.
            hit = self._hit()
            db.run(f"CREATE OR REPLACE {kind} scored AS SELECT {score} AS score, {hit} AS hit FROM {rows}")
            if self._ranking:
                scores |= ranking(db, "scored")
        if self._log_loss:
            given = f"p FROM {rows}" if self._class_columns else "if(hit, score, 1 - score) AS p FROM scored"
            scores |= log_loss(db, f"SELECT {given}")
        return scores, row_notes

    def _confusion(self, rows: str) -> Iterator[tuple[Class, Class, int]]:
        query = f"SELECT actual_label, predicted_label, count(*) FROM {rows} GROUP BY ALL"
        for actual, predicted, count in self._db.stream(query):
            yield self._classes.of_truth[actual], self._predicted[predicted], count

    def _hit(self) -> str:
        spellings = [label for label, of in self._classes.of_truth.items() if of == self._positive]
        self._db.run("SET VARIABLE positive = ?::VARCHAR[]", [spellings])
        return "list_contains(getvariable('positive'), actual_label)"


def _note_unused_weights(columns: Columns, read: set[int]) -> list[str]:
    """`read` holds the prediction file's columns that the metrics read."""
    files = (
        ("truth", columns.truth, columns.truth.named(columns.truth_id, columns.target)),
        ("prediction file", columns.predictions, columns.predictions.named(columns.prediction_id, *read)),
    )
    notes = (
        f"The {file}'s column {quoted(header.cells[i])} is not used: every row counts equally."
        for file, header, unused in files
        for i in unused
        if WEIGHT.fullmatch(header.name(i))
    )
    return list(dict.fromkeys(notes))


def _note_unknown_labels(count: int) -> list[str]:
    if not count:
        return []
    labels = "1 predicted label is" if count == 1 else f"{count:,} predicted labels are"
    return [
        f"{labels} not in the truth of the scored rows. A label is compared whole, and these count as wrong."
    ]
