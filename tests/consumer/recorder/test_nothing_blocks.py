"""No batch and no event holds up the ones behind it."""

from contextlib import closing

from ackline_core.events import Outcome
from ackline_core.messages import JobMessage
from ackline_core.store import dead_letters
from tests.support.events import event_of


def succeed(service, job, **outcome):
    message = JobMessage(id=job.id, type=job.type)
    service.send(
        service.topology.results, event_of("success", job=message, outcome=Outcome(**outcome)).encode()
    )


def test_row_that_a_backend_has_locked_holds_up_only_its_own_event(service):
    locked, other = service.jobs.submit_many("act", [{}] * 2)
    service.jobs.close()
    with closing(service.mysql()) as backend:
        cursor = backend.cursor()
        cursor.execute(
            f"SELECT id FROM {service.settings.namespace}_jobs WHERE id = %s FOR UPDATE", [locked.id]
        )
        cursor.fetchall()
        succeed(service, locked)
        succeed(service, other)
        service.recorder()
        assert service.finish(other, 20).status == "success"
    assert service.finish(locked).status == "success"


def test_event_that_mysql_keeps_refusing_waits_by_itself(service):
    refused, other = service.jobs.submit_many("act", [{}] * 2)
    service.jobs.close()
    service.db.run(
        "CREATE TRIGGER ackline_refuse BEFORE UPDATE ON ackline_jobs FOR EACH ROW"
        f" IF NEW.id = '{refused.id}' THEN SIGNAL SQLSTATE '45000'; END IF"
    )
    succeed(service, refused)
    succeed(service, other)
    service.recorder()
    assert service.finish(other, 20).status == "success"
    service.db.run("DROP TRIGGER ackline_refuse")
    assert service.finish(refused).status == "success"


def test_event_for_a_damaged_row_becomes_a_dead_letter(service):
    damaged, other = service.jobs.submit_many("act", [{}] * 2)
    service.jobs.close()
    service.db.run("UPDATE ackline_jobs SET history = 'not JSON' WHERE id = %s", damaged.id)
    succeed(service, damaged, summary={"kept": 1})
    succeed(service, other)
    service.recorder()
    assert service.finish(other, 20).status == "success"
    [letter] = dead_letters.find(service.db, dead_letters.Selection(), whole=True)
    assert b'"kept":1' in letter.body
