"""The routes that list, show and replay dead letters."""

from dataclasses import replace
from datetime import UTC, datetime, timedelta
from typing import Annotated, Any

from fastapi import APIRouter, Query

from ackline.admin import dead_letters
from ackline.admin.dead_letters import DeadLetter, Selection
from ackline_core.record import Record

from ..backend import BackendDep
from ..schemas import DeadLetterPage, DeadLetterQuery

router = APIRouter()

_EPOCH = datetime(1970, 1, 1, tzinfo=UTC)
_MICROSECOND = timedelta(microseconds=1)


@router.get("/dead-letters")
def list_dead_letters(backend: BackendDep, query: Annotated[DeadLetterQuery, Query()]) -> DeadLetterPage:
    """List dead letters, newest first, without their tracebacks."""

    selection = Selection(type=query.type, code=query.code, cause=query.cause)

    def find(limit: int = 2**62, **times: Any) -> list[DeadLetter]:
        return dead_letters.find(backend.db, replace(selection, **times), limit=limit)

    before = None if query.after is None else _EPOCH + int(query.after) * _MICROSECOND
    letters, after = find(query.limit + 1, before=before), None
    if len(letters) > query.limit:
        # The cursor is a timestamp, so letters that share the page's oldest timestamp must all be on it.
        oldest = letters[query.limit - 1].created_at
        letters, after = find(since=oldest, before=before), str((oldest - _EPOCH) // _MICROSECOND)
    causes = dead_letters.by_code(dead_letters.causes(backend.db, selection))
    return DeadLetterPage(causes=causes, dead_letters=letters, next=after)


@router.get("/dead-letters/{id:text}")
def get_dead_letter(backend: BackendDep, id: str) -> DeadLetter:
    """Get one dead letter, with its traceback. A dead letter has the same id as its job."""
    return dead_letters.get(backend.db, id)


@router.post("/dead-letters/{id:text}/replay", status_code=202)
def replay_dead_letter(backend: BackendDep, id: str) -> Record:
    """Run the job again under the same id, and delete its dead letter."""
    dead_letters.replay_one(backend.db, id)
    return backend.jobs.get(id)
