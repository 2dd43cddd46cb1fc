"""What a page shows of a successful job of a built-in type."""

from collections.abc import Mapping
from typing import Any

from ackline_core.record import Record

from .. import charts
from ..backend import Backend

_QUALITIES = ("good", "poor", "unusable")


def describe(backend: Backend, record: Record, channel: int | None, private: bool) -> dict[str, Any]:
    """Return the values for the templates. A result of another shape gets none, and shows as JSON."""
    result = backend.result(record.id, private and record.type == "score", record.run) or {}
    if record.type == "eeg" and "series" in result:
        return _recording(result, channel)
    if record.type == "eeg_room" and "people" in result:
        return {"room": result}
    if record.type == "score" and "scores" in result:
        return {"scores": result}
    return {}


def _recording(overview: Mapping[str, Any], channel: int | None) -> dict[str, Any]:
    """Results that release 0.1 stored have no session, and their channels have no quality."""
    channels = overview["channels"]
    if channel is None or channel >= len(channels):
        channel = max(range(len(channels)), key=lambda index: _clearness(channels[index]))
    labels = [
        one["label"].strip() or f"(no label, number {number})" for number, one in enumerate(channels, 1)
    ]
    qualities = [one.get("quality") for one in channels]
    session = overview.get("session")
    return {
        "eeg": overview,
        "session": session,
        "session_chart": session and charts.shares_over_time(overview),
        "labels": labels,
        "by_quality": {
            quality: [label for label, own in zip(labels, qualities, strict=True) if own == quality]
            for quality in _QUALITIES
        },
        "channel": channel,
        "over_time": charts.power_over_time(overview, channel),
        "spectrum": charts.spectrum(overview, channel),
    }


def _clearness(channel: Mapping[str, Any]) -> tuple[bool, int, float]:
    """A loose electrode has the most power in every band, so alpha's share counts, and not its power."""
    quality = _QUALITIES.index(channel.get("quality", "good"))
    return channel.get("in_session", True), -quality, channel["usable"] * (channel["relative"]["alpha"] or 0)
