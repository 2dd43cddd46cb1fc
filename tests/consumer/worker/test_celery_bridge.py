"""A real Celery client on one side, and Ackline's daemons on the other."""

import json
import uuid
from contextlib import closing, contextmanager
from datetime import UTC, datetime, timedelta, timezone

import pytest
from celery import Celery
from kombu import Queue

from ackline.consumer.worker.celery_messages import TASK
from ackline_core.store import dead_letters
from ackline_core.store.dead_letters import Selection
from tests.ackline.web.site import examples, unique
from tests.support.service import Service, until


@contextmanager
def celery(service, **options):
    with Celery(broker=service.settings.amqp_url, set_as_current=False) as app:
        app.conf.update(broker_transport_options={"confirm_publish": True}, **options)
        yield app


def request(key, **changes):
    fields = {
        "task_type": "seperation",
        "useraccount": "",
        "appid": 2,
        "extra": None,
        "retry": 0,
        "uid": 3205,
    }
    return {"jobuuid": unique(), "eeguuid": key, **fields, **changes}


def queue_of(service):
    return f"celery-{service.settings.namespace}"


def send(service, *args, task=TASK, kwargs=None, times=None, **options):
    with celery(service, **options) as app:
        app.send_task(task, args, kwargs, queue=queue_of(service), **times or {})


def start_worker(service, event="taking Celery messages", **settings):
    worker = service.worker("--type", "eeg", "--type", "act", "--celery-queue", queue_of(service), **settings)
    until(lambda: worker.events(event), 20)
    return worker


def ended(service, id):
    until(lambda: service.db.rows("SELECT 1 FROM ackline_jobs WHERE id = %s", id), 30)
    return service.jobs.wait(id, 60)


@pytest.fixture(scope="module")
def bridged(servers, tmp_path_factory):
    """A recorder, and a worker that reads a Celery queue with no arguments."""
    with closing(Service(servers.env(), tmp_path_factory.mktemp("bridged"))) as service:
        service.start("recorder")
        with service.channel() as channel:
            channel.queue_declare(queue_of(service), durable=True)
        worker = start_worker(service)
        yield service
        assert worker.poll() is None, worker.log.read_text()


@pytest.fixture(scope="module")
def key(bridged, recording):
    return bridged.jobs.upload(recording)


WAYS = {
    "protocol 2": lambda service, asked: send(service, asked),
    "protocol 1": lambda service, asked: send(service, asked, task_protocol=1),
    "protocol 2, by name": lambda service, asked: send(service, kwargs={"message": asked}),
    "protocol 1, by name": lambda service, asked: send(service, kwargs={"message": asked}, task_protocol=1),
    "as JSON text": lambda service, asked: send(service, json.dumps(asked)),
    "bare": lambda service, asked: service.send(queue_of(service), json.dumps(asked).encode()),
}


@pytest.mark.parametrize("way", WAYS)
def test_a_request_runs_as_an_eeg_job_whose_id_is_its_jobuuid(bridged, key, way):
    asked = request(key)
    WAYS[way](bridged, asked)
    job = ended(bridged, asked["jobuuid"])
    assert (job.type, job.status, job.owner, job.params) == ("eeg", "success", "3205", {"key": key})
    assert len(bridged.jobs.result(job.id)["channels"]) == 6


@pytest.mark.parametrize("way", ["protocol 2", "protocol 1"])
def test_a_uuid_object_stands_for_its_usual_text(bridged, way):
    ids = {name: uuid.uuid4() for name in ("jobuuid", "eeguuid", "uid")}
    WAYS[way](bridged, request("") | ids)
    job = ended(bridged, str(ids["jobuuid"]))
    assert (job.params, job.owner) == ({"key": str(ids["eeguuid"])}, str(ids["uid"]))


@pytest.mark.parametrize("protocol", [1, 2])
def test_eta_countdown_and_expires_are_honoured(bridged, key, protocol):
    def sent(**times):
        asked = request(key)
        send(bridged, asked, times=times, task_protocol=protocol)
        until(lambda: bridged.db.rows("SELECT 1 FROM ackline_jobs WHERE id = %s", asked["jobuuid"]))
        return bridged.jobs.get(asked["jobuuid"])

    tomorrow = datetime.now(UTC) + timedelta(days=1)
    for eta in (tomorrow.astimezone(timezone(timedelta(hours=8))), tomorrow.replace(tzinfo=None)):
        job = sent(eta=eta)
        assert (job.waiting_for, job.run_at) == ("time", tomorrow)
        bridged.jobs.cancel(job.id)

    before = datetime.now(UTC)
    soon, stale = (
        bridged.finish(job) for job in [sent(countdown=1, expires=3600), sent(countdown=1, expires=0.5)]
    )
    assert soon.status == "success"
    assert before + timedelta(seconds=1) <= soon.run_at <= soon.started_at
    assert (stale.status, stale.error.code, stale.outputs) == ("failed", "expired", {})
    assert dead_letters.find(bridged.db, Selection()) == []


def test_a_repeated_jobuuid_runs_once(bridged, key):
    asked, later = request(key), request(key)
    send(bridged, asked)
    first = ended(bridged, asked["jobuuid"])
    send(bridged, asked | {"retry": 1})
    send(bridged, later)
    ended(bridged, later["jobuuid"])
    assert bridged.jobs.get(first.id) == first
    assert bridged.db.rows("SELECT send_after FROM ackline_jobs WHERE id = %s", first.id) == [(None,)]
    assert dead_letters.find(bridged.db, Selection()) == []


@pytest.mark.parametrize("change", [{"eeguuid": "another"}, {"uid": 7}])
def test_a_jobuuid_that_is_used_again_for_another_request_becomes_a_dead_letter(bridged, key, change):
    asked = request(key)
    send(bridged, asked)
    send(bridged, asked | change)
    [letter] = until(lambda: dead_letters.find(bridged.db, Selection()), 20)
    dead_letters.discard(bridged.db, [letter])
    assert f"{asked['jobuuid']} belongs to a job with another" in letter.message
    job = ended(bridged, asked["jobuuid"])
    assert (job.status, job.params, job.owner) == ("success", {"key": key}, "3205")


def test_a_refused_message_does_not_fail_the_job_whose_id_it_has(bridged, key):
    job = bridged.jobs.submit("act", delay=3600)
    send(bridged, request(key), task="another.task", times={"task_id": job.id}, task_protocol=1)
    [letter] = until(lambda: dead_letters.find(bridged.db, Selection()), 20)
    dead_letters.discard(bridged.db, [letter])
    assert bridged.jobs.cancel(job.id).status == "cancelled"


def send_with_deep_headers(service, asked):
    """pika decodes no more than 32 levels of headers."""
    headers = {}
    for _ in range(40):
        headers = {"inner": headers}
    with celery(service) as app:
        app.send_task(TASK, [asked], queue=queue_of(service), headers=headers)


def send_canvas(make, **options):
    """`make` is given the signatures of the EEG task and of another, and returns what to send."""

    def way(service, asked):
        with celery(service, task_default_queue=queue_of(service), **options) as app:
            make(app.signature(TASK, [asked]), app.signature("mail.send")).apply_async()

    return way


CANVASES = {
    "a chain": (lambda eeg, mail: eeg | mail, "a chain"),
    "a callback": (lambda eeg, mail: eeg.set(link=mail), "callbacks"),
    "an errback": (lambda eeg, mail: eeg.set(link_error=mail), "error callbacks"),
    "a chord": (lambda eeg, mail: eeg.set(chord=mail), "a chord"),
}
WRONG = {
    **{name: (send_canvas(make), f"it has {why}") for name, (make, why) in CANVASES.items()},
    # Protocol 1 sends a chain as callbacks.
    **{
        f"{name} in protocol 1": (send_canvas(make, task_protocol=1), why.replace("a chain", "callbacks"))
        for name, (make, why) in CANVASES.items()
    },
    "undecodable headers": (send_with_deep_headers, "headers cannot be decoded"),
    "a wrong UUID": (
        lambda service, asked: send(
            service, asked | {"jobuuid": {"__type__": "uuid", "__value__": {"hex": "x"}}}
        ),
        "jobuuid",
    ),
    "another task": (
        lambda service, asked: send(service, asked, task="mail.send"),
        "its task is 'mail.send'",
    ),
    "a distant eta": (
        lambda service, asked: send(service, asked, times={"countdown": 400 * 86400}),
        "eta: it is more than a year away",
    ),
    "two arguments": (lambda service, asked: send(service, asked, 1), "exactly one argument"),
    "a pickle": (lambda service, asked: send(service, asked, task_serializer="pickle"), "not plain JSON"),
    "compressed": (lambda service, asked: send(service, asked, task_compression="gzip"), "not plain JSON"),
    "no key": (lambda service, asked: send(service, asked | {"eeguuid": None}), "eeguuid"),
    "a long id": (lambda service, asked: send(service, asked | {"jobuuid": "x" * 65}), "jobuuid"),
    "another task_type": (lambda service, asked: send(service, asked | {"task_type": "x"}), "task_type"),
    "too large": (lambda service, asked: send(service, asked | {"extra": "x" * 2**20}), "over the limit"),
}


@pytest.mark.parametrize("case", WRONG)
def test_a_wrong_message_becomes_a_dead_letter_that_says_why(bridged, key, case):
    (way, why), asked = WRONG[case], request(key)
    jobs = bridged.jobs.list()
    way(bridged, asked)
    [letter] = until(lambda: dead_letters.find(bridged.db, Selection(), whole=True), 20)
    dead_letters.discard(bridged.db, [letter])
    assert letter.code == "unparseable"
    assert why in letter.message
    assert letter.body
    assert bridged.jobs.list() == jobs


def test_the_docs_request_keeps_the_docs_status_table_current(bridged, recording):
    sending, following = examples("from-celery.md", "python")
    name = bridged.settings.namespace
    for printed, ours in (("ackline.", f"{name}."), ("backend.", f"{name}-"), ("eeg_tasks", f"{name}_tasks")):
        following = following.replace(printed, ours)
    sending = sending.replace('"celery"', repr(queue_of(bridged)))
    sending = sending.replace("rec/f995.edf", bridged.jobs.upload(recording))
    bridged.db.run("CREATE TABLE ackline_tasks (jobuuid CHAR(36), status CHAR(9), run INT)")
    bridged.db.run("INSERT INTO ackline_tasks VALUES ('f995', 'waiting', 0)")
    with closing(bridged.mysql()) as db, bridged.channel() as channel, celery(bridged) as app:
        exec(f"{following}\nfollow(channel, db)\n{sending}", {"channel": channel, "db": db, "app": app})
        rows = until(lambda: bridged.db.rows("SELECT * FROM ackline_tasks WHERE run > 0"))
        channel.queue_delete(f"{name}-eeg_finished")
    assert rows == [("f995", "success", 1)]


def test_a_message_is_acked_only_once_its_job_has_a_row(service, recording):
    """The backend's own queue, which has arguments that the worker cannot know."""
    queue, asked = queue_of(service), request(service.jobs.upload(recording))
    send(service, asked, task_queue_max_priority=5)
    worker = start_worker(service)
    events = []

    def forwarded():  # no recorder is running, and what the worker tells it is lost here
        events.extend(json.loads(body) for _, body in service.take_all(service.topology.results))
        return sum(event.get("kind") == "queued" for event in events)

    until(lambda: forwarded() >= 2)  # the second time shows that it has waited, and kept the message
    worker.crash()
    until(lambda: service.ready_messages(queue) == 1)
    service.start("recorder")
    worker = start_worker(service)
    assert ended(service, asked["jobuuid"]).status == "success"
    worker.terminate()
    assert worker.wait(60) == 0
    assert service.ready_messages(queue) == 0


def test_a_deleted_queue_that_had_no_arguments_is_made_again(bridged, key):
    worker, asked = bridged.daemons[-1], request(key)
    with bridged.channel() as channel:
        channel.queue_delete(queue_of(bridged))
    until(lambda: len(worker.events("taking Celery messages")) == 2)
    send(bridged, asked)
    assert ended(bridged, asked["jobuuid"]).status == "success"
    assert not worker.events("RabbitMQ is unavailable")


@pytest.mark.parametrize("arguments", [{"x-max-priority": 5}, {"x-queue-type": "quorum"}], ids=str)
def test_a_missing_queue_is_left_for_celery_to_declare_with_its_own_arguments(service, recording, arguments):
    asked = request(service.jobs.upload(recording))
    service.start("recorder")
    worker = start_worker(service, event="Celery queue")
    with celery(service, task_queues=[Queue(queue_of(service), queue_arguments=arguments)]) as app:
        app.send_task(TASK, [asked], queue=queue_of(service))
    assert ended(service, asked["jobuuid"]).status == "success"
    with service.channel() as channel:
        channel.queue_delete(queue_of(service))
        until(lambda: len(worker.events("the Celery queue is unavailable")) == 2)
        channel.queue_declare(queue_of(service), durable=True, arguments=arguments)
    until(lambda: len(worker.events("taking Celery messages")) == 2)


def test_a_celery_queue_that_cannot_be_read_stops_no_other_job(service, recording):
    asked = request(service.jobs.upload(recording))
    service.start("recorder")
    with service.channel() as channel:
        channel.queue_declare(queue_of(service), durable=True)
        channel.basic_consume(queue_of(service), lambda *_: None, exclusive=True)
        worker = start_worker(service, event="is unavailable")
        job = service.jobs.submit("act", {"sleep": 1})
        assert service.finish(job, 20).status == "success"
        assert len(service.starts(job)) == 1
        assert not worker.events("RabbitMQ is unavailable")
        [warning] = worker.events("the Celery queue is unavailable")
        assert "exclusive" in warning["cause"]
    send(service, asked)
    assert ended(service, asked["jobuuid"]).status == "success"


def test_celerys_usual_url_reaches_the_default_virtual_host(bridged):
    url = bridged.settings.amqp_url.removesuffix("%2F") + "/"
    assert url.endswith("//")
    done = bridged.cli("init", ACKLINE_AMQP_URL=url)
    assert done.returncode == 0, done.stderr


@pytest.mark.process_control
def test_a_url_that_reaches_a_virtual_host_with_an_empty_name_keeps_its_meaning(servers, service):
    servers.rabbitmqctl("add_vhost", "")
    try:
        servers.rabbitmqctl("set_permissions", "-p", "", "ackline", ".*", ".*", ".*")
        done = service.cli("init", ACKLINE_AMQP_URL=service.settings.amqp_url.removesuffix("%2F") + "/")
        assert done.returncode == 0, done.stderr
        assert service.topology.results in servers.rabbitmqctl("list_queues", "-p", "", "name")
    finally:
        servers.rabbitmqctl("delete_vhost", "")


def test_one_of_acklines_own_queues_is_refused(bridged):
    done = bridged.cli("worker", "--celery-queue", bridged.topology.results)
    assert (done.returncode, "--celery-queue is wrong" in done.stderr) == (1, True)
