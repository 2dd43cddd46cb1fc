"""`ackline submit`: upload files, submit a job for each, and wait for them if asked to."""

from dataclasses import replace
from typing import TYPE_CHECKING, Annotated, Any

import typer

from ackline.cli import job_options as flag
from ackline.cli.common import EnvFile, Json, connect, print_json
from ackline.cli.eeg import parse_channels
from ackline.cli.following import wait_for
from ackline.cli.inputs import check_before_uploading, check_file, input_params
from ackline.cli.score import IdColumn, Positive, PredictionColumn, TargetColumn, metric_names
from ackline.cli.times import Timeout
from ackline_core.options import SubmitOptions, spelled_out

if TYPE_CHECKING:
    from ackline_core.record import Record


@spelled_out(SubmitOptions, flag.flag_for)
def submit(
    type: Annotated[str, typer.Argument(help="eeg, score, or a job type of your own.")],
    files: Annotated[
        list[str] | None, typer.Argument(help="Each gets a job. Give a path to upload, or s3://bucket/key.")
    ] = None,
    params: flag.Params = "{}",
    depends_on_group: flag.DependsOnGroup = None,
    group_size: flag.GroupSize = None,
    group_timeout: flag.GroupTimeout = None,
    wait: Annotated[bool, typer.Option("--wait", help="Show progress, then how each job ended.")] = False,
    timeout: Timeout = None,
    channels: Annotated[str | None, typer.Option(metavar="A,B", help="eeg: only these channels.")] = None,
    no_rejection: Annotated[bool, typer.Option("--no-rejection", help="eeg: keep artifact windows.")] = False,
    room: Annotated[
        bool, typer.Option("--room", help="eeg: add an eeg_room job after them, which alone gets --webhook.")
    ] = False,
    truth: Annotated[str | None, typer.Option(metavar="FILE", help="score: the right answers.")] = None,
    metric: Annotated[
        list[str] | None, typer.Option("--metric", "-m", help="score: repeat for more.")
    ] = None,
    id: IdColumn = None,
    target: TargetColumn = None,
    prediction: PredictionColumn = None,
    positive: Positive = None,
    json: Json = False,
    env_file: EnvFile = None,
    **options: Any,
) -> None:
    """Submit jobs, and print their ids at once."""
    from ackline_core.job_spec import MAX_DEPENDENCIES, JobSpec

    needed = flag.parse_dependencies(options.pop("depends_on"), depends_on_group, group_size, group_timeout)
    spec = JobSpec(depends_on=needed, **options)
    given = flag.parse_object(params, "--params")
    flags = {
        "channels": None if channels is None else parse_channels(channels),
        "rejection": False if no_rejection else None,
        "metrics": metric_names(metric) if metric else None,
        **{"id": id, "target": target, "prediction": prediction, "positive": positive},
    }
    given |= {name: value for name, value in flags.items() if value is not None}
    files = files or []
    if type in ("eeg", "score") and not files and "key" not in given:
        raise typer.BadParameter(f"name a file: ackline submit {type} FILE")
    if type == "score" and files and not ((truth or "truth" in given) and "metrics" in given):
        raise typer.BadParameter("a score job needs --truth and --metric")
    if spec.idempotency_key is not None and len(files) > 1:
        raise typer.BadParameter("--idempotency-key names one job, so give one file")
    if room and (type != "eeg" or len(files) > MAX_DEPENDENCIES):
        raise typer.BadParameter(f"it takes up to {MAX_DEPENDENCIES:,} eeg jobs", param_hint="--room")
    for name in (*files, *filter(None, [truth])):
        check_file(name)
    if files or truth:
        placeholders = {param: "file" for param, named in (("key", files), ("truth", truth)) if named}
        check_before_uploading(type, replace(spec, params=given | placeholders))
    wait = wait or timeout is not None

    with connect() as publisher:
        if truth:
            given |= input_params(publisher, truth, "truth", "truth_bucket")
        all_params = [given | input_params(publisher, name, "key", "bucket") for name in files] or [given]
        specs = [replace(spec, params=one, webhook=None if room else spec.webhook) for one in all_params]
        records = publisher.submit_many(type, specs)
        _print_accepted(records, json, wait)
        if room:
            # It waits for these jobs by id, because the group may hold others from an earlier command.
            after = replace(spec, depends_on=[record.id for record in records], even_if_failed=True)
            records += publisher.submit_many("eeg_room", [after])
            _print_accepted(records[-1:], json, wait)
        if wait:
            wait_for(publisher, records, timeout, json)


def _print_accepted(records: "list[Record]", json: bool, wait: bool) -> None:
    for record in records:
        if not json:
            print(record.id, flush=True)
        elif not wait:
            print_json(record)
