"""Jobs that MySQL holds for their time, their turn, a limit or other jobs, and a schedule that ticks each second."""

import time
from collections import Counter
from contextlib import closing, contextmanager

from tests.support.service import until


@contextmanager
def _held_jobs_of_every_kind(drill):
    service = drill.service
    drill.start(recorders=2)
    service.jobs.schedule("tick", "act", cron="* * * * *", group="ticks")
    # Only a schedule that a release has stored can tick each second.
    service.db.run("UPDATE ackline_schedules SET cron = '* * * * * *', next_run_at = UTC_TIMESTAMP(6)")
    first = drill.submit({"gate": "go"})
    held = [drill.submit(drill.ordinary() | {"gate": "go"}, owner="import") for _ in range(40)]
    for n in range(15):
        held.append(drill.submit(drill.ordinary(), delay=1 + n / 2, owner="late"))
        held.append(drill.submit(drill.ordinary(), type="act_limited", owner="ab"[n % 2]))
        held.append(drill.submit(drill.ordinary(), priority="low"))
        held.append(drill.submit(drill.ordinary(), depends_on=[first.id, held[-1].id]))
    assert {job.waiting_for for job in held} >= {"time", "jobs", "turn", "limit"}
    service.open_gate("go")
    drill.busy()
    yield
    ticks_before = service.jobs.group("ticks").total
    until(lambda: service.jobs.group("ticks").total >= ticks_before + 2, 180)
    service.jobs.unschedule("tick")
    ticks = service.jobs.list(group="ticks", limit=1000)
    assert max(Counter(job.run_at.replace(microsecond=0) for job in ticks).values()) == 1
    drill.expected |= {job.id: "success" for job in ticks}


def both_recorders_killed_in_the_middle_of_a_pass(drill):
    """A trigger makes each release wait for a lock that we hold, so the kill finds it uncommitted."""
    service, lock = drill.service, drill.service.settings.namespace
    service.db.run(
        "CREATE TRIGGER ackline_stall AFTER UPDATE ON ackline_jobs FOR EACH ROW"
        " IF OLD.stage <> 'flight' AND NEW.stage = 'flight'"
        f" THEN DO GET_LOCK('{lock}', 5), RELEASE_LOCK('{lock}'); END IF"
    )
    stalled = "SELECT 1 FROM information_schema.processlist WHERE state = 'User lock' AND info LIKE %s"
    with closing(service.mysql()) as ours, _held_jobs_of_every_kind(drill):
        for _ in range(2):
            until(lambda: all(recorder.events(" ready") for recorder in drill.daemons("recorder")))
            ours.cursor(buffered=True).execute(f"SELECT GET_LOCK('{lock}', 60)")
            until(lambda: service.db.rows(stalled, f"%{lock}%"))
            for recorder in drill.daemons("recorder"):
                recorder.crash()
            ours.cursor(buffered=True).execute(f"SELECT RELEASE_LOCK('{lock}')")
            drill.healed()


def broker_wiped_while_jobs_are_held(drill):
    with _held_jobs_of_every_kind(drill):
        drill.wipe_broker()


def mysql_restarts_while_jobs_are_held(drill):
    with _held_jobs_of_every_kind(drill), drill.killed("mysql"):
        time.sleep(2)  # Some jobs and ticks fall due during the outage.
