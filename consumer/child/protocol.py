"""What a worker and its child say to each other in JSON lines on a socket. They also share a board."""

from pathlib import Path
from typing import Literal

from pydantic import BaseModel

from ackline_core.checkpoints import Checkpoint
from ackline_core.events import Outcome
from ackline_core.messages import JobMessage
from ackline_core.record import Cause

# S3 may be to blame for a failure: a request to it failed, or a transfer broke in the middle.
S3Trouble = Literal["request", "transfer"]


class RunRequest(BaseModel):
    job: JobMessage
    execution: str
    inputs_file: Path | None = None  # It has a line of JSON for each job that this one waited for.
    input: str | None = None  # This is the only such line, if the job's message has brought it.
    setup_only: bool = False  # Run the job type's setup, and not yet the job.
    checkpoint: Checkpoint | None = None
    checkpoint_is_unknown: bool = False  # MySQL is away, and may hold one.


class RunResult(BaseModel):
    """The child's answer to a request. Its first, which has `types` and no outcome, says that it is ready."""

    outcome: Outcome | None = None
    s3_trouble: S3Trouble | None = None
    retry_in_s: float | None = None  # The job raised `Retry`.
    interrupted: Cause | None = None  # The job has ended early, and is to be handed back.
    reusable: bool = True
    leftover_threads: int = 0
    resident_mib: float = 0  # Pages that it shares with the fork server count only in part.
    shared_mib: float = 0  # With this much more, those pages count in full.
    peak_mib: float = 0
    cpu_s: float = 0  # This counts from the child's start.
    outgrew_mib: float | None = None  # The worker stopped the job at this size, for which it had no room.
    types: dict[str, str] | None = None  # This has each job type's declaration, by name.


def as_line(message: RunRequest | RunResult) -> bytes:
    return message.__pydantic_serializer__.to_json(message, exclude_none=True) + b"\n"
