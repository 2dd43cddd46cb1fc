"""Which channels make up the session, in recordings that hold more than scalp EEG."""

import numpy as np
import pytest

from tests.analysis.eeg.files import Signal, alpha, codes, edf, overview, run
from tests.analysis.eeg.headband import analyse, band_noise, resting


@pytest.fixture
def random():
    return np.random.default_rng(0)


def session_of(labels, **options):
    return overview(edf(*map(alpha, labels)), **options)["session"]["channels"]


def numbered(letters, count):
    return [f"{letter}{number}" for letter in letters for number in range(1, count + 1)]


def eye_lead(random):
    """Slow eye movements, too small for any rule on the signal to object."""
    return band_noise(random, 60, 128, 0.5, 45, 9, 2)


@pytest.mark.parametrize("rejection", [True, False])
def test_eye_leads_are_analysed_but_change_nothing_in_the_session(random, rejection):
    scalp = {label: resting(random, 60, 128) for label in ("C3", "O1")}
    result = analyse(128, rejection, **scalp, E1=eye_lead(random), E2=eye_lead(random))
    assert result["session"] == analyse(128, rejection, **scalp)["session"]
    assert [(one["label"], one["quality"], one["in_session"]) for one in result["channels"]] == [
        ("C3", "good", True),
        ("O1", "good", True),
        ("E1", "good", False),
        ("E2", "good", False),
    ]
    assert codes(result) == ["not_scalp"]
    assert "E1, E2" in result["warnings"][0]["message"]


def test_scalp_positions_are_known_however_they_are_written_and_nothing_else_joins_them():
    scalp = (
        "Fp1, FP2-LE, EEG Fpz-Cz, EEG F1-Ref, EEG-F7, EEGF8, EEG.AF3, RAW_TP10, POL T1, Oz.., T10., POz, FCC3h, "
        "C3-M2, C4:A1, F3/A2, O1A2, FzCz, A1-T3, M2-T4, Ch1 (P3), 2-P4, Muse TP9, 脑电T5"
    )
    others = (
        "E1, E2, E1-Fpz, E2_Fpz, EXG1, EXG8-Cz, POL X1, POL E, EEG PG1-Ref, A1, EEG A2-Ref, M1-M2, Nz, CO2, "
        "左眼电, 右眼电-Cz, Auge links, Oeil G-Fpz, BIP1, Ch33, 34, "
    )
    assert session_of(others.split(", ") + scalp.split(", ")) == scalp.split(", ")


def test_every_scalp_position_that_mne_knows_counts():
    mne = pytest.importorskip("mne")
    renamed = "colin27_1005" in mne.channels.get_builtin_montages()
    names = mne.channels.make_standard_montage("colin27_1005" if renamed else "standard_1005").ch_names
    assert set(names) - set(session_of(names)) == {"A1", "A2", "M1", "M2"}


@pytest.mark.parametrize(
    ("scalp", "others"),
    [
        (numbered("E", 6), []),
        ([*numbered("E", 32), "Cz"], ["VREF"]),
        (numbered("ABCD", 32), [f"EXG{number}" for number in range(1, 9)]),
        (numbered("ABCDEFGH", 32), ["EXG1"]),
        (["F3", "F4", "C3", "C4", "O1", "O2"], ["A1", "A2", "E1", "E2"]),
        (["C3", "C4"], numbered("E", 4)),
        (["C3"], [f"X{number}" for number in range(1, 9)]),
        (["Ch1", "Ch2", "A1", "left", ""], []),
    ],
    ids=[
        "EGI",
        "EGI with Cz",
        "BioSemi 128",
        "BioSemi 256",
        "sleep",
        "four eye leads",
        "one position",
        "no position",
    ],
)
def test_the_other_labels_show_whether_a_numbered_electrode_is_on_the_scalp(scalp, others):
    assert session_of(scalp + others) == scalp


def test_a_signal_that_is_not_eeg_does_not_show_that_the_recording_has_positions():
    data = edf(alpha("Ch1"), alpha("CQ_AF3"), alpha("P1", unit="mmHg"))
    assert overview(data)["session"]["channels"] == ["Ch1"]


def test_channels_that_are_asked_for_count_wherever_they_lie():
    result = overview(edf(*map(alpha, ["C3", "O1", "E1"])), channels=["C3", "E1"])
    assert (result["session"]["channels"], codes(result)) == (["C3", "E1"], [])


@pytest.mark.parametrize(
    "scalp", [Signal(np.zeros(2560), "C3"), alpha("C3", physical=(0, 0))], ids=["flat", "unreadable"]
)
def test_another_input_does_not_stand_in_for_a_dead_scalp(scalp):
    result, waves = run(edf(scalp, alpha("EXG1")))
    assert (result["session"]["quality"], result["session"]["channels"]) == ("unusable", [])
    assert waves[-1].label == "EXG1"


def test_other_inputs_do_not_decide_which_electrode_is_loose(random):
    scalp = {label: resting(random, 60, 128) for label in ("C3", "O1")}
    faint = {f"X{number}": 0.25 * resting(random, 60, 128) for number in range(1, 5)}
    loud = {f"X{number}": 4 * resting(random, 60, 128) for number in range(1, 5)}
    assert analyse(128, **scalp, **faint)["session"]["channels"] == ["C3", "O1"]
    assert analyse(128, **scalp, O2=4 * resting(random, 60, 128), **loud)["session"]["channels"] == [
        "C3",
        "O1",
    ]
