import asyncio

import pytest

from ackline.web.long_polls import LongPolls
from ackline_core.errors import Unavailable
from tests.ackline.web.site import after_a_look, never, read_answer, refusal, unique
from tests.support.service import until

pytestmark = pytest.mark.process_control


@pytest.fixture(autouse=True)
def _mended(servers):
    yield
    servers.up()


def test_everything_is_a_503_while_mysql_is_down_and_waits_outlast_it(site, servers):
    gate = unique()
    job = site.submit("act", {"gate": gate}, group="outage")
    [waiting] = site.hold([job["id"]])
    servers.down("mysql")
    responses = [
        site.post("/v1/jobs", json={"type": "act", "group": "outage"}),
        site.post(f"/v1/jobs/{job['id']}/cancel"),
        site.post(f"/v1/dead-letters/{job['id']}/replay"),
        *(site.get(f"/v1/jobs/{job['id']}{rest}") for rest in ("", "?wait=30", "/result", "/outputs")),
        *map(site.get, ("/v1/jobs", "/v1/groups/outage", "/v1/dead-letters", "/", "/jobs", "/healthz")),
    ]
    for response in responses:
        assert refusal(response)[0] == 503
        assert int(response.headers["retry-after"]) > 0
    assert "127.0.0.1" not in responses[-1].text  # anyone may read the health check
    assert site.metric("ackline_mysql_up") == 0
    site.service.open_gate(gate)
    servers.up()
    assert read_answer(waiting).json()["status"] == "success"
    assert site.get("/v1/groups/outage").json()["total"] == 1


def test_a_wait_that_is_woken_while_mysql_is_down_goes_on(service, servers):
    id = service.jobs.submit("act", {}).id

    async def wait():
        waiting = LongPolls(service.settings, service.db, service.jobs)
        answer = asyncio.create_task(waiting.job(id, 3600, never))
        keeping = asyncio.create_task(waiting.run())
        await after_a_look(waiting, id)
        await asyncio.to_thread(servers.down, "mysql")
        waiting._jobs.wake(id)  # An event that was on its way does this.
        for _ in range(2):  # the woken request reads with one of these batches
            with pytest.raises(Unavailable):
                await after_a_look(waiting, id)
        await asyncio.to_thread(servers.up)
        service.db.run("UPDATE ackline_jobs SET status = 'cancelled', stage = NULL")
        record = await asyncio.wait_for(answer, 60)
        keeping.cancel()
        return record

    assert asyncio.run(wait()).status == "cancelled"


def test_a_wait_that_runs_out_while_mysql_is_down_gives_the_last_record(service, servers):
    id = service.jobs.submit("act", {}).id

    async def wait():
        waiting = LongPolls(service.settings, service.db, service.jobs)
        answer = asyncio.create_task(waiting.job(id, 1, never))
        await after_a_look(waiting, id)
        servers.down("mysql")  # this blocks the loop, so the time cannot run out before it
        return await answer

    assert asyncio.run(wait()).status == "queued"


def test_jobs_are_accepted_and_awaited_while_the_broker_is_down(site, servers):
    servers.down("rabbitmq")
    kept, dropped = site.submit(), site.submit()
    [waiting] = site.hold([dropped["id"]])
    site.service.jobs.cancel(dropped["id"])
    assert read_answer(waiting).json()["status"] == "cancelled"
    assert site.get("/healthz").status_code == 200
    servers.up()
    site.ended(kept, "success")
    until(lambda: site.daemon.events("RabbitMQ is back"))


def test_a_result_is_a_503_while_s3_is_down_and_its_page_still_shows(site, servers, recording):
    job = site.ended(site.submit("eeg", {"key": site.store(recording.read_bytes())}), "success")
    servers.down("s3")
    assert refusal(site.get(f"/v1/jobs/{job['id']}/result"))[0] == 503
    assert refusal(site.post("/new", files={"file": b"x"}))[0] == 503
    assert "The result cannot be shown" in site.get(f"/jobs/{job['id']}").text


def test_a_job_outlives_a_server_that_is_killed_right_after_its_202(site, serve):
    doomed = serve(ACKLINE_NAMESPACE=site.service.settings.namespace)
    job = doomed.submit()
    doomed.daemon.crash()
    site.ended(job, "success")
