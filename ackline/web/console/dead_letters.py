"""Dead letters by cause, and replaying or discarding the ones that a page showed."""

from dataclasses import replace
from datetime import timedelta
from typing import Annotated

from fastapi import APIRouter, Form, Query, Request, Response

from ackline.admin import dead_letters, job_types, records
from ackline.admin.dead_letters import Selection
from ackline_core.errors import Conflict
from ackline_core.plurals import counted
from ackline_core.record import Record, Time

from ..backend import Backend, BackendDep
from ..pages import link, redirect, render
from ..paths import segment
from .fields import name_fields

router = APIRouter()

Page = Annotated[int, Query(ge=1, le=10**6)]
Filed = Annotated[Time | None, Form()]

_CAUSES_PER_PAGE = 20
_LETTERS_PER_CAUSE = 5
_LETTERS_PER_PAGE = 50


@router.get("/dead-letters")
def causes(backend: BackendDep, request: Request, cause: str = "", page: Page = 1) -> Response:
    """Show a page of causes with the newest letters of each, or a page of one cause's letters."""
    found = dead_letters.causes(backend.db, Selection(cause=cause or None))
    total = sum(one.count for one in found) if cause else len(found)
    size = _LETTERS_PER_PAGE if cause else _CAUSES_PER_PAGE
    pages = max(1, -(-total // size))
    page = min(page, pages)
    start = (page - 1) * size
    limit, offset = (size, start) if cause else (_LETTERS_PER_CAUSE, 0)
    groups = [
        (one, dead_letters.find(backend.db, Selection(cause=one.cause), limit=limit, offset=offset))
        for one in (found if cause else found[start : start + size])
    ]
    return render(
        request,
        "dead_letters.html",
        groups=groups,
        one_cause=cause,
        page=page,
        pages=pages,
        rejected=[] if cause else _rejected(backend),
    )


@router.post("/dead-letters")
def remove_cause(
    backend: BackendDep,
    cause: Annotated[str, Form(min_length=1)],
    count: Annotated[int, Form()],
    newest: Annotated[Time, Form()],
    action: Annotated[dead_letters.Action, Form()] = "replay",
) -> Response:
    """Act on the `count` letters that the page showed, the last of which was filed at `newest`."""
    selection = Selection(cause=cause)
    shown = dead_letters.find(backend.db, replace(selection, before=newest + timedelta.resolution))
    if len(shown) > count:  # A recorder that was behind has filed older ones since.
        raise Conflict(
            f"this cause now has more than the {count:,} letters that were shown. Load the page again."
        )
    done = len(dead_letters.act(backend.db, action, shown))
    words = [f"{action.title()}ed {counted(done, 'dead letter')}."]
    if gone := count - done:
        words.append(f"{gone:,} had been replayed or discarded already.")
    if left := sum(one.count for one in dead_letters.causes(backend.db, selection)):
        words.append(f"Left {counted(left, 'newer one')} that the page had not shown.")
    return redirect("/dead-letters", " ".join(words))


@router.get("/dead-letters/{id:text}")
def letter(backend: BackendDep, request: Request, id: str) -> Response:
    return render(request, "dead_letter.html", letter=dead_letters.get(backend.db, id))


@router.post("/dead-letters/{id:text}/replay")
def replay(backend: BackendDep, id: str, filed: Filed = None) -> Response:
    """`filed` names the letter that the page showed, so a second click never replays a later failure."""
    page = f"/jobs/{segment(backend.jobs.get(id).id)}"
    if _act_on_shown(backend, "replay", id, filed):
        return redirect(page, "Replayed the job.")
    return redirect(page, "This dead letter had been replayed or discarded already.")


@router.post("/dead-letters/{id:text}/discard")
def discard(
    backend: BackendDep, id: str, filed: Filed = None, cause: Annotated[str, Form()] = ""
) -> Response:
    page = link("/dead-letters", cause=cause)
    if _act_on_shown(backend, "discard", id, filed):
        return redirect(page, f"Discarded the dead letter {id}.")
    return redirect(page, "This dead letter had been replayed or discarded already.")


def _rejected(backend: Backend) -> list[tuple[Record, str]]:
    """Pair the newest rejected jobs with their messages."""
    jobs, schemas = records.lately_rejected(backend.db), job_types.schemas(backend.db)
    return [(job, name_fields(job.error.message, schemas.get(job.type, {}))) for job in jobs if job.error]


def _act_on_shown(backend: Backend, action: dead_letters.Action, id: str, filed: Filed) -> list[str]:
    shown = Selection([id], since=filed, before=filed and filed + timedelta.resolution)
    return dead_letters.act(backend.db, action, dead_letters.find(backend.db, shown))
