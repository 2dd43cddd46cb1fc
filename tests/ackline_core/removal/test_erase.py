import threading
from contextlib import closing

import pytest

from ackline import InvalidJob, NotFound, Unavailable, WholeGroup
from ackline_core.events import Outcome, Succeeded
from ackline_core.job_spec import NewJob
from ackline_core.messages import JobMessage
from ackline_core.storage import Storage
from tests.support.commands import closed_port, post_form, stored, with_port
from tests.support.finished_jobs import store_finished
from tests.support.receiver import Receiver
from tests.support.service import is_gone, until

MARK = "zqxmarker"
ANA = f"ana-{MARK}"


def traces(service):
    """Where the marker is: in any cell of any table, or in the key or the bytes of any object."""
    namespace, storage = service.settings.namespace, Storage(service.settings)
    tables = service.db.rows(f"SHOW TABLES FROM `{service.db.url.database}` LIKE '{namespace}%%'")
    names = [name.removeprefix(namespace) for (name,) in tables]
    found = {name for name in names if MARK in repr(service.db.rows(f"SELECT * FROM ackline{name}"))}
    for key in stored(service):
        try:
            if MARK in key or MARK.encode() in storage.read(key):
                found.add(key.split("/")[1])
        except NotFound:
            continue
    return found


def test_an_erasure_under_load_with_a_kill_leaves_no_trace_and_changes_nobody_else(personal, recording):
    service, jobs = personal, personal.jobs
    service.run(
        "--type", "spread", "--type", "eeg", "--type", "eeg_room", "--type", "ackline.webhook", "-c", 3
    )

    def hers(type="spread", **extra):
        options = {name: extra.pop(name) for name in ("delay", "depends_on", "webhook") if name in extra}
        return jobs.submit(type, {"text": MARK, **extra}, owner=ANA, metadata={"about": MARK}, **options)

    with closing(Receiver()) as receiver:
        shared, form = jobs.upload(b"both", owner=ANA), jobs.upload_form(f"{MARK}.txt", owner=ANA)
        late_form = jobs.upload_form(f"late-{MARK}.txt", owner=ANA)
        post_form(form, MARK)
        jobs.upload(f"never submitted {MARK}".encode(), owner=ANA)
        jobs.schedule(
            MARK, "spread", {"key": jobs.upload(f"nightly {MARK}".encode())}, cron="0 3 1 1 *", owner=ANA
        )
        deep = {"params": {"text": MARK, "then": [{"params": {"text": MARK}}]}}
        done = hers(
            key=form.key, then=[deep, {"params": {"text": "his"}, "owner": "bo"}], webhook=receiver.url
        )
        service.finish(jobs.retry(service.finish(done).id))
        hers(key=jobs.upload(MARK.encode(), f"{MARK}.txt"), fail=True, checkpoint=True, webhook=receiver.url)
        hers(key=shared)
        jobs.submit("spread", {"text": "his", "key": shared}, owner="bo", webhook=receiver.url)
        for owner in (ANA, "bo"):
            jobs.submit("eeg", {"key": jobs.upload(recording)}, owner=owner, group="room")
        room = jobs.submit(
            "eeg_room", depends_on=WholeGroup("room", owners=[ANA, "bo"]), webhook=receiver.url
        )
        until(lambda: len(receiver.requests) == 5 and not service.unfinished())
        others = {job.id: job for job in jobs.list(owner="bo")}

        running = hers(gate="never", busy=True, checkpoint=True)
        until(lambda: jobs.get(running.id).checkpointed_at and jobs.logs(running.id))
        store_finished(service.db, None, "spread", [(ANA, {"text": MARK}, {"text": MARK})] * 300)
        hers(delay=600), hers(depends_on=[running.id]), jobs.cancel(hers(delay=600, webhook=receiver.url).id)
        # No worker takes these yet, and the last wait for their turn.
        queued = [hers("act") for _ in range(8)]
        assert {job.waiting_for for job in queued} == {None, "turn"}
        assert traces(service) >= {
            "_jobs",
            "_runs",
            "_job_logs",
            "_dead_letters",
            "_checkpoints",
            "_schedules",
        }
        assert traces(service) >= {"_uploads", "uploads", "outputs", "checkpoints"}

        load, stop = [], threading.Event()

        def submit_others():
            while not stop.is_set():
                load.append(
                    service.finish(jobs.submit("spread", {"text": "hers", "key": shared}, owner="cy"))
                )

        (loader := threading.Thread(target=submit_others)).start()
        try:
            # The erasure is killed while it waits for her oldest job.
            with closing(service.mysql()) as blocker:
                table = f"{service.settings.namespace}_jobs"
                blocker.cursor(buffered=True).execute(
                    f"SELECT 1 FROM {table} WHERE id = '{done.id}' FOR UPDATE"
                )
                erasers = []

                def is_halfway():
                    # On a slow machine, a daemon may hold another lock for so long that the command gives up.
                    if not erasers or erasers[-1].poll() is not None:
                        erasers.append(service.start("erase", "--owner", ANA, "--yes"))
                    return 0 < len(jobs.list(owner=ANA, limit=1000)) < 100

                until(is_halfway)
                erasers[-1].crash()
            [expected] = service.cli_json("erase", "--owner", ANA, "--dry-run")
            assert jobs.erase(ANA).model_dump() == expected | {"dry_run": False}
            assert (expected["uploads"], expected["shared_uploads"]) == (5, 2)
            post_form(late_form, MARK)
            until(lambda: is_gone(service.starts(running)[0].pid))
            service.worker("--type", "act")
            until(lambda: load and not traces(service), what="a trace is left")
        finally:
            stop.set()
            loader.join()
        again = service.finish(jobs.submit("act", owner="cy"))  # It was behind her messages.
        until(lambda: not service.unfinished())

    assert traces(service) == set()
    assert [service.starts(job) for job in queued] == [[]] * 8
    assert {id: jobs.get(id) for id in others} == others
    assert all(jobs.result(job.id, name) for job in others.values() for name in job.outputs)
    assert {(job.status, job.summary["read"]) for job in load} == {("success", "both")}
    assert [person["owner"] for person in jobs.get(room.id).summary["people"]] == ["bo"]
    assert (
        again.status
        == service.finish(hers(key=jobs.upload(MARK.encode(), f"{MARK}.txt"))).status
        == "success"
    )


def test_results_and_follow_ups_that_were_on_their_way_bring_nothing_back(personal):
    service, jobs, storage = personal, personal.jobs, Storage(personal.settings)
    service.worker("--type", "spread")  # With no recorder, the results wait in their queue.
    submitted = jobs.submit("spread", {"text": MARK, "then": [{"params": {"text": MARK}}]}, owner=ANA)
    his = jobs.submit("spread", {"then": [{"params": {}, "renwo": ANA[::-1]}, {"params": {}}]}, owner="bo")
    foreign = JobMessage(id="foreign", type="spread", owner=ANA, params={"text": MARK})
    until(lambda: len(service.daemons[0].events("job")) == 2)

    assert jobs.erase(ANA).jobs == 1
    storage.first_text(storage.output_prefix(submitted.id) + "late", MARK)
    service.send(service.topology.params("spread"), foreign.encode())
    stray = NewJob(message=JobMessage(id="stray", type="spread", params={"text": MARK}), parent="foreign")
    service.send(
        service.topology.results, Succeeded(job=foreign, outcome=Outcome(follow_ups=[stray])).encode()
    )
    until(lambda: len(service.daemons[0].events("job")) == 3)
    service.recorder()
    service.finish(his)
    service.finish(jobs.submit("spread"))
    until(lambda: not traces(service) and not service.unfinished())
    assert len(jobs.list()) == 3


def test_what_a_pruned_job_left_behind_is_still_its_owners(personal):
    service, jobs = personal, personal.jobs
    service.run("--type", "spread")
    service.finish(jobs.submit("spread", {"then": [{"params": {"text": MARK}}]}, owner=ANA, group="old"))
    service.send(service.topology.params("spread"), f'{{"owner": "{ANA}", "broken'.encode())
    until(lambda: not service.unfinished() and "_dead_letters" in traces(service))
    until(lambda: service.cli_json("prune", "--older-than", "1ms", "--group", "old")[0]["jobs"])
    assert jobs.erase(ANA).jobs == 1
    assert traces(service) == set()


def test_the_command_asks_and_an_outage_of_s3_only_delays_the_files(personal):
    service, jobs = personal, personal.jobs
    key = jobs.upload(MARK.encode(), owner=ANA)
    jobs.submit("spread", {"key": key}, owner=ANA)
    with closing(service.mysql()) as caller:  # A job that was rolled back keeps nothing.
        jobs.submit("spread", {"key": key}, owner="bo", connection=caller)
    unanswered = service.cli("erase", "--owner", ANA)
    assert (unanswered.returncode, len(jobs.list())) == (1, 1)
    assert "1 job, 0 schedules and 1 upload" in unanswered.stderr
    with closed_port() as port, pytest.raises(Unavailable, match="not yet the files"):
        service.publisher(ACKLINE_S3_ENDPOINT=with_port(service.settings.s3_endpoint, port)).erase(ANA)
    assert (jobs.list(), stored(service)) == ([], [key])
    assert service.cli("erase", "--owner", ANA, "--yes").stdout.startswith("Erased 0 jobs")
    assert traces(service) == set()

    for autocommit in (False, True):
        with closing(service.mysql(autocommit=autocommit)) as caller:
            kept = jobs.submit("spread", connection=caller)
            with pytest.raises(InvalidJob, match="has been deleted"):
                jobs.submit("spread", {"key": key}, connection=caller)
            caller.commit()
        assert jobs.list()[0].id == kept.id
