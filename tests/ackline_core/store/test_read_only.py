"""A MySQL server that answers reads and refuses writes, as the old primary does after a failover."""

from contextlib import closing
from urllib.parse import urlsplit

import pytest

from ackline import Unavailable
from ackline_core.gauges import Gauges
from ackline_core.store.migrate import migrate
from tests.ackline.web.site import Site, refusal
from tests.support.proxy import Proxy
from tests.support.service import Service, until

pytestmark = pytest.mark.process_control

INSERT = "INSERT IGNORE INTO ackline_queues VALUES ('written')"


def mysql_up(db):
    return next(gauge.samples[0].value for gauge in Gauges(db).collect() if gauge.name == "ackline_mysql_up")


def port_of(db):
    return db.rows("SELECT @@port")[0][0]


@pytest.mark.parametrize("name", ["read_only", "super_read_only", "transaction_read_only"])
def test_a_write_the_gauge_and_doctor_all_tell_of_a_read_only_server(own_mysql, doctor, name):
    db = own_mysql.database()
    own_mysql.set(**{"read_only": 0, name: 1})  # super_read_only also sets read_only, so restore both.
    assert mysql_up(db) == 0
    with pytest.raises(Unavailable, match="is read-only"):
        db.run(INSERT)
    [(level, message)] = doctor()
    assert level == "error"
    assert "is read-only" in message
    assert db.rows("SELECT COUNT(*) FROM ackline_migrations") != [(0,)]  # Reads go on.
    own_mysql.set(**{name: 0, "read_only": 0})
    assert mysql_up(db) == 1


def test_an_administrator_who_could_still_write_is_told_too(own_mysql):
    own_mysql.set(read_only=1)
    assert mysql_up(own_mysql.database(own_mysql.admin_url)) == 0


def test_the_checks_write_nothing(own_mysql, doctor):
    def writes():
        counters = "SHOW GLOBAL STATUS WHERE Variable_name IN ('Com_insert', 'Com_update', 'Com_delete')"
        return own_mysql.run(counters), own_mysql.run("SHOW BINARY LOGS")

    before = writes()
    assert (mysql_up(own_mysql.database()), doctor()) == (1, [])
    assert writes() == before


def test_the_health_check_fails_while_mysql_is_read_only(own_mysql, servers, tmp_path):
    with closing(Service(servers.env(), tmp_path, ACKLINE_MYSQL_URL=own_mysql.url)) as service:
        site = Site(service)
        assert site.get("/healthz").status_code == 200
        own_mysql.set(read_only=1)
        response = site.get("/healthz")
        assert (refusal(response)[0], response.json()["detail"]) == (503, "MySQL is read-only.")
        own_mysql.set(read_only=0)
        assert site.get("/healthz").status_code == 200
        site.close()


@pytest.fixture
def failover(own_mysql, servers):
    """A URL that leads to the old primary, and a function that fails over and returns the new one's port."""
    new_url = servers.env()["ACKLINE_MYSQL_URL"]
    new = own_mysql.database(new_url)
    migrate(new)
    new.run(f"CREATE USER IF NOT EXISTS app IDENTIFIED BY '{own_mysql.password}'")
    new.run("GRANT ALL ON `ackline`.* TO app")
    with closing(Proxy(own_mysql.url)) as proxy:

        def fail_over():
            own_mysql.set(read_only=1)
            proxy.redirect(new_url)
            return urlsplit(new_url).port

        yield proxy.url, fail_over


def test_the_first_write_after_a_failover_reaches_the_new_primary(own_mysql, failover):
    url, fail_over = failover
    db = own_mysql.database(url)
    db.call(lambda _: db.call(lambda _: db.run("DO 0")))  # This leaves three connections in the pool.
    new_port = fail_over()
    db.run(INSERT)
    assert db.call(lambda _: db.call(lambda _: port_of(db))) == new_port


def test_a_connection_that_only_reads_leaves_the_old_primary_too(own_mysql, failover, monkeypatch):
    monkeypatch.setattr("ackline_core.store.database._RECHECK_S", 0.05)
    url, fail_over = failover
    db = own_mysql.database(url)
    assert port_of(db) == urlsplit(own_mysql.url).port
    new_port = fail_over()
    until(lambda: port_of(db) == new_port, timeout=15)


def test_a_connection_to_a_writable_server_is_kept_with_its_locks(own_mysql, monkeypatch):
    monkeypatch.setattr("ackline_core.store.database._RECHECK_S", 0)
    db = own_mysql.database()
    assert db.rows("SELECT CONNECTION_ID()") == db.rows("SELECT CONNECTION_ID()")
