"""Grade each channel as good, poor or unusable."""

from collections.abc import Mapping, Sequence
from statistics import median_high, median_low
from typing import Literal, NamedTuple

import numpy as np

from .method import BANDS, Doubles
from .spectrum import ChannelResult, white_share

Quality = Literal["good", "poor", "unusable"]

EEG_RANGE_UV2 = (2.0, 1e7)  # Scalp EEG has a total power well inside this range.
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
BEST_FIRST = (_GOOD, _HUM, _LITTLE_CLEAN, _MOSTLY_NOISE, _OUTLIER)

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


def swamping_mains_hz(result: ChannelResult) -> int | None:
    """The mains frequency whose hum swamps much of the channel, if there is one."""
    if result.powers.sum() < EEG_RANGE_UV2[0]:
        return None  # There is no signal to swamp, as in a test tone.
    return next((hz for hz, share in result.hum_shares.items() if share >= _HUM_WINDOWS), None)


def _grade(result: ChannelResult) -> Grade:
    """The worst fault that the channel shows by itself."""
    if result.usable < _LEAST_SHARE and result.clean_s < _LEAST_S:
        return Grade("unusable", "too little clean signal")
    if not EEG_RANGE_UV2[0] <= result.powers.sum() <= EEG_RANGE_UV2[1]:
        return Grade("unusable", "too small or large for EEG")
    white = white_share(result.hz, result.density[np.newaxis])[0]
    if white > _WHITE_UNUSABLE:
        return Grade("unusable", "only broadband noise")
    if white > _WHITE_POOR:
        return _MOSTLY_NOISE
    if result.usable < _GOOD_SHARE or result.clean_s < _GOOD_S:
        return _LITTLE_CLEAN
    return _HUM if swamping_mains_hz(result) else _GOOD
