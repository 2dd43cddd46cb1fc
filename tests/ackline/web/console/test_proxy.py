"""The console's main path behind nginx with TLS, set up as docs/console.md has it, in Chromium and in Firefox."""

import re
import shutil
import socket
import subprocess

import pytest
import trustme
from marionette_driver.marionette import Marionette
from playwright.sync_api import expect

from ackline.web.access import COOKIE
from tests.ackline.web.console.browsing import PATIENCE_MS, button, status
from tests.ackline.web.site import examples
from tests.support.service import until

pytestmark = pytest.mark.slow


@pytest.fixture(scope="module")
def proxy(running_site, tmp_path_factory):
    if not (nginx := shutil.which("nginx") or shutil.which("nginx", path="/usr/sbin")):
        pytest.skip("nginx is not installed")
    folder = tmp_path_factory.mktemp("nginx")
    trustme.CA().issue_cert("127.0.0.1").private_key_and_cert_chain_pem.write_to_path(folder / "tls.pem")
    with socket.socket() as reservation:  # This keeps the port from others, and lets nginx listen on it.
        reservation.setsockopt(socket.SOL_SOCKET, socket.SO_REUSEADDR, 1)
        reservation.bind(("127.0.0.1", 0))
        port = reservation.getsockname()[1]
        [server] = examples("console.md", "nginx")
        server = server.replace("443", f"127.0.0.1:{port}").replace("http://127.0.0.1:8000", running_site.url)
        server = re.sub(r"/etc/ssl/[\w/.]+", str(folder / "tls.pem"), server)
        scratch = "".join(
            f"{use}_temp_path {folder};" for use in ("client_body", "proxy", "fastcgi", "uwsgi", "scgi")
        )
        (folder / "nginx.conf").write_text(
            f"daemon off; master_process off; pid {folder}/pid; events {{}}"
            f" http {{ access_log off; {scratch} {server} }}"
        )
        with subprocess.Popen([nginx, "-e", "stderr", "-c", folder / "nginx.conf"]) as process:
            try:
                until(lambda: process.poll() is not None or (folder / "pid").exists())
                assert process.poll() is None
                yield f"https://127.0.0.1:{port}"
            finally:
                process.kill()


@pytest.fixture
def firefox(tmp_path):
    """Playwright drives only its own builds of Firefox, so this uses Mozilla's driver."""
    if not (path := shutil.which("firefox-esr") or shutil.which("firefox")):
        pytest.skip("Firefox is not installed")
    loopback_only = {"network.dns.forceResolve": "127.0.0.1", "network.proxy.type": 0}
    places = {"workspace": str(tmp_path), "gecko_log": str(tmp_path / "firefox.log")}
    browser = Marionette(bin=path, port=0, headless=True, prefs=loopback_only, **places)
    try:
        browser.start_session({"acceptInsecureCerts": True})
        browser.timeout.implicit = PATIENCE_MS // 1000
        yield browser
    finally:
        browser.instance.close(clean=True)


def test_the_main_path_in_firefox(firefox, site, proxy, recording):
    def find(xpath):
        return firefox.find_element("xpath", xpath)

    dead, gate = site.dead_letter()
    firefox.navigate(f"{proxy}/new")
    find("//input[@name='token']").send_keys(site.token)
    find("//button[.='Sign in']").click()
    find("//input[@name='file']").send_keys(str(recording))
    find("//button[.='Run']").click()
    assert "A good recording" in find("//*[@id='session']").text
    assert find("//*[@id='charts']//*[name()='path']").rect["width"] > 200

    firefox.navigate(f"{proxy}/jobs/{dead['id']}")
    site.service.open_gate(gate)
    find("//button[.='Replay']").click()
    find("//h1/*[.='success']")
    assert find("//*[@id='notice']").text == "Replayed the job."
    find("//button[.='Sign out']").click()
    assert find("//h1[.='Sign in']").is_displayed()


def test_the_main_path_in_chromium(browser, site, proxy, recording):
    dead, gate = site.dead_letter()
    with browser.new_context(ignore_https_errors=True) as context:
        context.set_default_timeout(PATIENCE_MS)
        page, faults = context.new_page(), []
        page.on("pageerror", lambda error: faults.append(error))
        page.goto(f"{proxy}/new")
        page.get_by_label("Token").fill(site.token)
        button(page, "Sign in").click()
        page.locator("[name=file]").set_input_files(recording)
        page.wait_for_load_state()
        assert [one["secure"] for one in context.cookies() if one["name"] == COOKIE] == [True]
        button(page, "Run").click()
        expect(status(page)).to_have_text("success")
        expect(page.locator("#session")).to_contain_text("A good recording")
        assert page.url.startswith(f"{proxy}/jobs/")

        page.goto(f"{proxy}/jobs/{dead['id']}")
        site.service.open_gate(gate)
        button(page, "Replay").click()
        expect(page.locator("#notice")).to_have_text("Replayed the job.")
        expect(status(page)).to_have_text("success")
        button(page, "Sign out").click()
        expect(page.locator("h1")).to_have_text("Sign in")
        assert faults == []
