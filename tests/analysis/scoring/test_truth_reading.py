"""How a truth is read depends on the truth and the host's parameters, and never on the entry."""

import pytest

from ackline.analysis.scoring.score import score_files
from tests.analysis.scoring.tables import table


@pytest.mark.parametrize(
    ("actual", "named", "positive"),
    [
        ("1 0", "TRUE", "1"),
        ("1.0 0.0", "1", "1"),
        ("0 0", "1.00", "1"),
        ("Yes No", "yes", "Yes"),
    ],
)
def test_defaults_and_the_parameters_that_mean_the_same_give_one_reading(files, actual, named, positive):
    paths = files(table("0.9 0.2"), table(actual, "Id,Is  Sick"))
    by_default = score_files(*paths, ["roc_auc"])
    by_name = score_files(*paths, ["roc_auc"], id="ID", target="is sick", positive=named)
    assert by_default.reading == by_name.reading == {"id": "id", "target": "is sick", "positive": positive}
    assert not {"reading", "positive"} & set(by_name.public)


@pytest.mark.parametrize(
    ("metric", "named", "positive"),
    [("f1", "-0.0", "0"), ("f1", "1e1", "10"), ("accuracy", "10", None), ("mae", "10", None)],
)
def test_the_reading_has_a_positive_class_only_where_a_metric_uses_one(files, metric, named, positive):
    scores = score_files(*files(table("0 10"), table("0 10")), [metric], positive=named)
    assert scores.reading["positive"] == positive
