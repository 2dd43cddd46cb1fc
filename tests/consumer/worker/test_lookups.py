"""Webhooks go to names whose lookups hang."""

from contextlib import closing

import pytest

from tests.support.proxy import Proxy
from tests.support.receiver import SECRET, Receiver
from tests.support.resolver import Resolver
from tests.support.service import Service, until

HANGING = [f"hangs-{number}.test" for number in range(5)]


@pytest.fixture
def service(servers, tmp_path):
    hosts = ",".join([*HANGING, "answers.test"])
    settings = {"ACKLINE_WEBHOOK_HOSTS": hosts, "ACKLINE_WEBHOOK_SECRET": SECRET}
    with closing(Service(servers.env(), tmp_path, **settings)) as service:
        yield service


@pytest.fixture
def link(service):
    with closing(Proxy(service.settings.amqp_url)) as proxy:
        yield proxy


@pytest.fixture
def resolver(tmp_path):
    return Resolver(tmp_path)


@pytest.fixture
def worker(service, link, resolver):
    """A worker that knows RabbitMQ by a name, and is sending ten webhooks to each of the hanging names."""
    service.start("recorder")
    service.forks = None  # Only a new program loads the resolver.
    url = link.url.replace("127.0.0.1", "broker.test")
    worker = service.worker("--grace", 0, ACKLINE_AMQP_URL=url, **resolver.env)
    for name in HANGING:
        service.jobs.submit_many("act", [{}] * 10, webhook=f"http://{name}/done")
    until(lambda: len(service.jobs.list(type="ackline.webhook", status="running", limit=100)) == 50)
    return worker


def test_another_receiver_gets_its_webhook_and_each_name_takes_one_lookup(service, worker, resolver):
    with closing(Receiver()) as receiver:
        job = service.jobs.submit("act", webhook=receiver.url.replace("127.0.0.1", "answers.test"))
        until(lambda: receiver.about(job), 20, "the webhook is held up")
    assert sorted(resolver.hanging()) == HANGING


def test_worker_reconnects_to_rabbitmq_and_can_stop(worker, link):
    link.cut()
    until(lambda: worker.events("RabbitMQ is back"), 20, "the worker has not reconnected")
    worker.terminate()
    assert worker.wait(20) == 0
