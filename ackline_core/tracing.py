"""OpenTelemetry spans, by its conventions for messaging. A job's message and row carry its trace's context.

Nothing is imported until the program itself has set a tracer provider up, so ask `is_on` first.
Spans hold ids, names and error codes. Parameters and error texts are users' data, and stay out.
"""

import re
import sys
from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager
from contextvars import ContextVar
from datetime import datetime
from functools import cache
from typing import TYPE_CHECKING, Any

from ackline_core.events import Outcome
from ackline_core.messages import JobMessage

if TYPE_CHECKING:
    from opentelemetry.context import Context
    from opentelemetry.trace import Span, Tracer

JOB_ID = "messaging.message.id"
_LONGEST_FIELD = 8192  # This is the W3C's limit for baggage.
_TRACEPARENT = re.compile(r"[0-9a-f]{2}-[0-9a-f]{32}-[0-9a-f]{16}-[0-9a-f]{2}")

# The trace of the HTTP request on whose behalf jobs are being submitted, if it named one.
remote_caller = ContextVar[dict[str, str] | None]("remote_caller", default=None)


@contextmanager
def passing_on(headers: Mapping[str, str]) -> Iterator[None]:
    """Jobs that are submitted in this block join the trace that these headers name. This needs no OpenTelemetry."""
    carrier = {name: headers.get(name, "") for name in ("traceparent", "tracestate")}
    usable = {name: value for name, value in carrier.items() if 0 < len(value) <= _LONGEST_FIELD}
    token = remote_caller.set(usable if _TRACEPARENT.fullmatch(carrier["traceparent"]) else None)
    try:
        yield
    finally:
        remote_caller.reset(token)


def is_on() -> bool:
    trace = sys.modules.get("opentelemetry.trace")
    return trace is not None and not isinstance(trace.get_tracer_provider(), trace.ProxyTracerProvider)


@contextmanager
def producing(operation: str, jobs: Sequence[JobMessage]) -> Iterator["Span"]:
    """A span for the `send` of some jobs, or for the `create` of a follow-up. The jobs become part of its trace."""
    from opentelemetry.trace import SpanKind

    attributes = _attributes(operation, jobs[0])
    if len(jobs) > 1:
        del attributes[JOB_ID]
        attributes["messaging.batch.message_count"] = len(jobs)
    with span(f"{operation} {jobs[0].type}", kind=SpanKind.PRODUCER, attributes=attributes) as current:
        carrier = _inject(None)
        for job in jobs:
            job.trace_context = carrier
        yield current


@contextmanager
def span(name: str, **options: Any) -> Iterator["Span"]:
    with _tracer().start_as_current_span(
        name, record_exception=False, set_status_on_exception=False, **options
    ) as current:
        try:
            yield current
        except Exception as error:
            _mark_failed(current, type(error).__name__)
            raise


class Attempt:
    """The spans of a job's wait and of its attempt. The worker holds them, so they outlast a crash of the job."""

    def __init__(self, job: JobMessage, started_at: datetime) -> None:
        from opentelemetry import propagate, trace

        parent, start_ns = propagate.extract(job.trace_context or {}), _ns(started_at)
        attributes = _attributes("process", job) | {"ackline.run": job.run, "ackline.attempt": job.attempt}
        creator = trace.get_current_span(parent).get_span_context()
        self._span = _tracer().start_span(
            f"process {job.type}",
            parent,
            trace.SpanKind.CONSUMER,
            attributes,
            links=[trace.Link(creator)] if creator.is_valid else [],
            start_time=start_ns,
        )
        inside = trace.set_span_in_context(self._span, parent)
        _tracer().start_span(
            f"wait {job.type}",
            parent if creator.is_valid else inside,
            attributes={name: value for name, value in attributes.items() if ".operation." not in name},
            start_time=min(_ns(job.queued_at), start_ns),  # Two machines' clocks may differ.
        ).end(start_ns)
        self.job = job.model_copy(update={"trace_context": _inject(inside)})  # Its spans go inside this one.

    def end(self, outcome: Outcome | None) -> None:
        """There is no outcome if the job was cancelled or its worker is stopping."""
        if outcome is None or outcome.error:
            _mark_failed(self._span, outcome.error.code if outcome and outcome.error else "interrupted")
        self._span.end()


@contextmanager
def continuing(job: JobMessage) -> Iterator[None]:
    """Make the spans that start in this block a part of the job's trace."""
    from opentelemetry import context, propagate

    token = context.attach(propagate.extract(job.trace_context or {}))
    try:
        yield
    finally:
        context.detach(token)


def flush() -> None:
    from opentelemetry import trace

    # Only the SDK's provider has this method. The API does not ask for it.
    getattr(trace.get_tracer_provider(), "force_flush", lambda: None)()


@cache
def _tracer() -> "Tracer":
    from opentelemetry import trace

    return trace.get_tracer("ackline")


def _attributes(operation: str, job: JobMessage) -> dict[str, str | int]:
    return {
        "messaging.system": "ackline",
        "messaging.operation.name": operation,
        "messaging.operation.type": operation,
        "messaging.destination.name": job.type,
        JOB_ID: job.id,
    }


def _inject(context: "Context | None") -> dict[str, str] | None:
    from opentelemetry import propagate

    carrier: dict[str, str] = {}
    propagate.inject(carrier, context)
    return {name: value for name, value in carrier.items() if len(value) <= _LONGEST_FIELD} or None


def _mark_failed(failed: "Span", kind: str) -> None:
    from opentelemetry.trace import StatusCode

    failed.set_attribute("error.type", kind)
    failed.set_status(StatusCode.ERROR)


def _ns(time: datetime) -> int:
    return round(time.timestamp() * 1e6) * 1000
