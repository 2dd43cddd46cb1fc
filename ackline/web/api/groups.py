"""The routes about a group of jobs."""

from typing import Annotated

from fastapi import APIRouter, Query, Request
from starlette.concurrency import run_in_threadpool

from ackline_core.errors import no_such_group
from ackline_core.record import Group

from ..backend import BackendDep

router = APIRouter()


@router.get("/groups/{group:text}")
async def get_group(
    backend: BackendDep,
    request: Request,
    group: str,
    wait: Annotated[
        float, Query(ge=0, le=300, description="Seconds to wait until the group has jobs and all have ended.")
    ] = 0,
) -> Group:
    """Count a group's jobs by status. If `wait` runs out, these are the counts as they stand."""
    if wait:
        found = await backend.waiting.group(group, wait, request.receive)
    else:
        found = await run_in_threadpool(backend.jobs.group, group)
    if not found.total:
        raise no_such_group(group)
    return found
