"""The HTTP server with many waiting clients, and over a large table: `python -m benchmarks.web`.

It starts servers of its own. A missed target exits with 1.
"""

import argparse
import json
import os
import random
import re
import resource
import signal
import sys
import tempfile
import time
from collections import Counter
from contextlib import ExitStack, closing
from http.client import HTTPException
from pathlib import Path
from statistics import median

from ackline.servers import LocalServers
from ackline_core.record import now
from ackline_core.store import usage
from ackline_core.store.database import Database
from benchmarks.queues.report import table
from tests.ackline.web.site import Site, read_answer
from tests.support.service import JOB_TYPES, Service, until

MEMORY_TARGET_MIB = 1024
LOAD_TARGET = 1.5  # not 1, because a window may hold one periodic read more than the other
SLOWDOWN_TARGET = 2
FEW_CLIENTS = 100
FEW_ROWS = 10_000
PAGE = 20
ENTRIES, TEAMS = 1000, 200
BANDS = {"delta": 0.3, "theta": 0.2, "alpha": 0.35, "beta": 0.1, "gamma": 0.05}
# These pages would be quick for the wrong reason if they lacked this text.
EXPECTED = {
    "Page: an owner of a quarter of all jobs": "latest 60 usable sessions",
    "Page: erase an owner?": "75 jobs",
    "Page: a type of most jobs": "latest 100 attempts",
    "Page: a contest": f"{TEAMS} are ranked",
}


def verdict(what, met):
    print(f"- {what}: {'met' if met else 'MISSED'}", flush=True)
    return met


def mysql_load(db, seconds):
    """Statements and rows read per second, by MySQL's own counters."""

    def counters():
        found = dict(db.rows("SHOW GLOBAL STATUS WHERE Variable_name IN ('Questions', 'Innodb_rows_read')"))
        return int(found["Questions"]), int(found["Innodb_rows_read"]), time.monotonic()

    before = counters()
    time.sleep(seconds)
    statements, rows, took = (new - old for old, new in zip(before, counters(), strict=True))
    return (statements - 1) / took, rows / took  # the second reading counts itself


def peak_mib(pid):
    return int(re.search(r"VmHWM:\s*(\d+)", Path(f"/proc/{pid}/status").read_text())[1]) / 1024


def ask(site, id):
    connection = site.send_raw(f"GET /v1/jobs/{id}?wait=300")
    connection.settimeout(330)
    return connection


def outcome(id, connection):
    try:
        answer = read_answer(connection)
    except (OSError, HTTPException) as error:
        return type(error).__name__
    if answer.status_code != 200:
        return f"HTTP {answer.status_code}"
    return answer.json()["status"] if answer.json()["id"] == id else "another job's record"


def many_clients(service, clients, window_s):
    print(f"\n### {clients:,} clients, each waiting on a job of its own\n")
    print(f"All of the jobs are queued throughout. MySQL's load is taken over {window_s} s.")
    with service.publisher(ACKLINE_MAX_BACKLOG=str(clients)) as jobs:
        ids = [job.id for job in jobs.submit_many("act", [{}] * clients)]
    with closing(Site(service)) as site:
        held, lines, loads = [], [], []
        for count in (FEW_CLIENTS, clients):
            held.extend(ask(site, id) for id in ids[len(held) : count])
            until(lambda: site.metric("ackline_http_waiting") == len(held), timeout=200)
            site.get(f"/v1/jobs/{ids[0]}?wait=0.001")  # its read queues behind the first reads of the others
            loads.append(load := mysql_load(service.db, window_s))
            status_ms = median(timed(site, f"/v1/jobs/{id}")[0] for id in ids[:50])
            figures = (
                f"{load[0]:.1f}",
                f"{load[1]:,.0f}",
                f"{status_ms:.1f}",
                f"{peak_mib(site.daemon.pid):.0f}",
            )
            lines.append((f"{count:,}", *figures))
        table(("Waiting", "Statements/s", "Rows read/s", "A status call, ms", "Server's peak, MiB"), lines)
        service.run("--type", "act", ACKLINE_CONCURRENCY="2")
        outcomes = Counter(map(outcome, ids, held))
        mib = peak_mib(site.daemon.pid)
    growth = max(many / few for few, many in zip(*loads, strict=True))
    print(f"\nThen a worker ran the jobs, and the clients got: {dict(outcomes)}\n")
    return all(
        [
            verdict(f"{clients - outcomes['success']} errors; target none", outcomes["success"] == clients),
            verdict(f"peak {mib:.0f} MiB; target under {MEMORY_TARGET_MIB}", mib < MEMORY_TARGET_MIB),
            verdict(f"MySQL's load {growth:.2f}×; target at most {LOAD_TARGET}×", growth <= LOAD_TARGET),
        ]
    )


def fill(settings, rows):
    """Finished jobs, one a second: 100 to an owner, 50 to a group, a tenth scores and a hundredth failed.

    Each failed job has a dead letter, with one of five exceptions.
    """
    at = "2020-01-01T00:00:00Z"
    attempt = {"run": 1, "attempt": 1, "worker": "w:1", "started_at": at, "finished_at": at, "error": None}
    timings = {"queued": 4.1, "download": 20.3, "compute": 92.7, "encode": 18.2, "upload": 31.9}
    with closing(Database(settings, timeout_s=600)) as db:
        for start in range(0, rows, 10_000):
            db.run(
                "INSERT INTO ackline_jobs"
                " (id, type, status, owner, `group`, attempts, params, history, timings_ms, created_at)"
                " WITH RECURSIVE d (i) AS (SELECT 0 UNION ALL SELECT i + 1 FROM d WHERE i < 99)"
                " SELECT LPAD(n, 32, '0'), IF(MOD(n, 10) = 3, 'score', 'eeg'),"
                " IF(MOD(n, 101), 'success', 'failed'), MOD(n, %s), n DIV 50, 1,"
                " JSON_OBJECT('key', CONCAT('rec/', n, '.edf')), %s, %s, '2020-01-01' + INTERVAL n SECOND"
                " FROM (SELECT %s + 100 * a.i + b.i AS n FROM d a, d b) AS numbers ORDER BY n",
                *(rows // 100, json.dumps([attempt]), json.dumps(timings), start),
            )
        trace = '  File "/srv/app/jobs.py", line 7, in load\n    return table[key]\n' * 20
        db.run(
            "INSERT INTO ackline_dead_letters (id, type, code, message, traceback, created_at)"
            " SELECT id, type, 'exception', CONCAT('Error', MOD(CRC32(id), 5), ': ', id), %s, created_at"
            " FROM ackline_jobs WHERE status = 'failed'",
            trace,
        )


def add_busy_owner(service, rows):
    """Give a quarter of each owner's jobs to the owner `busy`, with EEG sessions, and the type eeg its usage."""
    session = {"quality": "good", "relative": BANDS, "alpha_peak_hz": 10.25, "clean_s": 540}
    with closing(Database(service.settings, timeout_s=600)) as db:
        for start in range(0, rows, rows // 25):
            db.run(
                "UPDATE ackline_jobs SET summary = IF(type = 'eeg' AND status = 'success', %s, NULL),"
                " owner = 'busy' WHERE id >= %s AND id < %s",
                *(json.dumps({"session": session}), f"{start:032}", f"{start + rows // 100:032}"),
            )
    samples = usage.Samples()
    for number in range(100):
        samples.note([usage.Sample(100 + number, 0.1, 0.2)], now().date())
    service.db.transaction(lambda session: usage.add(session, {"eeg": samples}))


def add_contest(service, rows):
    """Open the contest `cup`, with entries that lie all over the table. A twentieth of them were rejected.

    It has as many entries in either table, since a ranking reads them all. benchmarks.contests measures that.
    """
    service.jobs.open_contest("cup", "own_score", {"truth": service.jobs.upload(b"id,y\n1,0\n")})
    service.db.run(
        "INSERT INTO ackline_jobs (id, type, status, owner, `group`, params, summary, error, created_at)"
        " WITH RECURSIVE d (i) AS (SELECT 0 UNION ALL SELECT i + 1 FROM d WHERE i < %s)"
        " SELECT CONCAT(LPAD(i * %s, 32, '0'), 'e'), 'own_score', IF(i < %s, 'failed', 'success'),"
        " CONCAT('team-', MOD(i, %s)), 'cup', '{}', JSON_OBJECT('scores', JSON_OBJECT('smape', CRC32(i))),"
        " IF(i < %s, JSON_OBJECT('code', 'rejected', 'message', 'a row is missing'), NULL),"
        " '2020-01-01' + INTERVAL i * %s SECOND FROM d",
        *(ENTRIES - 1, rows // ENTRIES, ENTRIES // 20, TEAMS, ENTRIES // 20, rows // ENTRIES),
    )
    service.db.run(
        "INSERT INTO ackline_entries (job_id, contest, owner, created_at, params, asked, edition)"
        " SELECT job.id, contest.id, owner, created_at, '{}', '', 1"
        " FROM ackline_jobs AS job JOIN ackline_contests AS contest ON job.`group` = contest.name"
    )


def add_rejected(service):
    """Have a hundredth of the jobs rejected, and return the id of a cause of dead letters."""
    with closing(Database(service.settings, timeout_s=600)) as db:
        db.run(
            "UPDATE ackline_jobs SET status = 'failed', finished_at = created_at, summary = NULL, error = %s"
            " WHERE RIGHT(id, 2) = '77' AND status = 'success'",
            json.dumps({"code": "rejected", "message": "the file is no recording"}),
        )
        return db.rows("SELECT MIN(cause) FROM ackline_dead_letters WHERE type = 'eeg'")[0][0]


def calls(rows, cause, pick):
    """Each kind of call, about a job, an owner and a group from anywhere in the table."""
    id, jobs = f"{pick(rows // 4, rows):032}", f"/v1/jobs?limit={PAGE}"
    return {
        "Status of a job": f"/v1/jobs/{pick(rows):032}",
        "Status of a group": f"/v1/groups/{pick(rows // 50)}",
        "List, newest": jobs,
        "List, a deep page": f"{jobs}&after={id}",
        "List by owner": f"{jobs}&owner={pick(rows // 100)}",
        "List by group": f"{jobs}&group={pick(rows // 50)}",
        "List by type": f"{jobs}&type=score",
        "List by status, a deep page": f"{jobs}&status=failed&after={id}",
        "Page: overview": "/",
        "Page: overview of a day": "/?period=day",
        "Page: jobs": "/jobs",
        "Page: jobs, a deep page": f"/jobs?after={id}",
        "Page: jobs, a page back": f"/jobs?before={pick(rows // 2):032}",
        "Page: jobs by owner": f"/jobs?owner={pick(rows // 100)}",
        "Page: jobs by type": "/jobs?type=score",
        "Page: jobs by status": "/jobs?status=failed",
        "Page: search": f"/search?id={id[:-2]}",
        "Page: cancel all": "/cancel?type=eeg",
        "Page: a job": f"/jobs/{id}",
        "Page: a group": f"/groups/{pick(rows // 50)}",
        "Page: an owner": f"/owners/{pick(rows // 100)}",
        "Page: an owner of a quarter of all jobs": "/owners/busy",
        "Page: erase an owner?": f"/owners/{pick(rows // 100)}/erase",
        "Page: a type of most jobs": "/types/eeg",
        "Page: a type of few jobs": "/types/own_score",
        "Page: contests": "/contests",
        "Page: a contest": "/contests/cup",
        "Page: dead letters": "/dead-letters",
        "Page: a cause's letters": f"/dead-letters?cause={cause}",
        "Page: replay a cause?": f"/dead-letters/causes/{cause}/replay",
        "Page: discard a cause?": f"/dead-letters/causes/{cause}/discard",
        "Page: discard a letter?": f"/dead-letters/{101 * pick(rows // 101):032}/discard",
        "Page: retry a job?": f"/jobs/{id}/retry",
        "Page: rejected jobs": "/rejected",
        "Page: retry the rejected?": "/rejected/retry",
        "Page: schedules": "/schedules",
        "Page: new job": "/new",
    }


def timed(site, path):
    began = time.perf_counter()
    answer = site.get(path, headers={"Accept": "text/html, application/json"})
    return (time.perf_counter() - began) * 1000, answer.raise_for_status()


def large_table(services, rows, repeats):
    print(f"\n### {rows:,} rows beside {FEW_ROWS:,}\n")
    print(f"Median of {repeats} calls, to each table in turn. A list has {PAGE} jobs.", flush=True)
    sizes, pick, times = (FEW_ROWS, rows), random.Random(0).randrange, {}
    with ExitStack() as stack:
        sites = [stack.enter_context(closing(Site(service))) for service in services]
        began = time.monotonic()
        for service, size in zip(services, sizes, strict=True):
            fill(service.settings, size)
            # `fill` also serves the last release's tables, in which MySQL derives this column.
            service.db.run("UPDATE ackline_dead_letters SET exception = SUBSTRING_INDEX(message, ':', 1)")
            add_busy_owner(service, size)
            add_contest(service, size)
        causes = list(map(add_rejected, services))
        print(f"Filling the tables took {time.monotonic() - began:.0f} s.", flush=True)
        for _ in range(repeats):
            both = [calls(size, cause, pick) for size, cause in zip(sizes, causes, strict=True)]
            for name in both[0]:
                for site, paths, found in zip(sites, both, times.setdefault(name, ([], [])), strict=True):
                    ms, answer = timed(site, paths[name])
                    if name.startswith("List") and (count := len(answer.json()["jobs"])) != PAGE:
                        sys.exit(f"{paths[name]} gave {count} jobs, not {PAGE}")
                    if EXPECTED.get(name, "") not in answer.text:
                        sys.exit(f"{paths[name]} lacks the text “{EXPECTED[name]}”")
                    found.append(ms)
    medians = [(name, median(few), median(many)) for name, (few, many) in times.items()]
    table(
        ("Call", *(f"{size:,} rows, ms" for size in sizes), "Ratio"),
        [(name, f"{few:.1f}", f"{many:.1f}", f"{many / few:.2f}") for name, few, many in medians],
    )
    print()
    worst = max(many / few for _, few, many in medians)
    return verdict(f"at worst {worst:.2f}×; target at most {SLOWDOWN_TARGET}×", worst <= SLOWDOWN_TARGET)


def main():
    parser = argparse.ArgumentParser(prog="python -m benchmarks.web", description=__doc__)
    parser.add_argument("--quick", action="store_true", help="small sizes: not for quoting")
    parser.add_argument("--tables", action="store_true", help="leave out the waiting clients")
    options = parser.parse_args()
    quick = options.quick
    clients, window_s, rows, repeats = (1000, 8, 50_000, 20) if quick else (10_000, 10, 1_000_000, 100)
    files = resource.getrlimit(resource.RLIMIT_NOFILE)[1]
    if files < clients + 500:
        sys.exit(f"this needs {clients + 500:,} open files, and `ulimit -Hn` allows {files:,}")
    resource.setrlimit(resource.RLIMIT_NOFILE, (files, files))
    signal.signal(signal.SIGTERM, signal.default_int_handler)  # so that the servers are stopped
    os.environ["AWS_EC2_METADATA_DISABLED"] = "true"
    print(
        f"{os.cpu_count()} cores, load {os.getloadavg()[0]:.1f} at the start; clients and servers share them."
    )
    if quick:
        print("A quick run: the sizes are smaller than the targets ask for.")
    with tempfile.TemporaryDirectory() as folder, ExitStack() as cleanup:
        servers = LocalServers(Path(folder, "servers"))
        cleanup.callback(servers.down)
        servers.up()

        def service(name):
            return closing(Service(servers.env(), Path(folder, name), f"{JOB_TYPES},examples.own_scorer"))

        with service("waiting") as waiting:
            held = options.tables or many_clients(waiting, clients, window_s)
        with service("small") as small, service("large") as large:
            flat = large_table((small, large), rows, repeats)
    return 0 if held and flat else 1


if __name__ == "__main__":
    sys.exit(main())
