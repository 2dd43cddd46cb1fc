"""`ackline score`, and the options that `ackline submit score` and `ackline contest` share with it."""

from collections.abc import Iterable
from pathlib import Path
from typing import Annotated, Any

import typer

from ackline.analysis.scoring import METRIC_CHOICES, is_metric
from ackline.cli.common import Json, out, print_json, printable, require_extra
from ackline_core.errors import AcklineError

Metrics = Annotated[
    list[str],
    typer.Option("--metric", "-m", help=f"Repeat it, or separate with commas: {METRIC_CHOICES}."),
]
IdColumns = Annotated[
    list[str] | None,
    typer.Option(
        "--id", help="The id column. Repeat it if the id has several. [default: the truth's id, or its first]"
    ),
]
TargetColumns = Annotated[
    list[str] | None,
    typer.Option(
        "--target", help="The target column. Needed if the truth has several; repeat it for their mean."
    ),
]
WeightColumn = Annotated[str | None, typer.Option("--weight", help="The truth's column of row weights.")]
PredictionColumn = Annotated[
    str | None, typer.Option("--prediction", help="The column of predictions, if several could be meant.")
]
Positive = Annotated[
    str | None, typer.Option("--positive", help="The positive class, if the labels are not 0 and 1.")
]


def metric_names(values: Iterable[str]) -> list[str]:
    """Return the metrics that `--metric` names, each once, in the order given."""
    names = [name for value in values for name in value.lower().replace("-", "_").replace(",", " ").split()]
    unknown = [name for name in names if not is_metric(name)]
    if unknown or not names:
        cause = f"unknown metric {printable(unknown[0])}" if unknown else "no metric is named"
        raise typer.BadParameter(f"{cause}. Choose from {METRIC_CHOICES}.", param_hint="--metric")
    return list(dict.fromkeys(names))


def params_of(
    metrics: list[str] | None,
    id: list[str] | None,
    target: list[str] | None,
    weight: str | None,
    prediction: str | None,
    positive: str | None,
) -> dict[str, Any]:
    """The parameters of a score job that these flags give. One column is sent as its name, and several as a list."""
    given: dict[str, Any] = {"metrics": metric_names(metrics) if metrics else None}
    for param, names in (("id", id), ("target", target)):
        given[param] = names[0] if names and len(names) == 1 else names or None
    given |= {"weight": weight, "prediction": prediction, "positive": positive}
    return {name: value for name, value in given.items() if value is not None}


def show_scores(summary: dict[str, Any]) -> None:
    lines = {"rows": f"{summary['rows']:,}"}
    # Summaries that earlier versions stored may lack the target, the columns and the notes.
    lines |= {key: summary[key] for key in ("target", "weight") if key in summary}
    for name, value in summary["scores"].items():
        lines[name] = f"undefined: {summary['undefined'][name]}" if value is None else f"{value:.6g}"
    columns = summary.get("columns", {})
    if len(set(columns.values())) > 1:
        lines["columns"] = "; ".join(f"{name} from {column}" for name, column in columns.items())
    width = max(map(len, lines))
    for name, text in lines.items():
        out.print(printable(f"{name:<{width}}  {text}"))
    for note in summary.get("notes", []):
        out.print(printable(f"note: {note}"))


def score(
    file: Annotated[
        Path, typer.Argument(help="The predictions: CSV, TSV or Parquet, zipped or not.", readable=False)
    ],
    truth: Annotated[Path, typer.Option(help="The right answers, in the same form.", readable=False)],
    metric: Metrics,
    id: IdColumns = None,
    target: TargetColumns = None,
    weight: WeightColumn = None,
    prediction: PredictionColumn = None,
    positive: Positive = None,
    private: Annotated[bool, typer.Option("--private", help="Show the private scores instead.")] = False,
    json: Json = False,
) -> None:
    """Score a file of predictions here, with no servers."""
    metrics = metric_names(metric)
    require_extra("worker")
    from ackline.analysis.scoring.score import score_files

    scores = score_files(
        file, truth, metrics, id=id, target=target, weight=weight, prediction=prediction, positive=positive
    )
    summary = scores.private if private else scores.public
    if summary is None:
        raise AcklineError("there are no private scores: no row of the truth has the Usage Private.")
    (print_json if json else show_scores)(summary)
