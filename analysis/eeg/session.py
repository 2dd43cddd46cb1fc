"""Grade each channel as good, poor or unusable, and combine the best into one result for the recording.

The warnings about the signal itself are here too. Those about the file are given while it is read.
"""

from collections import defaultdict
from collections.abc import Mapping, Sequence
from statistics import median_high, median_low
from typing import Literal, NamedTuple

import numpy as np

from .method import BANDS, Doubles, Warnings, list_labels
from .spectrum import ChannelResult, alpha_peak, white_share

Quality = Literal["good", "poor", "unusable"]

_EEG_RANGE_UV2 = (2.0, 1e7)  # Scalp EEG has a total power well inside this range.
_GOOD_SHARE, _GOOD_S = 1 / 3, 10  # A good channel keeps this share of its windows, and this many seconds.
_LEAST_SHARE, _LEAST_S = 0.1, 30  # A poor channel keeps this share of its windows, or this many seconds.
_WHITE_POOR, _WHITE_UNUSABLE = 0.6, 0.8
_HUM_WINDOWS = 0.25
# An outlier has this many times the usual channel's power in one of these bands, each given with its fixed
# power. Alpha and its neighbours are not compared, since they differ widely across the head.
_OUTLIER_RATIO = 8
_OUTLIER_UV2 = {"delta": 80, "gamma": 30}


class Grade(NamedTuple):
    quality: Quality
    reason: str = ""


_GOOD = Grade("good")
_HUM = Grade("poor", "mains hum")
_LITTLE_CLEAN = Grade("poor", "little clean signal")
_MOSTLY_NOISE = Grade("poor", "mostly broadband noise")
_OUTLIER = Grade("poor", "far noisier than the other channels")
# These grades can make a session, and each harms the band powers more than the one before. Hum lies outside the
# bands. The order keeps a mild fault that every channel shares from hiding a worse one in a single channel.
_BEST_FIRST = (_GOOD, _HUM, _LITTLE_CLEAN, _MOSTLY_NOISE, _OUTLIER)

# Channels are compared within each of these groups. A mild fault does not excuse a channel from the comparison,
# and the narrower groups keep faulty channels from raising the limit for sound ones. Noise is no measure of EEG.
_PEER_GROUPS = ({_GOOD}, {_GOOD, _HUM}, {_GOOD, _HUM, _LITTLE_CLEAN}, {_MOSTLY_NOISE})


def grade_channels(results: Sequence[ChannelResult]) -> list[Grade]:
    """Grade each channel by its own signal, and then compare those on the scalp with one another."""
    grades = [_grade(result) for result in results]
    scalp = {i: result.powers for i, result in enumerate(results) if result.channel.on_scalp}
    outliers: set[int] = set()
    for group in _PEER_GROUPS:
        outliers |= _find_outliers({i: powers for i, powers in scalp.items() if grades[i] in group})
    return [_OUTLIER if i in outliers else grade for i, grade in enumerate(grades)]


def _find_outliers(channels: Mapping[int, Doubles]) -> set[int]:
    """The channels that drift or hiss far more than the others. Each is given with its band powers."""
    outliers: set[int] = set()
    for name, least_uv2 in _OUTLIER_UV2.items():
        band = list(BANDS).index(name)
        if peers := {i: powers for i, powers in channels.items() if i not in outliers and band < len(powers)}:
            limit = _outlier_limit(list(peers.values()), band, least_uv2)
            outliers |= {i for i, powers in peers.items() if powers[band] > limit}
    return outliers


def _outlier_limit(channels: Sequence[Doubles], band: int, least_uv2: float) -> float:
    """The power in a band above which a channel is too far from the others.

    Where half of the channels are quiet and half loud, either half could be at fault, so the loud ones must
    also pass a fixed power. Against a majority, it is enough to pass the usual channel's total power.
    """
    in_band = [float(powers[band]) for powers in channels]
    total = median_high(float(powers.sum()) for powers in channels)
    against_half = max(_OUTLIER_RATIO * median_low(in_band), least_uv2)
    against_majority = max(_OUTLIER_RATIO * median_high(in_band), total)
    return min(against_half, against_majority)


def _swamping_mains_hz(result: ChannelResult) -> int | None:
    """The mains frequency whose hum swamps much of the channel, if there is one."""
    if result.powers.sum() < _EEG_RANGE_UV2[0]:
        return None  # There is no signal to swamp, as in a test tone.
    return next((hz for hz, share in result.hum_shares.items() if share >= _HUM_WINDOWS), None)


def _grade(result: ChannelResult) -> Grade:
    """The worst fault that the channel shows by itself."""
    if result.usable < _LEAST_SHARE and result.clean_s < _LEAST_S:
        return Grade("unusable", "too little clean signal")
    if not _EEG_RANGE_UV2[0] <= result.powers.sum() <= _EEG_RANGE_UV2[1]:
        return Grade("unusable", "too small or large for EEG")
    white = white_share(result.hz, result.density[np.newaxis])[0]
    if white > _WHITE_UNUSABLE:
        return Grade("unusable", "only broadband noise")
    if white > _WHITE_POOR:
        return _MOSTLY_NOISE
    if result.usable < _GOOD_SHARE or result.clean_s < _GOOD_S:
        return _LITTLE_CLEAN
    return _HUM if _swamping_mains_hz(result) else _GOOD


class Session(NamedTuple):
    quality: Quality
    clean_s: float
    members: list[int]  # These are indexes of channels.
    labels: list[str]
    alpha_peak_hz: float | None
    powers: Doubles  # The values are µV² by band, with NaN for unknown.
    series: Doubles  # The values are µV² by band and point.


def _best_channels(results: Sequence[ChannelResult], grades: Sequence[Grade]) -> list[int]:
    """The indexes of the scalp channels that have the best grade among them, unless that is unusable."""
    scalp = {i: grades[i] for i, result in enumerate(results) if result.channel.on_scalp}
    best = next((grade for grade in _BEST_FIRST if grade in scalp.values()), None)
    return [i for i, grade in scalp.items() if grade == best]


def combine(results: Sequence[ChannelResult], grades: Sequence[Grade]) -> Session:
    best = _best_channels(results, grades)
    if not best:
        unknown = np.full((len(BANDS), results[0].series.shape[1]), np.nan)
        return Session("unusable", 0.0, [], [], None, unknown[:, 0], unknown)

    # Shares can be compared only over the same bands, so channels that lack upper bands give way.
    bands = max(len(results[i].powers) for i in best)
    members = [i for i in best if len(results[i].powers) == bands]
    chosen = [results[i] for i in members]
    hz = chosen[0].hz
    density = np.mean([np.interp(hz, result.hz, result.density) for result in chosen], axis=0)
    series = np.array([result.series for result in chosen])
    # A point needs most of the channels. Sites differ, so the few that are left would show a false change.
    known = np.isfinite(series).sum(axis=0)
    return Session(
        quality=grades[members[0]].quality,
        clean_s=float(np.mean([result.clean_s for result in chosen])),
        members=members,
        labels=list(dict.fromkeys(result.channel.label for result in chosen)),
        alpha_peak_hz=alpha_peak(hz, density, max(result.kept for result in chosen)),
        powers=np.mean([result.powers for result in chosen], axis=0),
        series=np.nansum(series, axis=0) / np.where(2 * known > len(chosen), known, np.nan),
    )


def recorder_warnings(results: Sequence[ChannelResult]) -> Warnings:
    """Faults of the recorder, which matter whether or not windows are rejected."""
    warnings = {}
    if found := [result for result in results if result.zeros_s]:
        warnings["lost_packets"] = (
            f"up to {max(result.zeros_s for result in found):,.2f} s of {_labels(found)} are runs of zeros, "
            "which recorders write for lost packets; keep the receiver close to the headband"
        )
    if found := [result for result in results if result.padding_s]:
        warnings["padded_records"] = (
            f"most records of {_labels(found)} end in padding, so the stated sampling rate is probably too "
            "high and the powers are wrong; export the recording again at the device's own rate"
        )
    if found := [result for result in results if _swamping_mains_hz(result)]:
        warnings["mains_hum"] = (
            f"{_swamping_mains_hz(found[0])} Hz mains hum swamps {_labels(found)}; "
            "check that the electrodes touch the skin, and move away from chargers and cables"
        )
    totals = [total for result in results if (total := result.powers.sum()) > 0]
    if totals and (max(totals) < _EEG_RANGE_UV2[0] or min(totals) > _EEG_RANGE_UV2[1]):
        warnings["odd_amplitude"] = (
            "every channel is far too small or large for EEG; check the recorder's gain and the file's unit"
        )
    return warnings


def rejection_warnings(results: Sequence[ChannelResult], grades: Sequence[Grade]) -> Warnings:
    """What rejection left out. Each channel is named in at most one of these warnings."""
    warnings = {}
    if found := [result for result in results if result.usable == 0]:
        warnings["nothing_usable"] = (
            f"every window of {_labels(found)} is flat, clipped or an artifact; "
            "check the electrodes and the file's unit, or turn rejection off"
        )
    if found := [result for result in results if 0 < result.usable < 0.2]:
        warnings["little_usable"] = f"under 20% of {_labels(found)} is usable, so the powers are rough"

    best = _best_channels(results, grades)
    by_reason = defaultdict(list)
    for i, result in enumerate(results):
        if result.channel.on_scalp and result.usable >= 0.2 and i not in best:
            by_reason[grades[i].reason].append(result)
    if by_reason:
        causes = "; ".join(f"{_labels(found)} ({reason})" for reason, found in by_reason.items())
        warnings["left_out"] = f"the session leaves out {causes}; check these electrodes"
    return warnings


def _labels(results: Sequence[ChannelResult]) -> str:
    return list_labels([result.channel.label for result in results])
