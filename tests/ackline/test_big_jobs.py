"""Limits, usage and room, as the command line, the HTTP API and the console take and show them.

No daemon runs here. The tests record the events that a worker would send.
"""

import asyncio
from contextlib import closing
from datetime import date
from functools import partial

import pytest

from ackline import AsyncPublisher, job_type
from ackline.consumer.recorder import results
from ackline.testing import FakePublisher
from ackline_core.events import Failed, NeedsRoom, Outcome
from ackline_core.gauges import Gauges
from ackline_core.limits import Limits
from ackline_core.record import Error, Room, Usage
from ackline_core.store import lifecycle, rows, schedules, usage
from ackline_core.store.usage import Sample, Samples
from tests.ackline.web.site import Site, refusal, unique
from tests.support.service import Service

PROBLEM = "It needs 9,000 MiB, and the largest worker has 2,400."


@pytest.fixture(scope="module")
def site(servers, tmp_path_factory):
    folder = tmp_path_factory.mktemp("big")
    with (
        closing(Service(servers.env(), folder, ACKLINE_WEBHOOK_HOSTS="127.0.0.1")) as service,
        Site(service) as site,
    ):
        yield site


@pytest.fixture
def service(site):
    return site.service


def row_of(service, id):
    return service.db.call(partial(rows.select_ids, ids=[id]))[id]


def report(service, id, kind, **fields):
    event = kind(job=row_of(service, id).to_message(), **fields)
    service.db.transaction(partial(results.write, {"delivery": event}))


def fail(service, id, code="memory_limit", peak=217):
    used = Usage(peak_memory_mib=peak, cpu_s=1.25)
    report(service, id, Failed, outcome=Outcome(error=Error(code=code, message="Stopped."), usage=used))
    return id


def sent_limits(service, id):
    """The limits that the job's next message carries to a worker."""
    return row_of(service, id).to_message().limits


def lines(done):
    return [" ".join(line.split()) for line in done.stdout.splitlines()]


def test_the_flags_reach_a_job_at_its_submit_its_retry_and_its_replay(service):
    flags = ("--memory-mib", "256,8192", "--timeout-s", "2h", "--webhook", "http://127.0.0.1/hook?key=1")
    [job] = service.cli_json("submit", "act", *flags)
    id = fail(service, job["id"])
    assert sent_limits(service, id) == Limits(memory_mib=(256, 8192), timeout_s=7200)
    service.cli_json("retry", id, "--cpus", "2", "--gpus", "1")
    fail(service, id, peak=8200)
    other = fail(service, service.jobs.submit("act").id)
    service.cli_json("dlq", "replay", id, other, "--memory-mib", "99", "--dry-run")
    assert sent_limits(service, other) is None
    service.cli_json("dlq", "replay", id, other, "--memory-mib", "16384")
    assert sent_limits(service, id) == Limits(memory_mib=16384, timeout_s=7200, cpus=2, gpus=1)
    assert sent_limits(service, other) == Limits(memory_mib=16384)
    assert row_of(service, id).options.webhook == flags[-1]
    assert {
        "limits 16,384 MiB, 7,200 s, 2 cores, 1 GPU",
        "used run 1, attempt 1: 217 MiB at its peak, 1.25 s of CPU",
        "used run 2, attempt 1: 8,200 MiB at its peak, 1.25 s of CPU",
    } <= set(lines(service.cli("status", id)))


@pytest.mark.parametrize(
    ("flag", "value", "cause"),
    [
        ("--memory-mib", "lots", "memory_mib must be"),
        ("--memory-mib", "512,256", "memory_mib must be"),
        ("--memory-mib", "8,192", "Write 8192"),
        ("--timeout-s", "0", "timeout_s must be"),
        ("--cpus", "1.5", "cpus must be"),
        ("--gpus", "nan", "gpus must be"),
    ],
)
def test_a_wrong_flag_is_named_and_changes_nothing(service, flag, value, cause):
    job = service.jobs.get(fail(service, service.jobs.submit("act", owner=(owner := unique())).id))
    for command in (("submit", "act", "--owner", owner), ("retry", job.id), ("dlq", "replay", job.id)):
        done = service.cli(*command, flag, value, COLUMNS="300")
        assert done.returncode
        assert cause in done.stderr
    assert service.jobs.list(owner=owner) == [job]


def test_a_schedules_jobs_have_its_limits(service, site):
    service.cli_json("schedule", "add", "flag", "act", "--cron", "0 3 1 1 *", "--memory-mib", "64,128")
    site.put("/v1/schedules/http", json={"type": "act", "cron": "0 3 1 1 *", "memory_mib": [64, 128]})
    service.db.run("UPDATE ackline_schedules SET next_run_at = UTC_TIMESTAMP() - INTERVAL 1 MINUTE")
    assert service.db.transaction(schedules.fire_due) == {}
    found = [sent_limits(service, one.last_job_id) for one in service.jobs.schedules()]
    assert found == [Limits(memory_mib=(64, 128))] * 2


def test_a_follow_up_and_an_async_retry_take_limits():
    @job_type("big.parent")
    def parent(job):
        return {} if job.params else {"child": job.submit(parent, {"is_child": True}, cpus=2)}

    async def main():
        async with AsyncPublisher(FakePublisher()) as jobs:
            first = await jobs.wait((await jobs.submit(parent, gpus=1)).id)
            child = await jobs.wait(first.summary["child"])
            return await jobs.retry(child.id, timeout_s=5)

    assert asyncio.run(main()).limits == Limits(cpus=2, timeout_s=5)


def test_http_takes_limits_at_a_submit_a_retry_and_a_replay(service, site):
    job = site.submit(memory_mib=[256, 8192])
    assert job["limits"] == {"memory_mib": [256, 8192], "timeout_s": None, "cpus": None, "gpus": None}
    id = fail(service, job["id"])
    routes = [f"/v1/jobs/{id}/retry", f"/v1/dead-letters/{id}/replay"]
    for field, value in [
        ("memory_mib", [2, 1]),
        ("timeout_s", "60"),
        ("cpus", True),
        ("gpus", 0),
        ("cpu", 1),
    ]:
        for route in routes:
            assert refusal(site.post(route, json={field: value})) == (422, field)
        assert refusal(site.post("/v1/jobs", json={"type": "act", field: value})) == (422, field)
        batch = {"type": "act", "jobs": [{}, {field: value}]}
        assert refusal(site.post("/v1/batches", json=batch)) == (422, f"jobs.1.{field}")
    assert service.jobs.get(id).run == 1
    for route in routes:
        # Some clients send an empty body, of any type, when they have nothing to say.
        for body in ({}, {"content": "{}"}, {"json": {"cpus": 2} if "retry" in route else {"timeout_s": 60}}):
            assert site.post(route, **body).status_code == 202
            fail(service, id)
    assert sent_limits(service, id) == Limits(memory_mib=(256, 8192), cpus=2, timeout_s=60)
    described = site.get("/openapi.json").json()["components"]["schemas"]
    for model in ("NewJob", "NewBatch", "NewSchedule", "NewRun"):
        kinds = described[model]["properties"]["memory_mib"]["anyOf"]
        assert [kind["type"] for kind in kinds] == ["number", "array", "null"]


def test_the_consoles_form_keeps_the_limits_of_the_job_that_filled_it(service, site):
    id = fail(service, service.jobs.submit("act", memory_mib=4096).id)
    assert "217 MiB at its peak" in site.get(f"/jobs/{id}").text
    assert f'name="limits_of" value="{id}" checked' in site.get(f"/new?like={id}").text
    for kept, expected in [({"limits_of": id}, Limits(memory_mib=4096)), ({}, None)]:
        page = site.post("/new", data={"type": "act", **kept}).headers["location"]
        assert sent_limits(service, page.rpartition("/")[2]) == expected


@pytest.mark.parametrize(("code", "flag"), [("memory_limit", "--memory-mib"), ("time_limit", "--timeout-s")])
def test_a_job_that_was_stopped_at_a_limit_gets_advice(service, code, flag):
    id = fail(service, service.jobs.submit("act").id, code)
    for command in (("status", id), ("dlq", "list", "--code", code)):
        text = " ".join(lines(service.cli(*command)))
        assert "may need much more" in text
        assert f" {flag} N`" in text


def test_types_shows_the_usual_and_the_highest(service, site):
    samples = Samples()
    for sample in [Sample(2048, 90, 120), *[Sample(230, 0.5, 1.5)] * 9]:
        samples.note([sample], date.today())
    service.db.transaction(partial(usage.add, by_type={"greet": samples}))
    [row] = [line for line in lines(service.cli("types")) if line.startswith("greet ")]
    assert row.startswith("greet active 0 0 0 0 230 / 2,048 0.5 / 90 1.5 / 120 ")
    for types in (service.cli_json("types"), site.get("/v1/types").json()["types"]):
        used = {one["type"]: one["usage"] for one in types}
        assert (used["greet"]["peak_memory_mib"], used["act"]) == ({"usual": 230, "highest": 2048}, None)


def test_jobs_that_wait_for_room_say_what_they_need_and_those_that_never_fit_are_counted(service, site):
    fits, giant = (job.id for job in service.jobs.submit_many("act_big", [{}, {}]))
    report(service, fits, NeedsRoom, room=Room(memory_mib=512, wanted_mib=2000, cpus=2))
    report(service, giant, NeedsRoom, room=Room(memory_mib=9000))
    service.db.call(
        lambda session: lifecycle.note_room(session, giant, Room(memory_mib=9000, problem=PROBLEM))
    )

    needs = "512 MiB and 2 slots, and 2,000 MiB if a worker has as much"
    assert {"status queued, waiting for room on a worker", f"needs {needs}"} <= set(
        lines(service.cli("status", fits))
    )
    assert f"problem {PROBLEM}" in lines(service.cli("status", giant))
    assert "room: 2" in service.cli("types").stdout
    assert f"warning act_big jobs no live worker could ever fit 1 job. {PROBLEM}" in lines(
        service.cli("doctor")
    )
    assert f"It needs {needs}." in site.get(f"/jobs/{fits}").text
    assert PROBLEM in site.get(f"/jobs/{giant}").text
    for words in ("2 held for room", "1 too big", "waits for room"):
        assert words in site.get("/").text

    def gauges():
        samples = (sample for gauge in Gauges(service.db).collect() for sample in gauge.samples)
        found = {(sample.name, *sample.labels.values()): sample.value for sample in samples}
        return found["ackline_held", "act_big", "room"], found["ackline_too_big", "act_big"]

    assert gauges() == (2, 1)
    service.jobs.cancel(giant)
    assert gauges() == (1, 0)
