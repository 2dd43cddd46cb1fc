"""The recorder's Prometheus metrics, and the example alerts on them."""

import re
import shutil
import subprocess
from datetime import date
from http.client import HTTPConnection

import pytest
import yaml
from prometheus_client.parser import text_string_to_metric_families

from ackline_core.gauges import Gauges
from ackline_core.settings import Settings
from ackline_core.store import usage
from ackline_core.store.database import Database
from ackline_core.store.usage import Sample, Samples
from tests.support.commands import closed_port, refusal, with_port
from tests.support.service import ROOT, until

ALERTS = ROOT / "examples/alerts.yml"


def rules():
    return yaml.safe_load(ALERTS.read_text())["groups"][0]["rules"]


def scrape(port):
    """(name, *label values in the order of their names) → value."""
    connection = HTTPConnection("127.0.0.1", port, timeout=60)
    connection.request("GET", "/metrics")
    families = text_string_to_metric_families(connection.getresponse().read().decode())
    return {
        (sample.name, *(value for _, value in sorted(sample.labels.items()))): sample.value
        for family in families
        for sample in family.samples
    }


def test_metrics_follow_the_jobs_and_cover_every_alert(service):
    with closed_port() as port:
        assert "cannot serve metrics" in refusal(service.cli("recorder", "--metrics-port", port))
    samples = Samples()
    samples.note([Sample(64, 1.5, 2)], date.today())
    service.db.transaction(lambda session: usage.add(session, {"greet": samples}))
    service.recorder(ACKLINE_METRICS_PORT=str(port))
    service.worker("--type", "act")
    service.jobs.submit_many("act_big", [{}] * 2)
    service.jobs.submit("act_big", delay=3600)
    service.jobs.pause("greet")
    service.db.run("UPDATE ackline_jobs SET created_at = UTC_TIMESTAMP() - INTERVAL 1 DAY")
    service.finish(service.jobs.submit("act", {"save": "x", "fail_attempts": 1}))
    service.finish(service.jobs.submit("act", {"fail_until": "never"}))

    # Counters move just after the commit that ends the wait.
    found = until(lambda: ("ackline_finished_total", "failed", "act") in (now := scrape(port)) and now)
    expected = {
        ("ackline_finished_total", "success", "act"): 1,
        ("ackline_finished_total", "failed", "act"): 1,
        ("ackline_retries_total", "exception", "act"): 3,
        ("ackline_stage_seconds_count", "upload", "act"): 2,
        ("ackline_dead_letters", "exception", "act"): 1,
        ("ackline_backlog", "queued", "act"): 0,
        ("ackline_backlog", "queued", "act_big"): 3,
        ("ackline_held", "act_big", "time"): 1,
        ("ackline_held", "act_big", "turn"): 0,
        ("ackline_held", "act_big", "room"): 0,
        ("ackline_too_big", "act_big"): 0,
        ("ackline_attempt_memory_bytes", "usual", "greet"): 64 * 2**20,
        ("ackline_attempt_cpu_seconds", "highest", "greet"): 1.5,
        ("ackline_attempt_run_seconds", "usual", "greet"): 2,
        ("ackline_paused", "act"): 0,
        ("ackline_paused", "greet"): 1,
        ("ackline_dispatchers",): 1,
        ("ackline_oldest_waiting_seconds", "act_big"): pytest.approx(86400, rel=0.1),
        ("ackline_workers", "act"): 1,
        ("ackline_workers", "act_big"): 0,
        ("ackline_mysql_up",): 1,
    }
    assert {key: found.get(key) for key in expected} == expected
    names, runbook = {name for name, *_ in found}, (ROOT / "docs/runbook.md").read_text()
    for rule in rules():
        assert set(re.findall(r"ackline_\w+", rule["expr"])) <= names
        assert f"`{rule['alert']}`" in runbook
    assert {re.sub(r"_(bucket|count|sum)$", "", name) for name in names} == set(
        re.findall(r"\| `(ackline_\w+)`", runbook)
    )


def test_a_job_stuck_in_the_outbox_shows(service):
    def overdue():
        return {gauge.name: gauge for gauge in Gauges(service.db).collect()}["ackline_outbox_overdue"]

    assert overdue().samples[0].value == 0
    with service.mysql() as connection:
        service.jobs.submit("act", connection=connection)
        connection.commit()
    service.db.run("UPDATE ackline_jobs SET send_after = UTC_TIMESTAMP() - INTERVAL 1 MINUTE")
    assert overdue().samples[0].value == 1
    assert "1 unsent" in service.cli("doctor").stdout
    service.jobs.cancel_many(type="act")
    service.db.run("UPDATE ackline_jobs SET send_after = UTC_TIMESTAMP() - INTERVAL 1 MINUTE")
    assert overdue().samples[0].value == 0  # Only the news of its cancel is unsent.


def test_without_mysql_there_are_no_stale_gauges(servers):
    with closed_port() as port:
        db = Database(Settings(mysql_url=with_port(servers.env()["ACKLINE_MYSQL_URL"], port)))
        assert [(gauge.name, gauge.samples[0].value) for gauge in Gauges(db).collect()] == [
            ("ackline_mysql_up", 0)
        ]


@pytest.mark.skipif(not shutil.which("promtool"), reason="Prometheus's promtool is not installed")
def test_each_alert_fires_on_its_own_trouble_and_none_on_a_healthy_service(tmp_path):
    up, queued, workers = (
        "ackline_mysql_up",
        'ackline_backlog{type="a",status="queued"}',
        'ackline_workers{type="a"}',
    )
    oldest, letters = 'ackline_oldest_waiting_seconds{type="a"}', 'ackline_dead_letters{type="a",code="c"}'
    retries, bucket = (
        'ackline_retries_total{type="a",code="c"}',
        'ackline_stage_seconds_bucket{stage="upload",le="%s"}',
    )
    healthy = {up: "1+0", queued: "9+0", workers: "1+0", oldest: "5+0", "ackline_outbox_overdue": "0+0"}
    healthy |= {retries: "0+1", bucket % 60: "0+9", bucket % 300: "0+9", bucket % "+Inf": "0+9"}
    delayed, paused = 'ackline_held{type="a",waiting_for="time"}', 'ackline_paused{type="a"}'
    dispatchers, too_big = "ackline_dispatchers", 'ackline_too_big{type="a"}'
    healthy |= {delayed: "1+0", paused: "0+0", dispatchers: "1+0", too_big: "0+0"}
    troubles = {
        "AcklineNoRecorder": {up: "_"},
        "AcklineMySQLDown": {up: "0+0"},
        "AcklineOutboxStuck": {"ackline_outbox_overdue": "1+0"},
        "AcklineNoDispatcher": {dispatchers: "0+0"},
        "AcklineNoWorker": {workers: "0+0"},
        "AcklineJobsTooBig": {too_big: "1+0"},
        "AcklineJobsWaitTooLong": {oldest: "0+60"},
        "AcklineBacklogNearlyFull": {queued: "4500+0"},
        "AcklineManyRetries": {retries: "0+5"},
        "AcklineSlowStorage": {bucket % 60: "0+1"},
        "AcklineJobsWereLost": {"ackline_audit_resent_total": "0+1"},
        "AcklineDeadLetters": {letters: "1+0"},
    }
    assert list(troubles) == [rule["alert"] for rule in rules()]
    others = [
        (None, {}),
        (None, {paused: "1+0", oldest: "0+60", workers: "0+0"}),
        (None, {queued: "4500+0", delayed: "4500+0", workers: "0+0"}),
        (None, {delayed: "0+0", dispatchers: "0+0"}),
        ("AcklineBacklogNearlyFull", {paused: "1+0", queued: "4500+0"}),
    ]
    cases = [
        {
            "interval": "1m",
            "input_series": [{"series": name, "values": f"{v}x40"} for name, v in (healthy | change).items()],
            "promql_expr_test": [
                {
                    "expr": 'count by (alertname) (ALERTS{alertstate="firing"})',
                    "eval_time": "35m",
                    "exp_samples": [{"labels": f'{{alertname="{alert}"}}', "value": 1}] if alert else [],
                }
            ],
        }
        for alert, change in (*troubles.items(), *others)
    ]
    (tmp_path / "cases.yml").write_text(yaml.safe_dump({"rule_files": [str(ALERTS)], "tests": cases}))
    done = subprocess.run(
        ["promtool", "test", "rules", tmp_path / "cases.yml"], capture_output=True, text=True
    )
    assert done.returncode == 0, done.stdout + done.stderr
