"""The warm child processes that run a worker's jobs, and the folder that holds their files."""

import asyncio
import fcntl
import os
import shutil
import tempfile
from collections import Counter
from collections.abc import Iterable, Iterator
from contextlib import ExitStack, contextmanager, suppress
from datetime import datetime, timedelta
from pathlib import Path

from ackline_core.errors import AcklineError
from ackline_core.record import now

from ..child.fork_server import CannotStart, ForkServer
from ..registry import JobType
from .process import Child
from .slots import Slots

# A child in which a job has failed may hold a broken connection, so it is replaced. It lives at least this
# long, or a flood of failing jobs would start a process for each.
_SHORTEST_LIFE = timedelta(seconds=5)

_SCRATCH_PREFIX = "ackline-worker-"


class Pool:
    """The limits of the running jobs, plus what idle children really hold, stay inside the budget."""

    def __init__(self, forks: ForkServer, scratch: Path, slots: Slots) -> None:
        self._forks = forks
        self._scratch = scratch
        self._slots = slots
        self._idle: list[Child] = []
        self._lent: list[int] = []  # This has the memory limit of each child that is running a job.

    async def warm_up(self, types: Iterable[JobType]) -> None:
        most = max((self._slots.memory_mib // job_type.memory_mib for job_type in types), default=0)
        count = min(self._slots.count, most)
        await asyncio.to_thread(self._forks.wait_until_ready)
        self._idle = [self._start_child() for _ in range(count)]
        for child in self._idle:
            await child.warm_up()

    @contextmanager
    def lend(self, job_type: JobType, started_after: datetime | None) -> Iterator[Child]:
        """Lend a child for one job. The caller holds a granted reservation."""
        limit = job_type.memory_mib
        self._idle = [child for child in self._idle if child.alive]
        fit = [
            child
            for child in self._idle
            if _is_fit(child, job_type) and (started_after is None or child.started_at > started_after)
        ]
        if job_type.setup:
            fit.sort(key=lambda child: job_type.setup in child.setups)
        if fit:
            self._idle.remove(fit[-1])  # The one that was used last is the warmest.
        self._lent.append(limit)
        self._trim()
        try:
            child = fit[-1] if fit else self._start_child()
            try:
                yield child
            except BaseException:
                child.kill()
                raise
            is_suspect = child.has_failed and now() - child.started_at > _SHORTEST_LIFE
            if is_suspect or not _is_fit(child, job_type):
                child.kill()
            with suppress(CannotStart):  # If no child can be started, this job's result still counts.
                self._idle.append(child if child.alive else self._start_child())
        finally:
            self._lent.remove(limit)

    def close(self) -> None:
        while self._idle:
            self._idle.pop().kill()

    def _start_child(self) -> Child:
        try:
            return Child(self._forks, self._scratch)
        except OSError as error:  # The worker may have run out of descriptors, or the machine out of memory.
            raise CannotStart(error.strerror) from None

    def _trim(self) -> None:
        """A child that has run a setup is costly to replace, so each setup may keep one for each slot on top."""
        if (surplus := len(self._idle) + len(self._lent) - self._slots.count) > 0:
            kinds = Counter(frozenset(child.setups) for child in self._idle if child.setups)
            surplus -= sum(min(count, self._slots.count) for count in kinds.values())
            for child in sorted(self._idle, key=lambda child: bool(child.setups))[: max(0, surplus)]:
                self._idle.remove(child)
                child.kill()
        while self._idle and (
            sum(self._lent) + sum(child.resident_mib for child in self._idle) > self._slots.memory_mib
        ):
            self._idle.pop(0).kill()


def _is_fit(child: Child, job_type: JobType) -> bool:
    is_used = job_type.fresh_process and child.jobs_run > 0
    return not is_used and not has_grown(child.resident_mib, child.fresh_mib(job_type), job_type.memory_mib)


def has_grown(resident_mib: float, fresh_mib: float, limit_mib: int) -> bool:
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
