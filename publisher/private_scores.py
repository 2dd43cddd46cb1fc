"""A job's private scores, as the command line and the web server show them."""

from typing import Any

from pydantic import TypeAdapter, ValidationError

from ackline_core.errors import Conflict, NotFound
from ackline_core.outputs import PRIVATE_SCORES

from .client import Publisher

_SCORES = TypeAdapter(dict[str, Any])


def read_private_scores(jobs: Publisher, id: str, run: int | None) -> dict[str, Any]:
    if PRIVATE_SCORES not in jobs.outputs(id, run=run, private=True):
        raise NotFound(
            f"job {id} has no private scores: it saved no {PRIVATE_SCORES}. "
            "A score job has them if its truth has rows of the Usage Private."
        )
    try:
        return _SCORES.validate_json(jobs.result(id, PRIVATE_SCORES, run=run))
    except ValidationError:
        raise Conflict(f"{PRIVATE_SCORES} of job {id} is no JSON object. Download it as an output.") from None
