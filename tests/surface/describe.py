"""An installation's whole surface, taken from its code and from its running daemons."""

import json
import re
from pathlib import Path

import httpx
from prometheus_client.parser import text_string_to_metric_families

from tests.compat.deployment import free_port, until
from tests.surface.documented import Docs, code_in_docs
from tests.surface.shapes import from_schema, limits

SNAPSHOT = Path(__file__).with_name("released.json")


def released_surface(version):
    """The part of a release's surface that its own docs show. `make` keeps them in its venv."""
    return Docs(code_in_docs(version.venv / "source")).surface(describe(version))


def describe(version):
    version.ackline("init")
    port = free_port()
    daemons = [version.start("recorder", "--metrics-port", port), version.start("worker")]
    surface = json.loads(version.run("python", Path(__file__).with_name("introspect.py")))
    web = version.web()
    for daemon in daemons:
        daemon.ready()

    def ended(params):
        id = web.post("/v1/jobs", json={"type": "act", "params": params}).json()["id"]
        return web.get(f"/v1/jobs/{id}?wait=80").json()

    def recorder_metrics():
        """A metric shows its labels only once it has a sample."""
        found = metrics(httpx.get(f"http://127.0.0.1:{port}/metrics", trust_env=False, timeout=90).text)
        return found if "ackline_finished_total" in found else None

    ended({"fail_until": "never"})
    return surface | {
        "job attributes": ended({"inspect": True})["summary"]["attributes"],
        "recorder metrics": until(recorder_metrics, "the recorder to count a job"),
        "web metrics": metrics(web.get("/metrics").text),
        "routes": routes(web.get("/openapi.json").json()),
        "units": units(version),
    }


def metrics(text):
    return {
        sample.name: {"type": family.type, "labels": sorted(sample.labels)}
        for family in text_string_to_metric_families(text)
        for sample in family.samples
        if not sample.name.endswith("_created")  # the client library's own addition
    }


def routes(document):
    def json_in(part, **options):
        schema = part.get("content", {}).get("application/json", {}).get("schema")
        return from_schema(schema, document, **options) if schema else {}

    def route(operation):
        asked = {f"{one['in']} {one['name']}": one for one in operation.get("parameters", ())}
        body = operation.get("requestBody", {})
        required = [name for name, one in (asked | {"body": body}).items() if one.get("required")]
        answers = {code: one for code, one in operation["responses"].items() if code.startswith("2")}
        return {
            **{name: from_schema(one["schema"], document) for name, one in asked.items()},
            **({"body": json_in(body)} if body else {}),
            **{f"answer {code}": json_in(one, answer=True) for code, one in answers.items()},
            **limits(required=required),
        }

    return {
        f"{method.upper()} {path}": route(operation)
        for path, operations in document["paths"].items()
        for method, operation in operations.items()
    }


def units(version):
    """The words of each command line in what `ackline units` writes, and where the units read settings."""
    version.ackline("units", "units")
    return {
        file.name: {
            key: value.split()
            for key, value in re.findall(r"(?m)^(Exec\w+|EnvironmentFile)=(.*)$", file.read_text())
        }
        for file in (version.deployment.folder / "units").iterdir()
    }
