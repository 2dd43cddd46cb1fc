"""A running `ackline serve`, with a client that holds the token."""

import asyncio
import os
import re
import socket
from http.client import HTTPResponse
from urllib.parse import quote

import httpx

from tests.support.service import ROOT, until


def unique():
    return os.urandom(6).hex()


def examples(page, language):
    return re.findall(rf"(?s)```{language}\n(.*?)```", (ROOT / "docs" / page).read_text())


def refusal(response):
    """The status and the field of an answer that must be problem+json."""
    assert response.headers["content-type"] == "application/problem+json", response.text
    problem = response.json()
    assert problem["status"] == response.status_code
    assert problem["title"]
    assert problem["detail"]
    return response.status_code, problem["field"]


class Site(httpx.Client):
    def __init__(self, service, **settings):
        self.service = service
        self.daemon = service.start("serve", "--port", 0, **settings).ready()
        self.url = self.daemon.events("web ready")[0]["url"]
        self.token = service.settings.api_token
        bearer = {"Authorization": f"Bearer {self.token}"}
        super().__init__(base_url=self.url, headers=bearer, timeout=90, trust_env=False)

    def stranger(self):
        return httpx.Client(base_url=self.url, timeout=90, trust_env=False)

    def submit(self, type="act", params=None, **fields):
        response = self.post("/v1/jobs", json={"type": type, "params": params or {}, **fields})
        assert response.status_code == 202, response.text
        return response.json()

    def ended(self, job, status):
        record = self.get(f"/v1/jobs/{quote(job['id'], safe='')}?wait=60").json()
        assert record["status"] == status, record
        return record

    def dead_letter(self, **fields):
        """A job that has failed for good, and the gate whose opening lets it succeed."""
        gate = unique()
        return self.ended(self.submit("act", {"fail_until": gate}, **fields), "failed"), gate

    def store(self, data, name="file"):
        form = self.post("/v1/uploads", json={"name": name}).json()
        assert send_form(form, data).status_code == 204
        return form["key"]

    def metric(self, name):
        lines = self.get("/metrics").text.splitlines()
        return next(float(line.split()[-1]) for line in lines if line.startswith(f"{name} "))

    def send_raw(self, line, *headers, body=b""):
        """Send a request as it is written, and return its socket."""
        connection = socket.create_connection((self.base_url.host, self.base_url.port), timeout=90)
        head = [f"{line} HTTP/1.1", "Host: test", f"Authorization: Bearer {self.token}", *headers]
        connection.sendall("\r\n".join([*head, "", ""]).encode() + body)
        return connection

    def hold(self, ids):
        """Start a waiting request for each id. Returns their sockets, once the server holds them all."""
        sockets = [self.send_raw(f"GET /v1/jobs/{id}?wait=120") for id in ids]
        until(lambda: self.metric("ackline_http_waiting") == len(ids))
        # This request's read of MySQL queues behind their first ones, unless no more requests may wait.
        assert self.get("/v1/jobs/absent?wait=1").status_code in (404, 429)
        return sockets


def send_form(form, data, **changes):
    """Upload as a phone does: straight to S3, with no token."""
    return httpx.post(form["url"], data=form["fields"] | changes, files={"file": data}, trust_env=False)


def read_answer(connection):
    with connection, HTTPResponse(connection) as response:
        response.begin()
        return httpx.Response(response.status, headers=response.getheaders(), content=response.read())


async def never():
    """Stands for the `receive` of a request whose client stays."""
    await asyncio.Future()


async def after_a_look(long_polls, id):
    """Return once the waits that were due have been served, by waiting for the same look as they do."""
    # As a task, this wait begins after those whose tasks were made earlier, and before the waiter's own.
    return await asyncio.create_task(long_polls.job(id, 0, never))
