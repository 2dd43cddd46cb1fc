"""A message that one process accepts can be passed on to the next."""

import json

import pytest
from pydantic import ValidationError

from ackline.consumer.recorder.reading import read
from ackline.consumer.unreadable import REASON_HEADER
from ackline_core.events import Delayed, HandedBack, Held, Retrying, Started, parse_result
from ackline_core.job_spec import NewJob
from ackline_core.messages import MAX_DOCUMENT_BYTES, JobMessage, explain
from ackline_core.record import WEBHOOK_TYPE
from tests.fuzz.deliveries import as_files, delivery_of
from tests.support.events import event_of

COUNTERS = ("crashes", "send_round", "interruptions", "retry_requests", "group_size")


def job(**fields):
    return JobMessage.model_validate_json(json.dumps({"id": "a", "type": "eeg", **fields}))


def nested(depth):
    return json.loads("[" * depth + "]" * depth)


@pytest.mark.parametrize(
    ("field", "fields"),
    [
        ("queued_at", {"queued_at": "1971-01-01T00:00:00+05:00"}),
        ("expires_at", {"expires_at": "9998-12-31T23:00:00-05:00"}),
        ("failed_at", {"failed_at": "0001-01-01T00:00:00+14:00"}),
        ("later", {"later": nested(101)}),
        ("params", {"type": WEBHOOK_TYPE, "params": {"url": nested(198)}}),
        ("params", {"params": {"a": [float("nan")] * (MAX_DOCUMENT_BYTES // 4 - 10)}}),
        *((name, {name: value}) for name in COUNTERS for value in (-7, 2**32)),
    ],
)
def test_job_that_could_not_be_passed_on_is_refused_by_its_first_reader(field, fields):
    with pytest.raises(ValidationError) as refusal:
        job(**fields)
    assert explain(refusal.value)[0] == field


def test_job_at_the_limits_reaches_the_recorder_unchanged():
    sent = job(queued_at="1970-12-31T19:00:00-05:00", expires_at="9998-12-31T23:59:59", later=nested(100))
    received = parse_result(event_of("started", job=sent).encode()).job
    assert received == sent
    assert received.later == nested(100)


@pytest.mark.parametrize("delay_s", [-1, 1e12, float("inf"), float("nan")])
def test_follow_up_whose_delay_gives_no_time_is_refused(delay_s):
    with pytest.raises(ValidationError, match="delay_s"):
        NewJob(message=job(), delay_s=delay_s)


def test_dead_letter_has_a_message_even_if_its_header_is_empty():
    assert "cannot be read" in read(delivery_of(as_files(b"?", {REASON_HEADER: ""}))).letter.message


@pytest.mark.parametrize(
    ("fields", "kind", "expected"),
    [
        ({"kind": "released"}, HandedBack, {}),
        ({"kind": "released", "over_limit": True}, Held, {}),
        ({"kind": "released", "back_in_s": 8}, Delayed, {"back_in_s": 8}),
        ({"kind": "started", "continued": True}, Started, {}),
        (
            {"kind": "retrying", "outcome": {"error": {"code": "exception", "message": ""}}},
            Retrying,
            {"retry_in_s": 0},
        ),
    ],
)
def test_an_event_that_a_release_left_in_the_queue_is_read_as_todays(fields, kind, expected):
    stored = {"v": 1, "job": {"id": "a", "type": "t"}, "execution": "e", "logs": "said", **fields}
    event = parse_result(json.dumps(stored).encode())
    assert (type(event), event.job.id, event.execution, event.logs) == (kind, "a", "e", "said")
    assert {name: getattr(event, name) for name in expected} == expected
