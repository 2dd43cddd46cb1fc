"""A contest's ranking: each owner's best score among a group's score jobs."""

import json
from collections.abc import Collection, Iterable, Sequence
from concurrent.futures import ThreadPoolExecutor
from functools import partial
from typing import NamedTuple

from pydantic import BaseModel, Field

from ackline_core.directions import HIGHER_IS_BETTER
from ackline_core.errors import InvalidJob, NotFound, no_such_group
from ackline_core.storage import Storage
from ackline_core.store import counts, submissions
from ackline_core.store.database import Database
from ackline_core.store.submissions import Submission

from . import comparable

_READERS = 8  # Private scores are in S3, and this many are read at once.


class Entry(BaseModel):
    rank: int
    owner: str | None
    score: float
    id: str = Field(description="The job that has this score.")


class Leaderboard(BaseModel):
    group: str
    metric: str
    entries: list[Entry]


class Score(NamedTuple):
    id: str
    owner: str | None
    value: float | None  # It is None where the metric is undefined, or was not asked for.


def rank(scores: Iterable[Score], higher_is_better: bool) -> list[Entry]:
    """Rank each owner's best. The scores come in the order of their submits, and a tie goes to the earlier.

    A job with no owner stands alone, since nothing says that two such jobs are one person's.
    """
    defined = [(score.value, score) for score in scores if score.value is not None]
    best: dict[tuple[str | None, str], Entry] = {}
    for value, (id, owner, _) in sorted(defined, key=lambda pair: pair[0], reverse=higher_is_better):
        if (entrant := (owner, id if owner is None else "")) not in best:
            best[entrant] = Entry(rank=len(best) + 1, owner=owner, score=value, id=id)
    return list(best.values())


def read_leaderboard(
    db: Database,
    storage: Storage,
    group: str,
    metric: str,
    *,
    private: bool = False,
    truths: Collection[str] = (),
) -> Leaderboard:
    """With `private`, each owner's best submission in public is ranked by its private score."""
    if metric not in HIGHER_IS_BETTER:
        raise InvalidJob(f"metric must be one of {', '.join(HIGHER_IS_BETTER)}.", "metric")
    found = db.call(partial(submissions.scored, group=group))
    if not found and not db.call(partial(counts.of_group, group=group)).total:
        raise no_such_group(group)
    found = _comparable(found, metric, truths, storage.bucket)
    entries = rank((Score(one.id, one.owner, one.scores[metric]) for one in found), HIGHER_IS_BETTER[metric])
    if private and entries:
        best = {entry.id for entry in entries}
        finalists = [one for one in found if one.id in best]
        entries = rank(_private_scores(storage, finalists, metric), HIGHER_IS_BETTER[metric])
    return Leaderboard(group=group, metric=metric, entries=entries)


def _comparable(
    found: Sequence[Submission], metric: str, truths: Collection[str], own_bucket: str
) -> list[Submission]:
    if not found:
        return []
    if not (batches := comparable.batches(found, metric, own_bucket)):
        known = ", ".join(sorted({name for one in found for name in one.scores}))
        raise NotFound(f"no job in this group was scored by {metric}; they have {known}.")
    chosen = comparable.choose(batches, truths, own_bucket)
    return [one for one in found if one.id in chosen]


def _private_scores(storage: Storage, finalists: Sequence[Submission], metric: str) -> list[Score]:
    if not (finalists := [one for one in finalists if one.private_key]):
        raise NotFound("this group has no private scores: they need a truth with rows of the Usage Private.")

    def read(one: Submission) -> Score:
        return Score(one.id, one.owner, json.loads(storage.read(str(one.private_key)))["scores"][metric])

    with ThreadPoolExecutor(_READERS) as readers:
        return list(readers.map(read, finalists))
