"""A shared file in memory, on which a running job and its worker leave notes for each other."""

import os
import struct
import time
import zlib
from contextlib import suppress

from pydantic import BaseModel, ValidationError

from ackline_core.checkpoints import Checkpoint, Stored
from ackline_core.record import Progress
from ackline_core.waiting import poll_pauses

_NOTE_BYTES = 4096
_PROGRESS, _S3, _OUTAGE, _QUESTION, _ANSWER = (number * _NOTE_BYTES for number in range(5))
# A checkpoint has two parts: its state and files, and the outputs and follow-ups made so far, which change less often.
# Each part is written to two places in turn, so a kill in the middle of a write leaves the one before whole.
_PART_BYTES = 2**24  # The file is sparse, so only what is written takes memory.
_STATES, _MADE = (_PART_BYTES, 2 * _PART_BYTES), (3 * _PART_BYTES, 4 * _PART_BYTES)
# It has the execution, the part's number and the other's, a length and a checksum.
_HEADER = struct.Struct("32sQQII")


class Answer(BaseModel):
    """What the worker has to say. Each answer replaces the last."""

    is_stopping: bool = False
    question: int = 0  # It has done what this question asked.
    stored: Stored | None = None
    refused: int = 0  # The checkpoint with this number cannot be stored.
    cause: str = ""


NO_ANSWER = Answer()


class Board:
    """A note wakes nobody, so a job may post at any rate. It can still be read once the job has been killed.

    Each note starts with its execution's id, so those of earlier jobs are ignored.
    """

    def __init__(self, descriptor: int | None, execution: str) -> None:
        self._descriptor = descriptor
        self._execution = execution.encode()
        self._questions = self._states = self._made = 0
        self._answer = b"", NO_ANSWER
        self._last_checkpoint: Checkpoint | None = None

    # The job calls these.

    def post_progress(self, fraction: float, message: str) -> None:
        progress = Progress(fraction=min(1.0, max(0.0, float(fraction))), message=str(message))
        self._write(_PROGRESS, progress.model_dump_json())

    def post_waiting_for_s3(self, waiting: bool) -> None:
        self._write(_S3, str(time.monotonic()) if waiting else "")

    def post_outage(self, is_waiting_it_out: bool) -> None:
        self._write(_OUTAGE, "yes" * is_waiting_it_out)

    def post_checkpoint(self, number: int, state: bytes, made: bytes | None) -> None:
        """Both parts are members of a Checkpoint's JSON. Without `made`, that part is as it was."""
        if made is not None:
            self._made += 1
            self._write_part(_MADE[self._made % 2], self._made, made)
        self._states += 1
        self._write_part(_STATES[self._states % 2], number, state)

    def ask_to_store(self) -> Answer:
        """Return once the worker has stored the last checkpoint, or has found that it cannot."""
        self._questions += 1
        self._write(_QUESTION, str(self._questions))
        for pause in poll_pauses(None):
            time.sleep(pause)
            if self.answer().question == self._questions:
                break
        return self.answer()

    def answer(self) -> Answer:
        if (text := self._read(_ANSWER)) != self._answer[0]:
            with suppress(ValidationError):  # It is being written.
                self._answer = text, Answer.model_validate_json(text)
        return self._answer[1]

    # The worker calls these.

    def progress(self) -> Progress | None:
        with suppress(ValidationError):  # There is no note yet, or it is being written.
            return Progress.model_validate_json(self._read(_PROGRESS))
        return None

    def s3_wait_s(self) -> float:
        """How long ago the job's latest download or upload began, or 0 if it has succeeded."""
        return time.monotonic() - float(since) if (since := self._read(_S3)) else 0

    def is_held_up(self) -> bool:
        """Whether the job waits for a server to take its checkpoint, which uses none of its time."""
        return bool(self._read(_OUTAGE) or self.open_question())

    def open_question(self) -> int | None:
        asked = int(self._read(_QUESTION) or 0)
        return asked if asked and asked != self.answer().question else None

    def post_answer(self, answer: Answer) -> None:
        self._write(_ANSWER, answer.model_dump_json())

    def checkpoint_number(self) -> int:
        return max(self._header(place)[0] for place in _STATES)

    def checkpoint(self) -> Checkpoint | None:
        """The last one that is whole. A job that posts very fast may make a reading miss it."""
        if self._descriptor is None:
            return self._last_checkpoint
        if not self._pread(1, _STATES[1]):  # No job of this process has ever posted one.
            return None
        for place in sorted(_STATES, key=self._header, reverse=True):
            number, wanted, state = self._read_part(place)
            found, _, made = self._read_part(_MADE[wanted % 2])
            if number and found == wanted:
                with suppress(ValidationError):  # Nothing that a job writes here may end its worker.
                    return Checkpoint.model_validate_json(b'{"number":%d,%b,%b}' % (number, state, made))
        return None

    def detach(self) -> None:
        """Stop using the file. The last checkpoint stays readable."""
        self._last_checkpoint, self._descriptor = self.checkpoint(), None

    def _write(self, place: int, note: str) -> None:
        self._pwrite(self._execution + note.encode() + b"\n", place)

    def _read(self, place: int) -> bytes:
        line = self._pread(_NOTE_BYTES, place).partition(b"\n")[0]
        return line[len(self._execution) :] if line.startswith(self._execution) else b""

    def _write_part(self, place: int, number: int, text: bytes) -> None:
        header = _HEADER.pack(
            self._execution, number, self._made, len(text), _checksum(number, self._made, text)
        )
        self._pwrite(header + text, place)

    def _header(self, place: int) -> list[int]:
        execution, *numbers = _HEADER.unpack(self._pread(_HEADER.size, place).ljust(_HEADER.size, b"\0"))
        return numbers if execution.rstrip(b"\0") == self._execution else [0, 0, 0, 0]

    def _read_part(self, place: int) -> tuple[int, int, bytes]:
        """Return its number, that of the other part, and its text. The number is 0 if it is not whole."""
        number, other, length, checksum = self._header(place)
        text = self._pread(min(length, _PART_BYTES), place + _HEADER.size)
        return number if _checksum(number, other, text) == checksum else 0, other, text

    def _pwrite(self, data: bytes, place: int) -> None:
        if self._descriptor is not None:
            os.pwrite(self._descriptor, data, place)

    def _pread(self, size: int, place: int) -> bytes:
        return b"" if self._descriptor is None else os.pread(self._descriptor, size, place)


def _checksum(number: int, other: int, text: bytes) -> int:
    return zlib.crc32(text, zlib.crc32(b"%d %d" % (number, other)))
