"""The limits that the console offers for jobs that ran out of memory or time, and raising those of a whole cause."""

import math
from collections import defaultdict
from collections.abc import Sequence
from typing import Any, NamedTuple

from ackline.admin import job_types, records, resources, service
from ackline.admin.dead_letters import DeadLetter
from ackline_core.batches import batched
from ackline_core.limits import Limits
from ackline_core.record import LONGEST_WAIT_S, Record

from ..backend import Backend

_BATCH = 500


class Proposal(NamedTuple):
    """The limits to offer for jobs that were stopped at theirs."""

    memory_mib: int | None = None
    timeout_s: int | None = None
    largest_mib: int | None = None  # This is the budget of the largest live worker that takes the type.
    needs_larger_worker: bool = False


def propose(backend: Backend, jobs: Sequence[Record], *, may_cap: bool) -> Proposal:
    """Offer twice the most that these jobs of one type had, as far as a live worker has it.

    With `may_cap`, a job that had no memory limit and was killed is offered one too, from its last peak.
    """
    if not jobs:
        return Proposal()
    options, workers = job_types.states(backend.db)[jobs[0].type].options, service.workers(backend.db)
    largest_mib = max((one.memory_mib for one in workers if jobs[0].type in one.types), default=None)
    ceiling = largest_mib or math.inf
    mib, seconds, needs_larger_worker = 0, 0.0, False
    for job in jobs:
        if not (error := job.error):
            continue
        limits = resources.limits_of(job, options)
        was_killed = error.code == "crashed" and (
            "SIGKILL" in error.message or "worker died" in error.message
        )
        if error.code == "time_limit":
            seconds = max(seconds, limits.timeout_s or 0)
        elif error.code == "memory_limit" or was_killed:
            had_mib = limits.most_mib if limits.memory_mib else _last_peak_mib(job)
            if had_mib >= ceiling:
                needs_larger_worker = True
            elif limits.memory_mib or (may_cap and was_killed):
                mib = max(mib, had_mib)
    more_s = math.ceil(min(2 * seconds, LONGEST_WAIT_S))
    return Proposal(int(min(2 * mib, ceiling)) or None, more_s or None, largest_mib, needs_larger_worker)


def _last_peak_mib(job: Record) -> int:
    return next((math.ceil(one.usage.peak_memory_mib) for one in reversed(job.history) if one.usage), 0)


def raised(old: Limits, new: Limits) -> Limits | None:
    """Those of the new limits that are higher than the old. A pair keeps its first number, and no limit stays none."""
    changes: dict[str, Any] = {}
    if old.memory_mib and new.memory_mib and new.most_mib > old.most_mib:
        is_pair = isinstance(old.memory_mib, tuple)
        changes["memory_mib"] = (old.least_mib, new.most_mib) if is_pair else new.most_mib
    if old.timeout_s and new.timeout_s and new.timeout_s > old.timeout_s:
        changes["timeout_s"] = new.timeout_s
    return Limits.among(changes)


def by_raised_limits(
    backend: Backend, letters: list[DeadLetter], new: Limits | None
) -> dict[Limits | None, list[DeadLetter]]:
    """Group one cause's letters by the limits that each job is to get.

    This needs no lock. A job's limits change only with a new run, and that removes the letter which was read.
    """
    if not (new and letters and letters[0].type):
        return {None: letters}
    options = job_types.states(backend.db)[letters[0].type].options
    groups = defaultdict(list)
    for batch in batched(letters, _BATCH):
        jobs = records.find(backend.db, [letter.id for letter in batch])
        for letter in batch:
            job = jobs.get(letter.id)
            groups[raised(resources.limits_of(job, options), new) if job else None].append(letter)
    return groups
