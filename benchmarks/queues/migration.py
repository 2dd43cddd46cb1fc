"""An upgrade of the latest release's tables: its downtime, and whether it survives a killed `ackline init`."""

import os
import subprocess
import time
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from tempfile import mkdtemp
from typing import Any

from ackline_core.settings import Settings
from benchmarks.queues.bench import Bench
from benchmarks.queues.report import Target, heading, judge
from benchmarks.web import fill
from tests.compat.deployment import TODAY, Backend, Deployment, Installation, until

_BATCH = 1000
_DAY_S = 86400
_RETRIES = 100
_SETTINGS = {
    "ACKLINE_IMPORTS": "user_jobs,user_scheduled_jobs",
    "ACKLINE_MAX_BACKLOG": "1000000",
    "ACKLINE_RETRY_DELAYS": "3600",
}
# No upgrade may change these columns.
_KEPT = (
    "id, type, status, owner, `group`, run, attempts, params, history, summary, error, outputs, timings_ms,"
    " created_at, started_at, finished_at, priority, depends_on, metadata"
)


@contextmanager
def filled(bench: Bench, rows: int) -> Iterator[Installation]:
    """The release at work on this many jobs. Three in a hundred are unfinished, and most of those are held."""
    with Deployment(bench.servers, Path(mkdtemp(dir=bench.folder)), **_SETTINGS) as deployment:
        old = deployment.using(os.environ["RELEASED"])
        old.ackline("init")
        finished = rows * 97 // 100 // 10_000 * 10_000  # `fill` writes 10,000 at a time.
        fill(Settings.from_mapping(deployment.settings), finished)
        for daemon in [old.start("recorder"), old.start("worker", "--type", "act")]:
            daemon.ready()
        backend = old.backend()
        for job in backend.submit_many("act", [{"fail_attempts": 1}] * _RETRIES):
            backend.reaches(job["id"], "retrying")
        tomorrow = backend.submit("bulk", {}, delay=_DAY_S)["id"]
        ways = [
            ("bulk", {}),
            ("bulk", {"delay": _DAY_S}),
            ("bulk", {"depends_on": [tomorrow]}),
            ("bulk", {"owner": "importer"}),
            ("limited", {}),
        ]
        for number, left in enumerate(range(rows - finished - _RETRIES - 1, 0, -_BATCH)):
            job_type, options = ways[number % len(ways)]
            backend.submit_many(job_type, [{}] * min(left, _BATCH), **options)
        yield old


def queued_jobs(backend: Backend) -> Iterator[dict[str, Any]]:
    after = None
    while page := backend.list(status="queued", limit=_BATCH, after=after):
        yield from page
        after = page[-1]["id"]


def stored(version: Installation) -> tuple[object, dict[str, object]]:
    """A checksum of all the rows, and what each queued job waits for."""
    deployment, backend = version.deployment, version.backend()
    query = f"SELECT COUNT(*), SUM(CRC32(JSON_ARRAY({_KEPT}))) FROM {deployment.namespace}_jobs"
    waits = {job["id"]: (job["waiting_for"], job["run_at"]) for job in queued_jobs(backend)}
    backend.exit()
    assert {reason for reason, _ in waits.values()} == {None, "time", "jobs", "turn", "limit"}
    return deployment.sql(query), waits


def start_and_run_a_job(version: Installation) -> None:
    daemons, backend = (
        [version.start("recorder"), version.start("worker", "--type", "act")],
        version.backend(),
    )
    for daemon in daemons:
        daemon.ready()
    backend.ended(backend.submit("act", {}, priority="high")["id"])


@contextmanager
def timed(seconds: dict[str, float], step: str) -> Iterator[None]:
    began = time.monotonic()
    yield
    seconds[step] = time.monotonic() - began


def upgrade(old: Installation) -> dict[str, float]:
    """Return the seconds of each step. Reading the rows is no part of any."""
    new, seconds = old.deployment.using(TODAY), {}
    with timed(seconds, "stop"):
        old.deployment.stop()
    before = stored(old)
    with timed(seconds, "init"):
        new.ackline("init")
    with timed(seconds, "idle init"):
        new.ackline("init")
    assert stored(new) == before, "the upgrade has changed the rows"
    with timed(seconds, "start"):
        start_and_run_a_job(new)
    return seconds


def interrupted_upgrade(old: Installation, kill_after_s: float) -> int:
    """Kill `init` this long after it has begun to migrate, and repeat it. Return the migrations that were left."""
    deployment, new = old.deployment, old.deployment.using(TODAY)
    deployment.stop()
    before = stored(old)

    def applied() -> int:
        return len(deployment.sql(f"SELECT version FROM {deployment.namespace}_migrations"))

    def is_altering() -> bool:
        query = "SELECT 1 FROM information_schema.processlist WHERE info LIKE %s"
        return bool(deployment.sql(query, f"ALTER TABLE%{deployment.namespace}%"))

    released = applied()
    init = deployment.spawn([new.venv / "bin/ackline", "init"], stdout=subprocess.DEVNULL)
    until(lambda: is_altering() or applied() > released, "`init` to begin")
    time.sleep(kill_after_s)
    init.kill()
    init.wait()
    when_killed = applied()
    new.ackline("init")
    assert stored(new) == before, "the interrupted upgrade has changed the rows"
    start_and_run_a_job(new)
    return applied() - when_killed


def run(bench: Bench) -> bool:
    rows = 25_000 if bench.quick else 1_000_000
    heading(
        "migration", f"Two upgrades of {rows:,} jobs, the second with a killed `ackline init`. One round."
    )
    with filled(bench, rows) as old:
        seconds = upgrade(old)
    with filled(bench, rows) as old:
        left = interrupted_upgrade(old, max(0, seconds["init"] - seconds["idle init"]) / 2)
    print("\nBoth upgrades kept every row, and what each queued job waits for.")
    return judge(
        Target("Stopping the idle daemons", [seconds["stop"]], unit=" s"),
        Target("`ackline init`", [seconds["init"]], unit=" s"),
        Target("Starting them, until a new job has succeeded", [seconds["start"]], unit=" s"),
        Target("The downtime", [seconds["stop"] + seconds["init"] + seconds["start"]], unit=" s"),
        # A small table may be migrated before the kill comes.
        Target("Migrations that the killed `init` left", [left], "" if bench.quick else "at least", 1, ""),
    )
