"""A lone job's message says that MySQL has just had it as fit to start. That must never start one that is not."""

from contextlib import closing
from datetime import timedelta

from ackline_core.messages import JobMessage
from ackline_core.record import now
from tests.support.service import until


def sent(service):
    service.jobs.close()
    return [
        JobMessage.model_validate_json(body) for _, body in service.take_all(service.topology.params("act"))
    ]


def test_only_a_job_whose_type_is_not_paused_is_sent_as_checked(service):
    free = service.jobs.submit("act")
    service.publisher().pause("act")
    paused = service.jobs.submit("act")
    assert [(one.id, one.checked_at) for one in sent(service)] == [
        (free.id, free.created_at),
        (paused.id, None),
    ]
    assert service.jobs.get(paused.id).status == "queued"


def test_submit_does_not_wait_for_a_dispatcher_that_has_locked_the_type(service):
    with closing(service.mysql()) as dispatcher, dispatcher.cursor(buffered=True) as cursor:
        cursor.execute(
            f"SELECT name FROM {service.settings.namespace}_type_states WHERE name = 'act' FOR UPDATE"
        )
        assert cursor.rowcount == 1
        service.jobs.submit("act")
    assert sent(service)[0].checked_at


def test_idle_worker_starts_no_job_that_is_submitted_straight_after_a_pause(service):
    service.run()
    service.finish(service.jobs.submit("act"))
    service.publisher().pause("act")
    job = service.jobs.submit("act")
    service.jobs.close()
    until(lambda: service.ready_messages(service.topology.params("act")))
    assert not service.starts(job)


def test_check_that_is_not_fresh_does_not_start_a_cancelled_job(service):
    past, future = service.jobs.submit_many("act", [{}] * 2)
    messages = sent(service)
    for message, hours in zip(messages, (-1, 1), strict=True):
        service.jobs.cancel(message.id)
        message.checked_at = now() + timedelta(hours=hours)
        service.send(service.topology.params("act"), message.encode())
    last = service.jobs.submit("act")
    service.run()
    service.finish(last)
    assert not service.starts(past) + service.starts(future)
