import json
import tracemalloc

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from scipy import signal

from ackline.analysis.eeg import pieces, recording
from ackline.analysis.eeg.method import BANDS
from ackline.analysis.eeg.pipeline import analyze
from ackline.analysis.eeg.synthetic import write_recording
from tests.analysis.eeg.files import Signal, brown, codes, edf, first, noise, overview, run, sine

RATES = [100, 125, 128, 160, 173.61, 200, 220, 250, 256, 500, 512, 999, 1000, 1024, 2048]


@given(
    st.sampled_from(RATES), st.sampled_from(list(BANDS)), st.floats(0, 1), st.floats(5, 90), st.floats(0, 6)
)
def test_a_sine_lands_in_its_band_with_its_power_and_phase(rate, band, place, uv, phase):
    low, high, _ = BANDS[band]
    hz = low + 0.6 + place * (high - low - 1.2)  # clear of the slopes, which neighbours share
    record_s = 1 if rate % 1 == 0 else 100
    seconds = max(20, record_s)
    source = Signal(sine(hz, uv, seconds, rate, phase), per_record=round(rate * record_s))
    result, [waves] = run(edf(source, record_s=record_s))

    assert result["channels"][0]["power_uv2"][band] == pytest.approx(uv**2 / 2, rel=0.01)
    assert result["channels"][0]["relative"][band] > 0.99
    for name, wave in waves.uv.items():
        t = waves.times(name)
        expected = uv * np.sin(2 * np.pi * hz * t + phase) * (name == band)
        assert np.abs(wave - expected)[(t > 3) & (t < seconds - 3)].max() < 0.01 * uv


@pytest.mark.parametrize(("rate", "seconds"), [(128, 1001), (1000, 301), (16384, 21)])
def test_the_joins_between_pieces_leave_no_trace(rate, seconds):
    tones = {"delta": 2.3, "theta": 6.1, "alpha": 10.7, "beta": 21.3, "gamma": 40.9}
    uv = 4000 + sum(sine(hz, 20, seconds, rate) for hz in tones.values())
    result, [waves] = run(edf(Signal(uv, per_record=rate, range_uv=9000), width=3))
    for band, hz in tones.items():
        t = waves.times(band)
        assert len(t) == seconds * waves.rate_hz[band]
        assert (
            np.abs(waves.uv[band] - 20 * np.sin(2 * np.pi * hz * t))[(t > 3) & (t < seconds - 3)].max() < 0.2
        )
        assert result["series"]["power_uv2"][0][band] == pytest.approx(
            [200] * len(result["series"]["relative"][0][band]), rel=0.01
        )


@pytest.mark.parametrize("seconds", [4, 5, 446, 447, 448, 450, 1000])
def test_powers_match_scipy_on_noise_of_any_length(seconds):
    uv = brown(seconds) + np.linspace(300, 500, seconds * 128)
    hz, density = signal.welch(uv, 128, "hann", 512)
    expected = {name: density[(hz >= b.low_hz) & (hz < b.high_hz)].sum() / 4 for name, b in BANDS.items()}
    assert first(edf(Signal(uv), width=3), rejection=False)["power_uv2"] == pytest.approx(expected, rel=1e-4)


def test_an_inverted_range_flips_the_waves():
    _, [upright, flipped] = run(edf(Signal(brown()), Signal(brown(), physical=(1000, -1000))))
    assert np.array_equal(flipped.uv["alpha"], -upright.uv["alpha"])
    assert upright.uv["alpha"].std() > 1


def test_a_band_that_the_rate_cannot_carry_is_null():
    result, [waves] = run(edf(Signal(sine(10, 20, rate=50), per_record=50)))
    channel = result["channels"][0]
    assert channel["power_uv2"]["alpha"] == pytest.approx(200, rel=0.01)
    assert [channel[field][band] for field in ("power_uv2", "relative") for band in ("beta", "gamma")] == [
        None
    ] * 4
    assert result["series"]["power_uv2"][0]["gamma"] == [None] * 9
    assert list(waves.uv) == ["delta", "theta", "alpha"]
    assert codes(result) == ["low_rate"]


@given(st.sampled_from([32, 128, 250]), st.sampled_from([4, 6, 10, 20, 60]), st.integers(0, 10**6))
def test_white_noise_has_no_alpha_peak(rate, seconds, seed):
    signals = [Signal(noise(10, seconds, rate, seed + i), per_record=rate) for i in range(4)]
    assert [channel["alpha_peak_hz"] for channel in overview(edf(*signals))["channels"]] == [None] * 4


@pytest.mark.parametrize(
    ("uv", "peak"),
    [
        (brown(60) + sine(9.5, 8, 60), 9.5),
        (sine(12, 20, 4), 12),
        (brown(60), None),
        (brown(60) + sine(7.5, 30, 60), None),
        (sine(20, 50, 60), None),
        (signal.lfilter(*signal.butter(8, 12, fs=128), noise(30, 60)), None),
    ],
    ids=["rhythm", "one window", "1/f", "theta next door", "pure beta", "low-passed noise"],
)
def test_the_alpha_peak_is_reported_only_where_one_stands_out(uv, peak):
    assert first(edf(Signal(uv)))["alpha_peak_hz"] == peak


@pytest.mark.parametrize(
    ("spoil", "reason"),
    [
        (lambda uv: uv + 400 * np.exp(-(((np.arange(256) - 128) / 14) ** 2)), "artifact"),
        (lambda uv: uv + sine(35, 500, 2) * np.hanning(256), "artifact"),
        (lambda uv: uv * 0, "flat"),
        (lambda uv: uv + 1500 * np.hanning(256), "clipped"),
    ],
    ids=["blink", "muscle", "flat", "clipped"],
)
@pytest.mark.parametrize("at_s", [20, 446])  # the second lies where two pieces meet
def test_spoilt_windows_are_left_out_and_listed(spoil, reason, at_s):
    uv = sine(10, 20, 500)
    uv[at_s * 128 : (at_s + 2) * 128] = spoil(uv[at_s * 128 : (at_s + 2) * 128])
    result, [waves] = run(edf(Signal(uv)))
    assert result["channels"][0]["usable"] == pytest.approx(247 / 249, abs=1e-4)
    assert sum(result["channels"][0]["power_uv2"].values()) == pytest.approx(200, rel=0.001)
    assert (waves.rejected[0][0], waves.rejected[-1][1]) == (at_s - 2, at_s + 4)
    assert {why for _, _, why in waves.rejected} == {reason}
    assert first(edf(Signal(uv)), rejection=False)["usable"] == 1


def test_strong_alpha_mains_hum_and_peaks_that_touch_the_rail_are_kept():
    signals = Signal(sine(10, 180)), Signal(sine(10, 20) + sine(50, 600)), Signal(sine(16, 50), range_uv=50)
    assert [channel["usable"] for channel in overview(edf(*signals))["channels"]] == [1, 1, 1]


def test_a_dead_channel_has_no_powers_and_a_warning():
    result = overview(edf(Signal(np.full(2560, 7.0))))
    assert set(result["channels"][0]["power_uv2"].values()) == {None}
    assert (result["channels"][0]["usable"], codes(result)) == (0, ["nothing_usable"])


def test_powers_that_rest_on_few_windows_get_a_warning():
    result = overview(edf(Signal(np.concatenate([sine(10, 20, 4), np.zeros(2048)]))))
    assert (result["channels"][0]["usable"], codes(result)) == (0.1111, ["little_usable"])


def test_the_series_follows_the_signal_and_is_null_where_rejected():
    series = overview(edf(Signal(np.concatenate([sine(10, 20, 8), np.zeros(512), sine(20, 10, 8)]))))[
        "series"
    ]
    assert series["step_s"] == 2
    assert series["power_uv2"][0]["alpha"] == pytest.approx([200] * 3 + [None] * 3 + [0] * 3, abs=0.2)
    assert series["relative"][0]["beta"] == [0] * 3 + [None] * 3 + [1] * 3


def test_an_hour_of_six_channels_gives_small_outputs(tmp_path):
    write_recording(tmp_path / "in.edf", minutes=60)
    result = analyze(tmp_path / "in.edf", tmp_path)
    stored = [(tmp_path / f"{name}.msgpack.zst").stat().st_size for name in ("overview", "waves")]
    assert stored[0] < len(json.dumps(result)) < 100_000
    assert sum(stored) <= 1.2 * (tmp_path / "in.edf").stat().st_size
    front, back = result["channels"][0], result["channels"][-1]
    assert 0.7 < front["usable"] < 0.95 < back["usable"]
    assert back["alpha_peak_hz"] == 10


def test_memory_grows_neither_with_the_length_nor_with_the_channels(tmp_path, monkeypatch):
    monkeypatch.setattr(recording, "IN_MEMORY_BYTES", 1 << 20)  # This lets small files pass the limit.

    def peak(seconds, channels):
        (tmp_path / "in.edf").write_bytes(edf(*[Signal(brown(seconds, 512), per_record=512)] * channels))
        tracemalloc.start()
        try:
            analyze(tmp_path / "in.edf", tmp_path)
            return tracemalloc.get_traced_memory()[1]
        finally:
            tracemalloc.stop()

    assert max(peak(9000, 1), peak(900, 10)) < 1.3 * peak(900, 1)


def test_the_fft_is_right_with_and_without_numpys_private_function(monkeypatch):
    rows = np.random.default_rng(0).normal(size=(5, 1000)).astype(np.float32)
    assert pieces._rfft, "NumPy has moved the function, so the analysis has become slower"
    fast = pieces.rfft(rows)
    monkeypatch.setattr(pieces, "_rfft", None)
    for spectra in (fast, pieces.rfft(rows)):
        assert spectra.dtype == np.complex64
        assert spectra == pytest.approx(np.fft.rfft(rows.astype(float)), abs=1e-4)
