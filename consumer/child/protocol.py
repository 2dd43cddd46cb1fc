"""What a worker and its child say to each other, as JSON lines on a socket."""

from pathlib import Path
from typing import Literal

from pydantic import BaseModel

from ackline_core.events import Outcome
from ackline_core.messages import JobMessage

# S3 may be to blame for a failure: a request to it failed, or a transfer broke in the middle.
S3Trouble = Literal["request", "transfer"]


class RunRequest(BaseModel):
    job: JobMessage
    execution: str
    inputs_file: Path | None = None  # It has a line of JSON for each job that this one waited for.
    setup_only: bool = False  # Run the job type's setup, and not yet the job.


class RunResult(BaseModel):
    """The child's answer to a request. Its first, which has `types` and no outcome, says that it is ready."""

    outcome: Outcome | None = None
    s3_trouble: S3Trouble | None = None
    retry_in_s: float | None = None  # The job raised `Retry`.
    reusable: bool = True
    leftover_threads: int = 0
    resident_mib: float = 0  # Pages that it shares with the fork server count only in part.
    types: dict[str, str] | None = None  # This has each job type's declaration, by name.
