import os
from contextlib import closing
from pathlib import Path
from types import SimpleNamespace

import pytest
from hypothesis import settings

from ackline.analysis.eeg.synthetic import write_recording
from ackline.servers import LocalServers
from tests.support.fork_server import ForkServer
from tests.support.preload import speed_up_clients
from tests.support.service import Service, base_env, until

# This is "docker", or a folder whose local servers already run. By default the tests start their own.
SERVERS = os.environ.get("ACKLINE_TEST_SERVERS")
DOCKER = SERVERS == "docker"

# A test gets the marker `unit` unless one of these applies to it, or it is marked process_control or slow.
SERVER_FIXTURES = {"servers", "running_mysql"}
SERVER_PARAMETERS = {"real", "real servers"}
LONG_WITHOUT_SERVERS = (  # Each is the start of a test's id.
    "tests/ackline/test_install.py",
    "tests/ackline_core/test_extent.py::test_cyclic_or_huge_value",
    "tests/analysis/scoring/test_metrics.py",
    "tests/analysis/scoring/test_truth_reading.py::test_every_entry",
    "tests/examples/",
    "tests/fuzz/",
    "tests/model/test_model.py",
)

os.environ["AWS_EC2_METADATA_DISABLED"] = "true"
speed_up_clients()

# Seeded, so that a run is repeatable, and with no deadline, so that a slow machine fails nothing.
settings.register_profile("ackline", derandomize=True, deadline=None, database=None, max_examples=60)
settings.load_profile("ackline")


@pytest.fixture(scope="session")
def shared():
    """The folder of public data files, which lies beside the checkout."""
    folder = Path(__file__).parents[2] / "shared"
    if not folder.is_dir():
        pytest.skip("the public data files are not in ../shared")
    return folder


@pytest.fixture(scope="session")
def recording(tmp_path_factory):
    path = tmp_path_factory.mktemp("recording") / "rest.edf"
    write_recording(path, minutes=1)
    return path


@pytest.hookimpl(tryfirst=True)  # The markers must be there before `-m` selects by them.
def pytest_collection_modifyitems(items):
    for item in items:
        # A module's tests stay in one process, so that they share its fixtures. The scenarios share none.
        if item.path.name != "test_scenarios.py":
            item.add_marker(pytest.mark.xdist_group(item.nodeid.partition("::")[0]))
        if _is_unit(item):
            item.add_marker(pytest.mark.unit)


def _is_unit(item):
    # A fixture that picks the real servers by its parameter asks for them only once it runs.
    parameters = item.callspec.params.values() if hasattr(item, "callspec") else ()
    return not (
        SERVER_FIXTURES.intersection(item.fixturenames)
        or any(isinstance(value, str) and value in SERVER_PARAMETERS for value in parameters)
        or item.get_closest_marker("process_control")
        or item.get_closest_marker("slow")
        or item.nodeid.startswith(LONG_WITHOUT_SERVERS)
    )


def pytest_runtest_setup(item):
    if DOCKER and item.get_closest_marker("process_control"):
        pytest.skip("it stops or kills a server, and these servers are Docker's")


def _controls_servers(item):
    return item.get_closest_marker("process_control") and "servers" in item.fixturenames


def _borrow(folder):
    """The servers that run in this folder. Only `env` is offered, so no test can stop or reconfigure them."""
    servers = LocalServers(folder)
    if stopped := [name for name, status in servers.status().items() if not status["pid"]]:
        pytest.exit(f"ACKLINE_TEST_SERVERS names {folder}, where these do not run: {', '.join(stopped)}")
    return SimpleNamespace(env=servers.env)


@pytest.fixture(scope="session")
def forks():
    """While this lasts, every Service starts its commands and daemons as forks, with their imports done."""
    with closing(ForkServer(base_env())) as Service.forks:
        yield Service.forks
    Service.forks = None


@pytest.fixture(scope="session")
def servers(request, tmp_path_factory, forks):
    """Each of pytest's parallel processes starts its own, so a test marked process_control may stop them."""
    if SERVERS and not DOCKER and not any(map(_controls_servers, request.session.items)):
        yield _borrow(Path(SERVERS))
        return
    if DOCKER:
        from tests.support.docker_servers import DockerServers

        servers = DockerServers()
    else:
        servers = LocalServers(tmp_path_factory.mktemp("servers"))
    try:
        servers.up()
        yield servers
    finally:
        servers.down()


@pytest.fixture
def service(request, servers, tmp_path):
    """A namespace of its own, with no daemon running yet."""
    yield from _checked(request, servers, Service(servers.env(), tmp_path))


def _checked(request, servers, service):
    yield service
    if request.node.get_closest_marker("process_control"):
        servers.up()
    service.close()
    for daemon in service.daemons:
        print(f"--- {daemon.log.name}\n{daemon.log.read_text()[-3000:]}")  # pytest shows it on a failure
        assert "Traceback" not in daemon.log.read_text()


@pytest.fixture(scope="module")
def _module_service(servers, tmp_path_factory):
    # One for each module, so that it never lives through another module's faults.
    with closing(Service(servers.env(), tmp_path_factory.mktemp("running"))) as service:
        service.run()
        yield service


@pytest.fixture
def running(_module_service):
    """A service with a recorder and a worker of one slot, which a module's tests share.

    A test looks only at its own jobs, ends them all, and leaves the daemons and the queues alone.
    """
    service = _module_service
    yield service
    for daemon in service.daemons:
        print(f"--- {daemon.log.name}\n{daemon.log.read_text()[-3000:]}")
        assert daemon.poll() is None
        assert "Traceback" not in daemon.log.read_text()
    until(lambda: not service.unfinished(), what="the test left a job unfinished")


@pytest.fixture
def scheduling(request, servers, tmp_path):
    """Like `service`, but with the job types of tests/support/scheduled_jobs.py."""
    yield from _checked(request, servers, Service(servers.env(), tmp_path, "tests.support.scheduled_jobs"))
