"""The transaction that records a success releases the jobs that waited only for it."""

import asyncio
from contextlib import closing
from datetime import timedelta
from functools import partial

import pika
import pytest

from ackline.consumer.recorder import publishing
from ackline.consumer.recorder.dependencies import Dependencies
from ackline.consumer.recorder.results import record
from ackline_core.amqp.connection import Connection, Envelope
from ackline_core.events import Outcome
from ackline_core.messages import INPUT_HEADER
from ackline_core.record import Error, now
from ackline_core.store import dispatch, rows
from tests.support.chain_jobs import digest
from tests.support.events import event_of
from tests.support.service import Service


@pytest.fixture
def service(servers, tmp_path):
    with closing(Service(servers.env(), tmp_path, "tests.support.chain_jobs")) as service:
        yield service


def row(service, job):
    return service.db.call(partial(rows.select_ids, ids=[job.id]))[job.id]


def report(service, job, kind="success", release=None, **outcome):
    """Record the job's end, with no daemon running, and return what that has moved."""
    dependencies = Dependencies(service.db, print)
    dependencies.on_agenda(service.db.call(dispatch.agenda))
    event = event_of(kind, job=row(service, job).to_message(), outcome=Outcome(**outcome))
    envelope = Envelope("results", pika.BasicProperties(), event.encode())
    return record(service.db, service.topology, [envelope], release or dependencies.release_next_links).moved


def test_next_link_is_released_once_and_as_its_row_says(service):
    first = service.jobs.submit("link")
    second = service.jobs.submit("link", depends_on=[first.id])
    third = service.jobs.submit("link", depends_on=[second.id])
    [released] = report(service, first).released
    stored = row(service, second)
    assert vars(released) | {"ready_at": None} == vars(stored) | {"ready_at": None}
    assert (stored.waiting_for, row(service, third).waiting_for) == (None, "jobs")
    assert service.db.rows("SELECT 1 FROM ackline_jobs WHERE id = %s AND send_after IS NOT NULL", second.id)
    assert not report(service, first).released


def test_only_a_job_that_waited_for_nothing_else_is_released(service):
    jobs = service.jobs
    first, other = jobs.submit("link"), jobs.submit("link")
    both = jobs.submit("link", depends_on=[first.id, other.id])
    delayed = jobs.submit("link", depends_on=[first.id], delay=600)
    limited = jobs.submit("limited_link", depends_on=[first.id])
    cancelled = jobs.submit("link", depends_on=[first.id])
    jobs.cancel(cancelled.id)
    moved = report(service, first)
    assert (moved.released, moved.has_held) == ([], True)
    assert [row(service, job).stage for job in (both, delayed, limited, cancelled)] == [
        "jobs",
        "time",
        "limit",
        "ended",
    ]


def test_failure_releases_nothing(service):
    first = service.jobs.submit("link")
    second = service.jobs.submit("link", depends_on=[first.id])
    assert not report(service, first, "failed", error=Error(code="rejected", message="no")).released
    service.recorder()
    assert service.finish(second).error.code == "dependency_failed"


@pytest.mark.parametrize("obstacle", ["pause", "lock", "error"])
def test_link_that_cannot_be_released_now_is_left_to_a_pass(service, obstacle):
    first = service.jobs.submit("link", {"n": 1})
    second = service.jobs.submit("link", depends_on=[first.id])
    with closing(service.mysql()) as backend, backend.cursor(buffered=True) as cursor:
        if obstacle == "pause":
            service.jobs.pause("link")
        if obstacle == "lock":
            cursor.execute(
                f"SELECT id FROM {service.settings.namespace}_jobs WHERE id = %s FOR UPDATE", [second.id]
            )
        release = (lambda session, _: session.run("SELECT 1 / nothing")) if obstacle == "error" else None
        assert not report(service, first, release=release, summary={"n": 7}).released
    assert service.jobs.get(first.id).status == "success"
    service.jobs.resume("link")
    service.run()
    assert service.finish(second).summary["n"] == 8


@pytest.mark.parametrize("padding", [0, 200_000], ids=["small records", "large records"])
def test_each_link_gets_the_stored_record_of_the_one_before(service, padding):
    chain = [service.jobs.submit("link", {"padding": padding})]
    for _ in range(8):
        chain.append(service.jobs.submit("link", {"padding": padding}, depends_on=[chain[-1].id]))
    service.run()
    records = [service.finish(job) for job in chain]
    assert [one.summary["n"] for one in records] == list(range(1, 10))
    assert [one.summary["inputs"] for one in records[1:]] == [[digest(one)] for one in records[:-1]]


def test_input_in_a_message_that_has_waited_is_read_anew(service):
    first = service.jobs.submit("link")
    second = service.jobs.submit("link", depends_on=[first.id])
    [released] = report(service, first, summary={"n": 7}).released
    message = released.to_message().model_copy(update={"checked_at": now() - timedelta(seconds=1)})
    outdated = service.jobs.get(first.id).model_copy(update={"summary": {"n": 100}}).model_dump_json()
    service.send(service.topology.params("link"), message.encode(), headers={INPUT_HEADER: outdated})
    service.run()
    assert service.finish(second).summary["n"] == 8


def test_message_of_a_link_brings_no_other_owners_record(service):
    first = service.jobs.submit("link", owner="a")
    links = {owner: service.jobs.submit("link", owner=owner, depends_on=[first.id]) for owner in "ab"}
    moved = report(service, first)

    async def send():
        connection = await Connection.connect(service.settings, "test")
        await publishing.queue(connection, service.topology, moved)
        await connection.aclose()

    asyncio.run(send())
    taken = service.take_all(service.topology.params("link"))
    brings = {
        one.message_id: INPUT_HEADER in (one.headers or {}) for one, _ in taken if one.message_id != first.id
    }
    assert brings == {links["a"].id: True, links["b"].id: False}
