"""Which jobs the audit takes for lost. Rows are made older by SQL, in place of waiting."""

import asyncio

import httpx
import pytest

from ackline.consumer.recorder.audit import find_missing
from ackline_core.amqp.connection import Connection
from ackline_core.events import Heartbeat
from ackline_core.messages import JobMessage
from ackline_core.record import now
from ackline_core.store import catalog
from tests.support.commands import closed_port
from tests.support.service import until


def missing(service):
    async def look():
        connection = await Connection.connect(service.settings, "test")
        try:
            return await find_missing(service.db, connection, service.topology)
        finally:
            await connection.aclose()

    return {job.id for job in asyncio.run(look())}


def time_passes(service, minutes):
    service.jobs.close()
    service.db.run("UPDATE ackline_jobs SET sent_at = sent_at - INTERVAL %s MINUTE", minutes)


def submit(service, count, **options):
    return {job.id for job in service.jobs.submit_many("act", [{}] * count, **options)}


def hear(service, beat):
    service.db.call(lambda session: catalog.note_heartbeat(session, beat))


def purge(service):
    service.jobs.close()
    with service.channel() as channel:
        channel.queue_purge(service.topology.params("act"))


def test_only_jobs_whose_messages_are_gone_are_missing(service):
    lost = submit(service, 20)
    submit(service, 3, delay=600)
    submit(service, 3, priority="high")
    time_passes(service, 60)
    assert missing(service) == set()
    purge(service)
    assert missing(service) == lost
    submit(service, 500)
    time_passes(service, 30)
    assert missing(service) == lost

    held = set(sorted(lost)[:5])
    hear(service, Heartbeat(worker="w", types=["act"], jobs=sorted(held)))
    assert missing(service) == lost - held
    ids = ", ".join(sorted(lost - held))
    assert f"15 are in no queue and on no worker: {ids}." in service.cli("doctor").stdout


def test_nothing_is_missing_while_it_runs_waits_for_a_retry_is_paused_or_has_its_result_on_the_way(service):
    service.jobs.pause("greet")
    recorder = service.recorder()
    worker = service.worker("-c", 2, ACKLINE_RETRY_DELAYS="3600")
    long = service.reaches(service.jobs.submit("act", {"gate": "go"}), "running")
    service.reaches(service.jobs.submit("act", {"fail_attempts": 1}), "retrying")
    service.jobs.submit_many("greet", [{"name": "a"}] * 10)
    until(lambda: service.ready_messages(service.topology.params("greet")) == 10)
    time_passes(service, 10)
    until(lambda: service.db.call(catalog.workers)[0].jobs == [long.id])
    assert missing(service) == set()
    recorder.crash()
    service.open_gate("go")
    until(lambda: any(line["status"] == "success" for line in worker.events("job")))
    until(lambda: service.ready_messages(service.topology.results))
    assert missing(service) == set()


def test_job_that_was_handed_back_is_not_missing_while_newer_ones_run(service):
    handed_back = submit(service, 1)
    time_passes(service, 10)
    running = submit(service, 2)
    purge(service)
    hear(service, Heartbeat(worker="w", types=["act"], jobs=sorted(running)))
    time_passes(service, 10)
    assert missing(service) == handed_back
    service.send(service.topology.params("act"), JobMessage(id=min(handed_back), type="act").encode())
    assert missing(service) == set()


@pytest.mark.parametrize("prefetch", [5, 2000])
def test_jobs_that_go_back_and_forth_for_lack_of_room_are_not_missing(service, prefetch):
    service.jobs.submit_many("act", [{"gate": "go"}] * prefetch)
    time_passes(service, 10)
    service.run("--prefetch", prefetch)
    until(lambda: service.starts() and service.ready_messages(service.topology.params("act")) == prefetch - 1)
    handed_back_at = now()
    until(lambda: [beat for beat in service.db.call(catalog.workers) if beat.at > handed_back_at])
    purge(service)  # The queue looks like this whenever the worker has taken them again since its heartbeat.
    assert missing(service) == set()


def test_job_that_is_lost_after_it_was_handed_back_is_found(service):
    service.program = "tests.support.quick_audit"
    service.jobs.submit_many("act", [{"gate": "go"}] * 2)
    service.run()
    until(lambda: service.starts() and service.ready_messages(service.topology.params("act")))
    purge(service)
    service.open_gate("go")
    until(lambda: not service.unfinished())
    assert len(service.starts()) == 2


def test_job_that_a_worker_put_in_a_delay_queue_is_not_missing_until_that_wait_is_over(service):
    service.recorder()
    job = service.jobs.submit("act", {"end": "cut"})
    time_passes(service, 10)
    service.worker(ACKLINE_RETRY_DELAYS="3600")
    until(lambda: service.ready_messages(service.topology.delay(3600)))
    until(
        lambda: service.db.rows(
            "SELECT 1 FROM ackline_jobs WHERE sent_at > UTC_TIMESTAMP() + INTERVAL 1 MINUTE"
        )
    )
    time_passes(service, 55)
    service.take_all(service.topology.delay(3600))
    assert missing(service) == set()
    time_passes(service, 10)
    until(lambda: missing(service) == {job.id})


def test_jobs_of_a_purged_queue_end_with_a_log_line_and_a_metric(service):
    submit(service, 30)
    purge(service)
    service.program = "tests.support.quick_audit"
    with closed_port() as port:
        pass
    recorder = service.recorder(ACKLINE_METRICS_PORT=str(port))
    service.worker()
    until(lambda: not service.unfinished())
    assert recorder.events("the audit found")[0]["jobs"] == len(service.starts()) == 30
    assert "ackline_audit_resent_total 30.0" in httpx.get(f"http://127.0.0.1:{port}/metrics").text
