"""The warm child processes that run a worker's jobs, and the folder that holds their files."""

import asyncio
import fcntl
import math
import os
import shutil
import tempfile
from collections import Counter
from collections.abc import Collection, Iterable, Iterator, Mapping
from contextlib import ExitStack, contextmanager, suppress
from datetime import datetime, timedelta
from pathlib import Path

from ackline_core.errors import AcklineError
from ackline_core.record import now
from ackline_core.sizes import Size

from ..child.fork_server import CannotStart, ForkServer
from ..registry import JobType
from .allowance import Allowance
from .process import Child
from .slots import Slots

# A child in which a job has failed may hold a broken connection, so it is replaced. It lives at least this
# long, or a flood of failing jobs would start a process for each.
_SHORTEST_LIFE = timedelta(seconds=5)

# A job that may grow has no fixed room by which to judge what earlier jobs have left in its process. Its room is
# taken to be this much, or three times what its type's imports and caches take.
_LEAST_ROOM_MIB = 512
_THREADS = ("OMP_NUM_THREADS", "OPENBLAS_NUM_THREADS", "MKL_NUM_THREADS")
_GPUS = "CUDA_VISIBLE_DEVICES"
_SCRATCH_PREFIX = "ackline-worker-"


class Pool:
    """The reservations of the running jobs, plus what idle children really hold, stay inside the budget."""

    def __init__(self, forks: ForkServer, scratch: Path, slots: Slots, types: Iterable[JobType]) -> None:
        self._forks = forks
        self._scratch = scratch
        self._whole = slots.whole
        self._idle: list[Child] = []
        self._lent: list[Allowance] = []  # This has the allowance of each child that is running a job.
        # This is the least that a type's job has left in a new process, such as its imports.
        self._warm_mib: dict[str, float] = {}
        # Where some jobs have GPUs of their own, the others must not use them.
        self._variables = {_GPUS: ""} if any(job_type.limits.gpus for job_type in types) else {}
        slots.on_growth = self._trim

    async def warm_up(self, smallest: Size) -> None:
        await asyncio.to_thread(self._forks.wait_until_ready)
        self._idle = [self._start_child(self._variables) for _ in range(smallest.times_in(self._whole))]
        for child in self._idle:
            await child.warm_up()

    @contextmanager
    def lend(
        self, job_type: JobType, allowance: Allowance, started_after: datetime | None
    ) -> Iterator[Child]:
        """Lend a child for one job, whose allowance has been granted."""
        variables = self._variables_for(allowance)
        self._idle = [child for child in self._idle if child.alive]
        found = None
        # Of those that are as ready for this type, the one that was used last is the warmest.
        by_warmth = sorted(self._idle, key=lambda one: (job_type.setup in one.setups, bool(one.heavy_types)))
        for child in reversed(by_warmth):
            is_new_enough = started_after is None or child.started_at > started_after
            if is_new_enough and child.variables == variables and self._is_fit(child, job_type, allowance):
                self._idle.remove(found := child)
                break
        if allowance.gpus:
            self._free(allowance.gpus)
        self._lent.append(allowance)
        self._trim()
        try:
            child = found or self._start_child(variables)
            try:
                yield child
            except BaseException:
                child.kill()
                raise
            if child.jobs_run == 1 and child.alive and not child.has_failed:
                self._warm_mib[job_type.name] = min(
                    child.resident_mib, self._warm_mib.get(job_type.name, math.inf)
                )
            is_suspect = child.has_failed and now() - child.started_at > _SHORTEST_LIFE
            if is_suspect or not self._is_fit(child, job_type, allowance):
                child.kill()
            if child.alive:
                self._idle.append(child)
            else:
                with suppress(CannotStart):  # If no child can be started, this job's result still counts.
                    self._idle.append(self._start_child(variables))
        finally:
            self._lent.remove(allowance)

    def close(self) -> None:
        while self._idle:
            self._idle.pop().kill()

    def _variables_for(self, allowance: Allowance) -> dict[str, str]:
        """Libraries read these once, so a process serves only the jobs that have the same."""
        if not (allowance.limits.cpus or allowance.gpus):
            return self._variables
        threads = dict.fromkeys(_THREADS, str(allowance.limits.cpus)) if allowance.limits.cpus else {}
        return self._variables | threads | ({_GPUS: ",".join(allowance.gpus)} if allowance.gpus else {})

    def _free(self, gpus: Collection[str]) -> None:
        """An idle process keeps its memory on the GPUs that it has used."""
        for child in self._idle:
            if set(child.variables.get(_GPUS, "").split(",")).intersection(gpus):
                child.kill()
        self._idle = [child for child in self._idle if child.alive]

    def _is_fit(self, child: Child, job_type: JobType, allowance: Allowance) -> bool:
        if (job_type.fresh_process and child.jobs_run > 0) or child.heavy_types - {job_type.name}:
            return False
        room_mib: float = allowance.ceiling_mib
        if allowance.limits.may_grow:
            room_mib = min(room_mib, max(_LEAST_ROOM_MIB, 3 * self._warm_mib.get(job_type.name, 0)))
        return not has_grown(child.resident_mib, child.fresh_mib(job_type), room_mib)

    def _start_child(self, variables: Mapping[str, str]) -> Child:
        try:
            return Child(self._forks, self._scratch, variables)
        except OSError as error:  # The worker may have run out of descriptors, or the machine out of memory.
            raise CannotStart(error.strerror) from None

    def _trim(self) -> None:
        """A child that has a setup, caches or a GPU is costly to replace, so each kind may keep one for each slot."""
        if (surplus := len(self._idle) + len(self._lent) - self._whole.slots) > 0:
            kinds = Counter(filter(None, map(self._kind, self._idle)))
            surplus -= sum(min(count, self._whole.slots) for count in kinds.values())
            for child in sorted(self._idle, key=lambda child: bool(self._kind(child)))[: max(0, surplus)]:
                self._idle.remove(child)
                child.kill()
        free_mib = self._whole.memory_mib - sum([one.claim.size.memory_mib for one in self._lent])
        while self._idle and sum([child.resident_mib for child in self._idle]) > free_mib:
            self._idle.pop(0).kill()

    def _kind(self, child: Child) -> frozenset[object]:
        return frozenset(
            [*child.setups, *child.heavy_types, *child.variables.items() - self._variables.items()]
        )


def has_grown(resident_mib: float, fresh_mib: float, limit_mib: float) -> bool:
    """True if what earlier jobs left in a child takes half of the room that a fresh one would offer."""
    return resident_mib - fresh_mib > max(0, limit_mib - fresh_mib) / 2


@contextmanager
def scratch_folder() -> Iterator[Path]:
    """Make a folder for jobs' files. Those that killed workers left are removed, since they hold users' data."""
    if preferred := os.environ.get("TMPDIR"):
        _remove_stale(preferred)  # They may have filled this disk, and `tempfile` would then choose another.
    with ExitStack() as stack:
        try:
            _remove_stale(tempfile.gettempdir())
            name = stack.enter_context(
                tempfile.TemporaryDirectory(prefix=_SCRATCH_PREFIX, ignore_cleanup_errors=True)
            )
            lock = stack.enter_context(open(f"{name}/new", "w"))
            fcntl.flock(lock, fcntl.LOCK_EX)
            os.rename(lock.name, f"{name}/lock")  # Only now may another worker try the lock.
        except OSError as error:
            raise AcklineError(
                f"cannot make a folder for jobs' files ({error}). Make room, or set TMPDIR to another disk."
            ) from None
        yield Path(name)


def _remove_stale(parent: str) -> None:
    for stale in Path(parent).glob(f"{_SCRATCH_PREFIX}*/lock"):
        with suppress(OSError), stale.open() as lock:
            fcntl.flock(lock, fcntl.LOCK_EX | fcntl.LOCK_NB)
            shutil.rmtree(stale.parent)
