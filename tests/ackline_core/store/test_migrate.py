"""From the released tables to today's: what the migrations build, and what happens when they are disturbed."""

import os
import re
from concurrent.futures import ThreadPoolExecutor
from contextlib import closing
from datetime import timedelta

import pytest

from ackline import Publisher, Unavailable
from ackline_core.errors import AcklineError
from ackline_core.record import now
from ackline_core.settings import Settings
from ackline_core.store import counts
from ackline_core.store.database import SCHEMA_VERSION, Database
from ackline_core.store.migrate import check_current, migrate
from tests.support.commands import refusal
from tests.support.service import ROOT, base_env, run_command, until


def statements(*files):
    text = re.sub(r"(?m)^\s*--.*$", "", "".join(file.read_text() for file in files))
    return list(filter(str.strip, text.split(";")))


RELEASED, *LATER = sorted((ROOT / "ackline_core/store/migrations").iterdir())
# These are the statements of an upgrade from the first release, with its notes of how far it has got.
STEPS = [
    step
    for version, file in enumerate(LATER, 2)
    for step in (*statements(file), f"INSERT INTO ackline_migrations VALUES ({version})")
]


class Tables(Database):
    """A namespace that has nothing but what these statements make."""

    def __init__(self, servers, statements):
        self.namespace = f"t{os.urandom(5).hex()}"
        self.env = (
            base_env() | servers.env() | {"ACKLINE_NAMESPACE": self.namespace, "ACKLINE_ENV_FILE": os.devnull}
        )
        self.settings = Settings.from_mapping(self.env)
        super().__init__(self.settings, timeout_s=60)
        self.create()
        for statement in statements:
            self.run(statement)

    def definitions(self):
        names = [
            name.removeprefix(self.namespace)
            for (name,) in self.rows(f"SHOW TABLES FROM {self.url.database} LIKE '{self.namespace}%%'")
        ]
        return [
            self.rows(f"SHOW CREATE TABLE ackline{name}")[0][1].replace(self.namespace, "") for name in names
        ]


@pytest.fixture(scope="module")
def schema(servers):
    with closing(Tables(servers, wanted := statements(ROOT / "schema.sql"))) as fresh:
        assert len(fresh.definitions()) == len(wanted)
        return fresh.definitions()


@pytest.fixture
def released(servers):
    """The tables as the release leaves them, with a job that it has accepted."""
    rest = [
        "CREATE TABLE ackline_migrations (version INT UNSIGNED NOT NULL PRIMARY KEY)",
        "INSERT INTO ackline_migrations VALUES (1)",
        "INSERT INTO ackline_job_types VALUES ('act', '{}', NOW())",
        "INSERT INTO ackline_jobs (id, type, params, created_at) VALUES ('old', 'act', '{}', NOW())",
    ]
    with closing(Tables(servers, [*statements(RELEASED), *rest])) as db:
        yield db


def test_schema_sql_is_what_the_migrations_build(servers, schema):
    with closing(Tables(servers, [])) as db:
        migrate(db)
        assert db.definitions() == schema


@pytest.mark.parametrize("done", range(len(STEPS)))
def test_a_migration_that_was_interrupted_after_any_statement_can_be_repeated(released, schema, done):
    for statement in STEPS[:done]:
        released.run(statement)
    with pytest.raises(AcklineError, match="Run `ackline init`"):
        check_current(released)
    for _ in range(2):
        migrate(released)
        check_current(released)
        assert released.definitions() == schema
    [backlog] = counts.backlogs(released)
    assert (backlog.queued, backlog.held) == (1, {})


def test_the_code_knows_its_last_migration():
    assert len([RELEASED, *LATER]) == SCHEMA_VERSION


def test_each_unfinished_job_of_schema_5_gets_the_stage_that_it_was_at(released):
    for statement in STEPS[: STEPS.index("INSERT INTO ackline_migrations VALUES (5)") + 1]:
        released.run(statement)
    later = now() + timedelta(hours=1)
    jobs = {  # Each has a status, waiting_for, held_round, send_round and run_at.
        ("in the broker", "flight"): ("queued", None, None, 0, None),
        ("released", "flight"): ("running", None, 0, 1, None),
        ("sent past its hold", "flight"): ("queued", "turn", 0, 1, None),
        ("delayed", "time"): ("queued", "time", 0, 0, later),
        ("held retry", "time"): ("retrying", "time", 2, 2, later),
        ("retry in a delay queue", "time"): ("retrying", None, None, 0, None),
        **{(gate, gate): ("queued", gate, 0, 0, None) for gate in ("jobs", "turn", "limit")},
        ("cancelled while held", None): ("cancelled", "time", 0, 1, later),
    }
    for (id, _), state in jobs.items():
        released.run(
            "INSERT INTO ackline_jobs (id, type, params, created_at, status, waiting_for, held_round, send_round,"
            " run_at) VALUES (%s, 'act', '{}', NOW(), %s, %s, %s, %s, %s)",
            *(id, *state),
        )
    migrate(released)
    assert set(released.rows("SELECT id, stage FROM ackline_jobs WHERE id <> 'old'")) == set(jobs)
    due = released.rows("SELECT id FROM ackline_jobs WHERE due_at <= UTC_TIMESTAMP(6)")
    assert {id for (id,) in due} == {"retry in a delay queue", "jobs", "turn", "limit"}
    assert released.rows("SELECT id FROM ackline_jobs WHERE due_at = %s ORDER BY id", later) == [
        ("delayed",),
        ("held retry",),
    ]
    assert ("released",) in released.rows("SELECT id FROM ackline_jobs WHERE released_at IS NOT NULL")


@pytest.mark.parametrize("daemon", ["worker", "recorder", "worker that is stopping"])
def test_init_changes_no_table_while_a_daemon_is_alive(service, daemon):
    if daemon == "worker that is stopping":  # It reads no queue any more, but still runs its job.
        recorder, running = service.recorder(), service.worker()
        service.reaches(service.jobs.submit("act", {"gate": "never"}), "running")
        running.terminate()
        until(lambda: running.events("worker stopping"))
        recorder.crash()
    else:
        running = service.start(daemon).ready()
    service.cli_json("init")  # It has nothing to migrate.
    service.db.run("DELETE FROM ackline_migrations WHERE version = %s", SCHEMA_VERSION)
    assert "of an earlier release is still running" in refusal(service.cli("init"))
    running.crash()
    until(lambda: service.cli("init").returncode == 0)


def test_every_process_refuses_tables_that_are_newer_than_it_knows(service):
    daemons = [service.recorder(), service.worker()]
    service.db.run("INSERT INTO ackline_migrations VALUES (%s)", SCHEMA_VERSION + 1)
    with pytest.raises(AcklineError, match="newer than this version"):
        service.publisher().submit("act")
    for command in ("init", "recorder", "worker", "serve --port 0", "status any"):
        assert "newer than this version" in refusal(service.cli(*command.split()))
    for daemon in daemons:
        assert until(daemon.poll) == 1
        assert "newer than this version" in daemon.log.read_text()
    with service.mysql(autocommit=True) as own:
        own.cursor().execute(
            f"DELETE FROM {service.settings.namespace}_migrations WHERE version > {SCHEMA_VERSION}"
        )


def test_a_migration_gives_way_to_a_long_transaction_and_goes_on_after_it(released, schema):
    def is_waiting():
        query = "SELECT 1 FROM information_schema.processlist WHERE state LIKE %s AND info LIKE %s"
        return released.rows(query, "Waiting for table metadata lock", f"ALTER%{released.namespace}%")

    def stay_open(session):
        session.rows("SELECT id FROM ackline_jobs")
        migration = pool.submit(migrate, released)
        until(is_waiting)
        # This write queues behind the migration, so it returns only if the migration steps aside.
        assert released.run("UPDATE ackline_jobs SET status = 'running'") == 1
        assert not migration.done()
        return migration

    with ThreadPoolExecutor() as pool:
        released.transaction(stay_open).result()
    assert released.definitions() == schema


CALLS = {
    "submit": lambda jobs: jobs.submit("act"),
    "get": lambda jobs: jobs.get("old"),
    "list": lambda jobs: jobs.list(),
    "cancel": lambda jobs: jobs.cancel("old"),
    "cancel_many": lambda jobs: jobs.cancel_many(type="act"),
    "retry": lambda jobs: jobs.retry("old"),
    "pause": lambda jobs: jobs.pause("act"),
    "schedule": lambda jobs: jobs.schedule("nightly", "act", cron="0 3 * * *"),
}


def test_new_code_on_the_released_tables_says_to_run_init_and_accepts_no_job(released, forks, tmp_path):
    with Publisher(released.settings) as jobs:
        for call in CALLS.values():
            with pytest.raises(Unavailable, match="Run `ackline init`"):
                call(jobs)
    for command in ("recorder", "worker", "serve --port 0", "types"):
        assert "Run `ackline init`" in refusal(run_command(command.split(), released.env, tmp_path, forks))
    assert released.rows("SELECT id FROM ackline_jobs") == [("old",)]
