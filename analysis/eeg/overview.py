"""The overview: plain values that survive JSON, in a size that does not grow with the length."""

import math
from collections.abc import Sequence
from pathlib import Path
from typing import Any

import msgpack
import numpy as np
import zstandard

from .method import BANDS, HOP_S, WINDOW_S, Doubles
from .recording import Recording
from .session import Session, combine, grade_channels, recorder_warnings, rejection_warnings
from .spectrum import ChannelResult, alpha_peak

FORMAT = 1
FILE_NAME = "overview.msgpack.zst"
_POINTS = 180
_TOTAL_POINTS = 64 * _POINTS  # Past 64 channels each gets fewer points, which bounds the overview's size.


def series_grid(recording: Recording) -> tuple[float, int]:
    """The step and the number of points of the series."""
    most = min(_POINTS, _TOTAL_POINTS // len(recording.channels))
    windows = max(int((recording.duration_s - WINDOW_S) / HOP_S) + 1, 1)
    per_point = math.ceil(windows / most)
    return per_point * HOP_S, math.ceil(windows / per_point)


def build_overview(recording: Recording, results: Sequence[ChannelResult], rejection: bool) -> dict[str, Any]:
    grades = grade_channels(results)
    session = combine(results, grades)
    step_s = series_grid(recording)[0]
    warnings = recording.warnings | recorder_warnings(results)
    if rejection:
        warnings |= rejection_warnings(results, grades)
    return {
        "format": FORMAT,
        "duration_s": recording.duration_s,
        "rejection": rejection,
        "session": _session(session, step_s),
        "channels": [
            {
                "label": result.channel.label,
                "quality": grade.quality,
                "in_session": i in session.members,
                "rate_hz": result.channel.rate_hz,
                "usable": round(result.usable, 4),
                **_bands(result.powers, alpha_peak(result.hz, result.density, result.kept)),
            }
            for i, (result, grade) in enumerate(zip(results, grades, strict=True))
        ],
        "skipped": recording.skipped,
        "warnings": [{"code": code, "message": message} for code, message in warnings.items()],
        "series": {
            "step_s": step_s,
            "power_uv2": [_by_band(_significant(result.series, 4)) for result in results],
            "relative": [_by_band(_shares(result.series).round(3)) for result in results],
        },
        "spectra": [
            {
                "start_hz": float(result.hz[0]),
                "step_hz": result.bin_hz,
                "uv2_per_hz": _to_list(_significant(result.density, 3)),
            }
            for result in results
        ],
    }


def _session(session: Session, step_s: float) -> dict[str, Any]:
    return {
        "quality": session.quality,
        "clean_s": round(session.clean_s, 1),
        "channels": session.labels,
        **_bands(session.powers, session.alpha_peak_hz),
        "series": {"step_s": step_s, "relative": _by_band(_shares(session.series).round(3))},
    }


def _bands(powers: Doubles, peak_hz: float | None) -> dict[str, Any]:
    return {
        "alpha_peak_hz": peak_hz and round(peak_hz, 2),
        "power_uv2": _by_band(_significant(powers, 6)),
        "relative": _by_band(_shares(powers).round(6)),
    }


def write_overview(overview: dict[str, Any], path: Path) -> None:
    path.write_bytes(zstandard.ZstdCompressor(write_checksum=True).compress(msgpack.packb(overview)))


def read_overview(path: Path) -> dict[str, Any]:
    overview: dict[str, Any] = msgpack.unpackb(zstandard.decompress(path.read_bytes()))
    return overview


def _shares(powers: Doubles) -> Doubles:
    total = powers.sum(axis=0)
    return powers / np.where(total > 0, total, np.nan)


def _by_band(series: Doubles) -> dict[str, Any]:
    """Map each band to its values. NaN becomes None, as do the bands above the Nyquist frequency."""
    unknown = None if series.ndim == 1 else [None] * series.shape[1]
    return dict.fromkeys(BANDS, unknown) | dict(zip(BANDS, _to_list(series), strict=False))


def _to_list(values: Doubles) -> Any:
    unknown = np.isnan(values)
    if not unknown.any():
        return values.tolist()
    boxed = values.astype(object)
    boxed[unknown] = None
    return boxed.tolist()


def _significant(values: Doubles, digits: int) -> Doubles:
    """Round to keep the JSON short. Negative powers of ten are inexact, so two positive ones are used."""
    places = digits - 1 - np.floor(np.log10(np.where(values > 0, values, 1)))
    up, down = 10 ** np.maximum(places, 0), 10 ** np.maximum(-places, 0)
    rounded: Doubles = np.rint(values * up / down) / up * down
    return rounded
