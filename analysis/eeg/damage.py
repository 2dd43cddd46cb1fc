"""Detect a transfer that changed the file's bytes. EDF has no checksum, so the samples are inspected."""

import re
from typing import BinaryIO

import numpy as np

from .. import BadInput
from .header import Header

_BLOCK = 256  # Byte alignment is checked in blocks of this many samples.
_CHUNK = 3 << 20  # This many bytes hold a whole number of blocks at either sample width.
_UTF8 = re.compile(rb"(?:[\0-\x7f]|[\xc2-\xdf][\x80-\xbf]|[\xe0-\xef][\x80-\xbf]{2})*+[\x80-\xef]{0,2}")


def damaged(cause: str) -> BadInput:
    return BadInput(f"the file was damaged in transfer: {cause}. Send the original again, as binary")


def check_transfer(file: BinaryIO, header: Header) -> None:
    file.seek(header.data_start)
    head = file.read(1 << 16)
    if _lost_top_bits(head, header.width):
        raise damaged("every byte has lost its top bit")
    if header.size_agrees:
        return  # Every other kind of damage changes the file's size.
    if _is_utf8(head):
        raise damaged("its samples were re-encoded as text")

    line_feeds = pairs = 0
    shifted_at, last = None, b""
    file.seek(header.data_start)
    for position in range(header.data_start, header.data_start + header.data_bytes, _CHUNK):
        chunk = file.read(_CHUNK)
        line_feeds += chunk.count(b"\n")
        pairs += chunk.count(b"\r\n") + (last + chunk[:1] == b"\r\n")
        last = chunk[-1:]
        if shifted_at is None and (offset := _first_shift(chunk, header.width)) is not None:
            shifted_at = position + offset
    # By chance, one line feed in 256 follows a carriage return. Leftover bytes hold no sample, so they
    # do not count: a line ending added after the last record is harmless.
    file.seek(header.data_start + header.records * header.record_bytes)
    if line_feeds == pairs and pairs - file.read().count(b"\r\n") >= 3:
        raise damaged("a text-mode copy turned each LF byte into CR LF")
    if shifted_at is not None:
        raise damaged(f"bytes were lost or added, and the samples are out of step near byte {shifted_at:,}")


def _is_utf8(data: bytes) -> bool:
    # A flat signal could spell one character over and over, so many different bytes are required too.
    return _UTF8.fullmatch(data) is not None and not data.isascii() and len(set(data)) > 16


def _lost_top_bits(data: bytes, width: int) -> bool:
    """Small negative samples have a top byte of 0xFF, which a 7-bit channel turns into 0x7F."""
    tops = data[width - 1 :: width]
    return data.isascii() and min(tops.count(0), tops.count(0x7F)) > len(tops) / 50 and len(set(data)) > 32


def _first_shift(chunk: bytes, width: int) -> int | None:
    """The offset at which the samples lose their byte alignment, or None.

    In a real signal the top byte of a sample changes least. If a lower byte changes far less, bytes have
    been lost or added.
    """
    blocks = len(chunk) // (_BLOCK * width)
    samples = np.frombuffer(chunk, np.int8, blocks * _BLOCK * width).reshape(blocks, _BLOCK, width)
    byte_planes = np.ascontiguousarray(samples.transpose(2, 0, 1))
    changes = np.abs(np.diff(byte_planes)).view(np.uint8)  # This wraps, so 0xFF to 0x00 is one step.
    roughness = changes.mean(axis=2, dtype=np.float32)
    # Two real signals must not match: square waves, which rarely change, and coarse samples that were
    # scaled up, whose lower byte is always 0 or 0xFF.
    top_is_noisy = (np.count_nonzero(changes[-1], axis=1) > _BLOCK * 0.75) & (roughness[-1] > 2)
    low_is_used = np.count_nonzero(byte_planes[:-1], axis=2) > _BLOCK / 5
    shifted = top_is_noisy & (low_is_used & (4 * roughness[:-1] < roughness[-1])).any(axis=0)
    # A single block may match by chance, so two in a row are required.
    found = np.flatnonzero(shifted[:-1] & shifted[1:])
    return int(found[0]) * _BLOCK * width if len(found) else None
