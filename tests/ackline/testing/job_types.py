"""The job types that run both under a real worker and in a FakePublisher."""

import asyncio
import logging
import shutil
from datetime import date
from decimal import Decimal
from pathlib import Path
from uuid import UUID

from pydantic import BaseModel, field_validator

from ackline import Rejected, Retry, job_type


class Order(BaseModel):
    id: UUID
    due: date
    price: Decimal

    @field_validator("price")
    @classmethod
    def _is_positive(cls, price):
        if price <= 0:
            raise ValueError("it must be above 0")
        return price


@job_type("both.bill", memory_mib=256, setup=lambda: Decimal("1.2"))
async def bill(job, params: Order):
    await asyncio.sleep(0)
    return {"id": params.id.int, "weekday": params.due.isoweekday(), "gross": params.price * job.resource}


@job_type("both.shout", memory_mib=256)
def shout(job):
    text = job.download(job.params["key"], max_bytes=100).read_text()
    (job.workdir / "loud.txt").write_text(text.upper())
    job.save(job.workdir / "loud.txt")
    return {"words": len(text.split())}


@job_type("both.confide", memory_mib=256)
def confide(job):
    """Save what the input file holds now, in public and in private, and then remove the file."""
    if not (source := Path(job.params["path"])).exists():
        raise Rejected("the file is gone")
    for name, private in [("open.txt", False), ("closed.txt", True), ("private.json", False)]:
        job.save(shutil.copy(source, job.workdir / name), private=private)
    text = source.read_text()
    source.unlink()
    return {"n": text}


@job_type("both.step", memory_mib=256, retry_delays=[0, 0.01])
def step(job):
    if "say" in job.params:
        print(job.params["say"], flush=True)
        logging.getLogger("step").info("attempt %s", job.attempt)
    if job.attempt <= job.params.get("fail", 0):
        raise OSError("not yet")
    if job.attempt <= job.params.get("ask_again", 0):
        raise Retry(delay=0.01)
    if "reject" in job.params:
        raise Rejected("no")
    inputs = [record.summary["n"] if record.summary else record.status for record in job.inputs]
    return {"n": job.params.get("n"), "inputs": inputs, "owner": job.owner, "metadata": job.metadata}


@job_type("both.fan_out", memory_mib=256, retry_delays=[])
def fan_out(job):
    parts = [job.submit(step, {"n": n}) for n in range(2)]
    last = job.submit(step, depends_on=parts)
    if "then" in job.params:
        job.submit(job.params["then"], depends_on=job.params.get("after"), **job.params.get("options", {}))
    return {"last": last}
