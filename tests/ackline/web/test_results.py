"""Private outputs and earlier runs, through each door that a result can leave by."""

import json
from contextlib import closing

import pytest

from tests.ackline.web.site import Site, refusal
from tests.support import commands
from tests.support.receiver import SECRET, Receiver
from tests.support.service import Service, until

BACKEND_TOKEN = "the-backend-token-of-these-tests"
AS_BACKEND = {"authorization": f"Bearer {BACKEND_TOKEN}"}


@pytest.fixture(scope="module")
def service(servers, tmp_path_factory):
    settings = {
        "ACKLINE_WEBHOOK_HOSTS": "127.0.0.1",
        "ACKLINE_WEBHOOK_SECRET": SECRET,
        "ACKLINE_BACKEND_TOKEN": BACKEND_TOKEN,
    }
    with closing(Service(servers.env(), tmp_path_factory.mktemp("results"), **settings)) as service:
        service.run()
        yield service


@pytest.fixture(scope="module")
def site(service):
    with closing(Site(service)) as site:
        yield site


@pytest.mark.parametrize(("name", "options"), [("private.json", {}), ("answers.json", {"private": True})])
def test_only_an_operator_who_asks_learns_of_a_private_output(service, site, tmp_path, name, options):
    with closing(Receiver()) as receiver, service.channel() as channel:
        queue = channel.queue_declare("", exclusive=True).method.queue
        channel.queue_bind(queue, service.topology.finished, "act.success")
        params = {"save": "open", "save_as": {name: options}}
        job = service.finish(service.jobs.submit("act", params, webhook=receiver.url))
        announced = until(lambda: channel.basic_get(queue, auto_ack=True)[2])
        [hook] = until(lambda: receiver.about(job))
    url = f"/v1/jobs/{job.id}"
    records = [
        json.loads(announced),
        hook.record,
        site.get(url, headers=AS_BACKEND).json(),
        site.get(f"{url}?wait=1", headers=AS_BACKEND).json(),
        site.get("/v1/jobs?type=act&limit=1", headers=AS_BACKEND).json()["jobs"][0],
        service.cli_json("status", job.id)[0],
    ]
    assert [list(record["outputs"]) for record in records] == [["out.txt"]] * len(records)
    assert list(site.get(f"{url}/outputs", headers=AS_BACKEND).json()) == ["out.txt"]
    for part in ("outputs", "result"):
        assert site.get(f"{url}/{part}?private=true", headers=AS_BACKEND).status_code == 403
    assert list(site.get(f"{url}/outputs?private=true").json()) == ["out.txt", name]

    for flags, saved in [([], {"out.txt"}), (["--private"], {"out.txt", name})]:
        assert service.cli("result", job.id, "--save", tmp_path, *flags).returncode == 0
        assert {path.name for path in tmp_path.iterdir()} == saved


def test_any_job_type_can_have_private_scores(service, site):
    job = service.finish(service.jobs.submit("act", {"save_as": {"private.json": {}}}))
    scores = {"scores": {"hidden": 0.5}}
    assert site.get(f"/v1/jobs/{job.id}/result?private=true").json() == scores
    assert service.cli_json("result", job.id, "--private") == [scores]
    other = service.finish(service.jobs.submit("act"))
    assert refusal(site.get(f"/v1/jobs/{other.id}/result?private=true"))[0] == 404
    assert "no private scores" in commands.refusal(service.cli("result", other.id, "--private"))


def test_an_earlier_success_is_read_by_its_run(service, site, tmp_path):
    job = service.finish(service.jobs.submit("act", {"echo": 1, "save": "first", "reject_after": "broken"}))
    service.open_gate("broken")
    assert service.finish(service.jobs.retry(job.id)).status == "failed"
    url = f"/v1/jobs/{job.id}"
    assert site.get(f"{url}/result?run=1", headers=AS_BACKEND).json() == job.summary
    assert site.get(f"{url}/outputs?run=1").json()["out.txt"]["bytes"] == len("first")
    assert [refusal(site.get(f"{url}/result{query}"))[0] for query in ("", "?run=2", "?run=3")] == [
        409,
        409,
        404,
    ]
    assert service.cli_json("result", job.id, "--run", 1, "--save", tmp_path) == [job.summary]
    assert (tmp_path / "out.txt").read_text() == "first"


def test_the_path_of_a_webhook_reaches_its_receiver_and_nobody_else(service, site):
    with closing(Receiver(answer=503)) as receiver:
        job = service.jobs.submit("act", webhook=f"http://{receiver.host}/services/hush?token=hush")
        hook = service.jobs.wait(until(lambda: receiver.about(job))[0].id, 60)
    assert {request.path for request in receiver.requests} == {"/services/hush?token=hush"}
    assert hook.params["url"] == f"http://{receiver.host}"
    pages = [f"{root}/{part}/{hook.id}" for root in ("", "/v1") for part in ("jobs", "dead-letters")]
    shown = [
        site.get(page, follow_redirects=True).raise_for_status().text
        for page in [*pages, "/v1/jobs", "/jobs"]
    ]
    for words in (["status", hook.id], ["dlq", "show", hook.id], ["list"]):
        shown += [service.cli(*words, *flags).stdout for flags in ([], ["--json"])]
    assert all(hook.id[-8:] in text and "hush" not in text for text in shown)
