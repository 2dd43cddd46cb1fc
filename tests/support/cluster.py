"""A three-node RabbitMQ cluster on loopback, for tests of what survives the loss of a node."""

import json
import time
from collections import Counter, namedtuple
from concurrent.futures import ThreadPoolExecutor

import psutil

from ackline.servers.daemon import wait_until
from ackline.servers.programs import PortMapper, RabbitMQ, install
from ackline.servers.server import saved_secret, write_private
from tests.support.service import until

NODES = [f"ackline{i}@localhost" for i in range(3)]
PEERS = [
    "cluster_formation.peer_discovery_backend = classic_config",
    *(f"cluster_formation.classic_config.nodes.{i} = {node}" for i, node in enumerate(NODES, 1)),
]

Failover = namedtuple("Failover", "accepted at_risk lost computed_again resumed_s all_workers_s")


class _Node(RabbitMQ):
    """A broker that shares the cluster's port mapper, Erlang cookie and password."""

    def __init__(self, root, node, config, port_mapper):
        super().__init__(root / node.partition("@")[0], [*PEERS, *config], node)
        self.port_mapper = port_mapper
        self._root = root

    def password(self):
        return saved_secret(self._root / "password")

    def _start(self, programs):
        write_private(self.folder / ".erlang.cookie", saved_secret(self._root / "cookie"))
        super()._start(programs)

    def _stop(self):
        self.daemon.stop()  # the port mapper stays, for the other nodes


class Cluster:
    def __init__(self, root, rabbitmq_config=()):
        root = root.absolute()
        root.mkdir(mode=0o700, parents=True, exist_ok=True)
        self._port_mapper = PortMapper(root)
        self._nodes = [_Node(root, node, rabbitmq_config, self._port_mapper) for node in NODES]

    def addresses(self, first=0):
        """ACKLINE_AMQP_URL for a client that tries this node first."""
        urls = [node.env()["ACKLINE_AMQP_URL"] for node in self._nodes]
        return ",".join(urls[(first + i) % len(urls)] for i in range(len(urls)))

    def up(self):
        self._port_mapper.up(install())
        with ThreadPoolExecutor() as pool:  # together, since a lone node waits for a majority
            list(pool.map(self.start, range(len(NODES))))
        # A quorum queue declared before the last node has joined would get fewer than three members.
        assert wait_until(lambda: self._running() == set(NODES), 60), "the nodes formed no cluster"

    def down(self):
        with ThreadPoolExecutor() as pool:
            list(pool.map(_Node.down, self._nodes))
        self._port_mapper.down()

    def start(self, i):
        self._nodes[i].up(install())

    def kill(self, i):
        daemon = self._nodes[i].daemon
        pid = daemon.pid()
        assert pid, f"node {i} is not running"
        psutil.Process(pid).kill()
        assert wait_until(lambda: daemon.pid() is None, 60), f"node {i} outlived SIGKILL"

    def leader_of(self, queue_name):
        """The index of the running node that leads this quorum queue, once one has been elected."""
        leader = None

        def elected():
            nonlocal leader
            queues = self._ask("list_queues", "name", "leader")
            leader = next((queue["leader"] for queue in queues if queue["name"] == queue_name), None)
            return any(node.node == leader and node.daemon.pid() for node in self._nodes)

        assert wait_until(elected, 60), f"{queue_name} has no leader"
        return NODES.index(leader)

    def _running(self):
        return set(self._ask("cluster_status")["running_nodes"])

    def _ask(self, *command):
        node = next(node for node in self._nodes if node.daemon.pid())
        return json.loads(node.ctl(install(), *command, "--formatter", "json"))


def kill_leader_under_load(cluster, service):
    """Start two recorders and three workers, kill the param queue's leader, and go on submitting.

    The publisher, the first recorder and the first worker are connected to the leader, and the others are
    not: some lose their connection, and some only the queue behind it. The leader stays dead.
    """
    leader, params = cluster.leader_of(service.topology.params("act")), {"sleep": 0.05}
    service.jobs = service.publisher(ACKLINE_AMQP_URL=cluster.addresses(leader))
    for words, count in ((["recorder"], 2), (["worker", "-c", 2, "--type", "act"], 3)):
        for i in range(count):
            service.start(*words, ACKLINE_AMQP_URL=cluster.addresses(leader + i))
    workers = {daemon.ready().pid for daemon in service.daemons[2:]}
    for recorder in service.daemons[:2]:
        recorder.ready()

    def successes(group):
        query = "SELECT COUNT(*) FROM ackline_jobs WHERE status = 'success' AND `group` = %s"
        return service.db.rows(query, group)[0][0]

    def submit_until(condition, group, what):
        """One more job at each look, which makes up to 50 a second."""

        def look():
            accepted[group].add(service.jobs.submit("act", params, group=group).id)
            return condition()

        until(look, 120, what)
        return time.monotonic()

    def workers_of(group):
        return {start.worker_pid for start in service.starts() if start.id in accepted[group]}

    backlog = service.jobs.submit_many("act", [params] * 300, group="old")
    accepted = {"old": {job.id for job in backlog}, "new": set()}
    submit_until(
        lambda: successes("old") >= 100 and workers_of("old") == workers, "old", "work did not begin"
    )
    at_risk, killed_at = service.unfinished(), time.monotonic()
    cluster.kill(leader)
    resumed_at = submit_until(lambda: successes("new"), "new", "work did not resume")
    all_at = submit_until(lambda: workers_of("new") == workers, "new", "a worker did not come back")
    wait_until(lambda: not service.unfinished(), 120)
    total = sum(map(len, accepted.values()))
    return Failover(
        accepted=total,
        at_risk=at_risk,
        lost=total - sum(map(successes, accepted)),
        computed_again=sum(count > 1 for count in Counter(start.id for start in service.starts()).values()),
        resumed_s=resumed_at - killed_at,
        all_workers_s=all_at - killed_at,
    )
