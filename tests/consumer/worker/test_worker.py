import json
import shutil
import signal
from collections import Counter

import pytest

from ackline_core.amqp.topology import PAUSE_S
from ackline_core.messages import JobMessage
from ackline_core.record import STAGES
from tests.support.commands import closed_port, with_port
from tests.support.service import JOB_TYPES, is_gone, until


@pytest.mark.process_control  # it asks rabbitmqctl
def test_fifty_jobs_on_two_workers_succeed_once_each_with_at_most_five_unacked(service, servers):
    queue = service.topology.params("act")
    workers = [service.run("-c", 5), service.worker("-c", 5)]
    jobs = service.jobs.submit_many("act", [{"gate": "go", "echo": n} for n in range(50)])
    until(lambda: len(service.starts()) == 10)
    assert service.ready_messages(queue) == 40
    assert Counter(start.worker_pid for start in service.starts()) == {worker.pid: 5 for worker in workers}
    listed = servers.rabbitmqctl("list_consumers", "--formatter", "json")
    ours = [consumer for consumer in json.loads(listed) if consumer["queue_name"] == queue]
    assert [(consumer["prefetch_count"], consumer["ack_required"]) for consumer in ours] == [(5, True)] * 2
    service.open_gate("go")
    records = [service.finish(job) for job in jobs]
    assert [(r.status, r.summary["echo"], len(r.history)) for r in records] == [
        ("success", n, 1) for n in range(50)
    ]
    assert len(service.starts()) == 50


def test_worker_that_hands_jobs_back_and_listens_again_never_holds_more_than_five(service):
    queue = service.topology.params("act")
    service.run("-c", 2)
    jobs = service.jobs.submit_many("act", [{"gate": f"go-{n}"} for n in range(12)])
    service.jobs.close()
    opened = set()
    for ended in range(3):
        until(lambda ended=ended: len(service.starts()) == ended + 2)

        def handed_back(ended=ended):
            held = 12 - ended - service.ready_messages(queue)
            assert held <= 5
            return held == 2

        until(handed_back)
        job = next(job for job in jobs if service.starts(job) and job.id not in opened)
        opened.add(job.id)
        service.open_gate(job.params["gate"])
        service.finish(job)


def test_record_and_log_line_give_the_time_of_each_stage(service, tmp_path):
    (tmp_path / "in.txt").write_text("in")
    worker = service.run()
    params = {"download": service.jobs.upload(tmp_path / "in.txt"), "save": "out", "echo": "private words"}
    job = service.finish(service.jobs.submit("act", params))
    assert list(job.timings_ms) == list(STAGES)
    assert all(job.timings_ms[stage] > 0 for stage in ("queued", "download", "upload"))
    assert job.created_at <= job.started_at <= job.finished_at
    assert service.jobs.result(job.id, "out.txt") == b"out"
    [line] = until(lambda: worker.events("job"))
    assert line["id"] == job.id
    assert {stage: line[f"{stage}_ms"] for stage in STAGES} == job.timings_ms
    assert "private words" not in worker.log.read_text()


def test_job_outlives_many_heartbeats_on_one_connection(service):
    worker = service.run(ACKLINE_AMQP_URL=service.settings.amqp_url + "?heartbeat=1")
    job = service.finish(service.jobs.submit("act", {"sleep": 8}))
    assert (job.status, len(service.starts()), worker.events("RabbitMQ")) == ("success", 1, [])


def test_each_attempts_error_is_kept(running):
    healed, doomed = (running.jobs.submit("act", {"fail_attempts": count}) for count in (2, 9))
    healed, doomed = running.finish(healed), running.finish(doomed)
    errors = [f"RuntimeError: attempt {n} failed" for n in (1, 2, 3)]
    assert (healed.status, healed.attempts, healed.error) == ("success", 3, None)
    assert [past.error and past.error.message for past in healed.history] == [*errors[:2], None]
    assert (doomed.status, doomed.error.code) == ("failed", "exception")
    assert [past.error.message for past in doomed.history] == errors


def test_retry_waits_in_mysql_and_takes_no_slot(service):
    service.run(ACKLINE_RETRY_DELAYS="3600")
    job = service.reaches(service.jobs.submit("act", {"fail_attempts": 1}), "retrying")
    assert (job.waiting_for, (job.run_at - job.history[0].finished_at).total_seconds()) == ("time", 3600)
    assert service.ready_messages(service.topology.delay(3600)) == 0
    assert service.finish(service.jobs.submit("act")).status == "success"


def test_rejected_job_fails_at_once_with_no_dead_letter(service):
    service.run()
    job = service.finish(service.jobs.submit("act", {"end": "reject"}))
    assert (job.status, job.attempts, job.error.model_dump()) == (
        "failed",
        1,
        {"code": "rejected", "message": "this input is wrong"},
    )
    assert service.db.rows("SELECT id FROM ackline_dead_letters") == []


def test_odd_but_honest_jobs_are_recorded_as_they_ended(running):
    jobs = running.jobs.submit_many("act", [{"end": end} for end in ("numpy", "stages", "syntax")])
    numpy, stages, syntax = map(running.finish, jobs)
    assert numpy.summary == {"counts": {"3": 2, "5": 1}, "a": [1, 1]}
    assert (stages.status, len(stages.timings_ms)) == ("success", 100 + len(STAGES))
    assert syntax.error.message == "SyntaxError: invalid syntax"


def test_job_gets_a_workdir_after_the_temporary_folder_was_cleaned(service):
    service.run()
    [scratch] = service.folder.glob("ackline-worker-*")
    shutil.rmtree(scratch)
    assert service.finish(service.jobs.submit("act", {"save": "x"})).attempts == 1


def test_job_module_that_stops_importing_stops_the_worker_and_fails_no_job(service):
    (service.folder / "fragile.py").write_text("")
    worker = service.run("--import", "fragile", "--import", JOB_TYPES)
    (service.folder / "fragile.py").write_text("import half_deployed")
    jobs = service.jobs.submit_many("act_fresh", [{}] * 3)
    assert worker.wait(60) == 1
    assert "cannot import fragile" in worker.log.read_text()
    service.worker()
    assert {(job.status, job.attempts) for job in map(service.finish, jobs)} == {("success", 1)}


def test_child_is_kept_warm_until_it_grows_or_its_type_wants_a_fresh_one(service):
    service.run()

    def pid(job_type="act", **params):
        return service.finish(service.jobs.submit(job_type, params)).summary["pid"]

    warm = pid()
    assert pid(leak_mib=20) == pid(leak_mib=120) == warm
    assert pid() != warm
    assert len({pid("act_fresh"), pid("act_fresh"), pid()}) == 3


def test_process_that_a_job_leaves_behind_is_killed(running):
    params = {"grandchild": "import time; time.sleep(600)", "detach": True, "leave": True}
    job = running.finish(running.jobs.submit("act", params))
    assert job.status == "success"
    until(lambda: is_gone(int((running.folder / f"{job.id}.grandchild").read_text())))


def test_children_and_grandchildren_die_with_their_worker(service):
    worker = service.worker()
    job = service.jobs.submit("act", {"grandchild": "import time; time.sleep(600)"})
    file = service.folder / f"{job.id}.grandchild"
    grandchild = int(until(lambda: file.exists() and file.read_text()))
    worker.crash()
    until(lambda: is_gone(grandchild) and is_gone(service.starts()[0].pid))


def test_type_that_can_never_fit_is_named_and_left_to_others(service):
    worker = service.run("--memory-mib", 300)
    [warning] = worker.events("can never fit")
    assert "act_big (480 MiB)" in warning["event"]
    big, small = service.jobs.submit("act_big"), service.jobs.submit("act")
    assert service.finish(small).status == "success"
    assert service.jobs.get(big.id).status == "queued"


def test_progress_reaches_the_record(running):
    job = running.jobs.submit("act", {"progress": [0.5, "half"], "gate": "go"})
    until(lambda: (now := running.jobs.get(job.id).progress) and (now.fraction, now.message) == (0.5, "half"))
    running.open_gate("go")
    assert running.finish(job).progress is None


@pytest.mark.parametrize("gets_the_lock", [True, False])
def test_copy_of_a_long_job_keeps_waiting_on_its_own_worker_while_the_outcome_is_unrecorded(
    service, gets_the_lock
):
    url = service.env["ACKLINE_MYSQL_URL"]
    recorder = service.recorder()
    with closed_port() as port:
        worker = service.worker(ACKLINE_MYSQL_URL=url if gets_the_lock else with_port(url, port))
        job = service.reaches(service.jobs.submit("act", {"gate": "go"}), "running")
        recorder.crash()
        with service.channel() as channel:
            waits = channel.queue_declare("", exclusive=True).method.queue
            channel.queue_bind(waits, service.topology.delay(PAUSE_S))
            service.open_gate("go")
            until(lambda: worker.events("job"))
            service.send(service.topology.params("act"), JobMessage(id=job.id, type="act").encode())
            until(
                lambda: (
                    len(service.starts()) > 1
                    or channel.queue_declare(waits, passive=True).method.message_count > 1
                )
            )
    assert len(service.starts()) == 1


def test_sigterm_lets_a_running_job_finish_and_takes_no_other(service):
    worker = service.run("--grace", 3600)
    running = service.reaches(service.jobs.submit("act", {"gate": "go"}), "running")
    waiting = service.jobs.submit("act")
    worker.send_signal(signal.SIGTERM)
    until(lambda: worker.events("worker stopping"))
    service.open_gate("go")
    assert worker.wait(60) == 0
    assert service.finish(running).status == "success"
    assert not service.starts(waiting)
    until(lambda: service.ready_messages(service.topology.params("act")) == 1)


def test_job_that_outlasts_the_grace_is_handed_back_with_no_attempt_counted(service):
    worker = service.run("--grace", 0.2)
    job = service.reaches(service.jobs.submit("act", {"gate": "go"}), "running")
    worker.send_signal(signal.SIGTERM)
    assert worker.wait(60) == 0
    assert service.reaches(job, "queued").attempts == 0
    service.open_gate("go")
    service.worker()
    job = service.finish(job)
    assert (job.status, job.attempts, len(job.history)) == ("success", 1, 1)
