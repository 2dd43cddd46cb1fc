"""Read EDF and BDF headers, tolerating common mistakes. The patient, recording and date are not kept."""

import codecs
import math
import re
from dataclasses import dataclass
from typing import BinaryIO

from .. import BadInput
from .method import MAX_BYTES, MAX_SIGNALS, Warnings

# A signal's fields are its label, transducer, unit, physical minimum and maximum, digital minimum and
# maximum, filters, samples per record, and a reserved field.
FIELD_WIDTHS = (16, 80, 8, 8, 8, 8, 8, 80, 8, 32)
_MAX_RECORD_BYTES = 10 << 20  # The standard advises 60 KiB.
_MAX_RECORDS = 99_999_999  # The header's field has eight digits.
# The version is a 0 and then padding, in which some writers leave a stray byte.
_EDF_VERSION = re.compile(rb"0[ \0]*.?[ \0]*", re.DOTALL)

_HEAD_BYTES = 8192  # This holds a few lines of the widest export.

# People send these files in place of an EDF. They are recognised so that the refusal can say what to do.
_HINTS_BY_MAGIC = {
    (b"\x1f\x8b", b"PK\x03\x04", b"7z\xbc\xaf", b"Rar!"): "it is an archive; unpack it first",
    (b"\xef\xbb\xbf0 ", b"\xff\xfe0\x00 ", b"\xc3\xbfBIOSEMI", b"\xef\xbf\xbdBIOSEMI"): (
        "it was damaged by being saved as text; send the original again, as binary"
    ),
}
_EXPORTS = {
    r"\b(raw|delta)_tp9\b": "a CSV export of a Muse headband from Mind Monitor",
    r"\btp9\W+af7\b|/muse/eeg": "a CSV export of a Muse headband",
    r"%openbci|\bexg channel 0\b": "a CSV export from OpenBCI",
    r"\beeg\.af3\b": "a CSV export of an Emotiv headset",
}
_CONVERT = (
    "Export EDF or BDF from the recording app, or convert the raw EEG columns, in µV and at the device's "
    "sampling rate, with EDFbrowser's ASCII to EDF converter or MNE's export_raw"
)


@dataclass(frozen=True)
class Signal:
    label: str
    unit: str
    physical: tuple[float, float]  # An unreadable number is NaN.
    digital: tuple[float, float]
    per_record: int

    @property
    def is_annotations(self) -> bool:
        return re.fullmatch(r"([eb]df[ _+]*)?annotations?", self.label, re.IGNORECASE) is not None


@dataclass(frozen=True)
class Header:
    width: int  # A sample has this many bytes.
    signals: list[Signal]
    record_s: float
    record_bytes: int
    data_start: int
    data_bytes: int
    stated_records: int | None  # This is the count in the header, which may be wrong.
    discontinuous: bool

    @property
    def records(self) -> int:
        return self.data_bytes // self.record_bytes

    @property
    def size_agrees(self) -> bool:
        return self.stated_records == self.records and self.data_bytes % self.record_bytes == 0


def read_header(file: BinaryIO, size: int, warnings: Warnings) -> Header:
    if size > MAX_BYTES:
        raise BadInput(f"the file has {size:,} bytes; the limit is 1 GiB")
    fixed = file.read(_HEAD_BYTES)
    width = _sample_width(fixed)
    overrun = _overrun(fixed)
    fixed = fixed[overrun:]
    file.seek(256 + overrun)
    signals = _read_signals(file, _number(fixed[252:256]))
    record_s = _number(fixed[244:252])
    if all(signal.is_annotations for signal in signals):
        raise BadInput("the file holds only annotations, and no EEG channel")
    if not record_s > 0:
        raise BadInput("the header is damaged: its record duration is not a number above 0")
    record_bytes = width * sum(signal.per_record for signal in signals)
    if not 0 < record_bytes <= _MAX_RECORD_BYTES:
        raise BadInput(
            f"the header promises records of {record_bytes:,} bytes; they must be 1 byte to 10 MiB"
        )

    start, stated = file.tell(), _number(fixed[184:192])
    if stated != start:
        # Use whichever length leaves whole records: some writers pad the header, others miscount it.
        if stated + overrun != start and (size - start) % record_bytes:
            if not (start < stated < size and (size - stated) % record_bytes == 0):
                raise BadInput("the header is damaged: its length does not match its number of signals")
            start = int(stated)
        warnings["header_length"] = f"the header's length is wrong; samples were read from byte {start:,}"

    stated_records = _number(fixed[236:244])
    header = Header(
        width=width,
        signals=signals,
        record_s=record_s,
        record_bytes=record_bytes,
        data_start=start,
        data_bytes=size - start,
        stated_records=int(stated_records) if stated_records >= 0 else None,
        discontinuous=fixed[193:197].upper() == b"DF+D",
    )
    if header.records == 0:
        raise BadInput("the file has no samples: it ends before its first whole record")
    if header.records > _MAX_RECORDS:
        raise BadInput(f"the file has {header.records:,} records; the format's limit is {_MAX_RECORDS:,}")
    return header


def _sample_width(fixed: bytes) -> int:
    if not fixed:
        raise BadInput("the file is empty")
    if fixed[1:8].upper() == b"BIOSEMI":
        width = 3
    elif _EDF_VERSION.fullmatch(fixed[:8]):
        width = 2
    elif hint := _describe_other_format(fixed):
        raise BadInput(f"the file is not EDF or BDF: {hint}")
    elif _number(fixed[:8]) == 0:
        width = 2
    else:
        raise BadInput("the file is not EDF or BDF")
    if len(fixed) < 256:
        raise BadInput("the file is cut off inside its header")
    return width


def _overrun(fixed: bytes) -> int:
    """By how many bytes the header is shifted, because a UTF-8 name was padded by characters, not bytes."""
    start_time = re.compile(rb"(\d\d\D\d\d\D\d\d){2}[\d ]").search(fixed, 168, 512)
    overrun = start_time.start() - 168 if start_time else 0
    return overrun if overrun <= sum(byte > 127 for byte in fixed[8:168]) else 0


def _read_signals(file: BinaryIO, stated: float) -> list[Signal]:
    if not (stated >= 1 and stated.is_integer()):
        raise BadInput("the file is not EDF or BDF, or its header is damaged: it gives no number of signals")
    if stated > MAX_SIGNALS:
        raise BadInput(f"the header promises {stated:,.0f} signals; the limit is {MAX_SIGNALS}")
    columns = [[file.read(width) for _ in range(int(stated))] for width in FIELD_WIDTHS]
    if len(columns[-1][-1]) < FIELD_WIDTHS[-1]:
        raise BadInput("the file is cut off inside its header")
    signals: list[Signal] = []
    for label, _, unit, low, high, digital_low, digital_high, _, samples, _ in zip(*columns, strict=True):
        per_record = _number(samples)
        if not (per_record >= 0 and per_record.is_integer()):
            raise BadInput(f"the header is damaged: signal {len(signals) + 1} has no valid count of samples")
        physical, digital = (_number(low), _number(high)), (_number(digital_low), _number(digital_high))
        signals.append(Signal(_text(label), _text(unit), physical, digital, int(per_record)))
    return signals


def _text(field: bytes) -> str:
    # Writers in C leave a NUL after the text, and after it whatever was in memory.
    return field.lstrip(b"\0 ").partition(b"\0")[0].decode(errors="replace").strip()


def _number(field: bytes) -> float:
    try:
        value = float(_text(field).replace(",", "."))
    except ValueError:
        return math.nan
    return value if math.isfinite(value) else math.nan


def _describe_other_format(head: bytes) -> str | None:
    """What a file is and what to do about it, from its first bytes. No text of the file is repeated."""
    for magic, hint in _HINTS_BY_MAGIC.items():
        if head.startswith(magic):
            return hint
    utf16 = head.startswith((codecs.BOM_UTF16_LE, codecs.BOM_UTF16_BE))
    text = head.decode("utf-16" if utf16 else "utf-8", errors="replace").lower()
    if "\0" in text:
        return None
    for pattern, export in _EXPORTS.items():
        if re.search(pattern, text):
            return f"it is {export}. {_CONVERT}"
    rows = re.findall(r"(?m)^.*\d\"?[,;\t] ?\"?-?\d", text.replace("\r", "\n"))
    return f"it is a table of numbers, such as a CSV export. {_CONVERT}" if len(rows) > 1 else None
