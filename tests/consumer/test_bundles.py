"""Results share messages, and acks share frames. Neither may cost a job its result."""

import json
from contextlib import closing

from ackline.consumer.worker.bundles import _MOST_BYTES
from ackline_core.amqp.connection import JSON_LINES
from ackline_core.events import Outcome
from ackline_core.messages import JobMessage
from tests.support.events import event_of
from tests.support.proxy import Proxy
from tests.support.service import until


def success(job, **summary):
    return event_of(
        "success", job=JobMessage(id=job.id, type=job.type), outcome=Outcome(summary=summary)
    ).encode()


def send_bundle(service, *lines):
    service.send(service.topology.results, b"\n".join(lines), content_type=JSON_LINES)


def bundles_of(service, jobs):
    """Have a worker with no recorder run the jobs, and return the messages in which their results went."""
    service.jobs.close()
    worker = service.worker()
    until(lambda: len(worker.events("job")) == len(jobs))
    taken = service.take_all(service.topology.results)
    bodies = [body for properties, body in taken if properties.content_type == JSON_LINES]
    ids = [json.loads(line)["job"]["id"] for body in bodies for line in body.split(b"\n")]
    assert sorted(ids) == sorted(job.id for job in jobs)
    return bodies


def test_results_of_short_jobs_share_messages(service):
    jobs = service.jobs.submit_many("act", [{"echo": "two\nlines"}] * 100)
    assert len(bundles_of(service, jobs)) < len(jobs)


def test_large_results_make_no_larger_message_together(service):
    jobs = service.jobs.submit_many("act", [{"echo": "x" * (_MOST_BYTES // 3)}] * 10)
    assert len(bundles_of(service, jobs)) == len(jobs)


def test_result_does_not_wait_for_a_job_that_turns_out_long(service):
    service.run("-c", "2")
    for job in service.jobs.submit_many("act", [{}] * 20):
        service.finish(job)
    _, short, *_ = service.jobs.submit_many("act", [{"gate": "never"}, {}, {"gate": "never"}, {}])
    assert service.finish(short).status == "success"


def test_no_job_of_a_bundle_is_acked_before_the_bundle_is_confirmed(service):
    link = Proxy(service.settings.amqp_url)
    link.silence_at(b'}}\n{"v":1')
    jobs = service.jobs.submit_many("act", [{}] * 100)
    service.jobs.close()
    cut_off = service.worker(ACKLINE_AMQP_URL=link.url)
    until(link.is_silent)
    cut_off.crash()
    link.close()
    service.run()
    assert {service.finish(job, 25).status for job in jobs} == {"success"}


def test_ack_of_later_jobs_does_not_reach_one_that_still_runs(service):
    slow, *quick = service.jobs.submit_many("act", [{"gate": "go"}] + [{}] * 20)
    worker = service.run("-c", "2")
    for job in quick:
        service.finish(job)
    worker.crash()
    queue = service.topology.params("act")
    until(lambda: service.ready_messages(queue))
    assert slow.id in [json.loads(body)["id"] for _, body in service.take_all(queue)]


def test_line_that_cannot_be_read_costs_its_bundle_nothing(service):
    first, broken, last = service.jobs.submit_many("act", [{}] * 3)
    bad_line = success(broken).replace(b'"success"', b'"unheard of"')
    send_bundle(service, success(first, n=1), bad_line, b"{", success(last, n=3))
    service.recorder()
    assert [service.finish(job).summary for job in (first, last)] == [{"n": 1}, {"n": 3}]
    assert service.finish(broken).error.code == "unparseable"
    letters = service.db.rows("SELECT body FROM ackline_dead_letters")
    assert {bytes(body) for (body,) in letters} == {bad_line, b"{"}


def test_locked_row_holds_up_only_its_own_line(service):
    locked, other = service.jobs.submit_many("act", [{}] * 2)
    service.jobs.close()
    with closing(service.mysql()) as backend, backend.cursor(buffered=True) as cursor:
        cursor.execute(
            f"SELECT id FROM {service.settings.namespace}_jobs WHERE id = %s FOR UPDATE", [locked.id]
        )
        send_bundle(service, success(locked), success(other))
        service.recorder()
        assert service.finish(other).status == "success"
    assert service.finish(locked).status == "success"


def test_bundle_that_comes_twice_is_recorded_once(service):
    *jobs, marker = service.jobs.submit_many("act", [{}] * 3)
    for n in (1, 2):
        send_bundle(service, *(success(job, n=n) for job in jobs))
    send_bundle(service, success(marker))
    service.recorder()
    service.finish(marker)
    records = [service.jobs.get(job.id) for job in jobs]
    assert [(one.summary, len(one.history)) for one in records] == [({"n": 1}, 1)] * 2


def test_message_with_line_breaks_that_is_no_bundle_is_read_whole(service):
    job = service.jobs.submit("act")
    service.send(service.topology.results, json.dumps(json.loads(success(job)), indent=2).encode())
    service.recorder()
    assert service.finish(job).status == "success"


def test_result_is_not_lost_each_time_that_the_next_job_kills_the_worker(service):
    innocent, *_ = service.jobs.submit_many("act", [{}, {"end": "kill_worker"}, {}, {}])
    service.jobs.close()
    for _ in range(2):
        service.start("worker", "-c", "1").wait()
    service.recorder()
    assert service.finish(innocent, 15).status == "success"
