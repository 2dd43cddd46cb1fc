"""A channel cut into pieces of bounded size, and zero-phase band filters over a piece, by block FFT."""

from collections.abc import Iterator
from functools import lru_cache
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from .method import Band, Channel, Floats, Stretch
from .recording import Recording

try:
    # This is the function behind `np.fft.rfft`, which runs it in double precision and takes twice as long.
    from numpy.fft._pocketfft_umath import rfft_n_even as _rfft  # type: ignore[import-not-found]
except ImportError:  # The name is private. Without it, the analysis is slower and rounds differently.
    _rfft = None

Spectra = NDArray[np.complex64]

_SLOPE_HZ = 1.0  # Each filter edge is as wide as the main lobe of a 4 s Hann window.
_MARGIN = 2  # A block has this many extra hops on each side, where a filter's response falls to about 0.1%.
# A few blocks at once let the FFT use vector instructions, while all of them still fit in the cache.
_PIECE_SAMPLES = 1 << 18
_LANES = 4  # Vector instructions transform this many rows at once. Rows that are left over go one by one.


class Span(NamedTuple):
    """The place of a piece in its channel."""

    stretch: Stretch
    first: int  # This counts hops from the start of the stretch.
    hops: int


def _block_hops(channel: Channel) -> int:
    """The hops in an FFT block. Long blocks waste less on margins, but take too much memory at high rates."""
    return 32 if channel.hop <= 1024 else 16 if channel.hop <= 16384 else 8


def _fast_block(hops: int) -> int:
    """The shortest block that holds these hops and has only the factors 2, 3 and 5, or else the longest."""
    return next((block for block in (6, 8, 9, 10, 12, 15, 16, 18, 20, 24, 25, 27, 30) if block >= hops), 32)


def spans(channel: Channel, stretches: list[Stretch]) -> Iterator[Span]:
    """Split into spans each stretch that is long enough for one window."""
    block = _block_hops(channel)
    blocks = min(max(_PIECE_SAMPLES // (block * channel.hop), 1), 8)
    most = blocks * (block - 2 * _MARGIN) - 1  # The last window reaches one hop into the next piece.
    for stretch in stretches:
        samples = stretch.records * channel.per_record
        if samples >= 2 * channel.hop:
            hops = -(-samples // channel.hop)
            for first in range(0, hops, most):
                yield Span(stretch, first, min(most, hops - first))


class Piece:
    """Up to eight minutes of one channel, in digital steps."""

    def __init__(self, recording: Recording, channel: Channel, span: Span) -> None:
        self.channel, self.span = channel, span
        hop, origin = channel.hop, span.stretch.first * channel.per_record
        length = span.stretch.records * channel.per_record
        self.samples = min(span.hops * hop, length - span.first * hop)
        self.windows = max(min(span.hops, length // hop - 1 - span.first), 0)
        self.ends_stretch = span.first + self.windows + 1 >= length // hop
        self.start_s = span.stretch.start_s + span.first * channel.hop_s
        self.offset_s = (origin + span.first * hop) / channel.rate_hz

        self._block = min(_block_hops(channel), _fast_block(span.hops + 1 + 2 * _MARGIN))
        core = self._block - 2 * _MARGIN
        start = (span.first - _MARGIN) * hop
        blocks = -(-(span.hops + 1) // core)
        end = (span.first + blocks * core + _MARGIN) * hop
        digital = recording.read(channel, origin + max(start, 0), min(end, length) - max(start, 0))
        # An amplifier's offset can dwarf the signal, and would use up float32's precision.
        self.dc_offset = int(digital[::16].mean())
        values = digital.astype(np.float32)
        values -= self.dc_offset
        if start < 0 or end > length:  # Mirror the ends, so that no filter reads across a gap.
            values = np.pad(values, (max(-start, 0), max(end - length, 0)), "reflect")
        if blocks % _LANES == _LANES - 1:  # One more block, of silence, makes the FFTs faster.
            values = np.concatenate([values, np.zeros(core * hop, np.float32)])

        # There is one row for each hop that a window covers. `dc_offset` has been subtracted.
        self.hops: Floats = values.reshape(-1, hop)[_MARGIN : _MARGIN + self.windows + 1]
        self._filtered: dict[Band, Floats] = {}
        self._spectra = rfft(overlapping(values, self._block * hop, core * hop))

    def filtered(self, band: Band) -> Floats:
        """The band's wave at its own rate, one row per hop. The rows continue past the piece's end."""
        if band not in self._filtered:
            gain = _gain(band, self._block, self.channel.hop, self.channel.rate_hz)
            blocks = np.fft.irfft(self._spectra[:, : len(gain)] * gain, self._block * band.per_hop)
            margin = _MARGIN * band.per_hop
            self._filtered[band] = blocks[:, margin:-margin].astype(np.float32).reshape(-1, band.per_hop)
        return self._filtered[band]

    def wave(self, band: Band) -> Floats:
        """The part of the band's wave that belongs to this piece."""
        return self.filtered(band).ravel()[: -(-self.samples * band.per_hop // self.channel.hop)]


def overlapping(values: Floats, size: int, step: int) -> Floats:
    """A view with one row of `size` values at every `step`. It is cheaper to make than NumPy's sliding view."""
    rows = (len(values) - size) // step + 1
    return np.ndarray((rows, size), values.dtype, values, strides=(step * values.itemsize, values.itemsize))


@lru_cache(maxsize=64)
def _gain(band: Band, block: int, hop: int, rate_hz: float) -> Spectra:
    """The filter's response, which is real and so shifts no phase. Neighbouring bands' slopes add up to 1."""
    hz = np.arange(block * min(band.per_hop, hop) // 2 + 1) * rate_hz / (block * hop)

    def above(edge_hz: float) -> np.ndarray:
        return 0.5 + 0.5 * np.sin(np.pi * np.clip((hz - edge_hz) / _SLOPE_HZ, -0.5, 0.5))

    # It has the spectra's type, which saves a conversion at each use.
    gain: Spectra = ((above(band.low_hz) - above(band.high_hz)) * band.per_hop / hop).astype(np.complex64)
    return gain


def rfft(rows: Floats) -> Spectra:
    """The single-precision FFT of rows of even length.

    NumPy's gives the same values as SciPy's, and is far cheaper to import.
    """
    spectra = np.empty((len(rows), rows.shape[1] // 2 + 1), np.complex64)
    if _rfft:
        _rfft(rows, np.float32(1), spectra)
    else:
        np.fft.rfft(rows, out=spectra)
    return spectra
