import re
from collections import defaultdict
from contextlib import closing
from importlib.resources import files

import pytest
from fastapi.openapi.utils import get_openapi

from ackline.web import console
from ackline.web.access import COOKIE, Access
from tests.ackline.web.site import refusal

ASSETS = [one.name for one in files("ackline.web.assets").iterdir() if not one.name.startswith("_")]
OPEN = {"/healthz", "/sign-in", *(f"/assets/{name}" for name in ASSETS)}
METHODS = ("GET", "HEAD", "POST", "PUT", "PATCH", "DELETE", "OPTIONS")


@pytest.fixture
def signed_in(site):
    with closing(site.stranger()) as browser:
        response = browser.post("/sign-in", data={"token": site.token}, headers={"Origin": site.url})
        assert response.status_code == 303
        yield browser


def console_routes():
    return get_openapi(title="console", version="1", routes=console.router.routes)["paths"]


def filled(route, job):
    known = {"id": job["id"], "group": "walked", "type": "act"}
    return route.format_map(defaultdict(lambda: "any", known))


def test_no_route_but_the_health_check_and_the_sign_in_page_answers_without_the_token(site):
    job, _ = site.dead_letter(group="walked")
    routes = {*site.get("/openapi.json").json()["paths"], *console_routes(), "/openapi.json", *OPEN}
    assert {"/v1/jobs/{id}/result", "/metrics", "/dead-letters/{id}/replay"} < routes
    others = {"/docs", "/assets/__init__.py", "/healthz/", "/sign-in/%2e%2e/jobs", "/%76%31/jobs"}
    with site.stranger() as stranger:
        assert stranger.head("/healthz").status_code == 200
        for route in routes | others:
            path = filled(route, job)
            if path in OPEN:
                assert stranger.get(path).status_code == 200
                continue
            for method in METHODS:
                assert stranger.request(method, path).status_code == 401, (method, path)
            page = stranger.get(path, headers={"Accept": "text/html"})
            assert page.status_code == 401 or page.headers["location"].startswith("/sign-in")
    assert site.get(f"/v1/jobs/{job['id']}").json() == job


def test_a_wrong_token_or_session_is_refused(site, monkeypatch):
    with monkeypatch.context() as patch:
        patch.setattr("ackline.web.access.SESSION_S", -5)
        expired = Access(site.token).sign_in(site.token)
    session = Access(site.token).sign_in(site.token)
    expiry, _, signature = session.partition(".")
    wrong_sessions = [
        Access("another token").sign_in("another token"),
        expired,
        f"9{expiry}.{signature}",
        Access(site.token).new_ticket(),
        site.token,
    ]
    wrong_tokens = [
        "Bearer",
        f"Bearer {site.token[:-1]}",
        f"Basic {site.token}",
        f"Bearer {session}",
        b"Bearer \xe9",
    ]
    with site.stranger() as stranger:
        for headers in [
            *({"Authorization": token} for token in wrong_tokens),
            *({"Cookie": f"{COOKIE}={wrong}"} for wrong in wrong_sessions),
        ]:
            response = stranger.get("/v1/jobs", headers=headers)
            assert refusal(response) == (401, "Authorization")
            assert response.headers["www-authenticate"] == "Bearer"
        assert stranger.get("/v1/jobs", headers={"Cookie": f"{COOKIE}={session}"}).status_code == 200
        refused = stranger.post("/sign-in", data={"token": "é"}, headers={"Origin": site.url})
        assert (refused.status_code, dict(stranger.cookies)) == (401, {})


@pytest.mark.parametrize(
    ("asked", "given"),
    [
        ("/jobs/a%2Fb", "/jobs/a%2Fb"),
        ("/jobs?owner=a+b", "/jobs?owner=a+b"),
        ("/\t/localhost", "/"),
        ("//localhost", "/"),
        ("/\\localhost", "/"),
        ("http://localhost", "/"),
    ],
)
def test_signing_in_leads_only_to_our_own_pages(site, asked, given):
    response = site.post("/sign-in", data={"token": site.token, "next": asked})
    site.cookies.clear()
    assert response.headers["location"] == given
    assert "HttpOnly" in response.headers["set-cookie"]
    assert site.token not in response.headers["set-cookie"]


def test_no_form_is_taken_from_another_origin(site, signed_in):
    job, _ = site.dead_letter()
    routes = console_routes() | site.get("/openapi.json").json()["paths"]
    forms = [filled(route, job) for route, methods in routes.items() if "post" in methods]
    assert "/new" in forms
    for headers in (
        {},
        {"Origin": "null"},
        {"Origin": re.sub(r":\d+$", ":1", site.url)},
        {"Origin": site.url, "Sec-Fetch-Site": "same-site"},
    ):
        for path in forms:
            assert refusal(signed_in.post(path, headers=headers)) == (403, "Origin")
    replayed = signed_in.post(f"/dead-letters/{job['id']}/replay", headers={"Origin": site.url})
    assert replayed.status_code == 303
    assert site.ended(job, "failed")["run"] == 2


def test_it_listens_on_loopback_by_default(site):
    assert site.base_url.host == "127.0.0.1"


def test_it_does_not_start_without_a_token_or_on_a_port_in_use(site):
    done = site.service.cli("serve", "--port", 0, ACKLINE_API_TOKEN="")
    assert (done.returncode, "ACKLINE_API_TOKEN is not set" in done.stderr) == (1, True)
    done = site.service.cli("serve", "--port", site.base_url.port)
    assert (done.returncode, "address already in use" in done.stderr) == (1, True)
