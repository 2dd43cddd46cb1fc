"""Computes the metrics: those of labels from the confusion matrix, and those of numbers inside DuckDB.

Each function for numbers takes a query or a table of its rows.
"""

import math
import sys
from collections import Counter
from collections.abc import Callable, Iterable
from decimal import Decimal

from .classes import Class, loose_form
from .database import Database

Score = float | str  # A score is a value, or the reason why it is undefined.
_ONE_CLASS = "the truth has only one class"
Confusion = Callable[[], Iterable[tuple[Class, Class, int]]]  # actual, predicted, rows

IN_MEMORY_ROWS = 6_000_000  # NumPy needs 9 bytes a row, which DuckDB's limit does not cover.
_BATCH_ROWS = 2**18


class ConfusionMatrix:
    def __init__(self, confusion: Confusion, positive: Class | None) -> None:
        self._confusion, self._positive = confusion, positive
        self._actual: Counter[Class] = Counter()
        self._predicted: Counter[Class] = Counter()
        self._right: Counter[Class] = Counter()
        for actual, predicted, rows in confusion():
            self._actual[actual] += rows
            self._predicted[predicted] += rows
            if actual == predicted:
                self._right[actual] += rows
        self._rows = self._actual.total()
        self._classes = self._actual.keys() | self._predicted.keys()

    def unknown_labels(self) -> int:
        """How many of the predicted classes are the actual class of none of these rows."""
        return len(self._predicted.keys() - self._actual.keys())

    def score(self, metric: str) -> Score:
        match metric.split("_"):
            case ["accuracy"] | [_, "micro"]:
                return self._right.total() / self._rows
            case ["balanced", "accuracy"]:
                return self._mean("recall", dict.fromkeys(self._actual, 1))
            case ["mcc"]:
                return self._mcc()
            case ["quadratic", "kappa"]:
                return self._kappa()
            case [ratio, "macro"]:
                return self._mean(ratio, dict.fromkeys(self._classes, 1))
            case [ratio, "weighted"]:
                return self._mean(ratio, self._actual)
        assert self._positive is not None
        value = self._ratio(metric, self._positive)
        if value is not None:
            return value
        return "no row is predicted positive" if metric == "precision" else "no row is positive"

    def _ratio(self, name: str, of: Class) -> float | None:
        predicted, actual = self._predicted[of], self._actual[of]
        whole = {"precision": predicted, "recall": actual, "f1": (predicted + actual) / 2}[name]
        return self._right[of] / whole if whole else None

    def _mean(self, name: str, weights: dict[Class, int]) -> float:
        total = math.fsum((self._ratio(name, of) or 0) * weight for of, weight in weights.items())
        return total / sum(weights.values())

    def _mcc(self) -> Score:
        if len(self._actual) == 1:
            return _ONE_CLASS

        def covariance(a: Counter[Class], b: Counter[Class], agreeing: int) -> int:
            return agreeing * self._rows - sum(a[of] * b[of] for of in a)

        actual, predicted = self._actual, self._predicted
        spread = covariance(actual, actual, self._rows) * covariance(predicted, predicted, self._rows)
        return covariance(actual, predicted, self._right.total()) / math.sqrt(spread) if spread else 0.0

    def _kappa(self) -> Score:
        if len(self._classes) == 1:
            return "both files hold one and the same class"
        if len(self._classes) == 2:
            order = list(self._classes)  # With two classes, the order does not change the result.
        elif all(isinstance(loose_form(of), Decimal) for of in self._classes):
            order = sorted(self._classes, key=loose_form)
        else:
            return "text labels have no order; number the classes"
        rank = {of: i for i, of in enumerate(order)}

        def moment(counts: Counter[Class], power: int) -> int:
            return int(sum(rows * rank[of] ** power for of, rows in counts.items()))

        observed = sum(rows * (rank[a] - rank[p]) ** 2 for a, p, rows in self._confusion())
        squares = moment(self._actual, 2) + moment(self._predicted, 2)
        by_chance = self._rows * squares - 2 * moment(self._actual, 1) * moment(self._predicted, 1)
        return 1 - self._rows * observed / by_chance


def regression(db: Database, rows: str) -> dict[str, Score]:
    """`rows` has `actual` and `predicted`. Values are centred first, to keep precision."""
    count, mean_a, mean_p, flat_a, flat_p = db.row(f"""
        SELECT count(*), favg(actual), favg(predicted),
               min(actual) = max(actual), min(predicted) = max(predicted)
        FROM ({rows})""")
    absolute, squared, aa, pp, ap = db.row(
        f"""SELECT fsum(abs(miss)), fsum(miss * miss), fsum(a * a), fsum(p * p), fsum(a * p)
            FROM (SELECT actual - predicted AS miss, actual - ? AS a, predicted - ? AS p FROM ({rows}))""",
        mean_a,
        mean_p,
    )

    def over(part: float, whole: float) -> float:
        return part / whole if 0 < whole < math.inf else math.nan

    scores: dict[str, Score] = {
        "mae": absolute / count,
        "rmse": math.sqrt(squared / count),
        "r2": 1 - over(squared, aa),
        "pearson": min(max(over(ap, math.sqrt(aa) * math.sqrt(pp)), -1.0), 1.0),
    }
    if flat_p:
        scores["pearson"] = "the predictions do not vary"
    if flat_a:
        scores["pearson"] = scores["r2"] = "the truth does not vary"
    extreme = "the numbers are too large or too small to compute with"
    return {name: s if isinstance(s, str) or math.isfinite(s) else extreme for name, s in scores.items()}


def ranking(db: Database, table: str) -> dict[str, Score]:
    """`table` has `score` and `hit`. The curves have one point at the end of each run of tied scores."""
    # Windows with no ORDER BY of their own stream over the sorted rows, in constant memory.
    hits, count, area, precisions = db.row(f"""
        WITH ranked AS ({_by_falling_score(db, table)}),
        running AS (
            SELECT count(*) FILTER (hit) OVER (ROWS UNBOUNDED PRECEDING) AS hits,
                   row_number() OVER () AS seen, score IS DISTINCT FROM lead(score) OVER () AS ends_tie
            FROM ranked),
        steps AS (
            SELECT hits, seen, hits - lag(hits, 1, 0) OVER () AS new_hits,
                   seen - lag(seen, 1, 0) OVER () AS new
            FROM running WHERE ends_tie)
        SELECT max(hits), max(seen), fsum((new - new_hits) * (hits - new_hits / 2)),
               fsum(new_hits * hits / seen)
        FROM steps""")
    return {
        "roc_auc": area / (hits * (count - hits)) if 0 < hits < count else _ONE_CLASS,
        "average_precision": precisions / hits if hits else _ONE_CLASS,
    }


def macro_roc_auc(db: Database, rows: str, count: int) -> dict[str, Score]:
    """The mean area of each class against the rest, over the classes that have a row.

    `rows` has `place`, `score` and `hit`, with `count` rows for each class. One sort ranks all classes,
    and each area follows from the ranks of the class's hits, as in the Mann-Whitney test.
    """
    db.run(f"CREATE OR REPLACE TABLE ranked AS FROM ({rows}) ORDER BY place, score")
    (area,) = db.row(f"""
        WITH running AS (
            SELECT place, count(*) FILTER (hit) OVER (ROWS UNBOUNDED PRECEDING) AS hits,
                   row_number() OVER () AS seen, score IS DISTINCT FROM lead(score) OVER () AS ends_tie
            FROM ranked),
        steps AS (
            SELECT place, (seen - 1) % {count} + 1 AS last_rank, hits - lag(hits, 1, 0) OVER () AS new_hits,
                   seen - lag(seen, 1, 0) OVER () AS new
            FROM running WHERE ends_tie OR seen % {count} = 0),
        classes AS (
            SELECT sum(new_hits) AS hits, fsum(new_hits * (last_rank - (new - 1) / 2)) AS ranks
            FROM steps GROUP BY place)
        SELECT favg((ranks - hits * (hits + 1) / 2) / (hits * ({count} - hits)))
        FROM classes WHERE hits > 0 AND hits < {count}""")
    return {"roc_auc": _ONE_CLASS if area is None else area}


def log_loss(db: Database, rows: str) -> dict[str, Score]:
    """`rows` has `p`, the probability given to the actual class. It is clipped as scikit-learn clips it."""
    edge = sys.float_info.epsilon
    (loss,) = db.row(f"SELECT favg(-ln(least(greatest(p, ?), ?))) FROM ({rows})", edge, 1 - edge)
    return {"log_loss": loss}


def _by_falling_score(db: Database, table: str) -> str:
    """Return SQL for a table's `score` and `hit`, highest score first. Tied rows come in any order.

    Rows that fit in memory are sorted in NumPy, because that is several times faster than DuckDB.
    """
    (count,) = db.row(f"SELECT count(*) FROM {table}")
    if count > IN_MEMORY_ROWS:
        return f"SELECT score, hit FROM {table} ORDER BY score DESC, hit"

    import numpy as np

    # Sorting values is much faster than sorting rows, so hits fill the front and misses fill the back.
    negated, front, back = np.empty(count), 0, count
    for start in range(0, count, _BATCH_ROWS):
        batch = f"rowid BETWEEN {start} AND {start + _BATCH_ROWS - 1}"
        values, hit = db.run(f"SELECT -score, hit FROM {table} WHERE {batch}").fetchnumpy().values()
        hits, misses = np.compress(hit, values), np.compress(~hit, values)
        negated[front : front + len(hits)], negated[back - len(misses) : back] = hits, misses
        front, back = front + len(hits), back - len(misses)
    hits, misses = negated[:front], negated[front:]
    hits.sort()
    misses.sort()
    # A hit's place is the number of hits and misses before it.
    is_hit = np.zeros(count, bool)
    for start in range(0, front, _BATCH_ROWS):
        some = hits[start : start + _BATCH_ROWS]
        is_hit[start + np.arange(len(some)) + misses.searchsorted(some)] = True
    negated.sort()
    db.register("sorted", {"negated": negated, "hit": is_hit})
    return "SELECT -negated AS score, hit FROM sorted"
