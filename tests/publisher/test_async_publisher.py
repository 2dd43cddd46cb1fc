import asyncio
import gc
import inspect
import threading
import time
from urllib.parse import urlsplit

import mysql.connector.aio
import psutil
import pytest

from ackline import AcklineError, AsyncPublisher, InvalidJob, NotFound, Publisher
from ackline.publisher.job_store import MySQLJobStore
from ackline_core.settings import Settings
from ackline_core.store.database import Session
from tests.support.commands import closed_port, with_port
from tests.support.service import until


def run(service, scenario, **settings):
    async def main():
        async with AsyncPublisher(Settings.from_mapping(service.env | settings)) as jobs:
            return await scenario(jobs)

    return asyncio.run(main())


def submit_held(service, count, **options):
    """These jobs wait for an hour, so a test ends them by cancelling them."""
    return service.jobs.submit_many("act", [{}] * count, delay=3600, **options)


def test_every_method_of_publisher_is_a_coroutine_with_the_same_signature():
    for name, method in inspect.getmembers(Publisher, inspect.isfunction):
        if not name.startswith("_"):
            assert inspect.iscoroutinefunction(getattr(AsyncPublisher, name)), name
            assert inspect.signature(getattr(AsyncPublisher, name)) == inspect.signature(method), name


def test_job_is_submitted_awaited_and_read_with_no_query_on_the_loops_thread(running, monkeypatch):
    threads, run_statement = set(), Session.run
    monkeypatch.setattr(
        Session, "run", lambda *args: threads.add(threading.get_ident()) or run_statement(*args)
    )

    async def scenario(jobs):
        job = await jobs.submit("act", {"download": await jobs.upload(b"in"), "save": "out"}, group="async")
        assert (await jobs.wait(job.id, 60)).status == "success"
        assert (await jobs.wait_group("async", 60)).finished == 1
        with pytest.raises(InvalidJob, match="unknown job type"):
            await jobs.submit("nothing")
        return await jobs.result(job.id, "out.txt")

    assert run(running, scenario) == b"out"
    assert threads
    assert threading.get_ident() not in threads


def test_5000_waits_share_one_waiter_and_a_few_threads_and_connections(running, monkeypatch):
    held, process = submit_held(running, 5000, group="crowd"), psutil.Process()
    looks, statuses = [], MySQLJobStore.statuses
    monkeypatch.setattr(
        MySQLJobStore, "statuses", lambda store, ids: looks.append(len(ids)) or statuses(store, ids)
    )

    async def scenario(jobs):
        threads, files = threading.active_count(), process.num_fds()
        waits = [asyncio.create_task(jobs.wait(job.id, 200)) for job in held]
        await asyncio.to_thread(until, lambda: len(looks) >= 3)
        assert len(asyncio.all_tasks()) == len(waits) + 2  # The two others are this one and the waiter.
        assert threading.active_count() - threads <= 3
        assert process.num_fds() - files <= 2
        assert await jobs.cancel_many(group="crowd") == 5000
        return await asyncio.gather(*waits)

    assert [(job.id, job.status) for job in run(running, scenario)] == [(job.id, "cancelled") for job in held]
    assert looks[0] == 5000


def test_each_wait_gets_its_own_answer_whatever_the_others_ask(running):
    held, ended = submit_held(running, 2)
    running.jobs.cancel(ended.id)

    async def scenario(jobs):
        waits = [(held.id, 0.05), (held.id, 0), (ended.id, 0), ("none", None), ("x" * 10**8, None)]
        return await asyncio.gather(*(jobs.wait(*wait) for wait in waits), return_exceptions=True)

    late, at_once, record, *missing = run(running, scenario)
    running.jobs.cancel(held.id)
    assert repr(late) == repr(TimeoutError(f"after 0.05 s, job {held.id} is still queued"))
    assert (type(at_once), record.status) == (TimeoutError, "cancelled")
    assert [type(error) for error in missing] == [NotFound, NotFound]


def test_wait_says_so_if_mysql_could_not_be_read_until_its_timeout(running):
    with closed_port() as port:
        away = with_port(running.settings.mysql_url, port)
        with pytest.raises(TimeoutError, match="job any cannot be read: cannot reach MySQL"):
            run(running, lambda jobs: jobs.wait("any", 0.1), ACKLINE_MYSQL_URL=away)


def test_cancelled_calls_leave_no_task_thread_or_connection(running, caplog):
    [held], process = submit_held(running, 1), psutil.Process()

    async def scenario(jobs):
        for pause in (0, 0.001, 0.02):
            calls = [jobs.wait(held.id), jobs.wait_group("empty"), jobs.get("none"), jobs.list()]
            tasks = [asyncio.create_task(call) for call in calls]
            await asyncio.sleep(pause)
            for task in tasks:
                task.cancel()
            await asyncio.gather(*tasks, return_exceptions=True)
        survivor, other = (asyncio.create_task(jobs.wait(held.id)) for _ in range(2))
        await asyncio.sleep(0)
        other.cancel()
        await jobs.cancel(held.id)
        assert (await survivor).status == "cancelled"
        await asyncio.sleep(0)
        assert asyncio.all_tasks() == {asyncio.current_task()}

    gc.collect()
    threads, files = set(threading.enumerate()), process.num_fds()
    run(running, scenario)
    gc.collect()
    assert set(threading.enumerate()) <= threads
    assert process.num_fds() <= files
    assert not caplog.records  # asyncio would log an exception that nobody retrieved.


def test_close_ends_the_waits_that_are_left(running):
    async def scenario(jobs):
        waiting = asyncio.create_task(jobs.wait_group("empty"))
        await asyncio.sleep(0)
        await jobs.close()
        await waiting

    with pytest.raises(AcklineError, match="closed during the wait"):
        run(running, scenario)


def test_job_joins_the_transaction_of_an_async_connection(running):
    url = urlsplit(running.settings.mysql_url)

    async def scenario(jobs):
        account = {"user": url.username, "password": url.password, "database": url.path[1:]}
        async with await mysql.connector.aio.connect(host=url.hostname, port=url.port, **account) as db:
            await jobs.submit("act", owner="async-db", connection=db)
            await db.rollback()
            kept = await jobs.submit("act", owner="async-db", idempotency_key="k", connection=db)
            await db.commit()
        assert [job.id for job in await jobs.list(owner="async-db")] == [kept.id]
        return await jobs.wait(kept.id, 60)

    assert run(running, scenario).status == "success"


def test_cancelled_submit_is_done_with_the_callers_connection_before_the_caller_rolls_back(running):
    began, closed = threading.Event(), threading.Event()

    class SlowConnection:
        def cursor(self):
            began.set()
            time.sleep(0.2)
            cursor = db.cursor()
            close = cursor.close
            cursor.close = lambda: (close(), closed.set())
            return cursor

    async def scenario(jobs):
        submitting = asyncio.create_task(jobs.submit("act", owner="gave-up", connection=SlowConnection()))
        await asyncio.to_thread(began.wait)
        submitting.cancel()
        with pytest.raises(asyncio.CancelledError):
            await submitting
        assert closed.is_set()
        db.rollback()

    with running.mysql() as db:
        run(running, scenario)
        db.commit()
    assert running.jobs.list(owner="gave-up") == []
