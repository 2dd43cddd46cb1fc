"""Lays out the console's charts. Coordinates are percentages of the plot, so that it fits any width."""

import math
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field
from itertools import accumulate, groupby
from typing import Any

from ackline.admin.service import Tally

from .formats import number

Series = Sequence[float | None]
Ticks = list[tuple[float, str]]

COLOURS = 8  # The style sheet has this many colours for lines that have none of their own.
# The log axis spans at most this many decades, so that a flat signal cannot squeeze the rest of the plot.
_DECADES = 6
_EDGES_HZ = {"delta": (1, 4), "theta": (4, 8), "alpha": (8, 13), "beta": (13, 30), "gamma": (30, 45)}


@dataclass
class Chart:
    paths: dict[str, str]
    x_ticks: Ticks
    y_ticks: Ticks
    x_unit: str
    shades: list[tuple[str, float, float]] = field(default_factory=list)


@dataclass
class _Axis:
    place: Callable[[float], float]  # This gives a value's share of the axis, from 0 to 1.
    marks: dict[float, str]

    def percent(self, value: float) -> float:
        return round(100 * min(max(self.place(value), 0), 1), 2)


def power_over_time(overview: Mapping[str, Any], channel: int) -> Chart | None:
    step, unit = _time_step(overview, overview["series"]["step_s"])
    return _log_chart(overview["series"]["power_uv2"][channel], 0, step, unit, {})


def shares_over_time(overview: Mapping[str, Any]) -> Chart | None:
    series = overview["session"]["series"]
    step, unit = _time_step(overview, series["step_s"])
    lines = {band: [share and 100 * share for share in line] for band, line in series["relative"].items()}
    return _linear_chart(lines, 0, step, unit)


def spectrum(overview: Mapping[str, Any], channel: int) -> Chart | None:
    found = overview["spectra"][channel]
    return _log_chart({"spectrum": found["uv2_per_hz"]}, found["start_hz"], found["step_hz"], "Hz", _EDGES_HZ)


def activity(types: Sequence[Sequence[Tally]], step_minutes: int) -> dict[str, Chart | None]:
    """Chart each measure with a line for each of the first types, up to the present."""
    step, unit = (step_minutes / 60, "h") if step_minutes > 1 else (1, "min")
    start = -step * (len(types[0]) - 1) if types else 0

    def chart(measure: str, least_top: float) -> Chart | None:
        lines = {str(n): [getattr(one, measure) for one in steps] for n, steps in enumerate(types[:COLOURS])}
        return _linear_chart(lines, start, step, unit, least_top)

    return {
        "finished": chart("finished", 4),
        "failed": chart("failed", 4),
        "wait": chart("mean_wait_s", 0.04),
    }


def stack(parts: Mapping[str, float | None]) -> list[tuple[str, float, float]]:
    """Return each part's name, start and width in a stacked bar."""
    sizes = {name: size for name, size in parts.items() if size and size > 0}
    widths = [100 * size / sum(sizes.values()) for size in sizes.values()]
    return list(zip(sizes, accumulate(widths, initial=0.0), widths, strict=False))


def _time_step(overview: Mapping[str, Any], step_s: float) -> tuple[float, str]:
    units = ((7200, 3600, "h"), (180, 60, "min"), (0, 1, "s"))
    return next((step_s / size, unit) for least, size, unit in units if overview["duration_s"] >= least)


def _linear_chart(
    lines: Mapping[str, Series], start: float, step: float, unit: str, least_top: float = 1
) -> Chart | None:
    if not (values := [value for line in lines.values() for value in line if value is not None]):
        return None
    gap = _round_gap(most := max(*values, least_top), 4)
    top = gap * math.ceil(most / gap)
    marks = {n * gap: number(n * gap) for n in range(round(top / gap) + 1)}
    return _chart(
        lines, _x_axis(lines, start, step), _Axis(lambda value: 1 - value / top, marks), start, step, unit
    )


def _log_chart(
    lines: Mapping[str, Series], start: float, step: float, unit: str, shades: Mapping[str, tuple[int, int]]
) -> Chart | None:
    lines = {name: [value or None for value in line] for name, line in lines.items()}
    if not (logs := [math.log10(value) for line in lines.values() for value in line if value]):
        return None
    top = math.floor(max(logs)) + 1
    bottom = max(math.floor(min(logs)), top - _DECADES)
    marks = {10.0**n: f"{10.0**n:g}" if -4 < n < 5 else f"1e{n}" for n in range(bottom, top + 1)}
    x, y = _x_axis(lines, start, step), _Axis(lambda value: (top - math.log10(value)) / (top - bottom), marks)
    chart = _chart(lines, x, y, start, step, unit)
    chart.shades = [
        (name, x.percent(low), x.percent(high) - x.percent(low)) for name, (low, high) in shades.items()
    ]
    return chart


def _x_axis(lines: Mapping[str, Series], start: float, step: float) -> _Axis:
    span = step * max(max(map(len, lines.values())) - 1, 1)
    gap = _round_gap(span, 6)
    marks = [n * gap for n in range(math.ceil(start / gap), math.floor((start + span) / gap) + 1)]
    return _Axis(lambda value: (value - start) / span, {mark: f"{mark:g}" for mark in marks})


def _round_gap(span: float, most_marks: int) -> float:
    scale = 10.0 ** math.floor(math.log10(span / most_marks))
    return next(scale * factor for factor in (1, 2, 5, 10) if span / (scale * factor) <= most_marks)


def _chart(lines: Mapping[str, Series], x: _Axis, y: _Axis, start: float, step: float, unit: str) -> Chart:
    def path(line: Series) -> str:
        """A missing value leaves a gap. The zero-length segment "h0" makes SVG draw a single point as a dot."""
        points = [
            "" if value is None else f"{x.percent(start + n * step)},{y.percent(value)}"
            for n, value in enumerate(line)
        ]
        return "".join(f"M{' '.join(run)}h0" for known, run in groupby(points, bool) if known)

    return Chart(
        paths={name: path(line) for name, line in lines.items()},
        x_ticks=[(x.percent(mark), label) for mark, label in x.marks.items()],
        y_ticks=[(y.percent(mark), label) for mark, label in y.marks.items()],
        x_unit=unit,
    )
