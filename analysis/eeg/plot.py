"""Draw a result: the session's band shares, one channel's waves, every spectrum, and what was rejected."""

import re
import warnings
from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

import matplotlib as mpl
import numpy as np
from matplotlib.axes import Axes
from matplotlib.colors import ListedColormap
from matplotlib.figure import Figure
from matplotlib.layout_engine import ConstrainedLayoutEngine
from matplotlib.patches import Patch

from . import overview as overviews
from . import waves
from .method import BANDS, Floats

BAND_COLOURS = dict(zip(BANDS, ("#4477aa", "#44aa99", "#ee7733", "#aa4499", "#777777"), strict=True))
_STATE_COLOURS = {"kept": "#dfe8df", "artifact": "#cc3311", "clipped": "#eeaa22", "flat": "#334466"}
_STYLE: Any = {
    "text.parse_math": False,  # Labels are users' text, and must not be read as formulas.
    "text.usetex": False,
    "font.size": 9,
    "axes.titlelocation": "left",
    "axes.titlesize": 10.5,
    "axes.titleweight": "bold",
    "axes.spines.top": False,
    "axes.spines.right": False,
    "legend.frameon": False,
}
_EXCERPT_S = 8
_COLUMNS = 2000


@dataclass
class _Scan:
    """What the picture needs from the waves file, gathered in one pass and in bounded memory."""

    states: np.ndarray  # Each channel and time column has an index into _STATE_COLOURS, or NaN.
    gaps_s: set[float] = field(default_factory=set)
    excerpt: dict[str, tuple[np.ndarray, np.ndarray]] = field(default_factory=dict)


@contextmanager
def house_style() -> Iterator[None]:
    with mpl.rc_context(_STYLE), warnings.catch_warnings():
        warnings.filterwarnings("ignore", "Glyph .* missing")  # The label shows boxes instead.
        yield


def draw(folder: Path, png: Path) -> None:
    overview = overviews.read_overview(folder / overviews.FILE_NAME)
    channels = overview["channels"]
    session = overview.get("session")  # An overview that an older release stored has none.
    # The waves are drawn for the session's channel with the most usable alpha.
    members = [i for i, c in enumerate(channels) if session and c["label"] in session["channels"]]
    usable_alpha = [c["usable"] * (1e-9 + (c["power_uv2"]["alpha"] or 0)) for c in channels]
    focus = max(members or range(len(channels)), key=lambda i: usable_alpha[i])
    labels = [re.sub(r"[\x00-\x1f\x7f-\x9f]", "\ufffd", c["label"]) or "(no label)" for c in channels]
    scan = _scan(folder / waves.FILE_NAME, overview, focus)
    duration_s = overview["duration_s"]
    unit, unit_s = ("s", 1) if duration_s <= 180 else ("min", 60) if duration_s <= 10_800 else ("h", 3600)

    with house_style():
        figure = Figure(figsize=(12, 7.5), layout=ConstrainedLayoutEngine(h_pad=0.08, w_pad=0.1))
        axes = figure.subplot_mosaic(
            [["shares", "shares"], ["waves", "spectra"], ["rejected", "rejected"]],
            width_ratios=(3, 2),
            height_ratios=(2.8, 4.6, 1.8),
        )
        _draw_waves(axes["waves"], scan, labels[focus])
        _draw_spectra(axes["spectra"], overview, labels[focus], focus)
        if session:
            title, relative = _session_title(session), session["series"]["relative"]
        else:
            title, relative = f"Band shares of {labels[focus]}", overview["series"]["relative"][focus]
        step_s = overview["series"]["step_s"]
        _draw_shares(axes["shares"], title, relative, step_s / unit_s, duration_s / unit_s)
        _draw_band_legend(axes["shares"], (session or channels[focus])["relative"])
        _draw_rejected(axes["rejected"], scan, overview, labels, duration_s / unit_s)
        for name in ("shares", "rejected"):
            axes[name].set_xlim(0, duration_s / unit_s)
            gaps = np.array(sorted(scan.gaps_s)) / unit_s
            axes[name].vlines(gaps, 0, 1, "black", ":", lw=1, transform=axes[name].get_xaxis_transform())
            axes[name].set_xlabel(f"recorded time ({unit})" + ("; dots mark gaps" if scan.gaps_s else ""))
        figure.savefig(png, format="png", dpi=110)


def _scan(path: Path, overview: dict[str, Any], focus: int) -> _Scan:
    scan = _Scan(np.full((len(overview["channels"]), _COLUMNS), np.nan))
    per_s = _COLUMNS / overview["duration_s"]
    best, chosen, chosen_s, stretch = -np.inf, {}, 0.0, 0

    def mark(channel: int, start_s: float, end_s: float, state: int) -> None:
        cells = scan.states[channel, int(start_s * per_s) : int(np.ceil(end_s * per_s))]
        np.fmax(cells, state, out=cells)

    for piece in waves.read_pieces(path):
        channel, offset_s = piece["channel"], piece["offset_s"]
        length_s = len(piece["bands"]["delta"]["samples"]) / 2 / piece["rate_hz"]["delta"]
        rejected = [(a - piece["start_s"], b - piece["start_s"], why) for a, b, why in piece["rejected"]]
        mark(channel, offset_s, offset_s + length_s, 0)
        for start_s, end_s, reason in rejected:
            mark(channel, offset_s + start_s, offset_s + end_s, list(_STATE_COLOURS).index(reason))
        if channel != focus:
            continue
        if piece["stretch"] != stretch:
            stretch = piece["stretch"]
            scan.gaps_s.add(round(offset_s * per_s) / per_s)
        # Choose the longest and cleanest excerpt. Among equals, choose the one nearest to the middle.
        starts = np.arange(0, max(length_s - _EXCERPT_S, 0) + 1e-9)
        scores = min(length_s, _EXCERPT_S) - np.abs((offset_s + starts) / overview["duration_s"] - 0.5)
        for start_s, end_s, _ in rejected:
            scores -= np.clip(np.minimum(starts + _EXCERPT_S, end_s) - np.maximum(starts, start_s), 0, None)
        if scores.max() > best:
            best, chosen, chosen_s = scores.max(), piece, starts[scores.argmax()]
    for band, rate_hz in chosen["rate_hz"].items():
        uv = _smooth(waves.decode(chosen["bands"][band]), rate_hz, chosen_s)
        scan.excerpt[band] = chosen["offset_s"] + chosen_s + np.arange(len(uv)) / (8 * rate_hz), uv
    return scan


def _smooth(uv: Floats, rate_hz: float, start_s: float) -> np.ndarray:
    """The excerpt at eight times the stored rate, where straight lines between samples look like the wave."""
    first = round(8 * start_s * rate_hz)
    fine = 8 * np.fft.irfft(np.fft.rfft(uv), 8 * len(uv))
    return fine[first : min(first + round(8 * _EXCERPT_S * rate_hz), 8 * len(uv) - 7)]


def _draw_waves(axes: Axes, scan: _Scan, label: str) -> None:
    peaks = [float(np.abs(uv).max()) for _, uv in scan.excerpt.values()]
    tallest = max(*peaks, 1e-6)
    half_heights = np.maximum(peaks, 0.45 * tallest) * 1.1
    levels = half_heights - 2 * np.cumsum(half_heights)
    for level, (band, (times, uv)) in zip(levels, scan.excerpt.items(), strict=True):
        axes.plot(times, uv + level, color=BAND_COLOURS[band], lw=0.9)
    axes.set_yticks(levels, [f"{b}\n{BANDS[b].low_hz}–{BANDS[b].high_hz} Hz" for b in scan.excerpt])
    bar = float(f"{tallest:.1g}")
    edge = axes.get_yaxis_transform()
    axes.plot([1.01, 1.01], [levels[-1], levels[-1] + bar], "black", lw=1.5, transform=edge, clip_on=False)
    axes.text(1.02, levels[-1] + bar / 2, f"{bar:g} µV", transform=edge, va="center", rotation=90)
    axes.spines["left"].set_visible(False)
    axes.tick_params(axis="y", length=0)
    axes.ticklabel_format(axis="x", useOffset=False)
    axes.set(
        title=f"Waves of {label}", xlabel="recorded time (s)", xmargin=0, ylim=(-2 * half_heights.sum(), 0)
    )


def _draw_spectra(axes: Axes, overview: dict[str, Any], label: str, focus: int) -> None:
    for name, band in BANDS.items():
        axes.axvspan(band.low_hz, band.high_hz, color=BAND_COLOURS[name], alpha=0.12, lw=0)
    lines, grey = {}, "#999999" if len(overview["spectra"]) <= 16 else "#99999955"
    for i, spectrum in enumerate(overview["spectra"]):
        density = np.array(spectrum["uv2_per_hz"], float)
        hz = spectrum["start_hz"] + spectrum["step_hz"] * np.arange(len(density))
        if (density > 0).any():
            colour, width, order = ("black", 1.6, 3) if i == focus else (grey, 0.6, 2)
            (lines[i == focus],) = axes.semilogy(hz, density, color=colour, lw=width, zorder=order)
    if peak_hz := overview["channels"][focus]["alpha_peak_hz"]:
        label += f", alpha peak at {peak_hz:g} Hz"
    if lines:
        shown = sorted(lines, reverse=True)
        names = [f" {label}" if is_focus else " other channels" for is_focus in shown]
        axes.legend([lines[is_focus] for is_focus in shown], names, loc="upper right")
        low, high = axes.get_ylim()
        axes.set_ylim(max(low, high / 1e7), high)
        # The usual tick labels of a log axis are mathtext, which is off.
        axes.yaxis.set_major_formatter("{x:g}")
        axes.yaxis.set_minor_formatter("{x:g}" if high < 10 * low else "")
    else:
        axes.text(0.5, 0.5, "no usable signal", transform=axes.transAxes, ha="center")
    axes.set(title="Spectrum", xlabel="frequency (Hz)", ylabel="µV²/Hz", xlim=(1, 45))
    axes.set_xticks([1, *(band.high_hz for band in BANDS.values())])


def _session_title(session: dict[str, Any]) -> str:
    if not session["channels"]:
        return "Session: unusable. No scalp channel has enough clean EEG"
    clean_s = session["clean_s"]
    clean = f"{clean_s:.0f} s" if clean_s < 120 else f"{clean_s / 60:.1f} min"
    return f"Session: {session['quality']}, {clean} of clean signal"


def _draw_shares(axes: Axes, title: str, relative: dict[str, Any], step: float, end: float) -> None:
    shares = np.nan_to_num(np.array([relative[band] for band in BANDS], float)) * 100
    edges = np.append(np.arange(shares.shape[1]) * step, end)
    for band, top, share in zip(BANDS, shares.cumsum(axis=0), shares, strict=True):
        axes.stairs(top, edges, baseline=top - share, fill=True, color=BAND_COLOURS[band], lw=0)
    axes.set(title=title, ylabel="% of power", ylim=(0, 100))


def _draw_band_legend(axes: Axes, shares: dict[str, float | None]) -> None:
    labels = [band if shares[band] is None else f"{band} {shares[band]:.0%}" for band in BANDS]
    _draw_legend(axes, labels, BAND_COLOURS.values())


def _draw_legend(axes: Axes, labels: list[str], colours: Iterable[str]) -> None:
    patches = [Patch(color=colour) for colour in colours]
    axes.legend(patches, labels, ncols=len(labels), loc="lower right", bbox_to_anchor=(1, 1), borderaxespad=0)


def _draw_rejected(axes: Axes, scan: _Scan, overview: dict[str, Any], labels: list[str], end: float) -> None:
    colours = ListedColormap(list(_STATE_COLOURS.values()))
    extent = (0, end, len(labels) - 0.5, -0.5)
    axes.imshow(scan.states, colours, vmin=0, vmax=3, aspect="auto", extent=extent, interpolation="nearest")
    if len(labels) <= 16:
        axes.hlines(np.arange(len(labels) - 1) + 0.5, 0, end, "white", lw=1.5)
    rows = range(0, len(labels), -(-len(labels) // 8))
    notes = [f"{c['usable']:.0%} {c.get('quality', '')}".strip() for c in overview["channels"]]
    axes.set_yticks(rows, [f"{labels[i]}  {notes[i]}" for i in rows])
    axes.tick_params(axis="y", length=0)
    _draw_legend(axes, list(_STATE_COLOURS), _STATE_COLOURS.values())
    axes.set_title(
        "Rejected stretches, and the usable share" if overview["rejection"] else "Rejection is off"
    )
