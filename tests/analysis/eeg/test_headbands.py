import json

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from ackline.analysis import BadInput
from ackline.analysis.eeg.pipeline import analyze
from ackline.analysis.eeg.synthetic import HEADBAND, Faults, Person, write_recording
from tests.analysis.eeg.files import Signal, alpha, codes, edf, overview, run, sine
from tests.analysis.eeg.headband import (
    analyse,
    band_noise,
    blinks,
    clench,
    during,
    lose_packets,
    off_skin,
    resting,
)

RATES = st.sampled_from([100, 128, 200, 220, 250, 256, 500, 512, 1000])
SEEDS = st.integers(0, 10**6)
FEW = settings(max_examples=30)


@pytest.fixture
def random():
    return np.random.default_rng(0)


def powers(rate, **channels):
    """The session's powers with nothing rejected."""
    return analyse(rate, rejection=False, **channels)["session"]["power_uv2"]


@FEW
@given(
    seed=SEEDS,
    rate=RATES,
    seconds=st.integers(120, 300),
    scale=st.floats(0.5, 2.5),
    slope=st.floats(1, 1.5),
    mains_hz=st.sampled_from([50, 60]),
    faults=st.sets(st.sampled_from(["blinks", "clench", "lost packets", "off the skin"]), min_size=1),
)
def test_a_recording_with_faults_stays_within_30_percent_of_its_clean_powers(
    seed, rate, seconds, scale, slope, mains_hz, faults
):
    random = np.random.default_rng(seed)
    clean = {label: scale * resting(random, seconds, rate, slope) for label in ("TP9", "TP10")}
    added = np.full(seconds * rate, random.choice([0, 40, 800.0]))
    if "blinks" in faults:
        added += blinks(random, seconds, rate, random.uniform(6, 15), scale * random.uniform(50, 200))
    if "clench" in faults:
        start_s, length_s = random.uniform(0, 0.8) * seconds, random.uniform(1, seconds / 5)
        added += clench(random, seconds, rate, start_s, length_s, scale * random.uniform(10, 80))
    packets = seconds // 15 if "lost packets" in faults else 0
    channels = {label: lose_packets(random, uv + added, packets) for label, uv in clean.items()}
    if "off the skin" in faults:
        channels["AF8"] = off_skin(random, seconds, rate, mains_hz, random.uniform(150, 900))

    result = analyse(rate, **channels)
    assert result["session"]["power_uv2"] == pytest.approx(powers(rate, **clean), rel=0.3)
    assert "AF8" not in result["session"]["channels"]
    assert ("lost_packets" in codes(result)) == ("lost packets" in faults)
    assert ("mains_hum" in codes(result)) == ("off the skin" in faults)


@FEW
@given(SEEDS, RATES, st.sampled_from([(9, 11), (4, 7), (15, 25)]), st.floats(8, 25), st.floats(3, 40))
def test_a_rhythm_that_swells_is_kept(seed, rate, band, uv, length_s):
    random = np.random.default_rng(seed)
    swell = np.exp(-(((np.arange(60 * rate) / rate - 35) / (length_s / 2)) ** 2))
    signal = resting(random, 60, rate) + swell * band_noise(random, 60, rate, *band, uv)
    result = analyse(rate, TP9=signal)
    assert result["channels"][0]["usable"] > 0.85
    assert result["session"]["power_uv2"] == pytest.approx(powers(rate, TP9=signal), rel=0.3)
    assert (result["session"]["quality"], codes(result)) == ("good", [])


def test_slow_waves_that_last_are_kept(random):
    signal = resting(random, 300, 128) + during(300, 128, 120, 90) * band_noise(random, 300, 128, 1, 3, 15)
    assert analyse(128, TP9=signal)["channels"][0]["usable"] > 0.95


def test_blinks_in_most_windows_do_not_set_the_quiet_level(random):
    clean = resting(random, 300, 256)
    signal = clean + blinks(random, 300, 256, 4.5, 90)
    assert powers(256, TP9=signal)["delta"] > 10 * powers(256, TP9=clean)["delta"]
    assert analyse(256, TP9=signal)["session"]["power_uv2"] == pytest.approx(powers(256, TP9=clean), rel=0.3)


@pytest.mark.parametrize("every_s", [1, 1.5, 2, 3])
def test_blinks_that_leave_no_clean_window_give_no_session_rather_than_a_sleepy_one(random, every_s):
    result = analyse(256, TP9=resting(random, 60, 256) + blinks(random, 60, 256, every_s, 100))
    assert (result["session"]["quality"], result["session"]["relative"]["delta"]) == ("unusable", None)


@pytest.mark.parametrize(
    ("rate", "seconds", "gap_every_s"),
    [(128, 460, 0), (8192, 60, 0), (256, 120, 12), (64, 60, 0)],
    ids=["short last piece", "high rate", "gaps", "no gamma"],
)
def test_a_clench_that_fills_a_piece_is_judged_by_the_pieces_around_it(random, rate, seconds, gap_every_s):
    clean = resting(random, seconds, rate)
    signal = clean + clench(random, seconds, rate, seconds - 16, 16, 10)
    onsets = [i + i // gap_every_s for i in range(seconds)] if gap_every_s else None
    result, waves = run(edf(Signal(signal, per_record=rate), onsets=onsets))
    assert result["session"]["power_uv2"]["beta"] == pytest.approx(powers(rate, A=clean)["beta"], rel=0.1)
    assert set(result["session"]["series"]["relative"]["beta"][-3:]) == {None}
    assert waves[-1].rejected[-1][2] == "artifact"


def test_a_flat_stretch_does_not_set_the_quiet_level(random):
    signal = np.where(during(60, 256, 0, 30), 5, resting(random, 60, 256))
    assert analyse(256, TP9=signal)["channels"][0]["usable"] == pytest.approx(14 / 29, abs=0.04)


def test_an_electrode_that_is_off_for_many_minutes_counts_only_while_it_is_on(random):
    clean = resting(random, 1500, 128)
    signal = np.where(during(1500, 128, 0, 900), off_skin(random, 1500, 128, 50, 400), clean)
    assert analyse(128, A=signal)["session"]["power_uv2"] == pytest.approx(powers(128, A=clean), rel=0.1)


@pytest.mark.parametrize(
    ("make", "quality", "words"),
    [
        (lambda random: random.normal(0, 8, 15360), "unusable", "AF8 (only broadband noise)"),
        (lambda random: 0.05 * resting(random, 60, 256), "unusable", "AF8 (too small or large for EEG)"),
        (lambda random: resting(random, 60, 256) + sine(60, 300, 60, 256), "poor", "60 Hz mains hum"),
        (lambda random: band_noise(random, 60, 256, 0.5, 100, 30, 2), "poor", "AF8 (far noisier"),
    ],
    ids=["white noise", "dead", "hum", "drifting"],
)
def test_a_bad_channel_is_graded_named_and_left_out_of_the_session(random, make, quality, words):
    good = resting(random, 60, 256)
    result = analyse(256, TP9=good, AF8=make(random))
    assert [channel["quality"] for channel in result["channels"]] == ["good", quality]
    assert result["session"] == analyse(256, TP9=good)["session"]
    assert words in " ".join(warning["message"] for warning in result["warnings"])


@pytest.mark.parametrize("scale", [0.3, 0.5, 1, 2])
@pytest.mark.parametrize("fault", ["loud", "drifting"])
def test_one_loose_electrode_of_four_is_left_out_however_quiet_the_recording_is(random, scale, fault):
    good = {label: scale * resting(random, 60, 200) for label in ("TP9", "AF7", "TP10")}
    drift = band_noise(random, 60, 200, 0.3, 6, 25, 2)
    loose = 4 * resting(random, 60, 200) if fault == "loud" else resting(random, 60, 200) + drift
    result = analyse(200, **good, AF8=scale * loose)
    assert result["session"] == analyse(200, **good)["session"]
    assert codes(result)


def test_a_drifting_electrode_beside_one_quiet_one_is_left_out(random):
    drifting = 0.6 * resting(random, 60, 256) + band_noise(random, 60, 256, 1, 6, 13, 2)
    result = analyse(256, TP9=0.6 * resting(random, 60, 256), AF8=drifting)
    assert (result["session"]["channels"], codes(result)) == (["TP9"], ["left_out"])


def test_two_faint_forehead_electrodes_do_not_make_the_others_look_loose(random):
    scales = {"TP9": 1.5, "AF7": 0.3, "AF8": 0.3, "TP10": 1.5}
    result = analyse(256, **{label: scale * resting(random, 60, 256) for label, scale in scales.items()})
    assert result["session"]["channels"] == list(scales)


def test_poor_channels_make_the_session_when_there_is_no_good_one(random):
    result = analyse(256, TP9=resting(random, 60, 256) + sine(50, 300, 60, 256), AF8=np.zeros(15360))
    assert (result["session"]["quality"], result["session"]["channels"]) == ("poor", ["TP9"])


def drifting(random, uv=25):
    return resting(random, 60, 256) + band_noise(random, 60, 256, 0.3, 6, uv, 1)


def keep_a_quarter(uv):
    return np.where(during(60, 256, 0, 16), uv, 5)


SPOILERS = {
    "drifting": drifting,
    "hissing": lambda random: resting(random, 60, 256) + band_noise(random, 60, 256, 30, 45, 6.5, 12),
    "mostly noise": lambda random: resting(random, 60, 256) + random.normal(0, 16, 60 * 256),
    "little clean signal": lambda random: keep_a_quarter(resting(random, 60, 256)),
}


@pytest.mark.parametrize("fault", SPOILERS)
@pytest.mark.parametrize("hum_uv", [60, 300])  # The weaker hum does not swamp a channel that is loud itself.
def test_hum_on_every_channel_does_not_let_a_bad_one_into_the_session(random, fault, hum_uv):
    sound = {label: resting(random, 60, 256) for label in ("TP9", "AF7", "TP10")}
    channels = sound | {"AF8": SPOILERS[fault](random)}
    without = analyse(256, **channels)["session"]
    hum = sine(50, hum_uv, 60, 256)
    result = analyse(256, **{label: np.where(uv == 5, 5, uv + hum) for label, uv in channels.items()})
    assert result["session"]["channels"] == without["channels"] == list(sound)
    assert result["session"]["power_uv2"] == pytest.approx(without["power_uv2"], rel=0.01)
    assert (result["session"]["quality"], codes(result)) == ("poor", ["mains_hum", "left_out"])


@pytest.mark.parametrize("loose_too", [True, False])
def test_a_drifting_electrode_is_left_out_beside_channels_with_little_clean_signal(random, loose_too):
    sound = {label: keep_a_quarter(resting(random, 60, 256)) for label in ("TP9", "AF7", "TP10")}
    loose = keep_a_quarter(drifting(random)) if loose_too else drifting(random)
    assert analyse(256, **sound, AF8=loose)["session"] == analyse(256, **sound)["session"]


def test_a_drifting_electrode_is_left_out_though_the_humming_ones_drift_as_much(random):
    humming = {label: drifting(random) + sine(50, 500, 60, 256) for label in ("AF7", "TP10")}
    result = analyse(256, TP9=resting(random, 60, 256), AF8=drifting(random), **humming)
    assert result["session"]["channels"] == ["TP9"]


def test_inputs_that_are_mostly_noise_do_not_make_real_eeg_look_loose(random):
    noisy = {label: 0.2 * SPOILERS["mostly noise"](random) for label in ("AF7", "AF8", "TP10")}
    result = analyse(256, TP9=2 * resting(random, 60, 256) + sine(50, 300, 60, 256), **noisy)
    assert [channel["quality"] for channel in result["channels"]] == ["poor"] * 4
    assert result["session"]["channels"] == ["TP9"]


def test_the_session_is_the_mean_of_its_channels_at_any_rates():
    signals = (
        Signal(sine(10, 20), "A"),
        Signal(sine(10, 20, rate=500) + sine(6, 20, rate=500), "B", per_record=500),
        Signal(sine(2, 15, rate=50), "no gamma", per_record=50),
    )
    session = overview(edf(*signals))["session"]
    assert (session["channels"], session["clean_s"], session["alpha_peak_hz"]) == (["A", "B"], 20, 10)
    expected = {"delta": 0, "theta": 100, "alpha": 200, "beta": 0, "gamma": 0}
    assert session["power_uv2"] == pytest.approx(expected, abs=0.5)
    assert (session["series"]["step_s"], session["series"]["relative"]["theta"]) == (2, [0.333] * 9)


def test_a_point_of_the_session_needs_most_of_its_channels():
    dead = np.where(during(20, 128, 8, 4), 5, sine(10, 20))
    series = analyse(128, A=dead, B=dead, C=sine(6, 20))["session"]["series"]
    assert series["relative"]["theta"] == [0.333] * 3 + [None] * 3 + [0.333] * 3


@pytest.mark.parametrize("rejection", [True, False])
@pytest.mark.parametrize(("size", "offset_uv"), [(12, 0), (12, 40), (1, 800), (700, 0)])
def test_lost_packets_get_a_warning_with_their_length(random, size, offset_uv, rejection):
    signal = lose_packets(random, resting(random, 60, 256) + offset_uv, 4, size)
    [warning] = analyse(256, rejection, TP9=signal)["warnings"]
    assert f"up to {4 * size / 256:.2f} s of TP9 are runs of zeros" in warning["message"]


def test_lost_packets_are_found_where_0_microvolts_is_not_the_digital_0(random):
    signal = lose_packets(random, resting(random, 60, 128) + 540, 5) - 500
    assert codes(overview(edf(Signal(signal, physical=(-500, 1500))))) == ["lost_packets"]


@FEW
@given(SEEDS, RATES, st.floats(0.1, 8), st.sampled_from([20, 45, 100]))
def test_a_coarse_signal_that_often_rests_at_zero_has_no_lost_packets(seed, rate, step_uv, low_pass_hz):
    uv = band_noise(np.random.default_rng(seed), 60, rate, 0.5, low_pass_hz, 7, 1.5)
    assert codes(analyse(rate, rejection=False, TP9=np.rint(uv / step_uv) * step_uv)) == []


@FEW
@given(SEEDS, RATES, st.sampled_from([0.5, 1, 2, 5]), st.floats(0.25, 0.8), st.sampled_from([0, -1000, None]))
def test_records_that_end_in_padding_get_a_warning(seed, rate, record_s, filled, value):
    size = round(rate * record_s)
    records = resting(np.random.default_rng(seed), 30, rate).reshape(-1, size)
    end = round(filled * size)
    records[:, end:] = records[:, end - 1 : end] if value is None else value
    result = overview(edf(Signal(records.ravel(), per_record=size), record_s=record_s))
    assert "padded_records" in codes(result)
    assert "lost_packets" not in codes(result)
    assert result["session"]["quality"] == "unusable"


@pytest.mark.parametrize(("gain", "warns"), [(0.5, False), (0.1, True), (1 / 24, True)])
def test_a_gain_too_low_for_eeg_gets_a_warning_and_no_session(random, gain, warns):
    result = analyse(256, TP9=gain * resting(random, 60, 256))
    assert ("odd_amplitude" in codes(result)) == (result["session"]["quality"] == "unusable") == warns


def test_a_little_hum_is_no_fault(random):
    result = analyse(256, TP9=resting(random, 60, 256) + sine(50, 15, 60, 256))
    assert (result["session"]["quality"], codes(result)) == ("good", [])


def test_reference_flags_are_skipped_and_the_ear_electrodes_are_not():
    result = overview(edf(*map(alpha, ["POL $A1", "$A2", "EEG A1-Ref", "POL A2"])))
    assert [entry["label"] for entry in result["skipped"]] == ["POL $A1", "$A2"]


@pytest.mark.parametrize("version", [b"0\xa0", b"0\xff", b"0\n", b"0,", b"0      x"])
def test_a_stray_byte_in_the_version_changes_nothing(version):
    assert overview(edf(alpha(), version=version)) == overview(edf(alpha()))


@pytest.mark.parametrize("encoding", ["utf-8", "utf-8-sig", "utf-16"])
@pytest.mark.parametrize(
    ("head", "what"),
    [
        ("TimeStamp,Delta_TP9,Delta_AF7,RAW_TP9", "Muse headband from Mind Monitor"),
        ("timestamps,TP9,AF7,AF8,TP10,Right AUX", "Muse headband"),
        ("%OpenBCI Raw EXG Data\n%Sample Rate = 250 Hz", "OpenBCI"),
        ("title:Secret, start timestamp:1\nTimestamp,EEG.Counter,EEG.AF3", "Emotiv"),
        ("Secret;Fp1", "table of numbers"),
        ("0.000000,1.5", "table of numbers"),
    ],
)
def test_a_csv_export_is_refused_with_what_it_is_and_how_to_get_an_edf(head, what, encoding):
    with pytest.raises(BadInput, match=f"not EDF or BDF: it is .*{what}.*Export EDF") as refusal:
        overview((head + "\r\n0.004,812.5,-3.25" * 900).encode(encoding))
    assert "secret" not in str(refusal.value).lower()


def generate(folder, **options):
    write_recording(folder / "in.edf", minutes=2, channels=HEADBAND, rate_hz=256, **options)
    return analyze(folder / "in.edf", folder)


def test_generated_people_differ_and_each_shows_their_own_alpha_peak(tmp_path):
    shares = []
    for seed in range(8):
        person = Person.random(seed)
        session = generate(tmp_path, seed=seed, person=person)["session"]
        assert session["quality"] == "good"
        assert session["alpha_peak_hz"] == pytest.approx(person.alpha_hz, abs=0.5)
        shares.append(session["relative"]["alpha"])
    assert np.ptp(shares) > 0.25


def test_a_generated_bad_headband_is_found_out(tmp_path):
    faults = Faults(off_skin=["AF8"], mains_hz=60, clenches_per_minute=2, lost_packets=0.002)
    result = generate(tmp_path, faults=faults)
    assert result["session"]["channels"] == ["TP9", "AF7", "TP10"]
    assert codes(result) == ["lost_packets", "mains_hum", "nothing_usable"]
    assert result["session"]["clean_s"] < generate(tmp_path)["session"]["clean_s"] - 10

    on_the_table = generate(tmp_path, faults=Faults(off_skin=HEADBAND))["session"]
    assert (on_the_table["quality"], on_the_table["channels"]) == ("unusable", [])
    assert "NaN" not in json.dumps(on_the_table)
