"""Which signals are EEG, which of those lie on the scalp, and how their numbers become microvolts."""

import re
from collections.abc import Sequence

from .. import BadInput
from .header import Header, Signal
from .method import BANDS, MAX_RATE_HZ, Channel, Warnings, bands_below_nyquist, list_labels

# The patterns see a label in lower case, with a space in place of each run of digits and punctuation.
_NOT_EEG = {
    "ECG": r"e[ck]g|\b(heart|cardi|pulse ?rate)|\b(hrv?|ibi)\b",
    "EOG": r"eog|\bblink|\b(eye|[lr]oc|[hv]eo)\b|^e [ma]$",
    "EMG": r"emg|\b(chin|submental|tibial)|\b[lr]?legs?[lr]?\b|^[lr]at$",
    "a status or marker": (
        r"status|marker|trig|event|annot|batt|interpol|flag|photic|headband ?on|highbit|buffer"
        r"|\b(sti|stim\w*|sync|mark|mk|ttl)\b|^(pol |eeg )?dc( ref)?$|^(analog ch|digital ch|other$)"
    ),
    "a counter or clock": r"count|time|clock|index|packet|package|\b(cnt|seq\w*|sample( ?n\w+)?$)\b",
    "motion": r"accel|gyr|magnet|motion|quat|\b((acc|mag)[xyz]?|mot|imu|(body)?pos(ition)?|actigr\w*)\b",
    "contact quality": (
        r"quality|contact|imped|horseshoe|poor|\b((raw)?cq\w*|eq|sqi?|hsi|imp|rssi|is ?good)\b|^(drl|cms)"
    ),
    "another sensor": (
        r"pleth|ppg|resp|breath|snor|flow|thor|abdo|therm|pressure|oxim|\b(s[pa]o|gsr|eda|erg|plet|chest|abd"
        r"|nasal|cpap|temperature|light|mic|sound|audio|optics|aux(left|right)?)\b|^(skin |body )?temp\b"
    ),
    "a value that the device derived": (
        rf"^(pow|pm) |^({'|'.join(BANDS)}) (tp|af)$"
        r"|\b(attention|meditation|mellow|concentration|bursts|suppr)\b"
    ),
}
# The micro sign arrives in many encodings, or as a question mark; no other prefix is outside ASCII.
_MICROVOLTS = {r"u|mu|mc|mi[ck]ro|[^ -~]+|\?+": 1.0, r"m|milli": 1e3, r"n|nano": 1e-3, "": 1e6}
_NO_UNIT = ("", "-", "?", "n/a", "na", "none", "unknown")

# A position of the 10-20 system, or of its 10-10 and 10-5 extensions, is a row and a place in that row.
_ROWS = "fp|afp|af|aff|f|ffc|fft|fc|ft|fcc|ftt|c|t|ccp|ttp|cp|tp|cpp|tpp|p|ppo|po|poo|o|oi|i"
_POSITION = rf"(?:{_ROWS})(?:z|10|[1-9])h?"
_EAR = r"[am][12]"  # The ear lobes and the mastoids serve as references, and are not on the scalp.
# Some writers put nothing between an electrode and its reference, as in C3A2.
_POSITION_WORD = re.compile(rf"{_POSITION}(?:{_POSITION}|{_EAR}|ref|avg?|le)?")
# These words and numbers come before the electrode, as in "EEG Fp1", "RAW_TP9" and "Ch1-Fp1".
_PREFIX = re.compile(r"^(?:eeg|pol|raw|ch(?:an(?:nel)?)?(?=[\W_]*\d)|[\d\W_])+")

# Dense nets number their electrodes: EGI from E1, and BioSemi in banks from A1 to H32. Other recordings use
# the first two numbers for the eyes and the ears, so only a later number shows a net.
_NET_ELECTRODE = re.compile(r"[a-h]\d+")
_SIGN_OF_NET = re.compile(r"[ae](?:[3-9]|[1-9]\d+)")
_NET_MAJORITY = 2  # A net has more than this many such numbers for each label that reads as a position.


def choose_channels(
    header: Header, wanted: Sequence[str] | None, warnings: Warnings
) -> tuple[list[Channel], list[dict[str, str]]]:
    """The channels to analyse, and the label and reason of each one left out."""
    signals = {i: signal for i, signal in enumerate(header.signals) if not signal.is_annotations}
    asked = {i for name in wanted or () for i in _find_by_label(name, signals)}
    scalp = asked or _find_scalp(signals)
    channels, skipped = [], []
    for i, signal in signals.items():
        rate_hz = float(f"{signal.per_record / header.record_s:.12g}")  # Rounding makes 21 / 0.07 equal 300.
        if not wanted:
            reason = _why_not_eeg(signal) or _why_unreadable(signal, rate_hz)
        elif i not in asked:
            reason = "it is not among the channels asked for"
        elif reason := _why_unreadable(signal, rate_hz):
            raise BadInput(f"channel {signal.label} cannot be analysed: {reason}")
        if reason:
            skipped.append({"label": signal.label, "reason": reason})
        else:
            rails = min(signal.digital), max(signal.digital)
            scale = _step_uv(signal), rails, _digital_zero(signal)
            channels.append(Channel(i, signal.label, rate_hz, signal.per_record, *scale, i in scalp))
    if not channels:
        found = list_labels([f"{entry['label']} ({entry['reason']})" for entry in skipped])
        raise BadInput(f"the file has no EEG channel; it has {found}")

    full_scale = 1 << (8 * header.width - 1)
    if labels := [c.label for c in channels if _unit_uv(signals[c.index].unit) is None]:
        warnings["unit_assumed"] = f"no unit of voltage is given for {list_labels(labels)}; µV was assumed"
    if labels := [c.label for c in channels if max(map(abs, c.rails)) > full_scale]:
        warnings["digital_range"] = (
            f"the digital range of {list_labels(labels)} does not fit {8 * header.width}-bit samples, "
            "so the scale may be wrong"
        )
    if labels := [c.label for c in channels if bands_below_nyquist(c.rate_hz) != BANDS]:
        warnings["low_rate"] = (
            f"the sampling rate of {list_labels(labels)} is too low for the upper bands; "
            "relative power is the share of the other bands"
        )
    if labels := [c.label for c in channels if not c.on_scalp]:
        warnings["not_scalp"] = (
            f"the session takes only positions on the scalp, and so leaves out {list_labels(labels)}; "
            "to count other channels, name all that you want as the channels to analyse"
        )
    return channels, skipped


def _find_scalp(signals: dict[int, Signal]) -> set[int]:
    """The signals on the scalp. Unreadable ones count, so that an eye lead does not take their place.

    Eye leads and spare inputs go by any name, in any language, so they cannot be listed. The places on the scalp
    can. If no label names such a place, nothing tells the signals apart, and all count.
    """
    electrodes = {i: _electrode(signal.label) for i, signal in signals.items() if not _why_not_eeg(signal)}
    names = set(electrodes.values())
    found = set(filter(_POSITION_WORD.fullmatch, names))
    # A net may have a few positions too: EGI's reference is Cz, and BioSemi's bank C has a C3.
    if len(set(filter(_SIGN_OF_NET.fullmatch, names))) > _NET_MAJORITY * len(found):
        found.update(filter(_NET_ELECTRODE.fullmatch, names))
    return {i for i, name in electrodes.items() if name in found or not found}


def _electrode(label: str) -> str:
    """The electrode that a channel measures, in lower case, or "" if the label names none.

    That is the first of a pair, since the second is the reference: E1-Fpz is an eye lead. An ear is the
    reference wherever it stands.
    """
    first, *others = re.split(r"[-:/]", _PREFIX.sub("", label.lower()))
    if others and re.fullmatch(_EAR, first.strip()):
        first = others[0]
    words: list[str] = re.findall(r"[a-z][a-z\d]*", first)
    return next((word for word in words if not word.isalpha() or _POSITION_WORD.fullmatch(word)), "")


def _find_by_label(name: str, signals: dict[int, Signal]) -> list[int]:
    """The signals with exactly this label, or else with this electrode: "o1" finds "EEG O1-Ref" and "O1.."."""

    def bare(label: str) -> str:
        return re.sub(r"^eeg[ ._-]+|-ref$|\.+$", "", label.strip().lower())

    found = [i for i, signal in signals.items() if signal.label == name]
    found = found or [i for i, signal in signals.items() if bare(signal.label) == bare(name)]
    if not found:
        labels = [signal.label for signal in signals.values()]
        raise BadInput(f"the file has no channel {name}; it has {list_labels(labels, 64)}")
    return found


def _why_not_eeg(signal: Signal) -> str | None:
    if re.search(r"\$A[12]\b", signal.label, re.IGNORECASE):
        return "its label says that it is a Nihon Kohden reference flag"
    words = re.sub(r"[^a-z]+", " ", signal.label.lower()).strip()
    for kind, pattern in _NOT_EEG.items():
        if re.search(pattern, words):
            return f"its label says that it is {kind}"
    if _unit_uv(signal.unit) is None and signal.unit.lower() not in _NO_UNIT:
        return f"its unit, {signal.unit}, is not a voltage"
    return None


def _why_unreadable(signal: Signal, rate_hz: float) -> str | None:
    if not bands_below_nyquist(rate_hz):
        return f"its sampling rate, {rate_hz:g} Hz, is too low for any band"
    if rate_hz > MAX_RATE_HZ:
        return f"its sampling rate, {rate_hz:g} Hz, is past the limit of {MAX_RATE_HZ:,} Hz"
    if signal.digital[0] == signal.digital[1] or not 1e-15 < abs(_step_uv(signal)) < 1e15:
        return "its range in the header is empty or unreadable, so its scale is unknown"
    return None


def _unit_uv(unit: str) -> float | None:
    for prefix, microvolts in _MICROVOLTS.items():
        if re.fullmatch(rf"({prefix}) ?v(o|ol|olts?)?", unit.lower().strip("[]() .")):
            return microvolts
    return None


def _digital_zero(signal: Signal) -> float:
    (low, high), (digital_low, digital_high) = signal.physical, signal.digital
    zero = digital_low - low / (high - low) * (digital_high - digital_low)
    return round(zero, 3) if abs(zero) < 1 << 24 else 0  # No sample can hold a larger value.


def _step_uv(signal: Signal) -> float:
    (low, high), (digital_low, digital_high) = signal.physical, signal.digital
    return (high - low) / (digital_high - digital_low) * (_unit_uv(signal.unit) or 1.0)
