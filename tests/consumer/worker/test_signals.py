"""A deploy signals every process of the service, as Heroku and systemd's default KillMode do."""

import signal
from contextlib import closing, suppress

import psutil
import pytest

from tests.support.service import Service, until

MODULE = """
import multiprocessing, os, signal, subprocess, sys, time
from ackline import Rejected, job_type
from tests.support.acting import act

job_type("plain", memory_mib=256, retry_delays=[])(act)


@job_type("with_program", memory_mib=256, retry_delays=[])
def with_program(job):
    waits = "touch waiting; until [ -e go ]; do sleep 0.02; done"
    if subprocess.run(["sh", "-c", waits]).returncode:
        raise Rejected("the program cannot read this input")


@job_type("with_handler", memory_mib=256, retry_delays=[])
def with_handler(job):
    signal.signal(signal.SIGTERM, lambda *_: sys.exit(1))
    signal.signal(signal.SIGINT, signal.default_int_handler)  # A shell's background jobs inherit SIG_IGN.
    open("waiting", "w").close()
    act(job)


@job_type("terminates", memory_mib=256, timeout_s=30, retry_delays=[])
def terminates(job):
    program = subprocess.Popen(["sleep", "600"])
    program.terminate()
    ends = {program.wait()}
    for _ in range(20):
        fork = multiprocessing.get_context("fork").Process(target=time.sleep, args=[600])
        fork.start()
        fork.terminate()
        fork.join()
        ends.add(fork.exitcode)
    return {"ends": list(ends)}
"""


@pytest.fixture
def service(servers, tmp_path):
    (tmp_path / "signalled.py").write_text(MODULE)
    with closing(Service(servers.env(), tmp_path, imports="signalled")) as service:
        yield service


def signal_all(worker, number=signal.SIGTERM):
    for process in (psutil.Process(worker.pid), *psutil.Process(worker.pid).children(recursive=True)):
        with suppress(psutil.NoSuchProcess):
            process.send_signal(number)


def test_sigterm_to_every_process_lets_a_running_job_finish(service):
    worker = service.run("-c", 2)
    job = service.jobs.submit("plain", {"gate": "go"})
    until(lambda: service.starts(job))
    processes = psutil.Process(worker.pid).children(recursive=True)
    signal_all(worker)
    until(lambda: worker.events("worker stopping"))
    assert all(process.status() != psutil.STATUS_ZOMBIE for process in processes)
    service.open_gate("go")
    assert worker.wait(60) == 0
    job = service.finish(job)
    assert (job.status, job.attempts, len(service.starts())) == ("success", 1, 1)


@pytest.mark.parametrize(
    ("job_type", "number"),
    [("with_program", signal.SIGTERM), ("with_handler", signal.SIGTERM), ("with_handler", signal.SIGINT)],
)
def test_job_that_the_signal_does_break_is_handed_back_with_no_attempt_counted(service, job_type, number):
    worker = service.run()
    job = service.jobs.submit(job_type, {"gate": "go"})
    until(lambda: (service.folder / "waiting").exists())
    signal_all(worker, number)
    assert worker.wait(60) == 0
    service.open_gate("go")
    service.worker()
    job = service.finish(job)
    assert (job.status, job.attempts, len(job.history)) == ("success", 1, 1)


def test_job_can_terminate_its_own_programs_and_forks(service):
    service.run()
    assert service.finish(service.jobs.submit("terminates")).summary == {"ends": [-signal.SIGTERM]}
