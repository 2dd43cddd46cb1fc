"""What jobs print: in the worker's log, and kept with the job."""

import json
from contextlib import closing
from pathlib import Path

import pytest
from hypothesis import given
from hypothesis import strategies as st

from ackline import NotFound
from ackline.admin.prune import prune
from ackline_core.messages import MAX_LOG_BYTES, JobMessage, last_of_log
from ackline_core.record import now
from ackline_core.store import job_logs
from tests.support.events import event_of
from tests.support.service import Service, until


@pytest.fixture(scope="module")
def running(servers, tmp_path_factory):
    folder = tmp_path_factory.mktemp("printing")
    with closing(Service(servers.env(), folder, imports="tests.support.printing_jobs")) as service:
        service.run()
        yield service


def finish(service, job_type, **params):
    return service.finish(service.jobs.submit(job_type, params))


def logged(service, job):
    return [
        one["line"]
        for one in service.daemons[1].events("output")
        if one.get("id") == job.id and "line" in one
    ]


def test_all_that_a_job_prints_is_kept_in_order_and_logged_with_its_id(running):
    job = finish(running, "every_way")
    lines = ["print", "stderr", "INFO:shop:logged", "from C", "from a program", "bad \ufffd byte"]
    assert running.jobs.logs(job.id) == "\n".join(lines)
    assert logged(running, job) == lines


def test_jobs_that_follow_each_other_closely_keep_their_own_lines(running):
    jobs = running.jobs.submit_many("say", [{"texts": [f"job {n}" * (n % 2)]} for n in range(40)])
    for n, job in enumerate(jobs):
        running.finish(job)
        assert running.jobs.logs(job.id) == f"job {n}" * (n % 2)
        assert logged(running, job) == [f"job {n}"] * (n % 2)


def test_built_in_job_prints_nothing_and_gets_no_row(running, recording):
    job = finish(running, "eeg", key=running.jobs.upload(recording))
    assert (job.status, running.jobs.logs(job.id)) == ("success", "")
    assert not running.db.rows("SELECT 1 FROM ackline_job_logs WHERE job_id = %s", job.id)


def test_logs_are_those_of_the_last_attempt_that_printed(running):
    job = finish(running, "say", texts=["one", "two", ""])
    assert (job.attempts, running.jobs.logs(job.id)) == (3, "two")
    late = event_of("started", job=JobMessage(id=job.id, type="say"), logs="one again")
    running.db.call(lambda session: job_logs.keep(session, late))
    assert running.jobs.logs(job.id) == "two"


@pytest.mark.parametrize("end", ["crashed", "memory_limit", "time_limit"])
def test_last_words_outlast_the_process(running, end):
    job = finish(running, "last_words", end=end)
    assert job.error.code == end
    assert running.jobs.logs(job.id).startswith("attempt 2 and C")
    assert ("in last_words" in running.jobs.logs(job.id)) == (end == "crashed")


def test_logs_can_be_read_while_a_job_runs_and_are_whole_after_a_cancel(running):
    job = running.jobs.submit("talk_and_wait")
    until(lambda: running.jobs.logs(job.id) == "first\n")
    running.open_gate(job.id)
    until(lambda: "second" in logged(running, job))
    running.jobs.cancel(job.id)
    until(lambda: running.jobs.logs(job.id) == "first\nsecond\n")
    assert running.jobs.get(job.id).status == "cancelled"


@pytest.mark.parametrize("source", ["yes", "cat /dev/zero"])
def test_flood_fills_neither_the_workers_memory_nor_its_log(running, source):
    worker = running.daemons[1]

    def peak_mib():
        return int(Path(f"/proc/{worker.pid}/status").read_text().split("VmHWM:")[1].split()[0]) / 1024

    before_mib, before_bytes = peak_mib(), worker.log.stat().st_size
    job = finish(running, "flood", command=f"{source} | head -c 40000000; echo the end")
    logs = running.jobs.logs(job.id)
    assert (len(logs), logs[-8:]) == (MAX_LOG_BYTES, "the end\n")
    assert peak_mib() - before_mib < 10
    assert worker.log.stat().st_size - before_bytes < 20e6
    assert any(one["id"] == job.id for one in worker.events("too fast"))


def test_job_that_prints_without_end_can_be_cancelled(running):
    job = running.jobs.submit("flood", {"command": "yes"})
    until(lambda: running.jobs.logs(job.id))
    running.jobs.cancel(job.id)
    assert finish(running, "say", texts=[""]).status == "success"


def test_command_prints_the_logs_without_their_control_characters(running):
    job = finish(running, "say", texts=["[red]a\x1b[2J\n\tb\n"])
    shown = running.cli("logs", job.id).stdout
    assert (shown[:6], "\x1b" in shown, shown[-4:]) == ("[red]a", False, "\n\tb\n")
    assert json.loads(running.cli("logs", job.id, "--json").stdout)["logs"] == "[red]a\x1b[2J\n\tb\n"
    assert running.cli("logs", "nothing").returncode == 1


def test_prune_removes_the_logs_with_the_job(running):
    job = finish(running, "say", texts=["old"])
    prune(running.settings, now(), dry_run=False)
    with pytest.raises(NotFound):
        running.jobs.logs(job.id)
    assert not running.db.rows("SELECT 1 FROM ackline_job_logs WHERE job_id = %s", job.id)


@given(st.binary(min_size=1, max_size=8) | st.text(min_size=1, max_size=8).map(str.encode))
def test_any_bytes_become_a_text_within_the_limit_that_keeps_their_end(piece):
    text = last_of_log(piece * MAX_LOG_BYTES + b"end")
    assert text.endswith("end")
    assert len(text.encode()) <= MAX_LOG_BYTES
