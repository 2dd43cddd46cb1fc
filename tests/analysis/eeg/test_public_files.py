import json

import pytest

from ackline.analysis import BadInput
from tests.analysis.eeg.files import codes, overview

CAUSES = {
    "no samples": "no samples",
    "the file is empty": "the file is empty",
    "not EDF or BDF": "not EDF or BDF",
    "no EEG channel; lists those found": "no EEG channel; it has ECG",
    "shorter than one 4 s window": "shorter than one 4 s window",
}


def test_every_headband_file_gives_its_expected_outcome(shared, subtests):
    cases = json.loads((shared / "eeg/headband/expected.json").read_text())
    assert cases
    for case in cases:
        with subtests.test(case["file"]):
            result = overview((shared / "eeg/headband" / case["file"]).read_bytes())
            session = result["session"]
            assert bool(result["warnings"]) == case.get("warns", False)
            if "session_uv2" in case:
                assert session["power_uv2"] == pytest.approx(case["session_uv2"], rel=0.3)
            qualities = {channel["label"]: channel["quality"] for channel in result["channels"]}
            assert case.get("quality", {}).items() <= qualities.items()
            assert result["channels"][0]["usable"] > case.get("usable_over", -1)
            assert (
                set(case.get("left_out", [])) == qualities.keys() - session["channels"]
                or "session_uv2" not in case
            )
            assert case.get("skips", []) == [entry["label"] for entry in result["skipped"]]


def test_every_montage_file_gives_the_session_of_its_scalp_electrodes(shared, subtests):
    cases = json.loads((shared / "eeg/montages/expected.json").read_text())
    assert cases
    for case in cases:
        with subtests.test(case["file"]):
            result = overview((shared / "eeg/montages" / case["file"]).read_bytes())
            session, expected = result["session"], case["session_uv2"]
            assert {band: session["power_uv2"][band] for band in expected} == pytest.approx(
                expected, rel=0.01
            )
            labels = [entry["label"] for entry in result["channels"] + result["skipped"]]
            assert [label for label in labels if label not in session["channels"]] == case["left_out"]
            assert set(case.get("counted", [])) <= set(session["channels"])


@pytest.mark.parametrize("kind", ["real", "quirks"])
def test_every_public_file_gives_its_expected_outcome(shared, kind, subtests):
    cases = json.loads((shared / "eeg" / kind / "expected.json").read_text())
    assert cases
    for case in cases:
        with subtests.test(case["file"]):
            check(case, (shared / "eeg" / kind / case["file"]).read_bytes())


def check(case, data):
    if "refused" in case:
        with pytest.raises(BadInput, match=CAUSES[case["refused"]]):
            overview(data)
        return
    result = overview(data, rejection=False)
    powers = {channel["label"]: channel["power_uv2"] for channel in result["channels"]}
    for label, expected in case.get("power_uv2", {}).items():
        assert {band: powers[label][band] for band in expected} == pytest.approx(expected, rel=0.01)
    assert bool(result["warnings"]) == case.get("warns", False)
    assert set(case.get("skips", [])) <= {entry["label"] for entry in result["skipped"] if entry["reason"]}
    if "duration_s" in case:
        assert result["duration_s"] == case["duration_s"]
    if "channels" in case:
        assert len(result["channels"]) == case["channels"]


def test_rejection_keeps_large_real_alpha(shared):
    result = overview((shared / "eeg/real/S003R02.edf").read_bytes(), channels=["O1", "Oz", "O2"])
    assert len(result["channels"]) == 3
    for channel in result["channels"]:
        assert (channel["usable"], channel["quality"]) == (1, "good")
        assert 10 <= channel["alpha_peak_hz"] <= 10.5


def test_rejection_removes_most_of_the_blink_power(shared):
    data = (shared / "eeg/real/S003R01.edf").read_bytes()
    raw, clean = (overview(data, channels=["Fp1"], rejection=on)["channels"][0] for on in (False, True))
    assert clean["power_uv2"]["delta"] < 0.2 * raw["power_uv2"]["delta"]


def test_electrodes_that_are_noisy_throughout_are_rejected_and_named(shared):
    data = (shared / "eeg/real/S003R02.edf").read_bytes()
    noisy, neighbours = ["C4..", "Cp6."], ["C2..", "C6..", "Cp4.", "Tp8."]
    raw, clean = (overview(data, channels=noisy + neighbours, rejection=on) for on in (False, True))
    delta = {channel["label"]: channel["power_uv2"]["delta"] for channel in raw["channels"]}
    assert min(map(delta.get, noisy)) > 9 * max(map(delta.get, neighbours))
    usable = {channel["label"]: channel["usable"] for channel in clean["channels"]}
    assert usable == dict.fromkeys(noisy, 0) | dict.fromkeys(neighbours, 1)
    assert "C4.., Cp6." in clean["warnings"][0]["message"]


def test_a_real_file_that_is_only_cut_off_is_not_taken_for_damaged(shared):
    for path in (shared / "eeg/real").glob("*.?df"):
        assert "partial_record" in codes(overview(path.read_bytes()[:-7], rejection=False)), path.name


def test_a_real_file_copied_in_text_mode_is_refused(shared):
    for path in (shared / "eeg/real").glob("*.?df"):
        with pytest.raises(BadInput, match="damaged in transfer"):
            overview(path.read_bytes().replace(b"\n", b"\r\n"))
