"""The routes that keep cron schedules."""

from fastapi import APIRouter, Response

from ackline_core.errors import NotFound
from ackline_core.job_spec import JobSpec
from ackline_core.record import Schedule

from ..backend import BackendDep
from ..schemas import NewSchedule, Schedules

router = APIRouter()


@router.get("/schedules")
def list_schedules(backend: BackendDep) -> Schedules:
    """List the schedules by name."""
    return Schedules(schedules=backend.jobs.schedules())


@router.put("/schedules/{name:text}")
def put_schedule(backend: BackendDep, name: str, body: NewSchedule) -> Schedule:
    """Submit a job at each tick of a cron line. This replaces a schedule of the same name."""
    backend.check(body.type, JobSpec(body.params))
    return backend.jobs.schedule(name, **dict(body))


@router.delete("/schedules/{name:text}", status_code=204, response_class=Response)
def delete_schedule(backend: BackendDep, name: str) -> None:
    """Remove a schedule. The jobs that it has submitted stay."""
    if not backend.jobs.unschedule(name):
        raise NotFound(f"there is no schedule {name[:200]}.")
