"""What a worker reads from a job queue, and a recorder from the result queue and the dead queue."""

import math
from datetime import timedelta

from ackline.consumer.child.protocol import RunRequest
from ackline.consumer.recorder.reading import Dropped, Unreadable, job_id_of, read
from ackline.consumer.unreadable import REASON_HEADER
from ackline.consumer.worker.decisions import interruption_delay, retry_delay
from ackline_core.events import Event, Heartbeat, Outcome, parse_result
from ackline_core.messages import JobMessage
from ackline_core.record import WEBHOOK_TYPE, Error, now
from tests.fuzz.deliveries import DeadLettered, as_files, dead_letter, delivery_in, mutate_headers, record
from tests.fuzz.mutations import mutate_json
from tests.support.events import event_of

REFUSAL = DeadLettered

_AT = "2024-03-01T09:30:00Z"
_DELAYS = (1, 8, 64)
_SHORT_JOB = {"v": 1, "id": "f995", "type": "eeg", "params": {"key": "a.edf", "more": [1.5, {"a": None}]}}
_JOB = _SHORT_JOB | {
    **dict.fromkeys(("queued_at", "failed_at", "expires_at", "dispatched_at"), _AT),
    **dict.fromkeys(("run", "send_round", "interruptions", "retry_requests", "group_size"), 1),
    **{"owner": "3205", "group": "room", "attempt": 3, "crashes": 0, "priority": "high", "has_inputs": True},
    **{"metadata": {"a": 1}, "trace_context": {"traceparent": "00-1-2-01"}, "of_a_later_release": 1},
}
_WEBHOOK = {
    "id": "w",
    "type": WEBHOOK_TYPE,
    "params": {"url": "http://a.test", "body": "{}"},
    "url_query": "a",
}
_EVENT = {"job": _SHORT_JOB, "at": _AT, "started_at": _AT, "worker": "w", "execution": "e", "logs": "text"}
_FAILURE = {"error": {"code": "exception", "message": "no"}, "traceback": "text"}
_SUCCESS = {
    "summary": {"a": [1]},
    "outputs": {"a": {"key": "a", "bytes": 1, "content_type": "text/plain"}},
    "timings_ms": {"compute": 1.5},
    "follow_ups": [
        {"message": _SHORT_JOB, "delay_s": 5, "depends_on": ["a"], "parent": "f995"},
        {"message": _SHORT_JOB, "run_at": _AT, "depends_on": {"name": "room", "size": 2, "timeout_s": 5}},
    ],
}
_SEEDS = (
    *(_SHORT_JOB, _JOB, _JOB, _JOB, _WEBHOOK),
    _EVENT | {"kind": "queued", "run_at": _AT},
    _EVENT | {"kind": "started", "progress": {"fraction": 0.5, "message": "half"}, "continued": True},
    *(_EVENT | {"kind": kind} for kind in ("progressed", "handed_back", "held", "logged")),
    _EVENT | {"kind": "delayed", "back_in_s": 1.0},
    _EVENT | {"kind": "released", "over_limit": True},
    _EVENT | {"kind": "released", "back_in_s": 1.0},
    _EVENT | {"kind": "retrying", "outcome": _FAILURE, "retry_in_s": 5},
    _EVENT | {"kind": "failed", "outcome": _FAILURE, "job": _JOB},
    _EVENT | {"kind": "success", "outcome": _SUCCESS},
    {"kind": "lost", "queues": ["ackline.results"]},
    {
        **{"kind": "heartbeat", "worker": "w", "at": _AT, "types": ["eeg"], "concurrency": 2, "jobs": ["a"]},
        **{"schemas": {"eeg": {"type": "object"}}, "options": {"eeg": {"max_running": 1, "rate": "0.5/m"}}},
    },
)


def make(random):
    headers = random.choice(({}, {}, {"x-death": [{"reason": "expired"}]}))
    if random.random() < 0.1:
        headers = mutate_headers(random, headers, ("x-death", REASON_HEADER))
    message_id = random.choice((None, "f995", "x" * 255, b"\xff"))
    return as_files(mutate_json(random, random.choice(_SEEDS)), headers, message_id)


def check(folder):
    """Both daemons get every message. It counts as refused if neither can use it."""
    delivery = delivery_in(folder)
    is_result = _check_as_recorder(delivery)
    try:
        job = JobMessage.model_validate_json(delivery.body)
    except ValueError as error:
        refusal = dead_letter(delivery, error)
        if not is_result:
            raise refusal from None
    else:
        _check_as_worker(job)


def _check_as_recorder(delivery):
    message = read(delivery)
    job_id_of(message)
    match message:
        case Unreadable(letter=letter):
            letter.model_dump_json()
            return False
        case Dropped(job=job):
            record(event_of("queued", job=job))
        case Event():
            record(message)
            for follow_up in getattr(message, "outcome", Outcome()).follow_ups or ():
                assert (now() + timedelta(seconds=follow_up.delay_s or 0)).year < 9999
        case Heartbeat():
            parse_result(message.encode())
            assert all(math.isfinite(options.interval_s) for options in message.options.values())
    return True


def _check_as_worker(job):
    RunRequest.model_validate_json(RunRequest(job=job, execution="e").model_dump_json())
    record(event_of("success", job=job))
    if interruption_delay(job, _DELAYS):
        again = job.model_copy(update={"interruptions": (job.interruptions or 0) + 1})
        assert JobMessage.model_validate_json(again.encode()).key == job.key
    for code in ("exception", "crashed"):
        failure = Outcome(error=Error(code=code, message="no"))
        record(
            event_of("retrying", job=job, outcome=failure, retry_in_s=retry_delay(code, job, _DELAYS) or 0)
        )
