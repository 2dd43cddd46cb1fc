"""A user's job types with limits, retries and follow-ups, written against the docs of release 0.2."""

from datetime import date
from decimal import Decimal

from pydantic import BaseModel
from user_jobs import act

from ackline import Job, Retry, job_type

PATIENT_S = 15


def acting(name, **options):
    job_type(name, memory_mib=256, **options)(lambda job: act(job))


acting("bulk")
acting("paused")
acting("limited", max_running=1)
acting("patient", retry_delays=[PATIENT_S])


@job_type("poll", memory_mib=256)
def poll(job: Job) -> dict:
    summary = act(job)
    if job.attempt == 1:
        raise Retry(delay=job.params["delay"])
    return summary


@job_type("split", memory_mib=256)
def split(job: Job) -> dict:
    act(job)
    print("splitting 脑电")
    parts = [job.submit("act", {"echo": n}, owner="part", metadata={"n": n}) for n in (1, 2)]
    return {"total": job.submit("gather", depends_on=parts)}


@job_type("gather", memory_mib=256)
def gather(job: Job) -> dict:
    return {"echoes": [part.summary and part.summary["echo"] for part in job.inputs]}


@job_type("secret", memory_mib=256)
def secret(job: Job) -> dict:
    print("keeping a secret")
    (job.workdir / "private.json").write_text('{"answer": 42}')
    job.save(job.workdir / "private.json")
    return {}


class Invoice(BaseModel):
    due: date
    amount: Decimal


@job_type("invoice", memory_mib=256, setup=lambda: "€")
async def invoice(job: Job, params: Invoice) -> dict:
    return {"text": f"{params.amount * 2} {job.resource} by {params.due:%d.%m.}"}
