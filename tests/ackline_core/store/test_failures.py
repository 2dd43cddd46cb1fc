"""A failure of MySQL is called by its name, and one that cannot pass is not waited out in silence."""

import asyncio
from contextlib import closing

import pytest

from ackline import AsyncPublisher, Unavailable
from tests.support.service import until


def drop_a_column(service):
    service.db.run("ALTER TABLE ackline_jobs RENAME COLUMN timings_ms TO renamed")


@pytest.mark.parametrize("lock", ["SELECT id FROM {} FOR UPDATE", "LOCK TABLES {} WRITE"])
def test_a_lock_that_is_waited_for_is_no_outage(service, lock):
    job = service.jobs.submit("act", delay=3600)
    with closing(service.mysql()) as other, closing(other.cursor(buffered=True)) as cursor:
        cursor.execute(lock.format(f"{service.settings.namespace}_jobs"))
        with pytest.raises(Unavailable, match="is up, but another transaction holds a lock"):
            service.jobs.retry(job.id)


def test_a_wait_ends_at_an_error_that_cannot_pass(service):
    job = service.jobs.submit("act")
    drop_a_column(service)
    with pytest.raises(Unavailable, match="Run `ackline init`"):
        service.jobs.wait(job.id, timeout=10)
    with pytest.raises(Unavailable, match="Run `ackline init`"):
        asyncio.run(AsyncPublisher(service.jobs).wait(job.id, timeout=10))


def test_a_daemon_logs_an_error_that_its_loops_would_retry_for_ever(service):
    recorder = service.recorder()
    drop_a_column(service)
    with closing(service.mysql()) as connection:  # Only the outbox's loop sees such a job.
        service.jobs.submit("act", connection=connection)
        connection.commit()
    [line] = until(lambda: recorder.events("MySQL refuses"), 20)
    assert "Run `ackline init`" in line["cause"]


def test_doctor_reads_a_record(service):
    drop_a_column(service)
    done = service.cli("doctor")
    assert done.returncode == 1
    assert "Run `ackline init`" in done.stdout
