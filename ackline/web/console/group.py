"""A group's page: its progress, and its room picture or its leaderboard."""

from collections import Counter
from functools import partial
from typing import Annotated, Any

from fastapi import APIRouter, Query, Request, Response

from ackline.publisher import comparable
from ackline.publisher.leaderboard import read_leaderboard
from ackline_core.errors import AcklineError, no_such_group
from ackline_core.store import submissions

from ..backend import Backend, BackendDep
from ..pages import render

router = APIRouter()

_SHOWN_JOBS = 20
_SHOWN_TRUTHS = 20


@router.get("/groups/{group:text}")
def group(
    backend: BackendDep,
    request: Request,
    group: str,
    metric: str = "",
    private: bool = False,
    truth: Annotated[list[str] | None, Query()] = None,
) -> Response:
    progress = backend.jobs.group(group)
    if not progress.total:
        raise no_such_group(group)
    rooms = backend.jobs.list(group=group, type="eeg_room", limit=1)
    return render(
        request,
        "group.html",
        group=progress,
        room_job=rooms[0] if rooms else None,
        contest=_contest(backend, group, metric, private, truth or []),
        jobs=backend.jobs.list(group=group, limit=_SHOWN_JOBS),
        abandoned=backend.abandoned(),
    )


def _contest(backend: Backend, group: str, metric: str, private: bool, truths: list[str]) -> dict[str, Any]:
    """Return the ranking and the choices beside it, or nothing if the group has no scores."""
    scored = backend.db.call(partial(submissions.scored, group=group))
    if not (metrics := Counter(name for one in scored for name in one.scores)):
        return {}
    metric = metric or metrics.most_common(1)[0][0]
    batches = comparable.batches(scored, metric, backend.storage.bucket)
    choices = {comparable.shortest_name(batch, batches): batch for batch in batches[:_SHOWN_TRUTHS]}
    entries, refusal = [], None
    try:
        entries = read_leaderboard(
            backend.db, backend.storage, group, metric, private=private, truths=truths
        ).entries
    except AcklineError as error:  # Show the rest of the page, and the choices that may mend this.
        refusal = str(error)
    return {
        "metrics": list(metrics),
        "metric": metric,
        "private": private,
        "truths": [
            (name, batch.label, len(batch.submissions), name in truths) for name, batch in choices.items()
        ],
        "entries": entries,
        "refusal": refusal,
    }
