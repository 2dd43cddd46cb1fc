import pytest

from tests.ackline.web.site import Site
from tests.support.service import Service


@pytest.fixture(scope="module")
def running_site(servers, tmp_path_factory):
    service = Service(servers.env(), tmp_path_factory.mktemp("site"))
    try:
        daemons = [service.start("recorder"), service.start("worker", "-c", 2, "--memory-mib", 1024)]
        site = Site(service, ACKLINE_MAX_UPLOAD_MIB="2")
        for daemon in daemons:
            daemon.ready()
        yield site
        site.close()
    finally:
        service.close()


@pytest.fixture
def site(running_site):
    """The whole service, which tests share: each looks only at its own jobs."""
    yield running_site
    for daemon in running_site.service.daemons:
        log = daemon.log.read_text()
        assert daemon.poll() is None, log
        for unwanted in ("Traceback", "a request failed", running_site.token):
            assert unwanted not in log


@pytest.fixture
def serve(service):
    """Starts a web server alone, in a namespace of its own."""
    sites = []

    def start(**settings):
        sites.append(Site(service, **settings))
        return sites[-1]

    yield start
    for site in sites:
        site.close()
        assert not site.daemon.events("a request failed")
