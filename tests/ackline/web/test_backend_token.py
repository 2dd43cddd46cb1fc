from collections import defaultdict
from contextlib import closing
from unittest.mock import Mock

import pytest
from fastapi.openapi.utils import get_openapi

from ackline.web import console
from ackline.web.access import COOKIE, Access
from tests.ackline.web.site import Site, refusal
from tests.support.commands import refusal as command_refusal
from tests.support.service import Service

TOKEN = "the-backends-own-token"
# Every route must be in one of these. Think before adding one to BACKEND: a web backend's token is the one that leaks.
ANYONE = {"GET /healthz", "GET /sign-in"}
BACKEND = {
    *("POST /v1/contests/{name}/entries", "GET /metrics", "GET /openapi.json"),
    *("POST /v1/uploads", "POST /v1/jobs", "POST /v1/batches", "GET /v1/jobs", "GET /v1/jobs/{id}"),
    *("GET /v1/jobs/{id}/result", "GET /v1/jobs/{id}/outputs", "GET /v1/jobs/{id}/logs"),
    *("POST /v1/jobs/{id}/cancel", "GET /v1/groups/{group}", "GET /v1/groups/{group}/leaderboard"),
}
OPERATOR = {
    *("GET /v1/contests", "PUT /v1/contests/{name}", "GET /v1/contests/{name}", "DELETE /v1/contests/{name}"),
    *("POST /v1/contests/{name}/rescore", "PUT /v1/jobs/{id}/exclusion", "DELETE /v1/jobs/{id}/exclusion"),
    *("POST /v1/cancellations", "POST /v1/jobs/{id}/retry"),
    *("GET /v1/dead-letters", "GET /v1/dead-letters/{id}", "POST /v1/dead-letters/{id}/replay"),
    *("GET /v1/types", "POST /v1/types/{type}/pause", "POST /v1/types/{type}/resume"),
    *("GET /v1/schedules", "PUT /v1/schedules/{name}", "DELETE /v1/schedules/{name}"),
    *("PUT /v1/types/{type}/retention", "DELETE /v1/owners/{owner}"),
}


@pytest.fixture(scope="module")
def site(servers, tmp_path_factory):
    with (
        closing(Service(servers.env(), tmp_path_factory.mktemp("tokens"))) as service,
        closing(Site(service, ACKLINE_BACKEND_TOKEN=TOKEN)) as site,
    ):
        yield site


@pytest.fixture
def backend(site):
    with closing(site.stranger()) as client:
        client.headers["Authorization"] = f"Bearer {TOKEN}"
        yield client


def routes_in(document):
    return {f"{method.upper()} {path}" for path, methods in document["paths"].items() for method in methods}


def test_each_token_opens_the_routes_of_its_class_and_every_route_has_a_class(site, backend):
    pages = routes_in(get_openapi(title="console", version="1", routes=console.router.routes))
    routes = routes_in(site.get("/openapi.json").json()) | {"GET /openapi.json"} | pages
    operator = OPERATOR | pages - ANYONE  # The whole console is the operator's.
    assert routes - ANYONE - BACKEND - operator == set(), "these routes have no class"

    with closing(site.stranger()) as stranger:
        for route in sorted(routes - {"POST /sign-in"}):
            method, path = route.format_map(defaultdict(lambda: "none", id="a%2Fb")).split()
            answers = [client.request(method, path).status_code for client in (stranger, backend, site)]
            refusals = [status if status in (401, 403) else None for status in answers]
            expected = [None, None] if route in ANYONE else [401, None] if route in BACKEND else [401, 403]
            assert refusals == [*expected, None], route


def test_backend_submits_reads_and_cancels_a_job(backend):
    id = backend.post("/v1/jobs", json={"type": "act"}).json()["id"]
    assert backend.post(f"/v1/jobs/{id}/cancel").status_code == 200
    assert backend.get(f"/v1/jobs/{id}?wait=60").json()["status"] == "cancelled"
    assert refusal(backend.post(f"/v1/jobs/{id}/retry")) == (403, "Authorization")
    assert backend.get(f"/v1/jobs/{id}").json()["run"] == 1


@pytest.mark.parametrize("path", ["/v1/jobs/x/result", "/v1/jobs/x/outputs", "/v1/groups/x/leaderboard"])
def test_backend_gets_no_private_scores_however_it_asks(backend, path):
    for query in ("private=true", "private=1", "private=On", "private=0&private=y", "%70rivate=t"):
        assert refusal(backend.get(f"{path}?{query}")) == (403, "Authorization")
    assert backend.get(f"{path}?private=False").status_code != 403


def test_backend_token_cannot_sign_in_or_sign_a_session(site, backend):
    answer = backend.post("/sign-in", data={"token": TOKEN}, headers={"Origin": site.url})
    assert (answer.status_code >= 400, COOKIE in answer.cookies) == (True, False)
    with closing(site.stranger()) as browser:
        browser.cookies[COOKIE] = Access(TOKEN).sign_in(TOKEN)
        assert browser.get("/v1/jobs").status_code == 401


def test_empty_bearer_opens_nothing_when_no_backend_token_is_set():
    assert not Access("token").has_backend_bearer(Mock(headers={"authorization": "Bearer "}))


@pytest.mark.parametrize("others", ["", f"{TOKEN},"])
def test_server_refuses_to_start_with_one_token_in_both_settings(site, others):
    done = site.service.cli("serve", "--port", 0, ACKLINE_BACKEND_TOKEN=others + site.token)
    assert "must differ from ACKLINE_API_TOKEN" in command_refusal(done)
