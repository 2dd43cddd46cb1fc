"""What a job's process and all that it starts use: their memory now and at its peak, and their CPU time."""

import time

from ackline_core.record import Usage

from .. import procfs

_NOTABLE_MIB = 8
# Splitting shared pages is slow, so a steady tree gets only this share of the worker's time.
_MOST_BUSY = 0.05
_processes = procfs.ProcessTable()


class Meter:
    """It lives as long as its child, and measures one job at a time."""

    def __init__(self, pid: int) -> None:
        self.tree = [pid]
        self.shared_mib = 0.0  # The child shares this much with the fork server.
        self._pid = pid
        self._peak_mib = self._cpu_s = self._cpu_before_s = 0.0
        self._high_marks: dict[int, float] = {}
        self._split_at_mib = self._counted_twice_mib = self._split_until = 0.0

    def begin(self, resident_mib: float) -> None:
        self._peak_mib, self._cpu_before_s = resident_mib + self.shared_mib, self._cpu_s
        self._high_marks.pop(self._pid, None)  # The child has had the kernel reset it.

    def read(self) -> float:
        """Return the MiB that are resident now. A page that several of the job's processes share counts once."""
        self.tree = _processes.tree(self._pid)
        memory = {pid: procfs.resident_and_peak_mib(pid) for pid in self.tree}
        used = sum(resident for resident, _ in memory.values())
        if len(self.tree) > 1:
            used -= self._counted_twice(used)
        # The kernel's high-water marks show what came and went between two readings.
        missed = [high - now for pid, (now, high) in memory.items() if high > self._high_marks.get(pid, 0)]
        self._high_marks = {pid: high for pid, (_, high) in memory.items()}
        self.note(used + max(missed, default=0), sum(map(procfs.family_cpu_s, self.tree)))
        return used

    def own_share_mib(self) -> float:
        """A limit is held against this, in which the pages that the fork server has too count only in part."""
        return sum(map(procfs.share_mib, self.tree))

    def note(self, peak_mib: float, cpu_s: float) -> None:
        """`cpu_s` counts from the child's start."""
        self._peak_mib, self._cpu_s = max(self._peak_mib, peak_mib), max(self._cpu_s, cpu_s)

    def usage(self) -> Usage:
        return Usage(
            peak_memory_mib=round(self._peak_mib, 1), cpu_s=round(self._cpu_s - self._cpu_before_s, 3)
        )

    def _counted_twice(self, sum_mib: float) -> float:
        began = time.monotonic()
        if began > self._split_until or abs(sum_mib - self._split_at_mib) > _NOTABLE_MIB:
            self._counted_twice_mib = max(0.0, sum_mib - self.own_share_mib() - self.shared_mib)
            self._split_at_mib, self._split_until = sum_mib, began + (time.monotonic() - began) / _MOST_BUSY
        return self._counted_twice_mib
