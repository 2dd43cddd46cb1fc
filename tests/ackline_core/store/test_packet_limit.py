"""What happens to statements and answers that are larger than the server's max_allowed_packet."""

from urllib.parse import urlsplit

import pymysql
import pytest

from ackline_core.job_spec import NewJob
from ackline_core.messages import JobMessage
from ackline_core.store import lifecycle, rows
from ackline_core.store.database import Session
from ackline_core.store.failures import DataError

pytestmark = pytest.mark.process_control

LIMIT = 2**16


@pytest.fixture
def db(own_mysql):
    own_mysql.set(max_allowed_packet=LIMIT)
    return own_mysql.database()


def test_a_statement_over_the_limit_is_refused_before_it_is_sent(db):
    def work(session):
        [before] = session.rows("SELECT CONNECTION_ID()")
        with pytest.raises(DataError, match="max_allowed_packet") as refusal:
            session.run("DO %s", "private" * 2**20)
        assert "private" not in str(refusal.value)
        assert session.rows("SELECT CONNECTION_ID()") == [before]  # The server would have hung up.

    db.call(work)


def test_each_statement_near_the_limit_either_runs_or_is_refused(db):
    def runs(session, size):
        try:
            session.run("DO 0".ljust(size - 2) + "+0")
        except DataError:
            return False
        return True

    ran = db.call(lambda session: [runs(session, size) for size in range(LIMIT - 20, LIMIT + 2)])
    assert ran == sorted(ran, reverse=True)
    assert (ran[0], ran[-1]) == (True, False)


def test_a_limit_that_is_raised_applies_without_a_restart(db, own_mysql):
    with pytest.raises(DataError):
        db.run("DO %s", "x" * LIMIT)
    own_mysql.set(max_allowed_packet=4 * LIMIT)
    assert db.rows("SELECT LENGTH(%s)", "x" * LIMIT) == [(LIMIT,)]


def test_a_callers_own_connection_survives_a_statement_over_the_limit(db, own_mysql):
    url = urlsplit(own_mysql.url)
    account = {"user": url.username, "password": url.password}
    with pymysql.connect(host=url.hostname, port=url.port, **account) as connection:
        session = Session(connection.cursor(pymysql.cursors.DictCursor), db.table_prefix)
        with pytest.raises(DataError, match="max_allowed_packet"):
            session.run("DO %s", "x" * 2**22)
        assert session.rows("SELECT 1") == [(1,)]


def test_an_answer_that_the_server_truncates_is_an_error_and_not_a_null(db):
    with pytest.raises(DataError, match="max_allowed_packet"):
        db.rows("SELECT CONCAT(REPEAT('x', %s), 'x')", LIMIT)
    assert db.rows("SELECT CAST('no number' AS SIGNED), NULL") == [(0, None)]  # Other warnings pass.


@pytest.mark.parametrize("size", [LIMIT - 100, 2 * LIMIT], ids=["the row", "one column"])
def test_a_job_that_is_larger_than_the_limit_is_still_read_whole(own_mysql, size):
    job = JobMessage(id=f"large-{size}", type="t", params={"text": "x" * size})
    own_mysql.database().call(lambda session: lifecycle.insert(session, [NewJob(message=job)], None))
    [whole] = own_mysql.database().call(lambda session: rows.select(session, "WHERE id = %s", job.id))
    assert whole.params == job.params
    own_mysql.set(max_allowed_packet=LIMIT)
    assert own_mysql.database().call(lambda session: rows.select_ids(session, [job.id])) == {job.id: whole}


def test_jobs_that_each_fit_the_limit_can_be_inserted_together(db):
    jobs = [JobMessage(id=f"many-{n}", type="many", params={"text": "x" * (LIMIT // 4)}) for n in range(9)]
    db.transaction(lambda session: lifecycle.insert(session, [NewJob(message=job) for job in jobs], None))
    assert db.rows("SELECT COUNT(*) FROM ackline_jobs WHERE type = 'many'") == [(9,)]
