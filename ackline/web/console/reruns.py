"""Running a job again, with higher limits or with the jobs that failed for it, and retrying the rejected ones."""

from collections.abc import Sequence
from typing import Annotated, Any

from fastapi import APIRouter, Depends, Form, Request, Response

from ackline.admin import dead_letters, failed_jobs, job_types, records, resources, runs
from ackline.admin.dead_letters import Selection
from ackline_core.errors import Conflict, InvalidJob
from ackline_core.limits import Rerun
from ackline_core.plurals import counted
from ackline_core.record import FINISHED, WEBHOOK_TYPE, Record, Time

from ..backend import Backend, BackendDep
from ..pages import redirect, render
from ..paths import segment
from .fields import name_fields
from .higher_limits import propose

router = APIRouter()

_PAGE_SIZE = 50


def _changes(
    memory_mib: Annotated[float | None, Form()] = None,
    timeout_s: Annotated[float | None, Form()] = None,
    from_start: Annotated[bool, Form()] = False,
) -> dict[str, Any]:
    changes = {"memory_mib": memory_mib, "timeout_s": timeout_s, "from_start": from_start}
    Rerun.among(changes)  # This refuses a wrong limit before anything is done.
    return changes


Changes = Annotated[dict[str, Any], Depends(_changes)]
# A form that offers to run a job's dependants too gives the time at which the last of those that it counted failed.
Dependants = Annotated[Time | None, Form()]


def count_follow_ups(backend: Backend, id: str) -> int:
    """The jobs that deliver a job's webhook are its children too, but they are no follow-ups."""
    children = records.count(backend.db, {"parent": id})
    return children and children - records.count(backend.db, {"parent": id, "type": WEBHOOK_TYPE})


def retry_dependants(backend: Backend, ids: Sequence[str], ended_by: Dependants) -> str:
    """Retry the jobs that failed for these if the form has asked for that, and say what has become of them."""
    if ended_by:
        done = failed_jobs.retry_dependants(backend.db, ids, ended_by)
        return f" Retried {counted(done, 'job')} that had failed for a dependency."
    left = len(failed_jobs.dependants(backend.db, ids))
    return f" Did not retry {counted(left, 'job')} that had failed for a dependency." * bool(left)


@router.get("/jobs/{id:text}/retry")
def confirm_retry(backend: BackendDep, request: Request, id: str) -> Response:
    details = runs.details(backend.db, id)
    if (job := details.job).status not in FINISHED:
        return redirect(f"/jobs/{segment(id)}", "This job has not ended, so it cannot run again.", bad=True)
    return render(
        request,
        "retry.html",
        **details._asdict(),
        follow_ups=count_follow_ups(backend, id),
        dependency_error=failed_jobs.dependency_error(backend.db, id),
        has_letter=bool(dead_letters.find(backend.db, Selection([id]))),
        dependants=failed_jobs.dependants(backend.db, [id]),
        limits=resources.limits_of(job, job_types.states(backend.db)[job.type].options),
        proposal=propose(backend, [job], may_cap=True),
    )


@router.post("/jobs/{id:text}/retry")
def retry(
    backend: BackendDep,
    id: str,
    run: Annotated[int, Form()],
    changes: Changes,
    dependants: Dependants = None,
    confirmed: Annotated[bool, Form()] = False,
) -> Response:
    """`run` is the one that the page showed, so a second click starts no second run."""
    page = f"/jobs/{segment(id)}"
    if backend.jobs.get(id).run == run:
        if not confirmed and count_follow_ups(backend, id):
            return redirect(f"{page}/retry")
        try:
            started = backend.jobs.retry(id, **changes).run
        except Conflict:
            if backend.jobs.get(id).run == run:
                raise
        else:
            return redirect(page, f"Started run {started}.{retry_dependants(backend, [id], dependants)}")
    return redirect(page, f"Run {run + 1} had been started already.")


@router.post("/jobs/{id:text}/dependants")
def retry_only_dependants(backend: BackendDep, id: str, dependants: Annotated[Time, Form()]) -> Response:
    return redirect(f"/jobs/{segment(id)}", retry_dependants(backend, [id], dependants).strip())


@router.get("/rejected")
def rejected(backend: BackendDep, request: Request, after: str = "", before: str = "") -> Response:
    edge = backend.jobs.get(before or after) if before or after else None
    found = records.page(backend.db, failed_jobs.REJECTED, _PAGE_SIZE + 1, edge, backwards=bool(before))
    if before and len(found) <= _PAGE_SIZE:
        return redirect("/rejected")
    jobs = found[1:] if before else found[:_PAGE_SIZE]
    return render(
        request,
        "rejected.html",
        **rejected_list(backend, jobs),
        has_newer=bool(edge),
        has_older=len(found) > _PAGE_SIZE,
    )


def rejected_list(backend: Backend, jobs: Sequence[Record]) -> dict[str, Any]:
    """The values with which a template lists these rejected jobs."""
    schemas = job_types.schemas(backend.db)
    return {
        "rejected": [
            (job, name_fields(job.error.message, schemas.get(job.type, {}))) for job in jobs if job.error
        ],
        "rejected_count": records.count(backend.db, failed_jobs.REJECTED),
        "most_counted": records.MOST_COUNTED,
    }


@router.get("/rejected/retry")
def confirm_retry_rejected(backend: BackendDep, request: Request) -> Response:
    by_type = failed_jobs.count_rejected(backend.db)
    since = min((one.created_at for one in by_type), default=None)
    dependants = failed_jobs.dependants_of_rejected(backend.db, since) if since else []
    return render(
        request, "rejected_retry.html", by_type=by_type, dependants=dependants, most=failed_jobs.MOST_AT_ONCE
    )


@router.post("/rejected/retry")
def retry_rejected(
    backend: BackendDep,
    count: Annotated[int, Form()],
    submitted_since: Annotated[Time, Form()],
    ended_by: Annotated[Time, Form()],
    types: Annotated[list[str] | None, Form()] = None,
    dependants: Dependants = None,
) -> Response:
    """Retry jobs that the confirmation counted. One that is rejected again ends later, so a second click spares it."""
    if not types:
        raise InvalidJob("choose at least one job type.", "types")
    shown = failed_jobs.rejected(backend.db, submitted_since, ended_by)
    if len(shown) > count:  # A recorder that was behind has recorded more since.
        raise Conflict(f"there are now more than the {count:,} jobs that were counted. Load the page again.")
    chosen = [job for job in shown if job.type in types]
    done = failed_jobs.retry(backend.db, chosen)
    notice = f"Retried {counted(len(done), 'rejected job')}.{retry_dependants(backend, done, dependants)}"
    if left := len(chosen) - len(done):
        notice += f" Left {left:,} that had been retried already, or whose uploads are deleted."
    return redirect("/rejected", notice)
