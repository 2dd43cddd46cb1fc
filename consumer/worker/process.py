"""The worker's hold on one child process: start it, give it a job, keep it within its limits, kill it."""

import asyncio
import os
import shutil
import signal
import socket
import time
from collections import Counter
from collections.abc import Mapping
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from ackline_core.events import Outcome
from ackline_core.messages import CRASH_CODES
from ackline_core.record import Error, now
from ackline_core.waiting import poll_pauses

from .. import procfs
from ..board import Board
from ..child.fork_server import ForkServer
from ..child.protocol import RunRequest, RunResult, S3Trouble, as_line
from ..registry import JobType, Setup
from .allowance import Allowance, Verdict
from .meter import Meter
from .output import OutputPipe

_POLL_S = 0.05  # A job that allocates flat out overshoots its limit by up to 80 MB in this time.
_QUICK_POLL_S = 0.01  # So a job is watched this closely while its memory rises fast.
_FAST_MIB_PER_S = 100
_IDLE_POLL_S = 0.2
_NOTABLE_MIB = 16
_HEAVY_MIB = 48
_SMALL_MIB = 64  # The worker does not wait for such a child's end, which would slow `fresh_process` jobs.
_START_TIMEOUT_S = 600  # A child's imports may take this long, and so may a job type's setup.
_REAP_S = 30  # A killed process that held much memory takes a while to end.
_processes = procfs.ProcessTable()


@dataclass
class _Watched:
    """A request that the child is working on."""

    allowance: Allowance
    timeout_s: float
    checked_at: float
    used_mib: float
    ran_s: float = 0  # A pause does not count, and neither does a checkpoint's wait for MySQL or S3.
    checkpoint: int = 0  # This is the number of its last checkpoint, which it made after running this long.
    checkpoint_s: float = 0


class Child:
    def __init__(self, forks: ForkServer, scratch: Path, variables: Mapping[str, str]) -> None:
        self.variables = variables  # These tell its libraries which threads and GPUs they have.
        self._imports_mib = self.resident_mib = 30.0  # This is a guess, until it reports.
        self.setups: dict[Setup | None, float] = {}  # This has the MiB that each setup has added.
        self._left_mib = Counter[str]()  # This has what the jobs of each type have left in it.
        # These types have left much more in it than common imports take. That would swell other jobs' usage.
        self.heavy_types: set[str] = set()
        self.jobs_run = 0
        self.has_failed = False
        self.alive = True
        self.started_at = now()
        self._loop = asyncio.get_running_loop()
        self._socket, theirs = socket.socketpair()
        lifeline, self._lifeline = os.pipe()
        self._board_file = procfs.memory_file("progress")
        self._output = OutputPipe()
        self._logs: str | None = None
        self._scratch = scratch / os.urandom(4).hex()  # The first job that needs this folder makes it.
        self._pid = forks.fork(
            self._scratch, variables, (self._output.writer, theirs.fileno(), lifeline, self._board_file)
        )
        self._exit_code: int | None = None
        theirs.close()
        os.close(lifeline)
        os.close(self._output.writer)
        self._meter = Meter(self._pid)
        self._is_paused, self._paused_s = False, 0.0
        self._unread = b""
        self._types: dict[str, str] | None = None  # It is ready once it has named them.
        self._leftover_threads = 0
        self.board = Board(self._board_file, "")
        self._watch: asyncio.Handle = self._loop.call_soon(lambda: None)
        self._reply: asyncio.Future[RunResult] = self._loop.create_future()
        self._socket.setblocking(False)
        self._loop.add_reader(self._socket, self._read)

    def can_run(self, job_type: JobType) -> bool:
        """False if it died while importing, or found other code on disk than the worker did."""
        return self._types is not None and self._types.get(job_type.name) == job_type.declaration

    def fresh_mib(self, job_type: JobType) -> float:
        """What it would hold if it had done nothing but get ready for this job type."""
        return self._imports_mib + self.setups.get(job_type.setup, 0)

    def _leftovers_mib(self) -> float:
        return self.resident_mib - self._imports_mib - sum(self.setups.values())

    def leftovers_may_explain(self, code: str, job_type: JobType) -> bool:
        """True if what earlier jobs left in this process may have caused this failure."""
        has_grown = self.resident_mib - self.fresh_mib(job_type) > _NOTABLE_MIB
        has_grown |= bool(self.setups.keys() - {job_type.setup})  # Another setup may have started programs.
        return code in CRASH_CODES and (self._leftover_threads > 0 or (code == "memory_limit" and has_grown))

    async def warm_up(self) -> None:
        """Wait for its imports, which are no part of any job's time."""
        if self._types is None:
            await asyncio.wait([self._reply], timeout=_START_TIMEOUT_S)

    async def run(self, request: RunRequest, job_type: JobType, allowance: Allowance) -> RunResult:
        """Cancelling this kills the child."""
        self.board = Board(self._board_file if self.alive else None, request.execution)
        self.jobs_run += 1
        self._output.begin(request.job)
        self._meter.begin(self.resident_mib)
        self._paused_s, left_before_mib = 0.0, self._leftovers_mib()
        try:
            if job_type.setup is None or job_type.setup in self.setups:
                result = await self._ask(request, allowance, allowance.timeout_s)
            else:
                result = await self._set_up_and_run(request, job_type, allowance)
        finally:
            self._logs = self._output.end()
            self.board.detach()  # The next job writes to the same file.
        if left_mib := round(self._leftovers_mib()) - round(left_before_mib):
            self._left_mib[job_type.name] += left_mib
            self.heavy_types = {name for name, mib in self._left_mib.items() if mib > _HEAVY_MIB}
        if outcome := result.outcome:
            outcome.usage = self._meter.usage()
            if self._paused_s:
                outcome.timings_ms["paused"] = round(self._paused_s * 1000, 1)
        return result

    async def _set_up_and_run(
        self, request: RunRequest, job_type: JobType, allowance: Allowance
    ) -> RunResult:
        """A setup counts towards the job's memory. It has a time limit of its own, as the imports do."""
        before_mib, began = self.resident_mib, time.monotonic()
        setup = request.model_copy(update={"setup_only": True})
        result = await self._ask(setup, allowance, max(_START_TIMEOUT_S, allowance.timeout_s))
        setup_ms = round((time.monotonic() - began) * 1000, 1)
        if result.outcome and (error := result.outcome.error):
            result.outcome.error = Error(code=error.code, message=f"in its setup: {error.message}")
        elif result.outcome:
            self.setups[job_type.setup] = max(0.0, self.resident_mib - before_mib)
            result = await self._ask(request, allowance, allowance.timeout_s)
        if result.outcome:
            result.outcome.timings_ms["setup"] = setup_ms
        return result

    async def _ask(self, request: RunRequest, allowance: Allowance, timeout_s: float) -> RunResult:
        if not self.alive:
            return RunResult()
        self._watch.cancel()
        self._reply = self._loop.create_future()
        watched = _Watched(allowance, timeout_s, time.monotonic(), self.resident_mib + self._meter.shared_mib)
        self._watch = self._loop.call_later(_POLL_S, self._check, watched)
        try:
            with suppress(OSError):  # If it has died, the reader says how.
                await self._loop.sock_sendall(self._socket, as_line(request))
            return await self._reply
        except asyncio.CancelledError:
            self.kill()
            raise

    def logs(self) -> str | None:
        """The end of what its job has printed so far. Once the job has ended, only the first call gets that."""
        logs, self._logs = self._logs, None
        return logs or self._output.so_far()

    def kill(self) -> None:
        """End it and all that it started, so that its memory is free when this returns, or a moment later."""
        if not self.alive:
            return
        self.alive = False
        self._watch.cancel()
        self._loop.remove_reader(self._socket)
        held_mib = procfs.resident_mib(self._pid)
        if self._signal_all(signal.SIGKILL) > 1 or held_mib > _SMALL_MIB:
            self._wait(1)
        self._socket.close()
        self._output.close()
        os.close(self._lifeline)
        self.board.detach()
        os.close(self._board_file)
        self._loop.run_in_executor(None, self._clean_up)

    def _signal_all(self, number: signal.Signals) -> int:
        """Return how many processes it and its descendants are."""
        family = {*_processes.tree(self._pid), *self._meter.tree}
        for pid in (-self._pid, *family):
            with suppress(ProcessLookupError, PermissionError):
                os.kill(pid, number)
        return len(family)

    def _set_paused(self, paused: bool) -> None:
        if paused != self._is_paused:
            self._is_paused = paused
            self._signal_all(signal.SIGSTOP if paused else signal.SIGCONT)

    def _clean_up(self) -> None:
        shutil.rmtree(self._scratch, ignore_errors=True)
        self._wait(_REAP_S)

    def _wait(self, seconds: float) -> int | None:
        """Return its exit code, or None if it still runs after this long."""
        for pause in poll_pauses(seconds):
            if self._exit_code is not None:
                break
            time.sleep(pause)
            try:
                pid, status = os.waitpid(self._pid, os.WNOHANG)
            except ChildProcessError:  # A user's module reaps children, so the status is lost.
                pid, status = self._pid, 0
            self._exit_code = os.waitstatus_to_exitcode(status) if pid else None
        return self._exit_code

    def _read(self) -> None:
        try:
            data = self._socket.recv(2**16)
        except ConnectionError:
            data = b""
        if not data:
            self._died()
        *lines, self._unread = (self._unread + data).split(b"\n")
        for line in lines:
            try:
                result = RunResult.model_validate_json(line)
            except ValueError:
                return self._fail("crashed", "the job's process sent a report that cannot be read")
            if not self._reply.done():
                self._on_result(result)
        return None

    def _on_result(self, result: RunResult) -> None:
        self._watch.cancel()
        self.resident_mib, self._leftover_threads = result.resident_mib, result.leftover_threads
        self._set_paused(False)  # It may have answered just before it was paused.
        self._meter.tree, self._meter.shared_mib = [self._pid], result.shared_mib
        self._meter.note(result.peak_mib, result.cpu_s)
        self.has_failed |= bool(
            result.outcome and result.outcome.error and result.outcome.error.code not in ("rejected", "retry")
        )
        if self._types is None:
            self._types, self._imports_mib = result.types, result.resident_mib
        self._reply.set_result(result)
        if not result.reusable:
            self.kill()
        elif self._leftover_threads:
            self._check_idle(procfs.cpu_s(self._pid), procfs.resident_mib(self._pid))

    def _check_idle(self, cpu_before_s: float, before_mib: float) -> None:
        """No job's limits cover the threads in an idle child, so end it if they grow or compute."""
        cpu_s, grown_mib = procfs.cpu_s(self._pid), procfs.resident_mib(self._pid) - before_mib
        if grown_mib > _NOTABLE_MIB or cpu_s - cpu_before_s > _IDLE_POLL_S / 4:
            self.kill()
        else:
            self._watch = self._loop.call_later(_IDLE_POLL_S, self._check_idle, cpu_s, before_mib)

    def _check(self, job: _Watched) -> None:
        """Hold the running job to its memory and its time."""
        if self._reply.done():
            return None
        if self._wait(0) is not None:  # A fork of it may still hold the socket open.
            return self._died()
        used_mib, allowance, at = self._meter.read(), job.allowance, time.monotonic()
        rises_fast = used_mib - job.used_mib > _FAST_MIB_PER_S * (at - job.checked_at)
        self._watch = self._loop.call_later(_QUICK_POLL_S if rises_fast else _POLL_S, self._check, job)
        job.ran_s += 0 if self._is_paused or self.board.is_held_up() else at - job.checked_at
        self._paused_s += at - job.checked_at if self._is_paused else 0
        job.used_mib, job.checked_at = used_mib, at
        if (number := self.board.checkpoint_number()) != job.checkpoint:
            job.checkpoint, job.checkpoint_s = number, job.ran_s
        if used_mib > allowance.ceiling_mib and self._meter.own_share_mib() > allowance.ceiling_mib:
            return self._out_of_memory(used_mib, allowance)
        if job.ran_s > job.timeout_s:
            return self._out_of_time(job.timeout_s)
        if (verdict := allowance.judge(used_mib, at_stake_s=job.ran_s - job.checkpoint_s)) is Verdict.MOVE:
            return self._stop(RunResult(outgrew_mib=used_mib))
        return self._set_paused(verdict is Verdict.PAUSE)

    def _out_of_memory(self, used_mib: float, allowance: Allowance) -> None:
        stopped, most_mib = f"the job was stopped at {used_mib:.0f} MiB", allowance.ceiling_mib
        if most_mib == allowance.limits.most_mib:
            advice = (
                "Retry it with a higher memory_mib, or leave that out of its type, so that Ackline sizes it"
            )
            self._fail(
                "memory_limit", f"{stopped}, over its limit of {most_mib}, and may need much more. {advice}"
            )
        else:
            cause = f"over the largest worker's whole budget of {most_mib}, and may need much more"
            advice = "Start a worker with a higher --memory-mib, and retry the job"
            self._fail("memory_limit", f"{stopped}, {cause}. {advice}", outgrew_mib=used_mib)

    def _out_of_time(self, timeout_s: float) -> None:
        # A job that waits for S3 may run out of time through no fault of its own. One transfer that
        # took most of its time has stalled, even if S3 answers other requests.
        wait_s = self.board.s3_wait_s()
        trouble: S3Trouble | None = "transfer" if wait_s > timeout_s / 2 else "request" if wait_s else None
        advice = "and may need much more. Retry it with a higher timeout_s"
        self._fail(
            "time_limit", f"the job ran past its limit of {timeout_s:g} s, {advice}", s3_trouble=trouble
        )

    def _died(self) -> None:
        if (code := self._wait(1)) is None:  # Its socket closes a moment before it can be reaped.
            return self._fail("crashed", "the job's process closed its link to the worker")
        names = {-number: number.name for number in signal.Signals}
        how = f"was killed by {names[code]}" if code in names else f"exited with status {code}"
        return self._fail("crashed", f"the job's process {how}")

    def _fail(self, code: str, message: str, **more: Any) -> None:
        self._stop(RunResult(outcome=Outcome(error=Error(code=code, message=message)), **more))

    def _stop(self, result: RunResult) -> None:
        self.kill()
        if not self._reply.done():
            self._reply.set_result(result)
