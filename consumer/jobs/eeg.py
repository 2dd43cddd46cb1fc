"""The EEG job: download a recording, separate its waves, and store them with an overview."""

from concurrent.futures import ThreadPoolExecutor
from contextvars import copy_context
from pathlib import Path
from statistics import fmean
from typing import Annotated, Any

from pydantic import BaseModel, ConfigDict, Field

from ackline.analysis import BadInput
from ackline_core.errors import Rejected

from ..job import Job
from ..registry import job_type

MEMORY_MIB = 448
_OVERLAP_BYTES = 16 << 20
Label = Annotated[str, Field(min_length=1, max_length=64)]


class EegParams(BaseModel):
    model_config = ConfigDict(extra="forbid")

    key: str = Field(min_length=1, max_length=1024, description="The S3 key of an EDF or BDF recording.")
    bucket: str | None = Field(None, min_length=1, max_length=255, description="Ackline's own by default.")
    channels: list[Label] | None = Field(
        None, min_length=1, max_length=512, description="Labels to analyse; every EEG channel by default."
    )
    rejection: bool = Field(True, description="Leave out flat, clipped and artifact windows.")


@job_type("eeg", params=EegParams, memory_mib=MEMORY_MIB, timeout_s=3600)
def eeg(job: Job) -> dict[str, Any]:
    # Imported here because `ackline init` loads this module on machines that have no NumPy.
    from ackline.analysis.eeg.method import MAX_BYTES
    from ackline.analysis.eeg.pipeline import OUTPUTS, analyze

    params = EegParams.model_validate(job.params)
    path = job.download(params.key, params.bucket, max_bytes=MAX_BYTES)
    try:
        overview = analyze(
            path,
            job.workdir,
            channels=params.channels,
            rejection=params.rejection,
            stage=job.stage,
            progress=lambda fraction: job.progress(fraction, "separating the waves"),
        )
    except BadInput as error:
        raise Rejected(str(error)) from error
    _save(job, *(job.workdir / name for name in OUTPUTS))
    return _summary(overview)


def _save(job: Job, overview: Path, waves: Path) -> None:
    """Upload small outputs at once, since most of such an upload is spent waiting for the store's disk."""
    if waves.stat().st_size > _OVERLAP_BYTES:
        # The end of one upload would tell the worker that the job no longer waits for S3.
        job.save(overview)
        job.save(waves)
        return
    with ThreadPoolExecutor(1) as pool:
        saving = pool.submit(copy_context().run, job.save, overview)  # The context holds the job's trace.
        job.save(waves)
        saving.result()


def _summary(overview: dict[str, Any]) -> dict[str, Any]:
    """The session without its series, and a few facts about the whole recording."""
    session, channels = overview["session"], overview["channels"]
    return {
        "session": {key: value for key, value in session.items() if key != "series"},
        "duration_s": overview["duration_s"],
        "channels": len(channels),
        "skipped": len(overview["skipped"]),
        "usable": round(fmean(channel["usable"] for channel in channels), 4),
        "power_uv2": session["power_uv2"],
        "relative": session["relative"],
        "warnings": [warning["code"] for warning in overview["warnings"]],
    }
