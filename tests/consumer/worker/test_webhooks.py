"""Webhooks from the submit to the receiver, which is a listener that these tests open."""

import threading
from contextlib import closing
from datetime import UTC, datetime

import pytest

from ackline import InvalidJob
from ackline.consumer.worker.webhooks import PER_RECEIVER, PREFETCH
from ackline_core.store import catalog, dead_letters
from ackline_core.store.dead_letters import Selection
from tests.support.commands import refusal
from tests.support.receiver import SECRET, Receiver
from tests.support.service import Service, until


@pytest.fixture(scope="module")
def service(servers, tmp_path_factory):
    settings = {"ACKLINE_WEBHOOK_HOSTS": "127.0.0.1", "ACKLINE_WEBHOOK_SECRET": SECRET}
    with closing(Service(servers.env(), tmp_path_factory.mktemp("webhooks"), **settings)) as service:
        service.run()
        yield service
        for daemon in service.daemons:
            assert not any(word in daemon.log.read_text() for word in ("Traceback", "hush", SECRET[6:]))


@pytest.fixture
def receiver():
    with closing(Receiver()) as receiver:
        yield receiver


def webhook_job(service, receiver, job):
    return service.jobs.wait(until(lambda: receiver.about(job))[0].id, 60)


def test_every_kind_of_end_sends_the_record(service, receiver):
    def submit(params, **options):
        return service.jobs.submit("act", params, webhook=receiver.url, **options)

    cancelled = submit({}, delay=600)
    jobs = [
        submit({"echo": "ä", "fail_attempts": 1}, owner="o", group="g", metadata={"request": 1}),
        submit({"end": "reject"}),
        submit({}, depends_on=[cancelled.id]),
        service.jobs.cancel(cancelled.id),
    ]
    for job in jobs:
        sent = webhook_job(service, receiver, job)
        assert (sent.status, sent.parent, sent.owner, sent.group) == ("success", job.id, None, None)
        assert [one.record for one in receiver.about(job)] == [service.finish(job).model_dump(mode="json")]
    ends = [receiver.about(job)[0].record["status"] for job in jobs]
    assert ends == ["success", "failed", "failed", "cancelled"]


def test_each_run_has_a_webhook_of_its_own(service, receiver):
    job = service.finish(service.jobs.submit("act", webhook=receiver.url))
    service.jobs.retry(job.id)
    until(lambda: len(receiver.requests) == 2)
    assert len({request.id for request in receiver.requests}) == 2
    assert {request.record["run"] for request in receiver.requests} == {1, 2}


def test_a_record_larger_than_any_parameters_is_sent_whole(service, receiver):
    job = service.jobs.submit("act", {"echo": '"' * 120_000}, webhook=receiver.url)
    assert webhook_job(service, receiver, job).status == "success"
    assert receiver.requests[0].record["summary"]["echo"] == '"' * 120_000


def test_a_failing_receiver_leaves_a_dead_letter_whose_replay_has_the_same_id(service, receiver):
    receiver.answer = 503
    job = service.jobs.submit("act", webhook=f"{receiver.url}?token=hush#part")
    failed = webhook_job(service, receiver, job)
    assert (failed.error.code, failed.error.message) == ("undelivered", f"{receiver.host} answered 503")
    assert (failed.attempts, service.jobs.get(job.id).status) == (3, "success")
    [letter] = dead_letters.find(service.db, Selection(ids=[failed.id]))
    assert "hush" not in f"{failed} {letter} {service.jobs.get(job.id)}"
    receiver.answer = 200
    assert service.cli("dlq", "replay", failed.id).returncode == 0
    assert service.finish(failed).status == "success"
    assert len(receiver.requests) == 4
    assert {(one.id, one.path, one.body) for one in receiver.requests} == {
        (failed.id, "/done?token=hush", failed.params["body"].encode())
    }


def test_a_receiver_that_hangs_holds_up_neither_jobs_nor_other_receivers(service, receiver):
    answer = threading.Event()
    with closing(Receiver(lambda handler: answer.wait(120) and handler.reply(204))) as slow:
        # These are more than the worker holds, even after a minute of time-outs. A cancel ends a job cheaply.
        many = service.jobs.submit_many(
            "act", [{}] * (PREFETCH + 5 * PER_RECEIVER), group="slow", delay=600, webhook=slow.url
        )
        service.jobs.cancel_many(group="slow")
        until(lambda: len(slow.requests) >= PER_RECEIVER)
        job = service.jobs.submit("act", webhook=receiver.url)
        assert webhook_job(service, receiver, job).status == "success"
        # A heartbeat from after this moment was made while webhooks hung, and no job ran.
        hanging_since = datetime.now(UTC)
        [beat] = until(lambda: [one for one in service.db.call(catalog.workers) if one.at > hanging_since])
        assert beat.running == 0
        answer.set()
        until(lambda: not service.unfinished())
    assert {request.record["id"] for request in slow.requests} == {job.id for job in many}
    assert not dead_letters.find(service.db, Selection())


def test_webhooks_can_be_paused(service, receiver):
    service.jobs.pause("ackline.webhook")
    queue = service.topology.params("ackline.webhook")
    with service.channel() as channel:
        until(lambda: not channel.queue_declare(queue, passive=True).method.consumer_count)
    job = service.jobs.submit("act", webhook=receiver.url)
    until(lambda: service.ready_messages(queue))
    assert receiver.requests == []
    service.jobs.resume("ackline.webhook")
    assert webhook_job(service, receiver, job).status == "success"


def test_nobody_can_submit_a_webhook_job_or_is_told_of_its_type(service, receiver):
    with pytest.raises(InvalidJob, match="made by Ackline"):
        service.jobs.submit("ackline.webhook", {"url": receiver.url, "body": "{}"})
    assert "ackline.webhook" not in service.db.call(catalog.schemas)


def test_a_worker_with_hosts_but_no_secret_does_not_start(service):
    assert "ACKLINE_WEBHOOK_SECRET" in refusal(service.cli("worker", ACKLINE_WEBHOOK_SECRET=""))


def test_a_worker_may_take_webhooks_alone_and_then_starts_no_process(service):
    worker = service.worker("--type", "ackline.webhook")
    assert worker.job_processes() == []
    worker.terminate()
    assert worker.wait() == 0
