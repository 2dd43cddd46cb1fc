"""What Linux knows of processes: memory, cores and trees. It is cheap enough to ask twenty times a second."""

import ctypes
import math
import os
import re
import time
from collections.abc import Iterator
from pathlib import Path

_MIB_PER_PAGE = os.sysconf("SC_PAGE_SIZE") / 2**20
_PR_SET_NAME, _PR_SET_CHILD_SUBREAPER = 15, 36
_MFD_CLOEXEC = 1


def adopt_orphans(adopt: bool) -> None:
    """Have this process, and not init, become the parent of any descendant whose parent exits."""
    ctypes.CDLL(None).prctl(_PR_SET_CHILD_SUBREAPER, int(adopt), 0, 0, 0)


def memory_file(name: str) -> int:
    """Open a file that lives in memory alone. Some builds of Python, such as conda's, lack `os.memfd_create`."""
    descriptor: int = ctypes.CDLL(None, use_errno=True).memfd_create(name.encode(), _MFD_CLOEXEC)
    if descriptor < 0:
        raise OSError(ctypes.get_errno(), os.strerror(ctypes.get_errno()))
    return descriptor


def rename(name: str) -> None:
    """Change this process's name and command line, as `ps` and `pkill` see them."""
    ctypes.CDLL(None).prctl(_PR_SET_NAME, name.encode(), 0, 0, 0)
    start, end = map(int, _stat(os.getpid())[45:47])
    if start:  # Some sandboxes do not say where the command line lies.
        ctypes.memmove(start, name.encode()[: end - start - 1].ljust(end - start, b"\0"), end - start)


def resident_mib(pid: int) -> float:
    return resident_in(_read(pid, "statm") or b"0 0")


def resident_in(statm: bytes) -> float:
    return int(statm.split()[1]) * _MIB_PER_PAGE


def resident_and_peak_mib(pid: int) -> tuple[float, float]:
    found = re.search(rb"VmHWM:\s*(\d+) kB\s+VmRSS:\s*(\d+)", _read(pid, "status"))
    return (int(found[2]) / 1024, int(found[1]) / 1024) if found else (0, 0)


def share_mib(pid: int) -> float:
    """Like `resident_mib`, but a page that forks share is split between them. Slower."""
    rollup = _read(pid, "smaps_rollup").partition(b"\nPss:")[2]
    return int(rollup.split()[0]) / 1024 if rollup else resident_mib(pid)


def cpu_s(pid: int) -> float:
    return sum(map(int, _stat(pid)[11:13])) / os.sysconf("SC_CLK_TCK")


def family_cpu_s(pid: int) -> float:
    """Its own CPU time, and that of the ended descendants that it has waited for."""
    return sum(map(int, _stat(pid)[11:15])) / os.sysconf("SC_CLK_TCK")


def available_mib(root: Path = Path("/")) -> int:
    """The machine's memory, or the tightest limit on our cgroup and those above it."""
    limits = [os.sysconf("SC_PHYS_PAGES") * os.sysconf("SC_PAGE_SIZE")]
    for folder in _cgroups(root, "memory"):
        for name in ("memory.max", "memory.high", "memory.limit_in_bytes"):
            limits += _numbers(folder / name)
    return min(limits) // 2**20


def available_cores(root: Path = Path("/")) -> int:
    """The cores that we may run on, or the tightest quota on our cgroup and those above it, rounded up."""
    limits = [len(os.sched_getaffinity(0))]
    for folder in _cgroups(root, "cpu"):
        match _numbers(folder / "cpu.max", folder / "cpu.cfs_quota_us", folder / "cpu.cfs_period_us"):
            case [quota, period]:
                limits.append(math.ceil(quota / period))
    return min(limits)


def _cgroups(root: Path, controller: str) -> Iterator[Path]:
    """The folders of our cgroup and of those above it. Version 2 names no controllers, and version 1 does."""
    for line in (root / "proc/self/cgroup").read_text().splitlines():
        _, controllers, group = line.split(":", 2)
        if not controllers or controller in controllers.split(","):
            for folder in (Path(group), *Path(group).parents):
                yield root / "sys/fs/cgroup" / (controllers and controller) / folder.relative_to("/")


def _numbers(*files: Path) -> list[int]:
    """Where there is no limit, a file is missing or says `max` or `-1`."""
    words = [word for file in files if file.is_file() for word in file.read_text().split()]
    return [int(word) for word in words if word.isdigit()]


class ProcessTable:
    """Who is whose parent. Only new and orphaned processes are read again."""

    def __init__(self) -> None:
        self._parents: dict[int, int] = {}
        self._read_at = 0.0
        self._newest_pid: list[bytes] = []

    def tree(self, root: int) -> list[int]:
        """A process and all its descendants."""
        newest_pid = _read(".", "loadavg").split()[-1:]  # While this stays the same, no process has started.
        if newest_pid != self._newest_pid or time.monotonic() - self._read_at > 0.5:
            self._newest_pid = newest_pid
            self._refresh()
        tree: list[int] = []
        level = {root}
        while level:
            tree += level
            level = {pid for pid, parent in self._parents.items() if parent in level and pid != root}
        return tree

    def children(self, parent: int) -> set[int]:
        return {pid for pid in self.tree(parent) if self._parents.get(pid) == parent}

    def _refresh(self) -> None:
        alive = {int(name) for name in os.listdir("/proc") if name.isdigit()}
        # After a pause, a pid that we know may belong to another process.
        known = self._parents if time.monotonic() - self._read_at < 1 else {}
        self._parents = {
            pid: known[pid] if known.get(pid) == 0 or known.get(pid) in alive else _parent(pid)
            for pid in alive
        }
        self._read_at = time.monotonic()


def ended_children() -> set[int]:
    """The zombies among this process's children. Most often there are none, which one system call can tell."""

    def has_ended(kind: int, pid: int) -> bool:
        try:
            return os.waitid(kind, pid, os.WEXITED | os.WNOHANG | os.WNOWAIT) is not None
        except ChildProcessError:
            return False

    children = ProcessTable().children(os.getpid()) if has_ended(os.P_ALL, 0) else ()
    return {pid for pid in children if has_ended(os.P_PID, pid)}


def _parent(pid: int) -> int:
    return int(fields[1]) if (fields := _stat(pid)) else 0


def _stat(pid: int) -> list[bytes]:
    """The fields that follow the process's name."""
    return _read(pid, "stat").rpartition(b")")[2].split()


def _read(pid: int | str, name: str) -> bytes:
    try:
        descriptor = os.open(f"/proc/{pid}/{name}", os.O_RDONLY)  # A file object would cost twice as much.
        try:
            return os.read(descriptor, 4096)
        finally:
            os.close(descriptor)
    except OSError:  # The process has ended.
        return b""
