"""The route that ranks a contest."""

from typing import Annotated

from fastapi import APIRouter, Query

from ackline.admin.contests import Leaderboard, read_leaderboard
from ackline_core.directions import HIGHER_IS_BETTER

from ..backend import BackendDep

router = APIRouter()


@router.get("/groups/{group:text}/leaderboard")
def get_leaderboard(
    backend: BackendDep,
    group: str,
    metric: Annotated[str, Query(json_schema_extra={"enum": list(HIGHER_IS_BETTER)})],
    private: Annotated[
        bool, Query(description="Rank each owner's best public submission by its private score.")
    ] = False,
    truth: Annotated[
        list[str] | None,
        Query(description="Only jobs scored against this truth. Give its key, or the id of such a job."),
    ] = None,
) -> Leaderboard:
    """Rank the owners of a group's score jobs, each by their best score. A tie goes to the earlier submission."""
    return read_leaderboard(backend.db, backend.storage, group, metric, private=private, truths=truth or ())
