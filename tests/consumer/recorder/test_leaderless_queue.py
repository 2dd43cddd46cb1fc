"""RabbitMQ reports no messages and no consumers for a queue whose leader is away. Nobody may believe that."""

import shutil
from concurrent.futures import ThreadPoolExecutor
from contextlib import closing, contextmanager

import pytest

from ackline import Unavailable
from ackline_core.messages import JobMessage
from tests.consumer.recorder.test_audit import missing, submit, time_passes
from tests.support.cluster import Cluster
from tests.support.commands import refusal
from tests.support.service import Service, until

pytestmark = pytest.mark.process_control


@pytest.fixture(autouse=True)
def _fresh_broker_afterwards(service, servers):
    """A broker that has just started can make no more quorum queues if some are deleted while it recovers them."""
    yield
    servers.down("rabbitmq")
    shutil.rmtree(servers.data_dir("rabbitmq"))


@contextmanager
def leader_away(servers, queue):
    """On a single node, the queue's one member is its leader."""
    member = f"quorum_queues, {{'%2F_{queue}', node()}}"
    servers.rabbitmqctl("eval", f"ok = ra:stop_server({member}).")
    try:
        yield
    finally:
        servers.down("rabbitmq")
        servers.up("rabbitmq")


def test_audit_sends_nothing_again_and_the_recorder_keeps_its_connection(service, servers):
    queue = service.topology.params("act")
    submit(service, 2000)
    time_passes(service, 10)
    service.program = "tests.support.quick_audit"
    recorder = service.recorder()
    with leader_away(servers, queue):
        until(lambda: len(recorder.events("the audit cannot")) >= 2 or recorder.events("the audit found"))
        assert recorder.events("the audit found") == []
        assert queue in recorder.events("the audit cannot")[0]["cause"]
        assert recorder.events("RabbitMQ is unavailable") == []
        recorder.crash()
    assert until(lambda: service.ready_messages(queue)) == 2000


def test_removing_a_type_does_not_delete_a_queue_that_cannot_be_counted(service, servers):
    queue = service.topology.params("act")
    service.send(queue, JobMessage(id="of-another-producer", type="act").encode())
    with leader_away(servers, queue):
        assert queue in refusal(service.cli("types", "remove", "act"))
    assert until(lambda: service.ready_messages(queue)) == 1


def test_queue_whose_leader_is_slow_is_counted_and_keeps_its_messages(service, servers):
    queue = service.topology.params("act")
    submit(service, 20)
    time_passes(service, 10)
    servers.rabbitmqctl("eval", f"sys:suspend('%2F_{queue}').")
    with ThreadPoolExecutor() as threads:
        try:
            assert service.ready_messages(queue) == 0
            looking = threads.submit(missing, service)
            # The leader goes on once the request for a message is in its mailbox.
            mailbox = f"element(2, process_info(whereis('%2F_{queue}'), messages))"
            until(lambda: looking.done() or "dequeue" in servers.rabbitmqctl("eval", f"{mailbox}."))
        finally:
            servers.rabbitmqctl("eval", f"sys:resume('%2F_{queue}').")
        assert looking.result() == set()
    until(lambda: service.ready_messages(queue) == 20)


@pytest.mark.slow
@pytest.mark.timeout(600)
def test_no_job_is_missing_while_a_cluster_can_elect_no_leader(servers, tmp_path):
    cluster = Cluster(tmp_path / "nodes")
    try:
        cluster.up()
        with closing(Service(servers.env(), tmp_path, ACKLINE_AMQP_URL=cluster.addresses())) as service:
            submit(service, 20)
            time_passes(service, 10)
            leader = cluster.leader_of(service.topology.params("act"))
            away = (leader, (leader + 1) % 3)
            for node in away:
                cluster.kill(node)
            with pytest.raises(Unavailable, match="cannot count"):
                missing(service)
            for node in away:
                cluster.start(node)
    finally:
        cluster.down()
