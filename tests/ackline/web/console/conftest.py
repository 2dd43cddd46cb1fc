"""The console's tests drive Chromium. Those of one module share a browser and a running service."""

import shutil
from contextlib import closing

import pytest
from playwright.sync_api import expect, sync_playwright

from tests.ackline.web.console.browsing import PATIENCE_MS, sign_in
from tests.ackline.web.site import Site
from tests.support.service import Service


@pytest.fixture(scope="module")
def running_site(servers, tmp_path_factory):
    folder = tmp_path_factory.mktemp("site")
    with closing(Service(servers.env(), folder, imports="tests.support.console_jobs")) as service:
        daemons = [service.start("recorder"), service.start("worker", "-c", 2, "--memory-mib", 1024)]
        with closing(Site(service, ACKLINE_MAX_UPLOAD_MIB="2")) as site:
            for daemon in daemons:
                daemon.ready()
            yield site


@pytest.fixture
def site(running_site):
    """A test looks only at its own jobs. Those that it leaves unfinished are cancelled."""
    yield running_site
    assert not running_site.daemon.events("a request failed"), running_site.daemon.log.read_text()
    for job_type in {job.type for job in running_site.service.jobs.list(limit=1000) if not job.finished_at}:
        running_site.service.jobs.cancel_many(type=job_type)


@pytest.fixture
def jobs(site):
    return site.service.jobs


@pytest.fixture(scope="module")
def playwright(running_site):
    """The site is set up first, because `init` cannot run inside Playwright's event loop."""
    expect.set_options(timeout=PATIENCE_MS)
    with sync_playwright() as playwright:
        yield playwright


@pytest.fixture(scope="module")
def browser(playwright):
    if not (path := next(filter(None, map(shutil.which, ["chromium", "chromium-browser"])), None)):
        pytest.skip("Chromium is not installed")
    loopback_only = "--host-resolver-rules=MAP * ~NOTFOUND, EXCLUDE 127.0.0.1"
    with playwright.chromium.launch(executable_path=path, args=[loopback_only]) as browser:
        yield browser


@pytest.fixture
def page(browser, site):
    """A page that has signed in. Its script must never fail, and it must load nothing from elsewhere."""
    with browser.new_context(base_url=site.url) as context:
        page, faults = sign_in(context, site), []
        ours = (site.url, site.service.settings.s3_endpoint)
        page.on("pageerror", lambda error: faults.append(error))
        page.on("console", lambda line: "Content Security Policy" in line.text and faults.append(line.text))
        page.on("request", lambda request: request.url.startswith(ours) or faults.append(request.url))
        yield page
        assert faults == []


@pytest.fixture
def plain_page(browser, site):
    """The same, in a browser that runs no script."""
    with browser.new_context(base_url=site.url, java_script_enabled=False) as context:
        yield sign_in(context, site)
