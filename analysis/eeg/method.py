"""The bands, the unit of time and the limits that every step shares."""

from dataclasses import dataclass
from functools import cached_property
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

Floats = NDArray[np.float32]
Doubles = NDArray[np.float64]

MAX_BYTES = 1 << 30
MAX_SIGNALS = 512
MAX_RATE_HZ = 20_000
MAX_GAPS = 100_000

# A hop is the time from the start of one window to the start of the next. A window is two hops long.
HOP_S = 2.0
WINDOW_S = 2 * HOP_S


class Band(NamedTuple):
    low_hz: float
    high_hz: float  # The upper edge is not part of the band.
    per_hop: int  # The wave is stored with this many samples per hop, enough for the filter's upper slope.


BANDS = {
    "delta": Band(1, 4, 20),
    "theta": Band(4, 8, 36),
    "alpha": Band(8, 13, 56),
    "beta": Band(13, 30, 128),
    "gamma": Band(30, 45, 192),
}


def bands_below_nyquist(rate_hz: float) -> dict[str, Band]:
    """The bands that lie wholly below the Nyquist frequency."""
    return {name: band for name, band in BANDS.items() if 2 * band.high_hz <= rate_hz}


@dataclass(frozen=True)
class Channel:
    """A signal that will be analysed."""

    index: int
    label: str
    rate_hz: float
    per_record: int
    step_uv: float  # This is one digital step. It is negative where the header inverts the polarity.
    rails: tuple[float, float]  # These are the ends of the digital range.
    zero: float  # This digital value stands for 0 µV.
    on_scalp: bool  # Only these channels can be in the session. One that the user asked for always is one.

    @cached_property
    def hop(self) -> int:
        """The number of samples in a hop."""
        return round(HOP_S * self.rate_hz)

    @cached_property
    def hop_s(self) -> float:
        return self.hop / self.rate_hz


class Stretch(NamedTuple):
    """A run of records with no gap in it."""

    first: int
    records: int
    start_s: float  # This counts from the first sample, and includes the gaps.


# Each warning maps a code to a message. Messages hold numbers and channel labels, and no other text of the file.
Warnings = dict[str, str]


def list_labels(labels: list[str], most: int = 8) -> str:
    names = ", ".join(label or "(no label)" for label in labels[:most])
    return names if len(labels) <= most else f"{names} and {len(labels) - most} more"
