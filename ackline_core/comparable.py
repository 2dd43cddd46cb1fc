"""Which scores can be compared: those from one truth, by its content, that was read in one way.

A score job stores that as its basis. The basis holds the truth's digest, so nothing here may show it.
"""

from collections import defaultdict
from collections.abc import Collection, Sequence
from dataclasses import dataclass
from typing import NamedTuple

from ackline_core.directions import USE_A_POSITIVE_CLASS
from ackline_core.errors import Conflict, NotFound

_LISTED = 5
NAMING = ("truth", "truth_bucket", "id", "target", "positive")

# This holds the id, the target, the positive class if the metric has one, and the weight.
Reading = tuple[str | None, ...]


class Submission(NamedTuple):
    id: str
    owner: str | None
    params: dict[str, str | None]  # These are the parameters that name the truth and say how to read it.
    scores: dict[str, float | None]
    basis: dict[str, str | None] | None  # This is what those came to. Older jobs did not store it.
    private_key: str | None


@dataclass(frozen=True)
class Batch:
    """The submissions that share a basis."""

    submissions: list[Submission]
    truths: list[str]  # These are the names of the copies that they used.
    reading: Reading | None  # This is None if none of them stored its basis.

    @property
    def label(self) -> str:
        first = self.submissions[0]
        params = first.params | {"weight": (first.basis or {}).get("weight")}
        given = [
            f"{name} {_text(params[name])}" for name in ("id", "target", "weight", "positive") if params[name]
        ]
        return self.truths[0] + (f" with {' and '.join(given)}" if given else "")

    def is_named(self, name: str) -> bool:
        return name in self.truths or any(one.id == name for one in self.submissions)


def _text(param: str | list[str] | None) -> str | None:
    return ", ".join(param) if isinstance(param, list) else param


def batches(found: Sequence[Submission], metric: str, own_bucket: str) -> list[Batch]:
    """Sort those that were scored by this metric by their basis. The largest batch comes first."""
    parts = ("id", "target", "positive") if metric in USE_A_POSITIVE_CLASS else ("id", "target")
    found = [one for one in found if metric in one.scores]

    def truth(one: Submission) -> str:
        key, bucket = one.params["truth"], one.params["truth_bucket"]
        return str(key) if bucket in (None, own_bucket) else f"s3://{bucket}/{key}"

    def asked(one: Submission) -> Reading:
        return truth(one), *(_text(one.params[part]) for part in parts)

    def basis(one: Submission) -> Reading | None:
        return (one.basis["truth"], *map(one.basis.get, (*parts, "weight"))) if one.basis else None

    # A job that stored no basis is taken to have that of the earliest job that asked for the same.
    # It ran before there were weights.
    earliest = {asked(one): basis(one) for one in reversed(found) if one.basis and "weight" not in one.basis}
    sorted_out = defaultdict(list)
    for one in found:
        known = basis(one) or earliest.get(asked(one))
        sorted_out[known, None if known else asked(one)].append(one)
    every = [
        Batch(some, list(dict.fromkeys(map(truth, some))), known and known[1:])
        for (known, _), some in sorted_out.items()
    ]
    return sorted(every, key=lambda batch: -len(batch.submissions))


def choose(every: Sequence[Batch], names: Collection[str], own_bucket: str) -> set[str]:
    """Return the ids to rank. Each name is a truth's key, or the id of a job that used the truth.

    Several names say that their truths hold the same rows, though the files differ.
    """
    if not names:
        chosen = [_only_one(every)]
    else:
        chosen = [_named(every, name.removeprefix(f"s3://{own_bucket}/")) for name in names]
    if len({batch.reading for batch in chosen} - {None}) > 1:
        raise Conflict(
            f"these read their truths in different ways, and cannot be compared: {_listed(chosen)}."
        )
    return {one.id for batch in chosen for one in batch.submissions}


def shortest_name(batch: Batch, every: Sequence[Batch]) -> str:
    """A name that chooses this batch and no other."""
    is_shared = any(batch.truths[0] in other.truths for other in every if other is not batch)
    return batch.submissions[0].id if is_shared else batch.truths[0]


def _named(every: Sequence[Batch], name: str) -> Batch:
    if not (matching := [batch for batch in every if batch.is_named(name)]):
        raise NotFound(f"no job in this group was scored against {name[:200]}; they used {_listed(every)}.")
    return _only_one(matching)


def _only_one(some: Sequence[Batch]) -> Batch:
    if len(some) > 1:
        raise Conflict(
            f"this group's scores cannot all be compared, because their truths differ in content, id, target, "
            f"weight or positive class: {_listed(some)}. Name the truth to rank by, with its key or with "
            "such a job's id, or retry the jobs whose truth has been replaced since."
        )
    return some[0]


def _listed(some: Sequence[Batch]) -> str:
    shown = [
        f"{batch.label} ({len(batch.submissions):,}, such as job {batch.submissions[0].id})"
        for batch in some[:_LISTED]
    ]
    return ", ".join(shown) + ", …" * (len(some) > _LISTED)
