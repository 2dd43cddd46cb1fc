"""How many threads a job's BLAS really has."""

import os
from contextlib import closing

import pytest

from tests.support.service import Service

MODULE = """
import os

from ackline import job_type

if "AT_IMPORT" in os.environ:
    os.environ["OMP_NUM_THREADS"] = os.environ["AT_IMPORT"]


@job_type("threads")
def threads(job):
    import numpy
    from threadpoolctl import threadpool_info

    return {"threads": [pool["num_threads"] for pool in threadpool_info()]}
"""


@pytest.mark.skipif(len(os.sched_getaffinity(0)) < 2, reason="BLAS starts at most one thread for each core")
@pytest.mark.parametrize(
    ("variables", "threads"),
    [
        ({}, 1),
        ({"OMP_NUM_THREADS": ""}, 1),
        ({"OMP_NUM_THREADS": "2"}, 2),
        ({"OPENBLAS_NUM_THREADS": "2"}, 2),
        ({"AT_IMPORT": "2"}, 2),
    ],
)
def test_blas_has_one_thread_unless_a_variable_asks_for_more(servers, tmp_path, variables, threads):
    (tmp_path / "counting.py").write_text(MODULE)
    with closing(Service(servers.env(), tmp_path, imports="counting")) as service:
        service.env = {name: value for name, value in service.env.items() if "_NUM_THREADS" not in name}
        service.run(**variables)
        assert service.finish(service.jobs.submit("threads")).summary == {"threads": [threads]}
