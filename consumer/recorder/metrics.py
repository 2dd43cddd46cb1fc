"""What a recorder tells Prometheus: the attempts that it has recorded, and the service's gauges."""

from prometheus_client import (
    CollectorRegistry,
    Counter,
    Histogram,
    disable_created_metrics,
    make_wsgi_app,
)

from ackline_core.gauges import Gauges
from ackline_core.record import STAGES
from ackline_core.settings import Settings
from ackline_core.store.database import Database

from .. import health
from .results import Commit

_BUCKETS_S = (0.01, 0.05, 0.25, 1, 5, 15, 60, 300, 1800, 7200, 21600)


class Metrics:
    def __init__(self, settings: Settings) -> None:
        self._settings = settings
        # The `_created` series would double the number of the others.
        disable_created_metrics()  # type: ignore[no-untyped-call]
        self._registry = registry = CollectorRegistry()
        registry.register(Gauges(Database(settings, timeout_s=3)))
        self._finished = Counter("ackline_finished", "Jobs that ended", ["type", "status"], registry=registry)
        self._retries = Counter(
            "ackline_retries", "Attempts that will be retried", ["type", "code"], registry=registry
        )
        self._resent = Counter(
            "ackline_audit_resent", "Lost jobs that the audit sent again", registry=registry
        )
        self._stages = Histogram(
            "ackline_stage_seconds",
            "Time per stage of an attempt",
            ["type", "stage"],
            registry=registry,
            buckets=_BUCKETS_S,
        )

    def serve(self) -> None:
        host, port = self._settings.metrics_host, self._settings.metrics_port
        if port is not None:
            health.serve("metrics", host, port, other_paths=make_wsgi_app(self._registry))

    def count_resent(self, jobs: int) -> None:
        self._resent.inc(jobs)

    def count(self, commit: Commit) -> None:
        if self._settings.metrics_port is None:
            return
        for event in commit.ended:
            job_type, outcome = event.job.type, event.outcome
            if event.kind == "retrying" and outcome.error:
                self._retries.labels(job_type, outcome.error.code).inc()
            else:
                self._finished.labels(job_type, event.kind).inc()
            for stage in outcome.timings_ms.keys() & STAGES:
                self._stages.labels(job_type, stage).observe(outcome.timings_ms[stage] / 1000)
