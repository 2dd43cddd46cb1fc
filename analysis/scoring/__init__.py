"""Scores a file of predictions against a file of truth, in bounded memory. Start at score.py.

The metrics' names are here, grouped by what they read from a prediction, so that a command can list them
without loading the rest.
"""

from typing import Literal, get_args

LabelMetric = Literal[
    "accuracy", "balanced_accuracy", "mcc", "quadratic_kappa",
    "precision", "precision_macro", "precision_micro", "precision_weighted",
    "recall", "recall_macro", "recall_micro", "recall_weighted",
    "f1", "f1_macro", "f1_micro", "f1_weighted",
]  # fmt: skip
RankingMetric = Literal["roc_auc", "average_precision"]
NumberMetric = Literal["rmse", "mae", "r2", "pearson"]
Metric = Literal[LabelMetric, RankingMetric, "log_loss", NumberMetric]

METRICS: tuple[str, ...] = get_args(Metric)
LABEL_METRICS = frozenset(get_args(LabelMetric))
RANKING_METRICS = frozenset(get_args(RankingMetric))
NUMBER_METRICS = frozenset(get_args(NumberMetric))
BINARY_METRICS = frozenset({"precision", "recall", "f1"})
POSITIVE_METRICS = BINARY_METRICS | RANKING_METRICS | {"log_loss"}  # A positive class bears on these alone.
