"""Combine the channels worth using into one result for the whole recording."""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from .method import BANDS, Doubles
from .quality import BEST_FIRST, Grade, Quality
from .spectrum import ChannelResult, alpha_peak


class Session(NamedTuple):
    quality: Quality
    clean_s: float
    members: list[int]  # These are indexes of channels.
    labels: list[str]
    alpha_peak_hz: float | None
    powers: Doubles  # The values are µV² by band, with NaN for unknown.
    series: Doubles  # The values are µV² by band and point.


def best_channels(results: Sequence[ChannelResult], grades: Sequence[Grade]) -> list[int]:
    """The indexes of the scalp channels that have the best grade among them, unless that is unusable."""
    scalp = {i: grades[i] for i, result in enumerate(results) if result.channel.on_scalp}
    best = next((grade for grade in BEST_FIRST if grade in scalp.values()), None)
    return [i for i, grade in scalp.items() if grade == best]


def combine(results: Sequence[ChannelResult], grades: Sequence[Grade]) -> Session:
    best = best_channels(results, grades)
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
