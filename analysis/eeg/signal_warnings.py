"""The warnings about the signal itself. Those about the file are given while it is read."""

from collections import defaultdict
from collections.abc import Sequence

from .method import Warnings, list_labels
from .quality import EEG_RANGE_UV2, Grade, swamping_mains_hz
from .session import best_channels
from .spectrum import ChannelResult


def recorder_warnings(results: Sequence[ChannelResult]) -> Warnings:
    """Faults of the recorder, which matter whether or not windows are rejected."""
    warnings = {}
    if found := [result for result in results if result.zeros_s]:
        warnings["lost_packets"] = (
            f"up to {max(result.zeros_s for result in found):,.2f} s of {_labels(found)} are runs of zeros, "
            "which recorders write for lost packets; keep the receiver close to the headband"
        )
    if found := [result for result in results if result.padding_s]:
        warnings["padded_records"] = (
            f"most records of {_labels(found)} end in padding, so the stated sampling rate is probably too "
            "high and the powers are wrong; export the recording again at the device's own rate"
        )
    if found := [result for result in results if swamping_mains_hz(result)]:
        warnings["mains_hum"] = (
            f"{swamping_mains_hz(found[0])} Hz mains hum swamps {_labels(found)}; "
            "check that the electrodes touch the skin, and move away from chargers and cables"
        )
    totals = [total for result in results if (total := result.powers.sum()) > 0]
    if totals and (max(totals) < EEG_RANGE_UV2[0] or min(totals) > EEG_RANGE_UV2[1]):
        warnings["odd_amplitude"] = (
            "every channel is far too small or large for EEG; check the recorder's gain and the file's unit"
        )
    return warnings


def rejection_warnings(results: Sequence[ChannelResult], grades: Sequence[Grade]) -> Warnings:
    """What rejection left out. Each channel is named in at most one of these warnings."""
    warnings = {}
    if found := [result for result in results if result.usable == 0]:
        warnings["nothing_usable"] = (
            f"every window of {_labels(found)} is flat, clipped or an artifact; "
            "check the electrodes and the file's unit, or turn rejection off"
        )
    if found := [result for result in results if 0 < result.usable < 0.2]:
        warnings["little_usable"] = f"under 20% of {_labels(found)} is usable, so the powers are rough"

    best = best_channels(results, grades)
    by_reason = defaultdict(list)
    for i, result in enumerate(results):
        if result.channel.on_scalp and result.usable >= 0.2 and i not in best:
            by_reason[grades[i].reason].append(result)
    if by_reason:
        causes = "; ".join(f"{_labels(found)} ({reason})" for reason, found in by_reason.items())
        warnings["left_out"] = f"the session leaves out {causes}; check these electrodes"
    return warnings


def _labels(results: Sequence[ChannelResult]) -> str:
    return list_labels([result.channel.label for result in results])
