"""A user's job type, written against the docs of release 0.1."""

import os
import sys
import time
from pathlib import Path

from ackline import Job, Rejected, job_type


@job_type("act", memory_mib=256, timeout_s=600)
def act(job: Job) -> dict:
    """Do what the parameters say, in this order."""
    params, folder = job.params, Path(os.environ["TEST_FOLDER"])
    with (folder / f"{job.id}.starts").open("a") as starts:
        print(sys.prefix, file=starts)
    if "gate" in params:
        job.progress(0.5, "at the gate")
        while not (folder / params["gate"]).exists():
            time.sleep(0.02)
    if "copy" in params:
        with job.stage("copying"):
            job.save(job.download(params["copy"]).rename(job.workdir / "copy.csv"))
    if "reject" in params:
        raise Rejected(params["reject"])
    if job.attempt <= params.get("fail_attempts", 0):
        raise RuntimeError(f"attempt {job.attempt} failed")
    if "fail_until" in params and not (folder / params["fail_until"]).exists():
        raise RuntimeError("not yet")
    if "inspect" in params:
        return {"attributes": [name for name in dir(job) if not name.startswith("_")]}
    return {"echo": params.get("echo")}
