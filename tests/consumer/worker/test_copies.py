"""Two messages for one attempt meet on a worker, and only the later one was released by a dispatcher."""

import signal

import pytest

from ackline_core.messages import JobMessage
from tests.support.service import until


@pytest.mark.parametrize("released_comes_first", [False, True])
def test_job_of_a_limited_type_runs_whichever_copy_comes_first(scheduling, released_comes_first):
    service, queue = scheduling, scheduling.topology.params("two_at_once")
    service.recorder()
    job = service.jobs.submit("two_at_once")
    [(_, released)] = until(lambda: service.take_all(queue))
    stale = JobMessage(id=job.id, type=job.type).encode()
    worker = service.worker()
    service.reaches(service.jobs.submit("timed", {"gate": "go"}), "running")

    worker.send_signal(signal.SIGSTOP)  # It will read both copies at once.
    try:
        for body in (released, stale) if released_comes_first else (stale, released):
            service.send(queue, body)
        until(lambda: not service.ready_messages(queue))
    finally:
        worker.send_signal(signal.SIGCONT)
    until(lambda: service.ready_messages(queue), 20, "the worker, which has no room, handed nothing back")
    service.open_gate("go")
    assert service.finish(job, 20).status == "success"  # The audit would need a minute.
    assert len(service.starts(job)) == 1
