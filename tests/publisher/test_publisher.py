import hashlib
import io
from concurrent.futures import ThreadPoolExecutor
from contextlib import closing

import pytest
from hypothesis import HealthCheck, given, settings
from hypothesis import strategies as st

from ackline import BacklogFull, Conflict, InvalidJob, NotFound
from ackline_core.storage import Storage
from tests.support.service import Service


def nested(depth):
    return {"a": nested(depth - 1)} if depth > 1 else {}


def test_submit_returns_a_queued_record_with_no_worker_there(service):
    job = service.jobs.submit("greet", {"name": "x"}, owner=3205, group="room-17")
    assert (job.status, job.owner, job.group, job.attempts) == ("queued", "3205", "room-17", 0)
    assert service.jobs.get(job.id) == job
    with pytest.raises(TimeoutError, match="still queued"):
        service.jobs.wait(job.id, timeout=0.05)
    with pytest.raises(Conflict, match="its status is queued"):
        service.jobs.result(job.id)
    with pytest.raises(NotFound):
        service.jobs.wait("no such id")


def test_bad_jobs_are_refused_with_the_cause_and_the_field(service):
    for job_type, params, options, field, cause in [
        ("gret", {}, {}, "type", "unknown job type gret; the known ones are .*greet"),
        ("greet", {}, {}, "params", "'name' is a required property"),
        ("greet", {"name": "x", "times": "two"}, {}, "params.times", "not of type 'integer'"),
        ("act", {"x": float("nan")}, {}, "params.x", "plain JSON"),
        ("act", {"x": {1, 2}}, {}, "params.x", "plain JSON"),
        ("act", {"x": "\ud800"}, {}, "params", "surrogate"),
        ("act", [1], {}, "params", "dictionary"),
        ("act", nested(33), {}, "params", "32 levels"),
        ("act", {"x": "x" * 2**18}, {}, "params", "256 KiB"),
        ("act", {}, {"owner": "x" * 192}, "owner", "191"),
    ]:
        with pytest.raises(InvalidJob, match=cause) as refusal:
            service.jobs.submit(job_type, params, **options)
        assert refusal.value.field == field
    with pytest.raises(InvalidJob):
        service.jobs.submit_many("greet", [{"name": "fine"}, {}])
    assert service.jobs.list() == []


texts = st.text(max_size=30) | st.sampled_from(
    ["%s", "'; DROP TABLE x; --", " ackline_jobs", "delimiter ;", "a "]
)
values = st.recursive(
    st.none() | st.booleans() | st.integers() | st.floats(allow_nan=False, allow_infinity=False) | texts,
    lambda inner: st.lists(inner, max_size=3) | st.dictionaries(texts, inner, max_size=3),
    max_leaves=8,
)


def test_any_text_and_json_come_back_as_they_were_sent(service):
    service.run()

    @settings(suppress_health_check=list(HealthCheck))
    @given(values, texts)
    def check(value, label):
        job = service.finish(service.jobs.submit("act", {"echo": value}, owner=label, group=label))
        assert (job.params, job.summary["echo"], job.owner) == ({"echo": value}, value, label)
        found = service.jobs.list(owner=label)
        assert (found[0], {other.owner for other in found}) == (job, {label})

    check()


def test_idempotency_key_gives_the_same_job_within_a_type_and_an_owner(service):
    def submit(job_type="act", owner="1", **params):
        return service.jobs.submit(job_type, params, owner=owner, idempotency_key="k")

    with ThreadPoolExecutor(8) as threads:
        [first] = set(threads.map(lambda _: submit().id, range(16)))
    assert len({first, submit(owner="2").id, submit(owner=None).id, submit("act_big").id}) == 4
    with pytest.raises(Conflict, match=first):
        submit(echo=1)
    service.run()
    service.jobs.wait(first, 60)
    assert (submit().id, submit().status) == (first, "success")
    assert [start.id for start in service.starts()].count(first) == 1


@pytest.mark.parametrize("isolation", ["REPEATABLE READ", "READ COMMITTED"])
def test_repeat_inside_an_open_transaction_holds_up_nobody(service, isolation):
    with service.mysql() as caller:
        caller.start_transaction(consistent_snapshot=True, isolation_level=isolation)
        first = service.jobs.submit("act", idempotency_key="k")  # later than the caller's snapshot
        assert service.jobs.submit("act", idempotency_key="k", connection=caller).id == first.id
        own = [service.jobs.submit("act", idempotency_key="own", connection=caller).id for _ in range(2)]
        assert own[0] == own[1]
        other = service.jobs.submit("act")
        service.run()
        assert [service.finish(job).status for job in (first, other)] == ["success"] * 2


def test_pattern_that_only_pydantic_can_read_is_checked_by_the_worker(service):
    service.run()
    good, bad = service.jobs.submit_many("greet", [{"name": "x", "title": title} for title in ("Frú", "7")])
    assert (service.finish(good).status, service.finish(bad).error.code) == ("success", "rejected")


def test_full_backlog_refuses_new_jobs_but_not_repeats_or_other_types(service):
    jobs = service.publisher(ACKLINE_MAX_BACKLOG="3")
    first = jobs.submit("act", idempotency_key="k")
    with pytest.raises(BacklogFull):
        jobs.submit_many("act", [{}] * 3)
    with pytest.raises(BacklogFull, match="Submit fewer at a time"):
        jobs.submit_many("act", [{}] * 4)
    jobs.submit_many("act", [{}] * 2)
    with pytest.raises(BacklogFull, match=r"3 act jobs are waiting.*ACKLINE_MAX_BACKLOG"):
        jobs.submit("act", idempotency_key="new")
    assert jobs.submit("act", idempotency_key="k").id == first.id
    jobs.submit("act_big")
    jobs.cancel(first.id)
    assert jobs.submit("act").status == "queued"


def test_list_filters_and_pages_newest_first(service):
    mine = service.jobs.submit_many("act", [{"echo": n} for n in range(7)], owner="me")
    other = service.jobs.submit("act_big", owner="you", group="room")
    service.jobs.cancel(mine[2].id)
    pages = [service.jobs.list(owner="me", limit=3)]
    while pages[-1]:
        pages.append(service.jobs.list(owner="me", limit=3, after=pages[-1][-1].id))
    assert [job.id for page in pages for job in page] == [job.id for job in reversed(mine)]
    assert service.jobs.list(group="room") == service.jobs.list(type="act_big") == [other]
    assert [job.id for job in service.jobs.list(status="cancelled")] == [mine[2].id]


@pytest.mark.process_control
def test_submit_works_while_the_broker_is_down(service, servers):
    servers.down("rabbitmq")
    job = service.jobs.submit("act")
    service.jobs.close()
    servers.up("rabbitmq")
    service.run()
    assert service.finish(job).status == "success"


@pytest.mark.parametrize("level", ["READ COMMITTED", "REPEATABLE READ", "SERIALIZABLE"])
def test_an_open_transaction_holds_up_no_other_job(service, level):
    service.recorder()  # Owners take turns only while there is one.
    jobs = service.publisher()
    earlier = jobs.submit("act", owner="ann", idempotency_key="earlier")
    with closing(service.mysql()) as caller:
        caller.start_transaction(isolation_level=level)
        assert jobs.submit("act", owner="ann", idempotency_key="earlier", connection=caller).id == earlier.id
        own = [jobs.submit("act", owner="ann", idempotency_key=n, connection=caller) for n in (0, *range(6))]
        assert own[0].id == own[1].id
        assert [job.waiting_for for job in own[1:]] == [None] * 4 + ["turn"] * 2
        jobs.submit("act", depends_on=[earlier.id, own[0].id], connection=caller)

        others = [jobs.submit("act", owner=owner, idempotency_key="k") for owner in ("ann", "bo", None)]
        service.worker("--type", "act")
        assert {service.finish(job).status for job in (earlier, *others[1:])} == {"success"}
        caller.commit()
    assert {service.finish(job).status for job in (*own, *others)} == {"success"}


def test_an_uploads_key_does_not_give_its_digest_away(service, servers, tmp_path):
    key = service.jobs.upload(b"id,y\n1,0\n", "truth.csv")
    assert hashlib.sha256(b"id,y\n1,0\n").hexdigest()[:16] not in key
    assert service.publisher().upload(b"id,y\n1,0\n", "truth.csv") == key
    with closing(Service(servers.env(), tmp_path / "other")) as other:
        assert other.jobs.upload(b"id,y\n1,0\n", "truth.csv").split("/")[2] != key.split("/")[2]


def test_a_file_that_is_stored_under_its_digest_keeps_that_key(service):
    storage = Storage(service.settings)
    key = storage.upload_key(hashlib.sha256(b"text").hexdigest()[:32], "a.txt")
    storage.upload_file(io.BytesIO(b"text"), key)
    assert service.jobs.upload(b"text", "a.txt") == key
    assert service.jobs.upload(b"text", "a.tx") != key.removesuffix("t")
