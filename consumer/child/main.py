"""A child process's whole life: load the job types, then run one job after another."""

import faulthandler
import fcntl
import logging
import os
import shutil
import signal
import socket
from collections.abc import Iterator
from concurrent.futures import ThreadPoolExecutor, wait
from contextlib import contextmanager, nullcontext
from pathlib import Path

from ackline_core import logs, tracing
from ackline_core.messages import JobMessage
from ackline_core.settings import Settings
from ackline_core.storage import Storage

from .. import procfs, registry
from ..board import Board
from .baseline import Baseline
from .execute import execute, set_up
from .protocol import RunRequest, RunResult, as_line
from .usage import OwnUsage
from .workflow import FollowUpChecker, JobWorkflow

# These are our own libraries, and httpx, which logs each request's URL with any token that it holds.
_QUIET_LIBRARIES = ("boto3", "botocore", "httpx", "matplotlib", "mysql.connector")
_EXPORT_S = 0.5


def _die_with_worker(lifeline: int) -> None:
    """Have the kernel kill our whole process group when the worker's end of this pipe closes.

    A watching thread could not act while a job holds the GIL, and PR_SET_PDEATHSIG spares grandchildren.
    """
    fcntl.fcntl(lifeline, fcntl.F_SETOWN, -os.getpgrp())
    fcntl.fcntl(lifeline, fcntl.F_SETSIG, signal.SIGKILL)
    fcntl.fcntl(lifeline, fcntl.F_SETFL, os.O_ASYNC)


def main(
    settings: Settings, storage: Storage, channel_fd: int, lifeline: int, board: int, scratch: Path
) -> None:
    _die_with_worker(lifeline)
    procfs.adopt_orphans(True)  # They still count towards the job's limits.
    logs.configure()
    faulthandler.enable()  # A job that crashes in C code leaves its Python stack in its logs.
    channel = socket.socket(fileno=channel_fd)
    channel.set_inheritable(False)
    requests = channel.makefile("rb")
    types = registry.load(settings.imports)
    checker = FollowUpChecker(settings, types)
    show_info_logs()
    spans = _SpanSender() if tracing.is_on() else None
    baseline, usage, pid = Baseline(), OwnUsage(), os.getpid()
    shared_mib = procfs.resident_mib(pid) - procfs.share_mib(pid)

    def send(result: RunResult) -> None:
        resident_mib = usage.resident_mib()
        result.resident_mib, result.shared_mib = resident_mib - shared_mib, shared_mib
        result.peak_mib, result.cpu_s = usage.take(resident_mib)
        result.leftover_threads = baseline.leftover_threads
        channel.sendall(as_line(result))

    def run(request: RunRequest, workdir: str) -> RunResult:
        job_type = types[request.job.type]
        if request.setup_only and job_type.setup:
            result = set_up(job_type.setup)
            if result.outcome and not result.outcome.error:
                baseline.retake()
            return result
        workflow = JobWorkflow(request, checker)
        return execute(job_type, request, workdir, storage, Board(board, request.execution), workflow)

    send(RunResult(types={name: job_type.declaration for name, job_type in types.items()}))
    for line in requests:
        request = RunRequest.model_validate_json(line)
        # Most short jobs never use this folder, and a Path is slow to make.
        workdir = f"{scratch}/{request.execution}"
        with spans.tracing(request.job) if spans else nullcontext():
            result = run(request, workdir)
        if os.getpid() != pid:  # The job forked, and the fork came back here.
            os._exit(0)
        result.reusable = baseline.restore()
        send(result)
        if os.access(workdir, os.F_OK):
            shutil.rmtree(workdir, ignore_errors=True)


def show_info_logs() -> None:
    """Print what jobs log from INFO up, unless their modules have set logging up in their own way."""
    if logging.root.handlers or logging.root.level != logging.WARNING:
        return
    logging.root.setLevel(logging.INFO)
    # A handler on the root would print a second time what a logger with a handler of its own prints.
    logging.lastResort = logging.StreamHandler()
    logging.lastResort.setFormatter(logging.Formatter(logging.BASIC_FORMAT))
    for library in map(logging.getLogger, _QUIET_LIBRARIES):
        library.setLevel(library.level or logging.WARNING)


class _SpanSender:
    """Exports each job's spans before its result is sent, since the worker may then kill this process."""

    def __init__(self) -> None:
        self._thread = ThreadPoolExecutor(1)
        self._flush()  # This starts the thread before the baseline is taken.

    def _flush(self) -> None:
        self._export = self._thread.submit(tracing.flush)
        wait([self._export], _EXPORT_S)

    @contextmanager
    def tracing(self, job: JobMessage) -> Iterator[None]:
        with tracing.continuing(job):
            yield
        # While a collector is slow or down, the last export is still under way, and jobs do not wait for it.
        if self._export.done():
            self._flush()
