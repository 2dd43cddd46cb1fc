"""Dead letters: list, show, replay and discard."""

import base64
import re
from concurrent.futures import ThreadPoolExecutor
from uuid import uuid4

from ackline_core.job_spec import NewJob
from ackline_core.messages import JobMessage
from ackline_core.record import now
from ackline_core.store import dead_letters, lifecycle
from ackline_core.store.database import marks
from ackline_core.store.dead_letters import DeadLetter, Selection
from tests.support.commands import refusal
from tests.support.service import until


def filed(service):
    return {letter.id for letter in dead_letters.find(service.db, Selection())}


def bury(service, count, type="act", code="exception"):
    """Leave jobs as a recorder leaves them after their last attempt, without the wait. Returns their ids."""
    jobs = [JobMessage(id=uuid4().hex, type=type, params={}) for _ in range(count)]
    ids = [job.id for job in jobs]

    def fail(session):
        lifecycle.insert(session, [NewJob(message=job) for job in jobs], send_in_s=None)
        session.run(f"UPDATE ackline_jobs SET status = 'failed', stage = NULL WHERE id IN {marks(ids)}", *ids)
        for id in ids:
            dead_letters.file(session, DeadLetter(id=id, type=type, code=code, message="m", created_at=now()))

    service.db.transaction(fail)
    return ids


def runs(service):
    """How many jobs there are of each status and run."""
    found = service.db.rows("SELECT status, run, COUNT(*) FROM ackline_jobs GROUP BY status, run")
    return {(status, run): count for status, run, count in found}


def test_a_failed_job_is_listed_shown_and_replayed_under_its_id(service):
    service.run()
    job = service.finish(service.jobs.submit("act", {"fail_until": "mended"}))
    listed = service.cli("dlq", "list").stdout
    assert re.match(rf"1 × RuntimeError at acting.py, line \d+, in act \(type act; .*\)\n  {job.id}", listed)
    shown = service.cli("dlq", "show", job.id).stdout
    for part in ('fail_until: "mended"', "attempt 1 failed", "attempt 3 failed", "raise RuntimeError"):
        assert part in shown

    service.open_gate("mended")
    assert service.cli("dlq", "replay", job.id).stdout == f"{job.id}\n"
    again = service.finish(job)
    assert (again.status, again.run, again.attempts, again.error) == ("success", 2, 1, None)
    assert [past.run for past in again.history] == [1, 1, 1, 2]
    assert filed(service) == set()
    assert "no dead letter" in refusal(service.cli("dlq", "show", job.id))


def test_an_unreadable_message_keeps_its_bytes_and_can_only_be_discarded(service):
    service.run()
    body = b"\x1b[2J\xff not JSON"
    service.send(service.topology.params("act"), body)
    [id] = until(lambda: filed(service))
    [letter] = service.cli_json("dlq", "show", id)
    assert (letter["code"], base64.b64decode(letter["body_base64"])) == ("unparseable", body)
    shown = service.cli("dlq", "show", id).stdout
    assert "not JSON" in shown
    assert "\x1b" not in shown
    assert "Left 1 message" in service.cli("dlq", "replay", "--all").stderr
    assert service.cli("dlq", "replay", id).returncode == 1
    assert service.cli("dlq", "discard", id).returncode == 0
    assert filed(service) == set()


def test_filters_narrow_each_other_and_a_dry_run_changes_nothing(service):
    [old, new], [crashed], [other] = (
        bury(service, 2),
        bury(service, 1, code="crashed"),
        bury(service, 1, type="act_big"),
    )
    service.db.run("UPDATE ackline_dead_letters SET created_at = '2020-01-01' WHERE id = %s", old)
    causes = [(cause["type"], cause["code"], cause["count"]) for cause in service.cli_json("dlq", "list")]
    assert sorted(causes) == [("act", "crashed", 1), ("act", "exception", 2), ("act_big", "exception", 1)]
    assert [cause["ids"] for cause in service.cli_json("dlq", "list", "--older-than", "7d")] == [[old]]
    for words, chosen in {
        ("replay", "--all"): {old, new, crashed, other},
        ("discard", "--code", "crashed"): {crashed},
        ("replay", "--type", "act", "--code", "exception", "--since", "1d"): {new},
        ("discard", "--older-than", "2021-01-01"): {old},
        ("discard", "--type", "' OR ''='"): set(),
    }.items():
        assert {line["id"] for line in service.cli_json("dlq", *words, "--dry-run")} == chosen
    assert (filed(service), runs(service)) == ({old, new, crashed, other}, {("failed", 1): 4})

    service.cli_json("dlq", "discard", "--type", "act_big")
    service.cli_json("dlq", "replay", "--code", "crashed")
    assert (filed(service), runs(service)) == ({old, new}, {("failed", 1): 3, ("queued", 2): 1})


def test_an_empty_filter_does_not_stand_for_every_letter(service):
    ids = bury(service, 1)
    assert service.cli("dlq", "discard", "--type", "").returncode == 2
    assert service.cli("dlq", "discard", "").returncode == 1
    assert filed(service) == set(ids)


def test_several_replays_at_once_run_each_job_once(service):
    ids = bury(service, 20)
    seen_by_all = dead_letters.find(service.db, Selection())
    with ThreadPoolExecutor(4) as threads:
        replays = [threads.submit(dead_letters.replay, service.db, seen_by_all) for _ in range(4)]
    assert sorted(id for replay in replays for id in replay.result()) == sorted(ids)
    service.run()
    until(lambda: runs(service) == {("success", 2): 20})
    assert sorted(start.id for start in service.starts()) == sorted(ids)


def test_a_replay_killed_halfway_loses_and_doubles_nothing(service):
    ids = bury(service, 600)
    with service.mysql() as blocker:
        # A lock on the oldest job holds the command up in its second batch.
        lock = f"SELECT 1 FROM {service.settings.namespace}_jobs WHERE id = %s FOR UPDATE"
        blocker.cursor(buffered=True).execute(lock, [ids[0]])
        replay = service.start("dlq", "replay", "--all")
        until(lambda: ("queued", 2) in runs(service))
        replay.crash()
    assert runs(service) == {("queued", 2): 500, ("failed", 1): 100}
    assert len(service.cli_json("dlq", "replay", "--all")) == 100
    assert (filed(service), runs(service)) == (set(), {("queued", 2): 600})


def test_a_stale_replay_leaves_the_letter_of_a_later_run(service):
    service.run()
    job = service.finish(service.jobs.submit("act", {"fail_until": "never"}))
    stale = dead_letters.find(service.db, Selection())
    assert dead_letters.replay(service.db, stale) == [job.id]
    assert service.finish(job).run == 2
    assert dead_letters.replay(service.db, stale) == []
    assert (filed(service), runs(service)) == ({job.id}, {("failed", 2): 1})
