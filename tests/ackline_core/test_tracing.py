"""One trace, from the caller through every attempt to the follow-up jobs."""

import gzip
import json
import os
import threading
from contextlib import closing
from http.server import BaseHTTPRequestHandler, HTTPServer

import pytest
from opentelemetry.proto.collector.trace.v1.trace_service_pb2 import ExportTraceServiceRequest

from ackline_core.store import outbox
from tests.ackline.test_doc_examples import block, run_python
from tests.ackline.web.site import Site
from tests.support.receiver import SECRET, Receiver
from tests.support.service import Service, until

CALLER = """
import tests.support.traced_jobs
from opentelemetry import trace
from ackline import Publisher

with Publisher.from_env() as jobs, trace.get_tracer("shop").start_as_current_span("request") as span:
    print(jobs.{}.id, trace.format_trace_id(span.get_span_context().trace_id))
"""


@pytest.fixture(scope="module")
def running(servers, tmp_path_factory):
    settings = {"ACKLINE_WEBHOOK_HOSTS": "127.0.0.1", "ACKLINE_WEBHOOK_SECRET": SECRET}
    # Importing the job types here would set OpenTelemetry up for all later tests.
    with closing(
        Service(servers.env(), tmp_path_factory.mktemp("traced"), imports="", **settings)
    ) as service:
        service.run("--import", "tests.support.traced_jobs")
        until(lambda: service.db.rows("SELECT 1 FROM ackline_type_states WHERE name = 'order'"))
        yield service


def spans(service):
    return [json.loads(line) for line in (service.folder / "spans").read_text().split("\n")[:-1]]


def paths(service, trace_id):
    """Each span of a trace, as its name after those of its ancestors."""
    found = {
        one["context"]["span_id"]: one for one in spans(service) if trace_id in one["context"]["trace_id"]
    }

    def path(span):
        return (
            f"{path(found[span['parent_id']])} > {span['name']}"
            if span["parent_id"] in found
            else span["name"]
        )

    return sorted(map(path, found.values()))


@pytest.mark.parametrize("call", ['submit("order")', 'submit("order", delay=0.2, priority="high")'])
def test_one_trace_covers_the_submit_each_attempt_and_the_follow_up(running, call):
    job_id, trace_id = run_python(running, CALLER.format(call)).split()
    running.jobs.wait(running.jobs.wait(job_id, 60).summary["next"], 60)
    send = "request > send order"
    attempt = f"{send} > process order"
    create = f"{attempt} > create receipt"
    expected = [
        *("request", send, create, f"{create} > wait receipt", f"{create} > process receipt"),
        *[f"{send} > wait order", attempt, f"{attempt} > charge", f"{attempt} > charge > bank"] * 2,
    ]
    until(lambda: len(paths(running, trace_id)) >= len(expected))
    assert paths(running, trace_id) == sorted(expected)

    ours = [one for one in spans(running) if one["attributes"].get("messaging.message.id") == job_id]
    failed, succeeded = (one for one in ours if one["kind"] == "SpanKind.CONSUMER")
    assert (failed["status"]["status_code"], failed["attributes"]["error.type"]) == ("ERROR", "exception")
    assert (succeeded["status"]["status_code"], succeeded["attributes"]["ackline.attempt"]) == ("UNSET", 2)
    assert not [one for one in spans(running) if "secret" in str(one) and one["name"] != "bank"]


def test_trace_outlasts_a_lost_message_and_a_crash(running):
    running.jobs.pause("receipt")
    queue = running.topology.params("receipt")
    with running.channel() as channel:
        until(lambda: channel.queue_declare(queue, passive=True).method.consumer_count == 0)
    job_id, trace_id = run_python(running, CALLER.format('submit("receipt", {"crash": True})')).split()
    until(lambda: running.take_all(queue))
    assert running.db.call(outbox.resend) == 1
    running.jobs.resume("receipt")
    assert running.jobs.wait(job_id, 60).error.code == "crashed"
    until(lambda: paths(running, trace_id).count("request > send receipt > process receipt") == 2)


def test_trace_takes_in_the_replay_and_the_webhook_of_each_run(running):
    with closing(Receiver()) as receiver:
        call = f'submit("receipt", {{"crash": True}}, webhook="{receiver.url}")'
        job_id, trace_id = run_python(running, CALLER.format(call)).split()
        assert running.jobs.wait(job_id, 60).error.code == "crashed"
        until(lambda: running.cli("dlq", "replay", job_id).returncode == 0)
        send = "request > send receipt"
        until(lambda: paths(running, trace_id).count(f"{send} > process ackline.webhook") == 2)
        until(lambda: paths(running, trace_id).count(f"{send} > process receipt") == 4)
        assert sorted(request.record["run"] for request in receiver.requests) == [1, 2]


def test_jobs_from_http_join_the_trace_of_a_request_that_names_one(running):
    trace_id = os.urandom(16).hex()
    traced = {"traceparent": f"00-{trace_id}-00f067aa0ba902b7-01", "tracestate": "shop=7"}
    with closing(Site(running)) as site:
        site.post("/v1/jobs", json={"type": "receipt"}, headers=traced).raise_for_status()
        site.post(
            "/v1/batches", json={"type": "receipt", "jobs": [{}, {}]}, headers=traced
        ).raise_for_status()
        for headers in ({}, {"traceparent": "nonsense"}):
            job = site.post("/v1/jobs", json={"type": "receipt"}, headers=headers).json()
            assert running.db.rows("SELECT options FROM ackline_jobs WHERE id = %s", job["id"]) == [(None,)]
    until(lambda: paths(running, trace_id) == ["process receipt"] * 3 + ["wait receipt"] * 3)
    ours = [one for one in spans(running) if trace_id in one["context"]["trace_id"]]
    assert {one["parent_id"] for one in ours} == {"0x00f067aa0ba902b7"}
    assert all("shop" in one["context"]["trace_state"] for one in ours)


def test_job_from_a_caller_without_tracing_starts_a_trace_of_its_own(running):
    job = running.finish(running.jobs.submit("receipt"))
    assert running.db.rows("SELECT options FROM ackline_jobs WHERE id = %s", job.id) == [(None,)]
    found = until(lambda: [one for one in spans(running) if job.id in one["attributes"].values()][1:])
    assert paths(running, found[0]["context"]["trace_id"]) == [
        "process receipt",
        "process receipt > wait receipt",
    ]


def test_ackline_imports_nothing_of_opentelemetry_unless_it_is_set_up(service):
    # MySQL's driver imports OpenTelemetry wherever it is installed, so here every import of it fails.
    (service.folder / "opentelemetry.py").write_text("raise ImportError")
    (service.folder / "probe.py").write_text(
        "import sys, ackline\n"
        "@ackline.job_type('probe')\n"
        "def probe(job):\n"
        "    with job.stage('look'):\n"
        "        return {'loaded': [name for name in sys.modules if name.startswith('opentelemetry')]}\n"
    )
    service.env["PYTHONPATH"] += f":{service.folder}"
    service.run("--import", "probe")
    until(lambda: service.db.rows("SELECT 1 FROM ackline_type_states WHERE name = 'probe'"))
    backend = "import ackline\njobs = ackline.Publisher.from_env()\n"
    backend += "print(jobs.wait(jobs.submit('probe').id, 60).summary['loaded'])"
    assert run_python(service, backend) == "[]\n"


@pytest.fixture
def collector():
    """Takes what OTLP's and Sentry's clients post, and keeps the bodies by path."""
    bodies = []

    class Handler(BaseHTTPRequestHandler):
        def do_POST(self):
            body = self.rfile.read(int(self.headers["Content-Length"]))
            bodies.append((self.path, gzip.decompress(body) if body[:2] == b"\x1f\x8b" else body))
            self.send_response(200)
            self.end_headers()

    with HTTPServer(("127.0.0.1", 0), Handler) as server:
        threading.Thread(target=server.serve_forever).start()
        yield f"127.0.0.1:{server.server_port}", bodies
        server.shutdown()


def test_set_up_in_the_docs_reaches_a_collector_and_sentry(service, collector):
    address, bodies = collector
    (service.folder / "my_tracing.py").write_text(block("docs/observability.md", "TracerProvider"))
    (service.folder / "my_sentry.py").write_text(block("docs/observability.md", "sentry_sdk"))
    service.run(
        ACKLINE_IMPORTS=f"my_tracing,my_sentry,{service.env['ACKLINE_IMPORTS']}",
        OTEL_EXPORTER_OTLP_ENDPOINT=f"http://{address}",
        OTEL_BSP_SCHEDULE_DELAY="50",
        SENTRY_DSN=f"http://key@{address}/1",
        no_proxy="127.0.0.1",
    )
    job = service.finish(service.jobs.submit("act", {"fail_attempts": 1, "save": "a patient"}))

    def names():
        batches = [
            ExportTraceServiceRequest.FromString(body) for path, body in bodies if path == "/v1/traces"
        ]
        scopes = [scope for batch in batches for one in batch.resource_spans for scope in one.scope_spans]
        return {span.name for scope in scopes for span in scope.spans}

    until(lambda: names() >= {"wait act", "process act", "upload"})
    assert not [path for path, body in bodies if b"a patient" in body]
    assert [
        path
        for path, body in bodies
        if job.id.encode() in body and b'"exception"' in body and "envelope" in path
    ]
