"""The pages about the whole service: the overview, where a type can be paused, and the schedules."""

from typing import Literal

from fastapi import APIRouter, Request, Response

from ackline.admin import records, service
from ackline.admin.service import Tally

from .. import charts
from ..backend import BackendDep
from ..pages import current_page, redirect, render

router = APIRouter()

_STEP_MINUTES = {"hour": 1, "day": 24}
_STEPS = 60


@router.get("/")
def overview(backend: BackendDep, request: Request, period: Literal["hour", "day"] = "hour") -> Response:
    step_minutes = _STEP_MINUTES[period]
    history = service.history(backend.db, _STEPS, step_minutes)
    totals = {job_type: sum(steps, Tally()) for job_type, steps in history.items()}
    busiest = sorted(totals, key=lambda job_type: -totals[job_type].finished)
    return render(
        request,
        "overview.html",
        **service.overview(backend.db)._asdict(),
        silent_s=service.SILENT_S,
        abandoned=backend.abandoned(),
        jobs=backend.jobs.list(limit=8),
        period=period,
        step_minutes=step_minutes,
        totals={job_type: totals[job_type] for job_type in busiest},
        charts=charts.activity([history[job_type] for job_type in busiest], step_minutes),
    )


@router.get("/outages")
async def outages(request: Request) -> Response:
    """A page with nothing but its banner, which the pages that never change ask for again and again."""
    return render(request, "base.html")


@router.post("/types/{type:text}/pause")
def pause(backend: BackendDep, request: Request, type: str) -> Response:
    backend.jobs.pause(type)
    return redirect(
        current_page(request), f"Paused {type}. Its running jobs will finish, and no others start."
    )


@router.post("/types/{type:text}/resume")
def resume(backend: BackendDep, request: Request, type: str) -> Response:
    backend.jobs.resume(type)
    return redirect(current_page(request), f"Resumed {type}.")


@router.get("/schedules")
def schedules(backend: BackendDep, request: Request) -> Response:
    found = backend.jobs.schedules()
    last_jobs = records.find(backend.db, [one.last_job_id for one in found if one.last_job_id])
    return render(
        request, "schedules.html", schedules=found, last_jobs=last_jobs, abandoned=backend.abandoned()
    )
