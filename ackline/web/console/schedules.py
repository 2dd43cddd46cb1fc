"""The schedules, each with its last and next run."""

from fastapi import APIRouter, Request, Response

from ackline.admin import records

from ..backend import BackendDep
from ..pages import render

router = APIRouter()


@router.get("/schedules")
def schedules(backend: BackendDep, request: Request) -> Response:
    found = backend.jobs.schedules()
    last_jobs = records.find(backend.db, [one.last_job_id for one in found if one.last_job_id])
    return render(
        request, "schedules.html", schedules=found, last_jobs=last_jobs, abandoned=backend.abandoned()
    )
