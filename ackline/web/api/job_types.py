"""The routes that list, pause and resume job types."""

from fastapi import APIRouter

from ackline.admin import job_types

from ..backend import BackendDep
from ..schemas import JobTypes, Pause

router = APIRouter()


@router.get("/types")
def list_types(backend: BackendDep) -> JobTypes:
    """List the job types, with their limits, their live workers and their unfinished jobs."""
    return JobTypes(types=job_types.backlogs(backend.db))


@router.post("/types/{type:text}/pause")
def pause_type(backend: BackendDep, type: str) -> Pause:
    """Start no more jobs of this type. Running jobs finish, and new ones are still accepted."""
    backend.jobs.pause(type)
    return Pause(type=type, paused=True)


@router.post("/types/{type:text}/resume")
def resume_type(backend: BackendDep, type: str) -> Pause:
    """Let jobs of this type start again."""
    backend.jobs.resume(type)
    return Pause(type=type, paused=False)
