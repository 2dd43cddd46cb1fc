"""The console's routes, with a module for each page. Every page works without JavaScript."""

from fastapi import APIRouter

from . import dead_letters, group, job, jobs, new_job, overview, sign_in

router = APIRouter()
for _page in (sign_in, overview, jobs, job, group, dead_letters, new_job):
    router.include_router(_page.router)
