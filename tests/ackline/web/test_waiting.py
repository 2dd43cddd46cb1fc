import asyncio
import resource
import socket
from unittest.mock import Mock

from ackline.publisher.waiter import NotYet, Wait, Waiter
from ackline.web.long_polls import LongPolls
from ackline_core.amqp.connection import Connection
from ackline_core.store import rows
from tests.ackline.web.site import after_a_look, never, read_answer, refusal, unique
from tests.support.service import until


def test_a_wait_ends_with_its_job_or_else_with_its_time(site):
    gate = unique()
    job = site.submit("act", {"gate": gate})
    assert site.get(f"/v1/jobs/{job['id']}?wait=0.2").json()["status"] in ("queued", "running")
    waiting = site.hold([job["id"]] * 3)
    site.service.open_gate(gate)
    assert [read_answer(one).json()["status"] for one in waiting] == ["success"] * 3


def test_a_client_that_hangs_up_is_forgotten(site):
    job = site.submit("act", {"gate": unique()})
    for connection in site.hold([job["id"]] * 5):
        connection.close()
    until(lambda: site.metric("ackline_http_waiting") == 0)
    site.post(f"/v1/jobs/{job['id']}/cancel")


def test_waiting_requests_share_their_statements_and_need_no_news_from_the_broker(service):
    ids = [job.id for job in service.jobs.submit_many("act", [{}] * 900)]
    db = Mock(wraps=service.db)

    async def wait_for_all():
        waiting = LongPolls(service.settings, db, service.jobs)
        keeping = asyncio.create_task(waiting.run())
        answers = asyncio.gather(*(waiting.job(id, 120, never) for id in ids * 3))
        await after_a_look(waiting, ids[0])
        service.db.run("UPDATE ackline_jobs SET status = 'cancelled', stage = NULL")  # which nobody announces
        records = await answers
        keeping.cancel()
        return records

    records = asyncio.run(wait_for_all())
    assert [(record.id, record.status) for record in records] == [(id, "cancelled") for id in ids * 3]
    works = [call.args[0] for call in db.call.call_args_list]
    reads = [work for work in works if getattr(work, "func", None) is not rows.unfinished_among]
    assert len(reads) == 2  # Apart from the sweeps, there is one when they arrive and one when they end.


def test_the_brokers_news_ends_a_wait_without_a_sweep(site):
    service, gate = site.service, unique()
    id = site.submit("act", {"gate": gate})["id"]

    async def wait():
        waiting = LongPolls(service.settings, service.db, service.jobs)
        broker = await Connection.connect(service.settings, "test")
        await waiting._subscribe(broker)
        answer = asyncio.create_task(waiting.job(id, 3600, never))
        await after_a_look(waiting, id)
        service.open_gate(gate)
        record = await asyncio.wait_for(answer, 60)
        await broker.aclose()
        return record

    assert asyncio.run(wait()).status == "success"


def test_news_that_comes_during_a_look_gets_another_look():
    async def wait():
        found = iter([NotYet("is still running"), "ended"])

        async def look(keys):
            waiter.wake("job")  # The job ends just after its row was read.
            return {"job": next(found)}

        waiter = Waiter(look, lambda count: 0)
        return await asyncio.wait_for(waiter.serve(Wait("job", iter([0, 3600]))), 60)

    assert asyncio.run(wait()) == "ended"


def test_waiting_is_refused_before_the_server_runs_out_of_files(serve):
    site = serve()
    resource.prlimit(site.daemon.pid, resource.RLIMIT_NOFILE, (205, 205))
    id = site.submit()["id"]
    waiting = site.hold([id] * 5)
    assert refusal(site.get(f"/v1/jobs/{id}?wait=30")) == (429, "wait")
    assert site.post(f"/v1/jobs/{id}/cancel").status_code == 200
    assert [read_answer(one).json()["status"] for one in waiting] == ["cancelled"] * 5


def test_systemd_hears_from_it_and_sigterm_answers_those_who_wait(serve):
    name = unique()
    with socket.socket(socket.AF_UNIX, socket.SOCK_DGRAM) as systemd:
        systemd.bind(f"\0{name}")
        systemd.settimeout(60)
        site = serve(NOTIFY_SOCKET=f"@{name}", WATCHDOG_USEC="1500000")
        heard = []
        while b"READY=1" not in heard[:-1]:
            heard.append(systemd.recv(100))
        assert heard[-1] == b"WATCHDOG=1"
    waiting = site.hold([site.submit()["id"]] * 3)
    site.daemon.terminate()
    assert [read_answer(one).json()["status"] for one in waiting] == ["queued"] * 3
    assert site.daemon.wait(60) == 0
