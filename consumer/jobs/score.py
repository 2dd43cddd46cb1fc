"""The `score` job type: a file of predictions in, its scores out."""

import hashlib
import json
from pathlib import Path
from typing import Annotated, Any

from pydantic import BaseModel, ConfigDict, Field
from pydantic.json_schema import SkipJsonSchema

from ackline.analysis import BadInput
from ackline.analysis.scoring import METRIC_PATTERN, METRICS, limits
from ackline.analysis.scoring.errors import Side
from ackline.analysis.scoring.score import check_truth, score_files
from ackline_core.errors import Rejected
from ackline_core.outputs import PRIVATE_SCORES

from ..job import Job
from ..registry import job_type

Key = Annotated[str, Field(min_length=1, max_length=1024)]
Bucket = Annotated[str, Field(min_length=1, max_length=255)]
Name = Annotated[str, Field(min_length=1, max_length=limits.LABEL_BYTES)]
Ids = Annotated[list[Name], Field(min_length=1, max_length=20)]
Targets = Annotated[list[Name], Field(min_length=1, max_length=limits.COLUMNS)]
Metric = Annotated[str, Field(pattern=METRIC_PATTERN, examples=list(METRICS))]


class ScoreParams(BaseModel):
    model_config = ConfigDict(extra="forbid")

    key: Key = Field(description="The object that holds the predictions.")
    truth: Key = Field(description="The object that holds the truth.")
    metrics: list[Metric] = Field(
        min_length=1, max_length=len(METRICS) + 10, description="Also map@K, such as map@5."
    )
    bucket: Bucket | None = None
    truth_bucket: Bucket | None = None
    id: Name | Ids | None = Field(None, description="The id's columns; else the truth's id, or its first.")
    target: Name | Targets | None = Field(
        None,
        description="The target column; needed if the truth has several. A list gives the mean over them.",
    )
    weight: Name | None = Field(
        None, description="The truth's column of row weights; else rows count equally."
    )
    prediction: Name | None = Field(None, description="The column of predictions, if several could be meant.")
    positive: Name | None = Field(None, description="The positive class; else 1.")
    # A contest sets this. No submit can, as the schema lacks it.
    only_check_truth: SkipJsonSchema[bool] = False


@job_type("score", params=ScoreParams, memory_mib=(128, 480), timeout_s=6 * 3600)
def score(job: Job) -> dict[str, Any]:
    params = ScoreParams.model_validate(job.params)
    job.progress(0.0, "downloading")
    reading = params.model_dump(include={"metrics", "id", "target", "weight", "prediction", "positive"})
    if params.only_check_truth:
        check_truth(_truth(job, params), **reading, workdir=job.workdir)
        return {"checked": params.truth}
    predictions = job.download(params.key, params.bucket, max_bytes=limits.FILE_BYTES)
    truth = _truth(job, params)
    try:
        scores = score_files(predictions, truth, **reading, workdir=job.workdir, progress=job.progress)
    except BadInput as error:
        raise Rejected(str(error)) from None
    with truth.open("rb") as file:
        job._basis = {"truth": hashlib.file_digest(file, "sha256").hexdigest(), **scores.reading}
    if scores.private:
        path = job.workdir / PRIVATE_SCORES
        path.write_text(json.dumps(scores.private))
        job.save(path, private=True)
    return scores.public


def _truth(job: Job, params: ScoreParams) -> Path:
    try:
        return job.download(params.truth, params.truth_bucket, max_bytes=limits.FILE_BYTES)
    except Rejected as error:
        raise Rejected(str(Side.TRUTH.error(str(error).rstrip(".")))) from None
