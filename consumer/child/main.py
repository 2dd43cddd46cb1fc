"""A child process's whole life: load the job types, then run one job after another."""

import faulthandler
import fcntl
import os
import shutil
import signal
import socket
from pathlib import Path

from ackline_core import logs, tracing
from ackline_core.settings import Settings
from ackline_core.storage import Storage

from .. import procfs, registry
from . import sigterm
from .baseline import Baseline
from .board import Board
from .execute import execute, set_up
from .protocol import RunRequest, RunResult
from .telemetry import SpanSender, show_info_logs
from .workflow import FollowUpChecker, JobWorkflow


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
    sigterm.restore_in_forks()
    procfs.adopt_orphans(True)  # They still count towards the job's limits.
    logs.configure()
    faulthandler.enable()  # A job that crashes in C code leaves its Python stack in its logs.
    channel = socket.socket(fileno=channel_fd)
    channel.set_inheritable(False)
    requests = channel.makefile("rb")
    types = registry.load(settings.imports)
    checker = FollowUpChecker(settings, types)
    show_info_logs()
    spans = SpanSender() if tracing.is_on() else None
    baseline, pid = Baseline(), os.getpid()
    shared_mib = procfs.resident_mib(pid) - procfs.share_mib(pid)

    def send(result: RunResult) -> None:
        result.resident_mib = procfs.resident_mib(pid) - shared_mib
        result.leftover_threads = baseline.leftover_threads
        channel.sendall(result.model_dump_json(exclude_none=True).encode() + b"\n")

    def run(request: RunRequest, workdir: str) -> RunResult:
        job, job_type = request.job, types[request.job.type]
        if request.setup_only and job_type.setup:
            result = set_up(job_type.setup)
            if result.outcome and not result.outcome.error:
                baseline.retake()
            return result
        workflow = JobWorkflow(job, request.inputs_file, checker)
        return execute(job_type, job, workdir, storage, Board(board, request.execution), workflow)

    send(RunResult(types={name: job_type.declaration for name, job_type in types.items()}))
    for line in requests:
        request = RunRequest.model_validate_json(line)
        # Most short jobs never use this folder, and a Path is slow to make.
        workdir = f"{scratch}/{request.execution}"
        if spans:
            with spans.tracing(request.job):
                result = run(request, workdir)
        else:
            result = run(request, workdir)
        if os.getpid() != pid:  # The job forked, and the fork came back here.
            os._exit(0)
        result.reusable = baseline.restore()
        send(result)
        if os.access(workdir, os.F_OK):
            shutil.rmtree(workdir, ignore_errors=True)
