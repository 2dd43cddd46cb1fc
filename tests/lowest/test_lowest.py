"""Ackline works on the lowest versions that setup.cfg allows. Only the test tools are today's."""

import re
from configparser import ConfigParser
from pathlib import Path

import httpx
import pytest
from packaging.requirements import Requirement
from packaging.version import Version

from ackline.servers import LocalServers
from tests.compat.deployment import Deployment, free_port
from tests.compat.workload import (
    ALPHA_UV2,
    PRIVATE_MAE,
    PUBLIC_MAE,
    check_each_kind,
    submit_each_kind,
    write_inputs,
)

PNG = b"\x89PNG"


@pytest.fixture(scope="module")
def lowest(request, servers, tmp_path_factory):
    with Deployment(servers, tmp_path_factory.mktemp("lowest")) as deployment:
        write_inputs(deployment.folder)
        yield deployment.using(request.config.getoption("lowest"))
        deployment.check_logs()


@pytest.fixture(scope="module")
def metrics_url(lowest):
    """Starts a worker and a recorder."""
    lowest.ackline("init")
    port = free_port()
    for daemon in [lowest.start("recorder", "--metrics-port", port), lowest.start("worker")]:
        daemon.ready()
    return f"http://127.0.0.1:{port}/metrics"


@pytest.fixture(scope="module")
def ids(lowest, metrics_url):
    """A job of each kind that has ended."""
    backend = lowest.backend()
    ids = submit_each_kind(backend)
    check_each_kind(backend, ids)
    return ids


@pytest.fixture(scope="module")
def web(lowest, ids):
    return lowest.web()


def test_each_installed_version_is_exactly_the_declared_minimum(lowest):
    config = ConfigParser()
    config.read(Path(__file__).parents[2] / "setup.cfg")
    lines = " ".join([config["options"]["install_requires"], *config["options.extras_require"].values()])
    needs = [Requirement(line) for line in lines.split() if not line.startswith("ackline[")]
    declared = {
        need.name: [Version(s.version) for s in need.specifier if s.operator == ">="] for need in needs
    }
    script = "import sys, importlib.metadata as m; print(*map(m.version, sys.argv[1:]))"
    installed = lowest.run("python", "-c", script, *declared).split()
    assert {name: [Version(version)] for name, version in zip(declared, installed, strict=True)} == declared


def test_every_command_shows_its_help(lowest):
    def check(*words):
        text = lowest.ackline(*words, "--help")
        assert text.startswith(" ".join(["Usage: ackline", *words]))
        return 1 + sum(
            check(*words, name) for name in re.findall(r"(?m)^  (\w+)", text.partition("Commands:")[2])
        )

    assert check() > 20


def test_files_are_analysed_and_scored_with_no_servers(lowest):
    [overview] = lowest.json("analyze", "rest.edf", "--plot", "local.png")
    assert overview["channels"][0]["power_uv2"]["alpha"] == ALPHA_UV2
    assert (lowest.deployment.folder / "local.png").read_bytes().startswith(PNG)
    [summary] = lowest.json("score", "predictions.csv", "--truth", "truth.csv", "-m", "mae", "--private")
    assert summary["scores"] == {"mae": PRIVATE_MAE}


def test_commands_submit_show_and_tidy_up_jobs(lowest, ids):
    [job] = lowest.json("submit", "score", "predictions.csv", "--truth", "truth.csv", "-m", "mae", "--wait")
    assert job["summary"]["scores"] == {"mae": PUBLIC_MAE}
    assert "2 channels" in lowest.ackline("result", ids["eeg"], "--save", "saved")
    assert "this input is wrong" in lowest.ackline("status", ids["rejected"])
    assert {job["id"] for job in lowest.json("list", "--status", "FAILED")} == {ids["rejected"], ids["dead"]}
    assert ids["dead"] in lowest.ackline("dlq", "list", "--since", "1h")
    assert "not yet" in lowest.ackline("dlq", "show", ids["dead"])
    assert lowest.ackline("dlq", "discard", "--all", "--dry-run").split() == [ids["dead"]]
    assert lowest.json("prune", "--older-than", "1d")[0]["jobs"] == 0
    assert "error" not in {finding["level"] for finding in lowest.json("doctor")}
    assert lowest.ackline("--version").startswith("ackline ")


@pytest.mark.parametrize(
    ("words", "status"),
    [
        (["cancel", "unknown"], 1),
        (["submit", "eeg", "--params", '{"key": 5}'], 1),
        (["status"], 2),
        (["score", "predictions.csv"], 2),
        (["list", "--status", "lost"], 2),
        (["prune", "--older-than", "long"], 2),
    ],
)
def test_a_wrong_command_is_refused_with_no_traceback(lowest, ids, words, status):
    assert lowest.ackline(*words, status=status) == ""


def test_the_local_servers_are_started_and_stopped(lowest):
    servers = LocalServers(lowest.deployment.folder / ".ackline")
    script = "import pathlib, ackline.servers as s; s.LocalServers(pathlib.Path('.ackline')).up('s3')"
    try:
        lowest.run("python", "-c", script)
        assert lowest.json("servers", "status", status=1)[0]["s3"]["pid"] == servers.status()["s3"]["pid"] > 0
        lowest.ackline("servers", "down")
        assert servers.status()["s3"]["pid"] is None
    finally:
        servers.down()


def test_a_recording_goes_from_upload_to_result_over_http(lowest, web):
    form = web.post("/v1/uploads", json={"name": "rest.edf"}).json()
    files = {"file": (lowest.deployment.folder / "rest.edf").read_bytes()}
    httpx.post(form["url"], data=form["fields"], files=files, trust_env=False).raise_for_status()
    id = web.post("/v1/jobs", json={"type": "eeg", "params": {"key": form["key"]}, "owner": 5}).json()["id"]
    assert web.get(f"/v1/jobs/{id}?wait=80").json()["status"] == "success"
    assert web.get(f"/v1/jobs/{id}/result").json()["channels"][0]["power_uv2"]["alpha"] == ALPHA_UV2
    link = web.get(f"/v1/jobs/{id}/outputs").json()["waves.msgpack.zst"]
    assert len(httpx.get(link["url"], trust_env=False).content) == link["bytes"]
    assert [job["id"] for job in web.get("/v1/jobs?owner=5").json()["jobs"]] == [id]
    assert web.get("/v1/groups/room%2F17").json()["finished"] == 7


def test_wrong_requests_are_refused_by_field(web):
    answers = [
        web.get("/v1/jobs?onwer=5"),
        web.get("/v1/jobs?limit=0"),
        web.post("/v1/jobs", json={"type": "eeg", "params": {"key": 5}}),
        web.post("/v1/jobs", content=b"{", headers={"Content-Type": "application/json"}),
    ]
    found = [(answer.status_code, answer.json()["field"]) for answer in answers]
    assert found == [(422, "onwer"), (422, "limit"), (422, "params.key"), (422, "body")]


def test_the_console_signs_in_shows_its_pages_and_takes_a_form(lowest, web, ids):
    deployment, headers = lowest.deployment, {"Accept": "text/html", "Origin": str(web.base_url).rstrip("/")}
    with httpx.Client(
        base_url=web.base_url, headers=headers, follow_redirects=True, timeout=90, trust_env=False
    ) as browser:
        assert browser.get("/jobs").url.path == "/sign-in"
        assert (
            browser.post("/sign-in", data={"token": deployment.settings["ACKLINE_API_TOKEN"]}).url.path == "/"
        )
        for page, text in {
            "/jobs": ids["plain"],
            f"/jobs/{ids['eeg']}": "<svg",
            f"/jobs/{ids['score']}": str(PUBLIC_MAE),
            "/dead-letters": ids["dead"],
            f"/dead-letters/{ids['dead']}": "not yet",
            "/new?type=score": "roc_auc",
            "/assets/console.css": "{",
        }.items():
            assert text in browser.get(page).raise_for_status().text
        names = {"file": "predictions.csv", "truth": "truth.csv"}
        files = {field: (name, (deployment.folder / name).read_bytes()) for field, name in names.items()}
        page = browser.post("/new", data={"type": "score", "params.metrics": ["mae", "rmse"]}, files=files)
    job = web.get(f"/v1{page.raise_for_status().url.path}?wait=80").json()
    assert job["summary"]["scores"] == {"mae": PUBLIC_MAE, "rmse": pytest.approx(0.625**0.5)}


def test_health_and_metrics_answer(web, metrics_url):
    assert web.get("/healthz").json() == {"status": "ok"}
    assert "ackline_mysql_up 1" in web.get("/metrics").text
    assert "ackline_finished_total{" in httpx.get(metrics_url, trust_env=False, timeout=90).text
