"""Jobs of every kind, and the outcome that each must have, whichever version handles it."""

import numpy as np
import pyedflib
import pytest

TEXT = {"text": 'µV² 脑电 🧠 "quoted"\n', "numbers": [2**53 - 1, -0.25], "nested": {"nothing": None}}
TRUTH = "id,y,Usage\na,1,Public\nb,2,Public\nc,3,Private\n"
PREDICTIONS = "id,y\na,1.5\nb,3\nc,7\n"
PUBLIC_MAE, PRIVATE_MAE = 0.75, 4
ALPHA_UV2 = pytest.approx(20**2 / 2, rel=0.05)  # the power of the recording's sine


def write_inputs(folder):
    (folder / "truth.csv").write_text(TRUTH)
    (folder / "predictions.csv").write_text(PREDICTIONS)
    seconds = np.arange(30 * 250) / 250
    uv = 20 * np.sin(2 * np.pi * 10 * seconds) + np.random.default_rng(0).normal(0, 2, (2, len(seconds)))
    headers = pyedflib.highlevel.make_signal_headers(["O1", "O2"], dimension="uV", sample_frequency=250)
    pyedflib.highlevel.write_edf(str(folder / "rest.edf"), uv, headers)


def submit_each_kind(backend, gate="mended"):
    """Returns the ids by kind. The dead letter's job succeeds once its gate is open."""
    truth, predictions, recording = map(backend.upload, ("truth.csv", "predictions.csv", "rest.edf"))
    jobs = {
        "plain": ("act", {"echo": TEXT}),
        "output": ("act", {"copy": truth}),
        "retried": ("act", {"fail_attempts": 1}),
        "rejected": ("act", {"reject": "this input is wrong"}),
        "dead": ("act", {"fail_until": gate}),
        "eeg": ("eeg", {"key": recording}),
        "score": ("score", {"key": predictions, "truth": truth, "metrics": ["mae"]}),
    }
    return {kind: backend.submit(*job, owner="Zoë", group="room/17")["id"] for kind, job in jobs.items()}


def check_each_kind(backend, ids):
    """Wait for the jobs of `submit_each_kind`, and check their outcomes."""
    jobs = {
        kind: backend.ended(id, "failed" if kind in ("rejected", "dead") else "success")
        for kind, id in ids.items()
    }
    assert {(job["owner"], job["group"]) for job in jobs.values()} == {("Zoë", "room/17")}
    assert backend.result(ids["plain"]) == {"echo": TEXT}
    assert backend.result(ids["output"], "copy.csv") == TRUTH.encode().hex()
    assert "copying" in jobs["output"]["timings_ms"]
    assert codes(jobs["retried"]) == ["exception", None]
    assert codes(jobs["dead"]) == ["exception", "exception"]
    assert_holds(jobs["rejected"]["error"], {"code": "rejected", "message": "this input is wrong"})
    channels = backend.result(ids["eeg"])["channels"]
    assert {one["label"]: one["power_uv2"]["alpha"] for one in channels} == {"O1": ALPHA_UV2, "O2": ALPHA_UV2}
    assert [waves["label"] for waves in backend.waves(ids["eeg"])] == ["O1", "O2"]
    assert backend.result(ids["score"])["scores"] == {"mae": PUBLIC_MAE}


def codes(job):
    """Each attempt's error code."""
    return [attempt["error"] and attempt["error"]["code"] for attempt in job["history"]]


def assert_holds(found, expected):
    """Two documents are equal, but for keys that `found` has added at any depth."""

    def trimmed(found, expected):
        if isinstance(found, dict) and isinstance(expected, dict):
            return {key: trimmed(found[key], expected[key]) for key in expected if key in found}
        if isinstance(found, list) and isinstance(expected, list) and len(found) == len(expected):
            return list(map(trimmed, found, expected))
        return found

    assert trimmed(found, expected) == expected
