"""A contest's ranking, by each owner's best score among a group's score jobs, and a job's private scores."""

import json
from collections import Counter
from collections.abc import Collection, Iterable, Sequence
from concurrent.futures import ThreadPoolExecutor
from functools import partial
from typing import Any, NamedTuple

from pydantic import BaseModel, Field, TypeAdapter, ValidationError

from ackline.admin import comparable
from ackline.publisher.client import Publisher
from ackline_core.directions import HIGHER_IS_BETTER
from ackline_core.errors import Conflict, InvalidJob, NotFound, no_such_group
from ackline_core.outputs import PRIVATE_SCORES
from ackline_core.storage import Storage
from ackline_core.store import contests, counts
from ackline_core.store.contests import Submission
from ackline_core.store.database import Database

_MOST_TRUTHS = 20
_READERS = 8  # Private scores are in S3, and this many are read at once.
_SCORES = TypeAdapter(dict[str, Any])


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


class Choices(NamedTuple):
    metrics: list[str]
    metric: str
    truths: dict[str, comparable.Batch]  # These are for that metric, each under a name that chooses it.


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
    found = contests.scored(db, group)
    if not found and not db.call(partial(counts.of_group, group=group)).total:
        raise no_such_group(group)
    found = _comparable(found, metric, truths, storage.bucket)
    entries = rank((Score(one.id, one.owner, one.scores[metric]) for one in found), HIGHER_IS_BETTER[metric])
    if private and entries:
        best = {entry.id for entry in entries}
        finalists = [one for one in found if one.id in best]
        entries = rank(_private_scores(storage, finalists, metric), HIGHER_IS_BETTER[metric])
    return Leaderboard(group=group, metric=metric, entries=entries)


def read_choices(db: Database, storage: Storage, group: str, metric: str) -> Choices | None:
    """What a group can be ranked by, or None if it has no scores. The default metric is the most used."""
    found = contests.scored(db, group)
    if not (metrics := Counter(name for one in found for name in one.scores)):
        return None
    metric = metric or metrics.most_common(1)[0][0]
    batches = comparable.batches(found, metric, storage.bucket)
    truths = {comparable.shortest_name(batch, batches): batch for batch in batches[:_MOST_TRUTHS]}
    return Choices(list(metrics), metric, truths)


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
