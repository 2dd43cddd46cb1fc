"""Welch's method as running sums, so that memory does not grow with the length, and the alpha peak."""

from functools import lru_cache
from statistics import median
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from .method import BANDS, Channel, Doubles, Floats, bands_below_nyquist
from .pieces import Piece, overlapping, rfft

_MAINS_HZ = (50, 60)
_HUM_RATIO = 10  # Hum swamps a window if it has this many times the power of everything else in 1–45 Hz.
_BATCH_SAMPLES = 1 << 16  # This many samples fit in the processor's cache.


class Periodograms(NamedTuple):
    """The spectra of a piece's windows, with one row for each."""

    offset_s: float
    bins: Floats  # These are squared FFT bins of digital steps.
    bands: Floats  # These are the bins summed by band.


class ChannelResult(NamedTuple):
    """What was measured in one channel. Powers are NaN where no window was kept."""

    channel: Channel
    kept: int
    usable: float
    clean_s: float
    hz: Doubles
    bin_hz: float
    density: Doubles  # The values are µV²/Hz at `hz`.
    powers: Doubles  # The values are µV² by band.
    series: Doubles  # The values are µV² by band and point.
    hum_shares: dict[int, float]  # Each mains frequency has the share of the windows that it swamps.
    zeros_s: float
    padding_s: float


class Welch:
    """One channel's spectrum, and its band powers in `points` steps of `step_s`."""

    def __init__(self, channel: Channel, step_s: float, points: int) -> None:
        self.channel, self._step_s = channel, step_s
        self.bands = bands_below_nyquist(channel.rate_hz)
        size = 2 * channel.hop
        self.bin_hz = channel.rate_hz / size
        edges_hz = [band.low_hz for band in self.bands.values()] + [max(self.bands.values()).high_hz]
        edges = np.ceil(np.array(edges_hz) / self.bin_hz - 1e-9).astype(int)
        self._bins, self._band_starts = slice(edges[0], edges[-1]), edges[:-1] - edges[0]
        self.hz = np.arange(edges[0], edges[-1]) * self.bin_hz
        self._hann = _hann(size)
        # This turns a squared FFT bin into one-sided power in µV². A Hann window's mean square is 3/8.
        self.to_uv2 = 2 * channel.step_uv**2 / (size**2 * 3 / 8)

        self._mains_bins = _mains_bins(channel.rate_hz, self.bin_hz) if self.bands == BANDS else {}

        self._windows = self._kept = 0
        self._seconds = 0.0
        self._swamped = dict.fromkeys(self._mains_bins, 0)
        self._total = np.zeros(len(self.hz))
        self._series = np.zeros((len(self.bands), points))
        self._counts = np.zeros(points)

    def transform(self, piece: Piece) -> Periodograms:
        """Compute every window's spectrum, and count the windows that mains hum swamps."""
        hop = self.channel.hop
        end = max([self._bins.stop, *(bins.stop for bins in self._mains_bins.values())])
        power = np.empty((piece.windows, min(end, hop + 1)), np.float32)
        if piece.windows:
            windows = overlapping(piece.hops.ravel(), 2 * hop, hop)
            batch = 8 * max(_BATCH_SAMPLES // (16 * hop), 1)
            for i in range(0, len(windows), batch):
                # Under a Hann window the mean reaches only the bins below 0.5 Hz, so it need not be removed.
                np.abs(rfft(windows[i : i + batch] * self._hann)[:, :end], out=power[i : i + batch])
        power *= power
        bands = np.add.reduceat(power[:, self._bins], self._band_starts, axis=1)

        total = bands.sum(axis=1)
        for mains_hz, bins in self._mains_bins.items():
            hum = power[:, bins].sum(axis=1)
            rest = total - hum if bins.stop <= self._bins.stop else total
            # A flat window holds only rounding errors, so the hum must also exceed one digital step.
            self._swamped[mains_hz] += int(np.count_nonzero(hum > np.maximum(_HUM_RATIO * rest, hop**2)))
        self._windows += piece.windows
        self._seconds += piece.samples / self.channel.rate_hz
        return Periodograms(piece.offset_s, power[:, self._bins], bands)

    def add(self, windows: Periodograms, keep: NDArray[np.bool_]) -> None:
        """Add the kept windows to the running sums."""
        kept = np.flatnonzero(keep)
        self._kept += len(kept)
        self._total += windows.bins[kept].sum(axis=0, dtype=np.float64)

        points = len(self._counts)
        starts_s = windows.offset_s + kept * self.channel.hop_s
        point = np.minimum((starts_s / self._step_s + 1e-6).astype(int), points - 1)
        self._counts += np.bincount(point, minlength=points)
        for row, band in zip(self._series, windows.bands[kept].T, strict=True):
            row += np.bincount(point, band, points)

    def result(self, zeros_s: float, padding_s: float) -> ChannelResult:
        density = self._total * self.to_uv2 / self.bin_hz / (self._kept or np.nan)
        usable = self._kept / self._windows
        return ChannelResult(
            channel=self.channel,
            kept=self._kept,
            usable=usable,
            clean_s=usable * self._seconds,
            hz=self.hz,
            bin_hz=self.bin_hz,
            density=density,
            powers=np.add.reduceat(density, self._band_starts) * self.bin_hz,
            series=self._series * self.to_uv2 / np.where(self._counts, self._counts, np.nan),
            hum_shares={hz: count / self._windows for hz, count in self._swamped.items()},
            zeros_s=zeros_s,
            padding_s=padding_s,
        )


@lru_cache(maxsize=8)
def _hann(size: int) -> Floats:
    return np.hanning(size + 1)[:-1].astype(np.float32)


def _mains_bins(rate_hz: float, bin_hz: float) -> dict[int, slice]:
    """The bins within 1 Hz of each mains frequency, or of its alias if it is above the Nyquist frequency."""
    seen_hz = {hz: min(hz, rate_hz - hz) for hz in _MAINS_HZ}
    return {hz: slice(round((at - 1) / bin_hz), round((at + 1) / bin_hz) + 1) for hz, at in seen_hz.items()}


def white_share(hz: Doubles, spectra: Doubles | Floats) -> Doubles:
    """The share of each spectrum's power that white noise would explain, at the level seen in gamma.

    EEG falls with frequency, so its share is small. The median keeps a tone from counting as noise.
    """
    gamma = np.sort(spectra[:, hz >= BANDS["gamma"].low_hz])
    if not gamma.size:
        return np.zeros(len(spectra))
    share: Doubles = gamma[:, gamma.shape[1] // 2] / spectra.mean(axis=1, dtype=float)
    return share


def alpha_peak(hz: Doubles, density: Doubles, windows: int) -> float | None:
    """The frequency of the alpha band's highest peak above the 1/f trend, if one stands out."""
    alpha = BANDS["alpha"]
    if hz[-1] < alpha.high_hz - 0.5 or not density.sum() > 0:
        return None
    # The floor keeps the rounding noise beside a pure tone from counting as a peak.
    density = density + density.sum() * 1e-5
    smooth = np.convolve(density.take(np.arange(-2, len(hz) + 2), mode="clip"), np.ones(5) / 5, "valid")
    # The trend is a log-log line through the medians below and above alpha, so other peaks do not move it.
    flanks = (hz >= 2) & (hz < 7), (hz >= min(15, hz[-3])) & (hz < 30)
    log_hz = np.log(hz)
    x = [median(log_hz[flank].tolist()) for flank in flanks]
    y = [median(np.log(smooth[flank]).tolist()) for flank in flanks]
    trend = np.exp(y[0] + (y[1] - y[0]) * (log_hz - x[0]) / (x[1] - x[0]))

    # A peak must stand 6 dB above the trend, or more if few windows leave the spectrum noisy.
    needed = 10 ** (max(6, 15 / windows**0.5) / 10)
    peaks = (hz >= alpha.low_hz) & (hz < alpha.high_hz) & (np.minimum(density, smooth) >= needed * trend)
    peaks[1:-1] &= (density[1:-1] > density[:-2]) & (density[1:-1] >= density[2:])
    # A low-pass filter's corner also stands above the trend, so the spectrum must rise towards a peak.
    peaks &= smooth >= 1.5 * np.minimum.accumulate(np.where(hz >= 4, smooth, np.inf))
    return float(hz[np.argmax(np.where(peaks, density, 0))]) if peaks.any() else None
