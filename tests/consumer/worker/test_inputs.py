import pytest

from ackline import WholeGroup
from ackline_core.messages import JobMessage
from ackline_core.store import dead_letters
from tests.support.service import until


def test_worker_says_why_a_job_waits_if_mysql_refuses_only_the_query_for_its_inputs(scheduling):
    worker = scheduling.worker()
    scheduling.db.run("ALTER TABLE ackline_jobs RENAME COLUMN metadata TO renamed")
    job = JobMessage(id="waits", type="flow", has_inputs=True)
    scheduling.send(scheduling.topology.params("flow"), job.encode())
    [line] = until(lambda: worker.events("inputs"), 20)
    assert "ackline init" in line["cause"]
    assert scheduling.starts() == []

    scheduling.db.run("ALTER TABLE ackline_jobs RENAME COLUMN renamed TO metadata")
    assert until(lambda: scheduling.starts())[0].attempt == 1


def past_its_gate(service, **options):
    """A `timed` job that has succeeded, and a job that waited for it and now waits for a worker."""
    worker = service.run("--type", "timed")
    needed = service.jobs.submit("timed", {"echo": "first", "reject_after": "broken"}, group="g")
    job = service.jobs.submit("flow", **{"depends_on": [needed.id]} | options)
    until(lambda: not service.jobs.get(job.id).waiting_for)
    return needed, job, worker


@pytest.mark.parametrize(
    ("options", "second_run", "seen"),
    [
        ({}, "failed", ["success", "first"]),
        ({}, "queued", ["success", "first"]),
        ({"even_if_failed": True}, "failed", ["failed", None]),
        ({"even_if_failed": True}, "queued", ["success", "first"]),
        ({"depends_on": WholeGroup("g", size=1)}, "queued", ["success", "first"]),
    ],
)
def test_an_input_that_is_retried_after_the_gate_has_still_ended_as_required(
    scheduling, options, second_run, seen
):
    needed, job, worker = past_its_gate(scheduling, **options)
    scheduling.open_gate("broken")
    if second_run == "queued":
        worker.crash()
    scheduling.reaches(scheduling.jobs.retry(needed.id), second_run)
    scheduling.worker("--type", "flow")
    assert scheduling.finish(job).summary["inputs"] == [[needed.id, *seen]]


def test_a_job_does_not_run_without_a_success_that_it_waited_for(scheduling):
    needed, job, _ = past_its_gate(scheduling)
    scheduling.db.run("DELETE FROM ackline_jobs WHERE id = %s", needed.id)
    scheduling.worker("--type", "flow")
    job = scheduling.finish(job)
    assert (job.status, job.error.code, job.attempts) == ("failed", "dependency_failed", 1)
    assert (scheduling.starts(job), dead_letters.counts(scheduling.db)) == ([], {})
