"""What the Celery bridge reads: both of Celery's protocols, and a bare request."""

import json

from ackline.consumer.worker.celery_messages import TASK, to_event
from tests.fuzz.deliveries import DeadLettered, as_files, dead_letter, delivery_in, mutate_headers, record
from tests.fuzz.mutations import mutate_json

REFUSAL = DeadLettered

_TIMES = {"eta": "2024-03-01T09:30:00+01:00", "expires": "2024-03-02T09:30:00"}
_REQUEST = {"jobuuid": "f995", "eeguuid": "rec/f995.edf", "task_type": "seperation", "uid": 3205}
_WITH_UUID = _REQUEST | {"jobuuid": {"__type__": "uuid", "__value__": {"hex": "f9" * 16}}, "uid": "ann"}


def make(random):
    request = random.choice((_REQUEST, _WITH_UUID, json.dumps(_REQUEST)))
    if random.random() < 0.2:
        request = mutate_json(random, _REQUEST).decode(errors="replace")
    args, kwargs = random.choice((([request], {}), ([], {"request": request})))
    body, headers = random.choice(
        (
            ([args, kwargs, {"callbacks": None, "chain": None}], {"task": TASK, "id": "1", **_TIMES}),
            ({"task": TASK, "id": "1", "args": args, "kwargs": kwargs, **_TIMES}, {}),
            (request, {}),
        )
    )
    if random.random() < 0.25:
        return as_files(
            json.dumps(body).encode(), mutate_headers(random, headers, ("task", b"\xff", *_TIMES))
        )
    return as_files(mutate_json(random, body), headers)


def check(folder):
    delivery = delivery_in(folder)
    try:
        event = to_event(delivery.body, delivery.headers)
    except ValueError as error:
        raise dead_letter(delivery, error) from None
    record(event)  # The bridge forwards nothing more until this job has a row.
