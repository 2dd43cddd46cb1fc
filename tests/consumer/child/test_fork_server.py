"""Children are forks, and still share nothing that a job could notice."""

import os
import signal

import psutil
import pytest

from tests.support.service import JOB_TYPES, Service, is_gone, until

MODULE = """
import os
import sys

from ackline import job_type

MADE_AT_IMPORT = os.urandom(8).hex()
LOADED = [name for name in ("numpy", "scipy") if name in sys.modules]


@job_type("look", fresh_process=True, memory_mib=128)
def look(job):
    return {"token": MADE_AT_IMPORT, "loaded": LOADED, "stdout": [sys.stdout.name, sys.stdout.mode]}
"""


@pytest.fixture
def service(servers, tmp_path):
    (tmp_path / "looking.py").write_text(MODULE)
    service = Service(servers.env(), tmp_path, imports="looking")
    yield service
    service.close()


def fork_server_of(worker):
    [process] = [one for one in psutil.Process(worker.pid).children() if one.name() == "fork server"]
    return process


def look(service, count):
    """Run this many jobs, each of which must succeed at its first attempt."""
    jobs = [service.finish(job) for job in service.jobs.submit_many("look", [{}] * count)]
    assert [(job.status, job.attempts) for job in jobs] == [("success", 1)] * count
    return jobs


def test_each_process_imports_the_users_module_itself_and_before_numpy(service):
    service.run("--type", "eeg", "--type", "look")
    seen = [job.summary for job in look(service, 3)]
    assert len({one["token"] for one in seen}) == 3
    assert [(one["loaded"], one["stdout"]) for one in seen] == [([], ["<stdout>", "w"])] * 3


@pytest.mark.parametrize(("flags", "preloaded"), [((), True), (("--type", "score"), False)])
def test_a_worker_with_only_built_in_types_has_the_eeg_analysis_ready(service, flags, preloaded):
    server = fork_server_of(service.worker(*flags, ACKLINE_IMPORTS=""))
    assert any("numpy" in part.path for part in server.memory_maps()) == preloaded


def test_a_module_that_reaps_children_breaks_no_job(service):
    (service.folder / "looking.py").write_text(
        f"{MODULE}\nimport signal\nsignal.signal(signal.SIGCHLD, signal.SIG_IGN)"
    )
    worker = service.run()
    look(service, 3)
    worker.terminate()
    assert worker.wait() == 0


def test_a_child_has_none_of_the_workers_sockets_and_not_its_name(service):
    worker = service.worker()
    for process in (fork_server_of(worker), *worker.job_processes()):
        assert process.net_connections("inet") == []
        assert "ackline" not in " ".join([process.name(), *process.cmdline()])


def test_replaced_children_leave_no_zombies_and_no_descriptors(service):
    worker = service.run()
    server = fork_server_of(worker)
    before = server.num_fds()
    look(service, 5)
    until(lambda: len(worker.job_processes()) == 1 and server.num_fds() == before)


def test_the_fork_server_ends_with_its_worker(service):
    worker = service.worker()
    server = fork_server_of(worker)
    worker.crash()
    until(lambda: is_gone(server.pid))


def test_a_worker_whose_fork_server_is_killed_exits_and_loses_no_job(service):
    worker = service.run()
    os.kill(fork_server_of(worker).pid, signal.SIGKILL)
    jobs = service.jobs.submit_many("look", [{}] * 2)
    assert worker.wait(60) == 1
    assert "the fork server was killed" in worker.log.read_text()
    service.worker()
    assert [(job.status, job.attempts) for job in map(service.finish, jobs)] == [("success", 1)] * 2


def test_a_worker_that_cannot_start_a_process_lets_its_running_job_finish(service):
    imports = {"ACKLINE_IMPORTS": f"looking,{JOB_TYPES}"}
    service.cli("init", **imports)
    worker = service.run("-c", 2, **imports)
    running = service.reaches(service.jobs.submit("act", {"gate": "go"}), "running")
    os.kill(fork_server_of(worker).pid, signal.SIGKILL)
    waiting = service.jobs.submit_many("look", [{}] * 2)
    until(lambda: worker.events("worker stopping") or worker.poll())
    service.open_gate("go")
    assert worker.wait(60) == 1
    assert service.finish(running, 20).status == "success"
    service.worker()
    assert [(job.status, job.attempts) for job in map(service.finish, waiting)] == [("success", 1)] * 2
