"""Each test runs on the stand-ins and on the real servers, so that the model stays true."""

import asyncio
import time
from contextlib import closing, suppress
from functools import partial
from random import Random
from types import SimpleNamespace

import pytest

from ackline_core import moves
from ackline_core.amqp.connection import Connection, Unroutable
from ackline_core.amqp.topology import Topology
from ackline_core.errors import Unavailable
from ackline_core.events import Heartbeat, Outcome
from ackline_core.job_spec import NewJob
from ackline_core.messages import JobMessage, TypeOptions
from ackline_core.moves import Stage
from ackline_core.record import Error
from ackline_core.store import (
    catalog,
    dependencies,
    dispatch,
    gates,
    job_states,
    lifecycle,
    outbox,
    rows,
    transitions,
    type_states,
)
from ackline_core.store.database import Database
from tests.model import seams
from tests.model.broker import Broker
from tests.model.scheduler import Process, Scheduler
from tests.model.store import Store
from tests.support.events import event_of
from tests.support.service import Service

DELAY_S = 0.2


@pytest.fixture(scope="module")
def real(servers, tmp_path_factory):
    with closing(Service(servers.env(), tmp_path_factory.mktemp("real"))) as service:
        yield service


@pytest.fixture(params=["stand-ins", "real servers"])
def run(request):
    """Run an async scenario, and give it the settings that lead to the servers."""
    if request.param == "real servers":
        settings = request.getfixturevalue("real").settings
        return lambda scenario: asyncio.run(scenario(settings))

    def on_stand_ins(scenario):
        scheduler = Scheduler(Random(0))
        with seams.servers_replaced(scheduler, Broker(scheduler), Store(scheduler)):
            task = Process(scheduler, "test").create_task(scenario(seams.SETTINGS))
            scheduler.run(60, until=task.done)
            task.result()

    return on_stand_ins


def on_broker(scenario):
    """Make a test that gets an open connection, and an empty job queue and delay queue."""

    async def with_queues(settings):
        topology, opened = Topology(settings.namespace), []
        queues = [topology.params("a"), topology.delay(DELAY_S)]

        async def connect():
            opened.append(await Connection.connect(settings, "test"))
            return opened[-1]

        own = await connect()
        await topology.declare(own, queues, new=queues)
        try:
            await scenario(await connect(), SimpleNamespace(jobs=queues[0], delay=queues[1], connect=connect))
        finally:
            for queue in queues:
                await own.call(own.channel.queue_delete, queue)
            for connection in opened:
                await connection.aclose()

    return lambda run: run(with_queues)


def on_store(scenario):
    """Make a test that gets a database with no jobs, and a second one on its own connections."""

    async def with_tables(settings):
        with closing(Database(settings)) as db, closing(Database(settings)) as other:
            for table in ("jobs", "dependencies", "type_states", "dispatchers", "workers"):
                db.run(f"DELETE FROM ackline_{table}")
            scenario(db, other)

    return lambda run: run(with_tables)


async def consume(connection, queue, prefetch=10):
    inbox = asyncio.Queue()
    inbox.tag = await connection.consume(queue, prefetch, inbox.put_nowait)
    return inbox


async def publish(connection, queue, *bodies):
    for body in bodies:
        await connection.publish("", queue, body)


async def take(inbox, count):
    return [await inbox.get() for _ in range(count)]


def seen(deliveries):
    return [(one.body, one.redelivered) for one in deliveries]


@on_broker
async def test_consumer_gets_messages_in_order_and_no_more_than_its_prefetch(connection, broker):
    await publish(connection, broker.jobs, b"1", b"2", b"3")
    inbox = await consume(connection, broker.jobs, prefetch=2)
    first, second = await take(inbox, 2)
    assert await connection.inspect(broker.jobs) == (1, 1)
    first.ack()
    assert seen([first, second, await inbox.get()]) == [(b"1", False), (b"2", False), (b"3", False)]


@on_broker
async def test_queue_that_is_deleted_during_a_repair_stays_missing_until_its_loss_is_reported(
    connection, broker
):
    queues, operator = [broker.jobs, broker.delay], await broker.connect()

    class DeletedOnceSeen(Topology):
        async def missing(self, connection, queues):
            missing = await super().missing(connection, queues)
            for queue in queues:
                await operator.call(operator.channel.queue_delete, queue)
            return missing

    with suppress(Unavailable):
        await DeletedOnceSeen(broker.jobs.partition(".")[0]).declare(connection, queues)
    assert [await operator.inspect(queue) for queue in queues] == [None, None]


@on_broker
async def test_acks_that_share_a_frame_spare_what_is_unsettled_and_what_pika_kept(connection, broker):
    await publish(connection, broker.jobs, *(b"%d" % number for number in range(1, 9)))
    deliveries = await take(await consume(connection, broker.jobs, prefetch=8), 8)
    # The sixth stands for one that pika dropped, as it does with a delivery that follows its consumer's end.
    del connection.unsettled[deliveries[5].tag]
    connection._delivered = deliveries[4].tag
    for some in ([1, 0, 3], [2, 4, 6, 7]):
        for index in some:
            deliveries[index].ack()
        await connection.inspect(broker.jobs)
    await connection.aclose()
    other = await broker.connect()
    assert seen([await (await consume(other, broker.jobs)).get()]) == [(b"6", True)]
    assert (await other.inspect(broker.jobs))[0] == 0


@on_broker
async def test_closing_returns_only_what_was_not_acked(connection, broker):
    await publish(connection, broker.jobs, b"1", b"2", b"3")
    deliveries = await take(await consume(connection, broker.jobs), 3)
    for delivery in deliveries[:2]:
        delivery.ack()
    await connection.inspect(broker.jobs)
    await connection.aclose()
    inbox = await consume(await broker.connect(), broker.jobs)
    assert seen([await inbox.get()]) == [(b"3", True)]


@on_broker
async def test_cancelled_consumer_keeps_its_message_and_a_requeue_puts_it_first(connection, broker):
    await publish(connection, broker.jobs, b"1", b"2", b"3")
    old = await consume(connection, broker.jobs, prefetch=1)
    kept = await old.get()
    await connection.call(connection.channel.basic_cancel, old.tag)
    new = await consume(connection, broker.jobs, prefetch=1)
    second = await new.get()
    kept.requeue()
    await publish(connection, broker.jobs, b"4")
    second.ack()
    assert seen([second, await new.get()]) == [(b"2", False), (b"1", True)]


@on_broker
async def test_message_that_reaches_no_queue_is_returned_only_if_mandatory(connection, broker):
    await connection.call(connection.channel.queue_unbind, broker.delay, broker.delay)
    for exchange in ("", broker.delay):
        with pytest.raises(Unroutable):
            await connection.publish(exchange, broker.jobs + "-missing", b"1")
        await connection.publish(exchange, broker.jobs + "-missing", b"1", mandatory=False)
    assert await connection.inspect(broker.delay) == (0, 0)


@on_broker
async def test_delay_queue_passes_a_message_on_by_its_key_after_its_time(connection, broker):
    inbox, sent_at = await consume(connection, broker.jobs), time.monotonic()
    await connection.publish(broker.delay, broker.jobs, b"1", job_id="a")
    delivery = await inbox.get()
    assert time.monotonic() - sent_at > DELAY_S / 2
    assert (delivery.body, delivery.redelivered, delivery.properties.message_id) == (b"1", False, "a")


@on_broker
async def test_deleting_a_queue_cancels_its_consumers_and_loses_its_messages(connection, broker):
    await publish(connection, broker.jobs, b"1")
    await (await consume(connection, broker.jobs)).get()
    other = await broker.connect()
    await other.call(other.channel.queue_delete, broker.jobs)
    assert await connection.closed == "the broker cancelled a consumer"
    assert await other.inspect(broker.jobs) is None
    with pytest.raises(Unavailable, match="NOT_FOUND - no queue"):
        await consume(other, broker.jobs)


@on_broker
async def test_missing_exchange_closes_the_channel(connection, broker):
    with pytest.raises(Unavailable, match="NOT_FOUND - no exchange"):
        await connection.publish(broker.delay + "-missing", "", b"1")


@on_broker
async def test_second_ack_closes_the_channel(connection, broker):
    await publish(connection, broker.jobs, b"1")
    delivery = await (await consume(connection, broker.jobs)).get()
    delivery.ack()
    connection.channel.basic_ack(delivery.tag)
    assert await connection.closed == "PRECONDITION_FAILED - unknown delivery tag 1"


def insert(db, id, *, owner=None, priority=None, send_in_s=0, **options):
    job = NewJob(
        message=JobMessage(id=id, type="a", params={"é": [1.5]}, owner=owner, priority=priority), **options
    )
    return db.call(lambda session: lifecycle.insert(session, [job], send_in_s))[0]


def row(db, id):
    return db.call(partial(rows.select_ids, ids=[id])).get(id)


def record(db, id, kind, **news):
    job = row(db, id)
    before = {id: dict(job)}
    transitions.apply(job, event_of(kind, job=job.to_message(), **news))
    db.transaction(partial(lifecycle.save, jobs=[job], before=before))
    return job


def due(db, stage):
    return db.transaction(partial(dispatch.lock_due, stage=stage))


def leased(db):
    due = outbox.lease(db)
    return [[job.id for job in due if (job.stage is Stage.ENDED) == has_ended] for has_ended in (False, True)]


@on_store
def test_row_comes_back_as_it_was_saved_and_a_second_insert_leaves_it(db, other):
    insert(db, "1", owner="ann")
    saved = record(db, "1", "retrying", outcome=Outcome(error=Error(code="exception", message='"no"')))
    insert(db, "1", owner="bob")
    assert row(other, "1") == saved
    assert (saved.status, saved.owner, saved.params) == ("retrying", "ann", {"é": [1.5]})


@on_store
def test_transaction_that_fails_leaves_nothing(db, other):
    def cancel_and_fail(session):
        assert lifecycle.cancel(session, ["1"]) == 1
        raise KeyError

    insert(db, "1")
    with suppress(KeyError):
        db.transaction(cancel_and_fail)
    assert row(other, "1").status == "queued"


@on_store
def test_outbox_leases_what_is_due_and_a_late_confirm_undoes_no_newer_call(db, other):
    insert(db, "1")
    insert(db, "2", send_in_s=3600)
    assert (leased(db), leased(other)) == ([["1"], []], [[], []])
    assert [db.call(partial(lifecycle.cancel, ids=["1"])) for _ in range(2)] == [1, 0]
    db.call(partial(outbox.mark_sent, sent=[("1", 0)]))
    assert leased(db) == [[], ["1"]]
    assert db.transaction(partial(lifecycle.rerun, ids=["1", "2"])) == ["1"]
    assert (leased(db), row(db, "1").to_message().key) == ([["1"], []], ("1", 2, 1))


@on_store
def test_held_job_is_due_only_at_its_time_and_is_not_resent(db, other):
    insert(db, "1", send_in_s=None)
    assert insert(db, "2", delay_s=3600) == "time"
    assert (due(db, Stage.TIME), db.call(outbox.resend)) == ([], 1)
    assert 3000 < db.call(dispatch.agenda).timers <= 3600
    record(db, "1", "retrying", outcome=Outcome(error=Error(code="exception", message="")), retry_in_s=0)
    [job] = due(db, Stage.TIME)
    rules = gates.Rules({}, has_dispatcher=False)
    db.transaction(
        partial(lifecycle.pass_gate, move=moves.WAKE, jobs={"1": gates.Entrant.of(job)}, rules=rules)
    )
    assert (job.id, row(db, "1").stage, row(db, "1").send_round) == ("1", Stage.IN_FLIGHT, 2)


@on_store
def test_dependants_are_found_through_what_they_wait_for(db, other):
    insert(db, "1")
    assert insert(db, "2", depends_on=["1"]) == "jobs"
    assert [job.depends_on for job in due(db, Stage.JOBS)] == [["1"]]
    for _ in range(2):
        db.call(partial(dependencies.watch, needs={"2": ["1"]}))
    assert db.call(partial(dependencies.still_waiting, ids=["2"])) == {"2"}
    record(db, "1", "success")
    assert db.call(partial(dependencies.dependants, ids=["1"], groups=[])) == ["2"]
    assert db.call(partial(dependencies.still_waiting, ids=["2"])) == set()
    assert db.call(partial(dependencies.sweep, after="")) == {"2": False}
    assert db.call(partial(dependencies.statuses, ids=["1", "gone"])) == {"1": "success"}
    assert db.call(dispatch.agenda).has_dependants


@on_store
def test_dispatcher_sees_the_lanes_of_jobs_that_wait_for_a_turn(db, other):
    db.call(partial(type_states.note_dispatcher, name="one"))
    assert [insert(db, str(n), owner="ann") for n in range(8)] == [None] * 5 + ["turn"] * 3
    assert insert(db, "low", priority="low") == "turn"
    owners = db.call(lambda session: dispatch.owners_waiting(session, "a", {}))
    lanes = db.call(lambda session: dispatch.lanes(session, "a", owners, most=2))
    assert [lane[:4] for lane in lanes] == [
        ("normal", "ann", ["5", "6"], True),
        ("low", None, ["low"], False),
    ]
    assert db.call(partial(dispatch.in_flight, job_type="a", is_limited=False)) == {"ann": 5}
    assert db.transaction(partial(dispatch.lock_ready, ids=["4", "5"])) == ["5"]
    assert db.call(dispatch.newly_ready) == dict.fromkeys(["5", "6", "7", "low"], "a")
    db.call(partial(type_states.set_paused, name="a", paused=False))
    assert db.call(dispatch.ready_types) == {"a": (5, None)}
    db.call(partial(type_states.set_paused, name="a", paused=True))
    assert db.call(dispatch.ready_types) == {}


@on_store
def test_heartbeat_announces_a_limit_that_an_older_one_does_not_undo(db, other):
    beat = partial(Heartbeat, worker="one", schemas={"a": {}})
    older, newer = beat(options={"a": TypeOptions()}), beat(options={"a": TypeOptions(max_running=1)})
    older.at = older.at.replace(year=2000, day=1)
    for one in (older, newer, older, newer.model_copy(update={"options": {}})):
        db.transaction(partial(catalog.note_heartbeat, beat=one))
    assert insert(db, "1") == "limit"
    assert [worker.worker for worker in db.call(catalog.workers)] == ["one"]


@on_store
def test_advisory_lock_has_one_holder_and_ends_with_its_connection(db, other):
    def ask(who, function, *args):
        return who.call(lambda session: function(session, db.table_prefix, *args))

    insert(db, "1")
    insert(db, "2")
    key = ("1", 1, 1)
    assert (ask(db, job_states.lock, key), ask(other, job_states.lock, key)) == (True, False)
    ask(other, job_states.unlock, key)
    reading = ask(other, job_states.read, [key], "0")
    assert reading == ({key: ("queued", 1, 0, 0, True, False, False)}, [("2", 1, 1)], set())
    db.close()
    assert any(ask(other, job_states.lock, key) or time.sleep(0.02) for _ in range(1000))
