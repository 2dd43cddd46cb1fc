"""What the kernel has counted for a child. The worker's polls would miss a short job, and the end of any."""

import os
import resource
from contextlib import suppress

from .. import procfs
from .baseline import has_children

_processes = procfs.ProcessTable()


class OwnUsage:
    def __init__(self) -> None:
        self._own_mark = self._childrens_mark = 0.0
        self._statm = os.open("/proc/self/statm", os.O_RDONLY)

    def resident_mib(self) -> float:
        return procfs.resident_in(os.pread(self._statm, 100, 0))

    def take(self, resident_mib: float) -> tuple[float, float]:
        """Return the peak in MiB since the last call, and the CPU seconds of this process and its own so far."""
        own, ended = resource.getrusage(resource.RUSAGE_SELF), resource.getrusage(resource.RUSAGE_CHILDREN)
        marks = [(own.ru_maxrss / 1024, self._own_mark), (ended.ru_maxrss / 1024, self._childrens_mark)]
        peak_mib = max([resident_mib, *(mark for mark, before in marks if mark > before)])
        (self._own_mark, _), (self._childrens_mark, _) = marks
        if self._own_mark > resident_mib + 1:
            with suppress(OSError), open("/proc/self/clear_refs", "wb", buffering=0) as file:
                file.write(b"5")  # This resets the high-water mark for the next job.
                self._own_mark = resident_mib
        cpu_s = own.ru_utime + own.ru_stime + ended.ru_utime + ended.ru_stime
        if has_children():
            cpu_s += sum(map(procfs.family_cpu_s, _processes.tree(os.getpid())[1:]))
        return peak_mib, cpu_s
