"""The limits of follow-up jobs and of dependencies, and what `prune` keeps for a job that waits."""

from contextlib import closing
from datetime import timedelta

import pytest

from ackline import InvalidJob, JobSpec, WholeGroup
from ackline.admin.prune import prune
from ackline.consumer.child.protocol import RunRequest
from ackline.consumer.child.workflow import FollowUpChecker, JobWorkflow
from ackline_core.messages import JobMessage
from ackline_core.record import now
from ackline_core.store import catalog
from tests.support.finished_jobs import store_finished
from tests.support.service import Service, until

JOB_TYPES = """
from ackline import job_type

@job_type("fan_out", memory_mib=256)
def fan_out(job):
    for _ in range(job.params["count"]):
        job.submit("elsewhere", {"text": "x" * job.params["size"]}, group=job.id, delay=3600)

@job_type("count_inputs", memory_mib=256)
def count_inputs(job):
    return {"ids": [one.id for one in job.inputs], "expected": job.expected_inputs}
"""


@pytest.fixture(scope="module")
def service(servers, tmp_path_factory):
    with closing(Service(servers.env(), tmp_path_factory.mktemp("limits"), imports="")) as service:
        (service.folder / "my_jobs.py").write_text(JOB_TYPES)
        assert service.cli("init", "--import", "my_jobs").returncode == 0
        # Another worker has announced this type. Ours does not import it.
        schema = {"type": "object", "properties": {"text": {"type": "string"}}}
        service.db.call(lambda session: catalog.register(session, {"elsewhere": schema}, [], now()))
        service.run("--import", "my_jobs")
        yield service


@pytest.mark.parametrize(("count", "size"), [(1000, 1), (20, 209_000)], ids=["1,000 jobs", "4 MiB"])
def test_follow_ups_up_to_a_limit_are_all_stored_and_one_more_stores_none(service, count, size):
    fits = service.finish(service.jobs.submit("fan_out", {"count": count, "size": size}))
    assert (fits.status, service.jobs.group(fits.id).total) == ("success", count)
    assert service.jobs.list(group=fits.id, limit=1)[0].params == {"text": "x" * size}
    over = service.finish(service.jobs.submit("fan_out", {"count": count + 1, "size": size}))
    assert f"at most {'1,000 follow-up' if count == 1000 else '4 MiB'}" in over.error.message
    assert service.jobs.group(over.id).total == 0


def test_a_follow_up_of_a_type_that_only_mysql_knows_is_checked_against_its_schema(service):
    workflow = JobWorkflow(
        RunRequest(job=JobMessage(id="p", type="a"), execution="e"), FollowUpChecker(service.settings, {})
    )
    with pytest.raises(InvalidJob) as error:
        workflow.submit("elsewhere", JobSpec({"text": 5}))
    assert (error.value.field, workflow.follow_ups) == ("params.text", [])
    assert workflow.submit("elsewhere", JobSpec({"text": "5"})) == workflow.follow_ups[0].message.id


def test_a_job_may_wait_for_1000_ids_but_not_for_more_or_for_an_unknown_one(service):
    ids = store_finished(service.db, "many", "elsewhere", [(None, {}, {})] * 1001)[::-1]
    for needed in (ids, [ids[0], "absent"], WholeGroup("many", 10_001)):
        with pytest.raises(InvalidJob) as error:
            service.jobs.submit("count_inputs", depends_on=needed, group="refused")
        assert error.value.field == "depends_on"
    assert service.jobs.group("refused").total == 0
    job = service.finish(service.jobs.submit("count_inputs", depends_on=ids[:1000]))
    assert job.summary == {"ids": ids[:1000], "expected": 1000}


def test_prune_keeps_what_an_unfinished_job_waits_for_until_that_job_has_ended(service):
    needed, spare = store_finished(service.db, "old", "elsewhere", [(None, {}, {})] * 2)
    [member] = store_finished(service.db, "awaited", "elsewhere", [(None, {}, {})])
    service.db.run(
        "UPDATE ackline_jobs SET created_at = '2020-01-01', finished_at = '2020-01-01'"
        " WHERE id IN (%s, %s, %s)",
        *(needed, spare, member),
    )
    by_id = service.jobs.submit("count_inputs", depends_on=[needed], delay=3600)
    by_group = service.jobs.submit("count_inputs", depends_on=WholeGroup("awaited", 2))

    def kept():
        prune(service.settings, now() - timedelta(days=1), dry_run=False)
        return {job.id for group in ("old", "awaited") for job in service.jobs.list(group=group)}

    assert kept() == {needed, member}
    service.jobs.cancel(by_id.id)
    until(lambda: kept() == {member})  # A job keeps its inputs until its end has been announced.
    last = service.jobs.submit("count_inputs", group="awaited")
    assert service.finish(by_group).summary == {"ids": [member, last.id], "expected": 2}
    until(lambda: kept() == {last.id})
