import json

import pytest

from tests.ackline.web.site import read_answer, refusal, unique

JSON = {"Content-Type": "application/json"}


def act(params):
    return b'{"type": "act", "params": %b}' % params


BODIES = {
    "empty": (b"", "body"),
    "not JSON": (b"{'type': 'act'}", "body"),
    "not UTF-8": (b'{"type": "\xff"}', "body"),
    "a list": (b"[]", "body"),
    "no type": (b"{}", "type"),
    "unknown type": (b'{"type": "eg"}', "type"),
    "misspelt field": (b'{"type": "act", "ownr": "1"}', "ownr"),
    "long owner": (json.dumps({"type": "act", "owner": "x" * 192}), "owner"),
    "long number for an owner": (json.dumps({"type": "act", "owner": 10**200}), "owner"),
    "true for a group": (b'{"type": "act", "group": true}', "group"),
    "half a surrogate pair": (act(b'{"a": "\\ud800"}'), "params"),
    "half a pair for a name": (b'{"type": "act", "\\ud800": 1}', "body"),
    "params a list": (act(b"[]"), "params"),
    "NaN": (act(b'{"a": NaN}'), "params.a"),
    "past a float": (act(b'{"a": 1e999}'), "params.a"),
    "5,000 digits": (act(b'{"a": %b}' % (b"9" * 5000)), "body"),
    "nested 40 deep": (act(b'{"a": %b%b}' % (b"[" * 40, b"]" * 40)), "params"),
    "nested 100,000 deep": (act(b"[" * 100_000 + b"]" * 100_000), "body"),
    "params of 300 KB": (act(b'{"a": "%b"}' % (b"x" * 300_000)), "params"),
    "missing key": (b'{"type": "eeg"}', "params"),
    "a number for a key": (b'{"type": "eeg", "params": {"key": 5}}', "params.key"),
    "another bucket": (b'{"type": "eeg", "params": {"key": "a", "bucket": "payroll"}}', "params.bucket"),
}


@pytest.mark.parametrize("case", BODIES)
def test_a_wrong_job_is_refused_by_field_and_leaves_no_row(site, case):
    body, field = BODIES[case]
    count = "SELECT COUNT(*) FROM ackline_jobs"
    before = site.service.db.rows(count)
    assert refusal(site.post("/v1/jobs", content=body, headers=JSON)) == (422, field)
    assert site.service.db.rows(count) == before


@pytest.mark.parametrize(
    ("request_line", "status", "field"),
    [
        ("GET /v1/jobs/none", 404, "id"),
        ("GET /v1/jobs/none?wait=30", 404, "id"),
        ("GET /v1/jobs/%ff%00?wait=30", 404, "id"),
        pytest.param(f"GET /v1/jobs/{'x' * 20_000}?wait=30", 404, "id", id="long id"),
        ("GET /v1/jobs/none/result", 404, "id"),
        ("GET /v1/jobs/none/outputs", 404, "id"),
        ("POST /v1/jobs/none/cancel", 404, "id"),
        ("GET /v1/groups/none", 404, "group"),
        ("GET /v1/dead-letters/none", 404, "id"),
        ("GET /v2/jobs", 404, None),
        ("GET /assets/%2e%2e/access.py", 404, None),
        ("DELETE /v1/jobs", 405, None),
        ("GET /v1/jobs/none?wait=nan", 422, "wait"),
        ("GET /v1/jobs/none?wait=301", 422, "wait"),
        ("GET /v1/jobs?status=done", 422, "status"),
        ("GET /v1/jobs?limit=0", 422, "limit"),
        ("GET /v1/jobs?ownr=3205", 422, "ownr"),
        ("GET /v1/jobs?after=none", 422, "after"),
        ("GET /v1/dead-letters?after=yesterday", 422, "after"),
        ("GET /jobs?status=done", 422, "status"),
        ("POST /new", 422, "file"),
        ("POST /dead-letters", 422, "cause"),
    ],
)
def test_a_wrong_request_is_refused_by_field(site, request_line, status, field):
    assert refusal(read_answer(site.send_raw(request_line))) == (status, field)


def test_wrong_headers_are_named(site):
    form = {"Content-Type": "application/x-www-form-urlencoded"}  # what `curl -d` sends
    assert refusal(site.post("/v1/jobs", content=act(b"{}"), headers=form)) == (422, "Content-Type")
    long = site.post("/v1/jobs", json={"type": "act"}, headers={"Idempotency-Key": "k" * 256})
    assert refusal(long) == (422, "Idempotency-Key")


def test_odd_but_valid_text_comes_back_as_it_was_sent(site):
    text = "\0 '\"\\ %s DELIMITER ; ackline_jobs 🧘 " + unique()
    params = {"echo": [text, 2**70, 0.1, -0.0]}
    done = site.ended(site.submit("act", params, owner=text), "success")
    assert (done["params"], done["owner"], done["summary"]["echo"]) == (params, text, params["echo"])
    assert site.get("/v1/jobs", params={"owner": text}).json()["jobs"] == [done]


def test_a_large_body_is_refused_before_it_has_been_sent(site):
    announced = site.send_raw("POST /v1/jobs", f"Content-Length: {2**40}")
    assert refusal(read_answer(announced)) == (413, "body")
    chunk = b"%x\r\n%b\r\n" % (2**20 + 1, b" " * (2**20 + 1))
    endless = site.send_raw("POST /v1/jobs", "Transfer-Encoding: chunked", body=chunk)
    assert refusal(read_answer(endless)) == (413, "body")


def test_an_upload_past_the_limit_is_refused(site):
    assert refusal(site.post("/v1/uploads", json={"max_bytes": 2 * 2**20 + 1})) == (413, "max_bytes")
    assert refusal(site.post("/new", files={"file": b"x" * (2 * 2**20 + 1)})) == (413, "file")


def test_a_file_that_is_sent_with_the_form_is_not_sought_in_another_bucket(site):
    page = site.post("/new", data={"params.bucket": "elsewhere"}, files={"file": b"x"}).headers["location"]
    assert list(site.get(f"/v1{page}").json()["params"]) == ["key"]


def test_a_full_backlog_asks_to_retry_and_still_answers_a_repeat(serve):
    site = serve(ACKLINE_MAX_BACKLOG="2")

    def post(key):
        return site.post("/v1/jobs", json={"type": "act"}, headers={"Idempotency-Key": key})

    first, _, third = map(post, "abc")
    assert refusal(third)[0] == 429
    assert int(third.headers["retry-after"]) > 0
    assert post("a").json()["id"] == first.json()["id"]
    site.post(f"/v1/jobs/{first.json()['id']}/cancel")
    assert post("c").status_code == 202
