"""One execution's share of its worker: the room that it waits for, its limits, and how it grows."""

import asyncio
import math
import time
from collections.abc import Awaitable, Sequence
from enum import Enum, auto

from ackline_core import sizes
from ackline_core.messages import JobMessage
from ackline_core.record import Priority, Usage
from ackline_core.sizes import Size

from ..registry import JobType
from .sizing import LEAP, Sizing
from .slots import HIGH, LOW, NORMAL, Claim, Kind, Reservation, Slots

_STEP = 1.15  # A job that grows in place gets this many times what it uses, if so much is free.
_LEAST_PATIENCE_S = 2


class Verdict(Enum):
    GO_ON = auto()
    PAUSE = auto()  # The job waits for a neighbour to end.
    MOVE = auto()  # The job starts again with more memory, wherever there is room for it.


def rank(priority: Priority | None, job_type: JobType) -> int:
    return HIGH if priority == "high" else LOW if priority == "low" and job_type.options.fair else NORMAL


class Allowance:
    def __init__(
        self, slots: Slots, sizing: Sizing, job: JobMessage, job_type: JobType, kept: Reservation | None
    ) -> None:
        """`kept` is the place that the worker has kept for this job, if it was placed here."""
        self._slots, self._sizing, self._type = slots, sizing, job_type
        # A job with memory of its own says nothing of its type, and a type with a hard limit needs no sizing.
        self._is_sample = not (job.limits and job.limits.memory_mib) and job_type.limits.may_grow
        self._paused_at: float | None = None
        self.limits = job.limits.over(job_type.limits) if job.limits else job_type.limits
        self.timeout_s = self.limits.timeout_s or job_type.timeout_s
        self.room = sizing.room(job_type, self.limits, job.wanted_mib)
        self.ceiling_mib = min(self.limits.most_mib, slots.whole.memory_mib)
        size = sizes.on_worker(self.room, slots.whole)
        if kept:
            self._reservation, kept.kind = kept, Kind.JOB
            slots.resize(kept, Size(*map(max, size, kept.claim.size)))
        else:
            # A held job's place in line dates from its release, or an old import would pass everyone's new jobs.
            since = (job.dispatched_at or job.queued_at).timestamp()
            self._reservation = slots.reserve(Claim(size, since, job.type, rank(job.priority, job_type)))

    @property
    def claim(self) -> Claim:
        return self._reservation.claim

    @property
    def gpus(self) -> Sequence[str]:
        return self._reservation.gpus

    @property
    def is_granted(self) -> bool:
        return self._reservation.is_granted

    @property
    def can_ever_fit(self) -> bool:
        return self.claim.size.fits_in(self._slots.whole)

    @property
    def wants_a_larger_worker(self) -> bool:
        return self.room.wanted_mib > self.ceiling_mib

    @property
    def is_usual(self) -> bool:
        """Whether the jobs behind it in its queue are most likely as big."""
        return self.claim.size.fits_in(self._sizing.usual(self._type))

    def is_granted_within(self, seconds: float) -> Awaitable[bool]:
        return self._reservation.is_granted_within(seconds)

    def smallest_claim(self) -> Claim:
        return self.claim._replace(size=self._sizing.smallest(self.claim.size))

    def leaves_room_unused(self) -> bool:
        """Whether a smaller job could start in its stead."""
        return self.smallest_claim().size.fits_in(self._slots.spare(without=self._reservation))

    def take_whole_worker(self) -> None:
        self.room = self.room.model_copy(update={"alone": True})
        self._slots.resize(self._reservation, sizes.on_worker(self.room, self._slots.whole))

    def judge(self, used_mib: float, at_stake_s: float) -> Verdict:
        """Say what becomes of a running job that uses this much, and would lose that much work by moving.

        A job that cannot grow waits for as long as it has worked, since starting again would cost as much.
        """
        slots, reservation, used = self._slots, self._reservation, min(math.ceil(used_mib), self.ceiling_mib)
        if self._paused_at is None:
            if used <= self.claim.size.memory_mib or slots.grow(reservation, used, self._times(used, _STEP)):
                return Verdict.GO_ON
            reservation.at_stake_s, self._paused_at = at_stake_s, time.monotonic()
            return Verdict.PAUSE if slots.pause(reservation, used) else Verdict.MOVE
        if slots.grow(reservation, used, self._times(used, LEAP)):
            self._paused_at = None
            return Verdict.GO_ON
        is_patient = time.monotonic() - self._paused_at < max(_LEAST_PATIENCE_S, reservation.at_stake_s)
        return Verdict.PAUSE if is_patient and slots.paused is reservation else Verdict.MOVE

    def ask_for_more(self, used_mib: float) -> None:
        """The job has outgrown what it could get here, and its next start must have more."""
        wanted_mib = min(math.ceil(used_mib * LEAP), self.limits.most_mib)
        self.room = self.room.model_copy(update={"wanted_mib": wanted_mib})
        self._note(used_mib, was_stopped=True)

    def remember_growth(self) -> bool:
        """If the job has grown far past what it started with, have its next start ask for that, and return True."""
        if (
            has_grown := self.claim.size.memory_mib
            > LEAP * sizes.on_worker(self.room, self._slots.whole).memory_mib
        ):
            self.room = self.room.model_copy(update={"wanted_mib": self.claim.size.memory_mib})
        return has_grown

    def note_run(self, usage: Usage | None, seconds: float) -> None:
        """Learn from a job that has ended, before its room is released."""
        slots = self._slots
        slots.shares.note_run(self._type.name, seconds)
        if usage:
            self._note(usage.peak_memory_mib)
        if gap_s := slots.gap_s(self._reservation):
            gap = slots.reserve(self.claim._replace(size=self._sizing.usual(self._type)), Kind.GAP)
            asyncio.get_running_loop().call_later(gap_s, slots.release, gap)

    def release(self) -> None:
        self._slots.release(self._reservation)

    def _note(self, peak_mib: float, *, was_stopped: bool = False) -> None:
        if self._is_sample:
            self._sizing.note(self._type.name, peak_mib, was_stopped=was_stopped)

    def _times(self, used_mib: int, factor: float) -> int:
        return min(math.ceil(used_mib * factor), self.ceiling_mib)
