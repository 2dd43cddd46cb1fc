"""Links of a chain, which count along and say what they were given."""

import hashlib

from ackline import job_type


def digest(record):
    return hashlib.sha256(record.model_dump_json().encode()).hexdigest()


def link(job):
    return {
        "n": 1 + sum(one.summary["n"] for one in job.inputs),
        "inputs": list(map(digest, job.inputs)),
        "padding": "é" * (job.params.get("padding", 0) // 2),
    }


job_type("link", memory_mib=256)(link)
job_type("limited_link", memory_mib=256, max_running=1)(link)
