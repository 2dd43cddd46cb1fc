"""The gauges to scale on: `ackline_demand`, `ackline_slots` and `ackline_memory_mib`."""

from contextlib import closing
from datetime import date

import pytest

from ackline import JobSpec
from ackline_core.gauges import Gauges
from ackline_core.messages import TypeOptions
from ackline_core.store import counts, demand, usage
from ackline_core.store.counts import Backlog
from ackline_core.store.database import Database
from ackline_core.store.usage import Sample, Samples
from tests.consumer.recorder.test_cost import cost
from tests.support.service import Service, until

TYPES = ("plain", "wide", "capped", "two_each", "often", "hourly")


@pytest.fixture
def service(servers, tmp_path):
    with closing(Service(servers.env(), tmp_path, "tests.support.scaled_jobs")) as service:
        yield service


def gauge(service, name):
    [found] = [one for one in Gauges(service.db).collect() if one.name == name]
    return {next(iter(sample.labels.values())): sample.value for sample in found.samples}


def wanted(service):
    return {name: slots for name, slots in gauge(service, "ackline_demand").items() if slots}


def room(service):
    return [gauge(service, name) for name in ("ackline_slots", "ackline_memory_mib")]


def test_with_no_jobs_and_no_workers_every_gauge_is_there_and_zero(service):
    built_in = ("eeg", "eeg_room", "score", "ackline.webhook")
    assert gauge(service, "ackline_demand") == dict.fromkeys((*TYPES, *built_in), 0)
    assert room(service) == [{"used": 0, "free": 0}] * 2


def test_jobs_count_within_their_types_limits_though_no_worker_has_ever_run(service):
    jobs = service.jobs
    service.recorder()
    [first, *_] = jobs.submit_many("plain", [{}] * 8, owner="importer")  # The last three wait for a turn.
    jobs.submit("plain", priority="low")
    jobs.submit("plain", cpus=4)
    jobs.submit("plain", delay=3600, cpus=100)
    jobs.submit("plain", depends_on=[first.id], cpus=100)
    jobs.submit_many("wide", [JobSpec(), JobSpec(), JobSpec(cpus=1)])
    jobs.submit_many("capped", [{}] * 10)
    jobs.submit_many("two_each", [JobSpec(owner=owner) for owner in (*"aaaaab", None, None, None)])
    jobs.submit_many("often", [{}] * 50)
    expected = {"plain": 8 + 1 + 4, "wide": 2 + 2 + 1, "capped": 3 * 2, "two_each": 2 + 1 + 3, "often": 1}
    assert wanted(service) == expected

    samples = Samples()
    samples.note([Sample(64, 1, time_s=2.05)], date.today())
    service.db.transaction(lambda session: usage.add(session, {"often": samples}))
    jobs.pause("wide")
    jobs.cancel_many(type="capped")
    assert wanted(service) == {"plain": 13, "two_each": 6, "often": 21}
    jobs.resume("wide")
    assert wanted(service)["wide"] == 5


def test_a_paused_type_counts_its_running_jobs_until_their_worker_dies(service):
    worker = service.run("-c", 3, "--memory-mib", 1000)
    service.reaches(service.jobs.submit("wide", {"gate": "open"}), "running")
    until(lambda: room(service) == [{"used": 2, "free": 1}, {"used": 128, "free": 872}])
    service.jobs.submit("wide", {"gate": "open"})
    assert wanted(service) == {"wide": 4}
    service.jobs.pause("wide")
    assert wanted(service) == {"wide": 2}

    worker.terminate()
    until(lambda: room(service) == [{"used": 2, "free": 0}, {"used": 128, "free": 0}])
    assert wanted(service) == {"wide": 2}
    worker.crash()
    until(lambda: wanted(service) == {})
    service.jobs.resume("wide")
    assert wanted(service) == {"wide": 4}


def test_a_rate_asks_for_no_slot_long_before_its_next_start(service):
    service.run()
    first, _ = service.jobs.submit_many("hourly", [{}] * 2)
    service.finish(first)
    assert wanted(service) == {}
    service.db.run("UPDATE ackline_type_states SET next_release_at = UTC_TIMESTAMP() + INTERVAL 59 SECOND")
    assert wanted(service) == {"hourly": 1}


def test_jobs_that_fit_no_worker_ask_for_one_slot_with_workers_or_without(service):
    def too_big():
        return gauge(service, "ackline_too_big")["plain"]

    worker = service.run()
    service.jobs.submit_many("plain", [{"gate": "open"}] * 3, cpus=2)
    until(lambda: too_big() == 3)
    assert wanted(service) == {"plain": 1}
    worker.terminate()
    until(lambda: room(service)[0] == {"used": 0, "free": 0})
    assert wanted(service) == {"plain": 1}
    service.worker("-c", 2)  # One of them runs here, and the others are held for room.
    until(lambda: too_big() == 0 and service.starts())
    assert wanted(service) == {"plain": 6}


@pytest.mark.parametrize(
    ("backlog", "load", "slots"),
    [
        # Webhooks need one worker, however many they are.
        ({"type": "ackline.webhook", "queued": 900, "running": 20}, {}, 1),
        ({"type": "ackline.webhook", "retrying": 900, "held": {"time": 900}}, {}, 0),
        # The jobs that were running when their limit was lowered still need their slots.
        ({"queued": 9, "running": 5, "held": {"limit": 9}, "options": TypeOptions(max_running=2)}, {}, 5),
        # A job that fits no worker keeps its place under the limit.
        (
            {
                "queued": 9,
                "held": {"limit": 7, "room": 2},
                "too_big": 2,
                "options": TypeOptions(max_running=5),
            },
            {},
            3,
        ),
        ({"queued": 2, "held": {"room": 2}, "too_big": 2, "paused": True}, {}, 0),
        # A rate whose next start is due is held up by a lack of slots.
        ({"queued": 9, "running": 4, "held": {"limit": 9}, "options": TypeOptions(rate="1/s")}, {}, 5),
        (
            {"queued": 9, "held": {"limit": 8}, "options": TypeOptions(rate="1/h")},
            {"next_release_in_s": 3599},
            1,
        ),
        ({"queued": 25}, {"waiting_cpus": 28 / 25}, 28),
    ],
)
def test_demand_at_the_edges(backlog, load, slots):
    assert demand.slots(Backlog(**{"type": "a"} | backlog), demand.Load(**load)) == slots


def test_the_oldest_wait_is_found_among_the_jobs_that_were_submitted_first(service, monkeypatch):
    monkeypatch.setattr(counts, "MOST_READ", 2)
    service.jobs.submit_many("plain", [{}] * 3, delay=3600)
    replayed, oldest, *_ = service.jobs.submit_many("plain", [JobSpec(owner=owner) for owner in "zyabc"])
    earlier = "UPDATE ackline_jobs SET created_at = created_at - INTERVAL 1 DAY"
    service.db.run(f"{earlier} WHERE stage = 'time' OR id = %s", oldest.id)
    service.db.run(f"{earlier}, ready_at = UTC_TIMESTAMP(6) WHERE id = %s", replayed.id)
    service.db.run(f"{earlier} WHERE stage = 'time' OR id = %s", replayed.id)
    assert gauge(service, "ackline_oldest_waiting_seconds")["plain"] // 3600 == 24


def test_rows_read_for_demand_do_not_grow_with_the_backlog(service, monkeypatch):
    def read():
        backlogs, found = counts.backlogs(db), {}
        rows, _ = cost(db, lambda: found.update(demand.read(db, backlogs)))
        return rows, found["plain"]

    monkeypatch.setattr("ackline_core.store.database._RECHECK_S", 3600)
    monkeypatch.setattr(demand, "SAMPLE", 20)
    with closing(Database(service.settings)) as db:
        service.jobs.submit_many("plain", [{}] * 50, cpus=2)
        few, _ = read()
        service.jobs.submit_many("plain", [{}] * 450, cpus=2)
        service.jobs.submit_many("plain", [{}] * 500, delay=3600)
        assert read() == (few, 1000)
