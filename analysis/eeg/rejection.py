"""Decide which windows are flat, clipped or spoilt by an artifact.

`inspect` applies the rules that need only one piece. `classify` then adds those that compare a window with
the quiet level of the minutes around it.
"""

from collections.abc import Sequence
from functools import cache
from itertools import accumulate, pairwise
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from . import bursts
from .method import BANDS, Band, Doubles, Floats
from .pieces import Piece
from .spectrum import Periodograms, Welch, white_share

Codes = NDArray[np.uint8]

# Stored results hold these names, and their readers know no others.
REASONS = ("", "artifact", "clipped", "flat")  # A window's code is an index here, and 0 keeps it.
_ARTIFACT, _CLIPPED, _FLAT = map(REASONS.index, ("artifact", "clipped", "flat"))

# Blinks and movement are slow. One limit on the whole signal would also throw away strong, real alpha.
_SLOW, _SLOW_UV = Band(1, 6, 80), 200
_WIDE, _WIDE_UV = Band(1, 45, 320), 800
_FLAT_UV = 0.2
_CLIPPED_SHARE = 0.005

# The blink filter's slope ends at 4 Hz, so that theta cannot reach it.
_BLINK = Band(1, 3.5, 32)
# Muscle is sought in gamma, which spares bursts of real beta, or in upper beta if the rate has no gamma.
_MUSCLE = {"gamma": BANDS["gamma"], "beta": Band(20, 30, 128)}
# One window's median bin is 0.7 of its mean, so white noise has a share of about 0.7, and EEG far less.
_NOISE_SHARE, _NOISE_UV2 = 0.3, 40


class Evidence(NamedTuple):
    """What `classify` needs to know of a piece. Its size does not depend on the sampling rate."""

    codes: Codes
    # The energies and cubes have one value per bin of time, and the powers one per window.
    slow_energy: Doubles
    slow_power: Doubles
    slow_cubes: Doubles
    fast_energy: Doubles
    fast_power: Doubles


def inspect(piece: Piece, welch: Welch, windows: Periodograms, dropouts: NDArray[np.bool_]) -> Evidence:
    """Apply the fixed rules to a piece that has at least one window."""
    codes = _apply_fixed_limits(piece)
    codes[dropouts & (codes != _CLIPPED)] = _FLAT
    powers = windows.bands.astype(float) * welch.to_uv2
    top = list(welch.bands)[-1]
    # An electrode that is off the skin for minutes sets its own quiet level, so it needs a fixed rule.
    loud = np.flatnonzero((powers[:, -1] > _NOISE_UV2) & (codes == 0))
    if top == "gamma" and len(loud):
        codes[loud[white_share(welch.hz, windows.bins[loud]) > _NOISE_SHARE]] = _ARTIFACT

    hops, step_uv = piece.windows + 1, piece.channel.step_uv
    slow = piece.filtered(_BLINK)[:hops]
    fast = piece.filtered(_MUSCLE[top])[:hops] if top in _MUSCLE else np.zeros_like(slow)
    return Evidence(
        codes=codes,
        slow_energy=bursts.energy(slow, step_uv),
        slow_power=powers[:, 0],
        slow_cubes=bursts.cubes(slow, step_uv),
        fast_energy=bursts.energy(fast, step_uv),
        fast_power=powers[:, -1],
    )


def classify(pieces: Sequence[Evidence]) -> list[Codes]:
    """The code of each window of neighbouring pieces, which share one quiet level."""

    def join(parts: list[NDArray[np.generic]]) -> np.ndarray:
        # A piece has one hop more than it has windows, so a dummy window lies between two pieces.
        return np.concatenate([values for part in parts for values in (part, part[-1:])])[:-1]

    codes = join([piece.codes for piece in pieces])
    # Flat and clipped stretches are quieter than any EEG, and must not set the level.
    dead = codes > _ARTIFACT
    live = ~np.convolve(dead, [True, True]).repeat(bursts.BINS_PER_HOP)
    slow = np.concatenate([piece.slow_energy for piece in pieces])
    fast = np.concatenate([piece.fast_energy for piece in pieces])
    spoilt = bursts.blinks(slow, live, join([piece.slow_power for piece in pieces]))
    spoilt |= bursts.muscle(fast, live, join([piece.fast_power for piece in pieces]))
    cubes = np.concatenate([piece.slow_cubes for piece in pieces])
    spoilt |= bursts.constant_blinking(slow, cubes, ~spoilt & (codes == 0))
    codes[spoilt & (codes == 0)] = _ARTIFACT
    edges = accumulate((len(piece.codes) + 1 for piece in pieces), initial=0)
    return [codes[start : end - 1] for start, end in pairwise(edges)]


def _apply_fixed_limits(piece: Piece) -> Codes:
    codes = np.zeros(piece.windows, np.uint8)
    step_uv = abs(piece.channel.step_uv)
    low, high = piece.hops.min(axis=1), piece.hops.max(axis=1)
    for band, limit_uv in ((_SLOW, _SLOW_UV), (_WIDE, _WIDE_UV)):
        # Filtering does not double a signal's peak-to-peak range, so a quiet piece needs no filter.
        if float(high.max() - low.min()) * step_uv > limit_uv / 2:
            wave = piece.filtered(band)[: piece.windows + 1]
            codes[_over_peak_to_peak(wave, limit_uv / step_uv)] = _ARTIFACT

    # A peak may touch the rail, as in every file scaled to fit its data; only a plateau is clipping.
    bottom, top = (min(max(rail - piece.dc_offset, -1e9), 1e9) for rail in piece.channel.rails)
    candidates = np.flatnonzero((low <= bottom + 1) | (high >= top - 1))
    held = np.zeros(len(low))
    if len(candidates):
        rows = piece.hops[candidates]
        railed = (np.abs(rows - bottom) <= 1) | (np.abs(rows - top) <= 1)
        held[candidates] = (railed[:, 1:] & (rows[:, 1:] == rows[:, :-1])).sum(axis=1)

    flat = high - low <= max(_FLAT_UV / step_uv, 1)
    codes[flat[:-1] | flat[1:]] = _FLAT
    codes[held[:-1] + held[1:] > _CLIPPED_SHARE * 2 * piece.channel.hop] = _CLIPPED
    return codes


def rejected_runs(codes: Codes, start_s: float, hop_s: float) -> list[tuple[float, float, str]]:
    """(start, end, reason) of each run of windows with one code, in seconds on the recording's clock."""
    edges = [0, *((codes[1:] != codes[:-1]).nonzero()[0] + 1).tolist(), len(codes)]
    return [
        (start_s + first * hop_s, start_s + (end + 1) * hop_s, REASONS[codes[first]])
        for first, end in pairwise(edges)
        if first < end and codes[first]
    ]


def _over_peak_to_peak(hops: Floats, limit: float) -> NDArray[np.intp]:
    """The windows whose peak to peak passes the limit.

    A window's outer sixths count for less, since Welch's taper all but ignores them. Someone who blinks
    every three seconds would otherwise have no window left.
    """
    loud = np.zeros(len(hops), bool)
    loud[np.flatnonzero(np.abs(hops) > limit / 2) // hops.shape[1]] = True
    candidates = np.flatnonzero(loud[:-1] | loud[1:])
    if not len(candidates):
        return candidates
    tapered = np.concatenate([hops[candidates], hops[candidates + 1]], axis=1)
    tapered *= _edge_taper(tapered.shape[1])
    return np.compress(tapered.max(axis=1) - tapered.min(axis=1) > limit, candidates)


@cache
def _edge_taper(size: int) -> Floats:
    return np.minimum(4 * np.hanning(size), 1).astype(np.float32)
