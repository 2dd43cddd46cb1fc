"""A job's page: why it waits, its relatives, its logs and result, and what can be done to it."""

from contextlib import suppress
from typing import Annotated, Any

from fastapi import APIRouter, Form, Query, Request, Response

from ackline.admin import dead_letters, job_types, records, service
from ackline.admin.dead_letters import Selection
from ackline_core.errors import Conflict, NotFound, Unavailable
from ackline_core.record import FINISHED, Record, WholeGroup

from ..backend import Backend, BackendDep
from ..pages import redirect, render
from ..paths import segment
from . import fields, reasons, results
from .new_job import has_form

router = APIRouter()

_SHOWN_RELATIVES = 20


@router.get("/jobs/{id:text}")
def job(
    backend: BackendDep,
    request: Request,
    id: str,
    channel: Annotated[int | None, Query(ge=0)] = None,
    private: bool = False,
) -> Response:
    record = backend.jobs.get(id)
    letters = dead_letters.find(backend.db, Selection([id]), whole=True) if record.status == "failed" else []
    schema = job_types.schemas(backend.db).get(record.type)
    context: dict[str, Any] = {}
    if record.status == "success":
        outputs = backend.jobs.outputs(id, run=record.run, private=True)
        context = {
            "outputs": outputs if private else record.outputs,
            "has_private": outputs != record.outputs,
        }
        try:
            context |= results.describe(backend, record, channel, private)
        except (Conflict, NotFound, Unavailable) as error:  # Show the rest of the page without the result.
            context |= {"unreadable": str(error)}
    abandoned = backend.abandoned()
    return render(
        request,
        "job.html",
        job=record,
        unfinished=record.status not in FINISHED,
        reasons=_reasons(backend, record),
        abandoned=abandoned,
        letter=letters[0] if letters else None,
        error=record.error and fields.name_fields(record.error.message, schema or {}),
        has_form=schema is not None and has_form(record.type),
        logs=backend.jobs.logs(id),
        private=private,
        **_relatives(backend, record),
        **context,
    )


@router.get("/jobs/{id:text}/outputs/{name:text}")
def download(backend: BackendDep, id: str, name: str, private: bool = False) -> Response:
    """Sign the link at the click, so that it works however long its page has been open."""
    if not (found := backend.links(id, private, run=None).get(name)):
        raise NotFound(f"job {id} has no output {name[:200]}.")
    return redirect(found.url)


@router.post("/jobs/{id:text}/cancel")
def cancel(backend: BackendDep, id: str) -> Response:
    page, status = f"/jobs/{segment(id)}", backend.jobs.cancel(id).status
    if status != "cancelled":
        return redirect(page, "Nothing was done: the job had already ended.", bad=True)
    return redirect(page, "The job is cancelled.")


@router.post("/jobs/{id:text}/retry")
def retry(backend: BackendDep, id: str, run: Annotated[int, Form()]) -> Response:
    """`run` is the one that the page showed, so a second click starts no second run."""
    page = f"/jobs/{segment(id)}"
    if backend.jobs.get(id).run == run:
        with suppress(Conflict):
            return redirect(page, f"Started run {backend.jobs.retry(id).run}.")
    return redirect(page, f"Run {run + 1} had been started already.")


def _reasons(backend: Backend, record: Record) -> list[str]:
    if record.status not in ("queued", "retrying"):
        return []
    state = job_types.state(backend.db, record.type)
    return reasons.why_waiting(record, state, service.workers(backend.db))


def _relatives(backend: Backend, record: Record) -> dict[str, Any]:
    whole_group = record.depends_on if isinstance(record.depends_on, WholeGroup) else None
    ids = record.depends_on if isinstance(record.depends_on, list) else []
    unfinished = records.unfinished_among(backend.db, ids)
    shown = sorted(ids, key=lambda id: id not in unfinished)[:_SHOWN_RELATIVES]
    return {
        "whole_group": whole_group,
        "needs": list(records.find(backend.db, shown).values()),
        "needs_count": len(ids),
        "follow_ups": records.page(backend.db, {"parent": record.id}, _SHOWN_RELATIVES),
    }
