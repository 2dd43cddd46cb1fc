"""The examples in docs/http.md, run as they are printed."""

import json
import os
import re
import shutil
import subprocess

import pytest

from tests.ackline.web.site import examples
from tests.support.service import ROOT


def test_the_curl_walk_through_goes_from_upload_to_result(site, recording, tmp_path):
    if missing := [program for program in ("curl", "jq") if not shutil.which(program)]:
        pytest.skip(f"{missing[0]} is not installed")
    (tmp_path / ".ackline").mkdir()
    (tmp_path / ".ackline/env").write_text(f"ACKLINE_API_TOKEN={site.token}\n")
    shutil.copy(recording, tmp_path / "recording.edf")
    script = "".join(examples("http.md", "sh")).replace("http://127.0.0.1:8000", site.url)
    command, env = ["bash", "-euo", "pipefail", "-c", script], {"PATH": os.environ["PATH"]}
    done = subprocess.run(command, cwd=tmp_path, env=env, capture_output=True, text=True)
    assert done.returncode == 0, done.stdout + done.stderr

    status, shares, room = json.loads(subprocess.check_output(["jq", "-s"], input=done.stdout, text=True))
    [job] = site.service.jobs.list(group="room-17")
    assert (status, room, job.owner) == ("success", {"finished": 1, "total": 1}, "3205")
    assert shares == site.service.jobs.result(job.id)["session"]["relative"]
    assert sum(shares.values()) == pytest.approx(1, abs=0.01)
    waves = "waves.msgpack.zst"
    assert (tmp_path / waves).read_bytes() == site.service.jobs.result(job.id, waves)


def test_the_example_of_an_error_is_a_real_one(site):
    [printed] = examples("http.md", "json")
    answer = site.post("/v1/jobs", json={"type": "eeg", "params": {"key": 5}}).json()
    assert answer | {"title": ""} == json.loads(printed) | {"title": ""}  # Python 3.13 renames the status


def test_the_table_of_routes_is_complete(site):
    paths = site.get("/openapi.json").json()["paths"]
    served = {f"{method.upper()} {path}" for path, methods in paths.items() for method in methods}
    assert set(re.findall(r"(?m)^\| `([A-Z]+ /\S+)`", (ROOT / "docs/http.md").read_text())) == served
