"""All that one version can leave behind for another, in MySQL, in S3 and in the broker."""

import json
from dataclasses import dataclass

from tests.compat.deployment import until
from tests.compat.workload import TEXT, check_each_kind, submit_each_kind

GARBAGE = b"\xff\x00 not a message"
DELAY_S = 20  # long enough that the next version usually starts while the retry still waits


@dataclass
class Leftovers:
    ended: dict  # ids by kind, as `submit_each_kind` gives them
    queued: dict  # the same kinds, which no worker has seen
    others: dict  # ids, by the state that each job was left in


def leave_everything(version):
    """Work with this version, and end with none of its daemons running."""
    deployment, backend = version.deployment, version.backend()
    recorder, worker = version.start("recorder"), version.start("worker")

    def submit(params, **options):
        return backend.submit("act", params, **options)["id"]

    ended = submit_each_kind(backend, gate="mended")
    others = {"keyed": submit({"echo": "once"}, idempotency_key="key")}
    deployment.send("params.act", GARBAGE)
    check_each_kind(backend, ended)
    backend.ended(others["keyed"])
    until(lambda: "unparseable" in version.ackline("dlq", "list", "--json"), "the garbage to be filed")
    worker.stop()

    worker = version.start("worker", "-c", 3, ACKLINE_RETRY_DELAYS=str(DELAY_S))
    others |= {"running": submit({"gate": "upgraded"}), "unrecorded": submit({"gate": "no recorder"})}
    until(lambda: all(backend.get(others[job])["progress"] for job in ("running", "unrecorded")), "progress")
    others["delayed"] = submit({"fail_attempts": 1})
    backend.reaches(others["delayed"], "retrying")
    until(lambda: deployment.waiting_in(f"delay.{DELAY_S}000") == 1, "the retry to be delayed")
    recorder.stop()
    deployment.open_gate("no recorder")
    until(lambda: others["unrecorded"] in worker.log.read_text(), "the worker to report the job")
    worker.crash()

    queued = submit_each_kind(backend, gate="never")
    others["cancelled"] = backend.cancel(submit({}))["id"]
    mysql_url = deployment.settings["ACKLINE_MYSQL_URL"]
    others["unsent"] = backend.submit_in_transaction(mysql_url, "act", {"echo": TEXT})["id"]
    others["rowless"] = "from-another-language"
    deployment.send("params.act", json.dumps({"id": others["rowless"], "type": "act"}).encode())
    backend.close()
    until(lambda: deployment.waiting_in("params.eeg") and deployment.waiting_in("results"), "the messages")
    return Leftovers(ended, queued, others)


def read_everything(version):
    """All that this version shows of what is stored, through Python, the commands and HTTP."""
    backend, web = version.backend(), version.web()
    records = {job["id"]: job for job in backend.list()}
    succeeded = [job for job in records.values() if job["status"] == "success"]
    causes = version.json("dlq", "list")
    letters = [id for cause in causes for id in cause["ids"]]
    routes = [
        *("/v1/jobs", "/v1/groups/room%2F17", "/v1/dead-letters"),
        *(f"/v1/dead-letters/{id}" for id in letters),
        *(f"/v1/jobs/{job['id']}/result" for job in succeeded),
        *(f"/v1/jobs/{job['id']}/result?private=true" for job in succeeded if job["type"] == "score"),
    ]
    for page in ("/", *(f"/jobs/{id}" for id in records), *(f"/dead-letters/{id}" for id in letters)):
        web.get(page).raise_for_status()
    return {
        "records": records,
        "results": {job["id"]: backend.result(job["id"]) for job in succeeded},
        "outputs": {
            job["id"]: {
                name: backend.result(job["id"], name) for name in job["outputs"] if name != "private.json"
            }
            for job in succeeded
        },
        "private outputs": [
            backend.result(job["id"], "private.json") for job in succeeded if job["type"] == "score"
        ],
        "waves": [backend.waves(job["id"]) for job in succeeded if job["type"] == "eeg"],
        "list": version.json("list"),
        "causes": causes,
        "letters": {id: version.json("dlq", "show", id)[0] for id in letters},
        "http": {route: web.get(route).raise_for_status().json() for route in routes},
    }
