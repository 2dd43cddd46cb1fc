"""A running job's checkpoints: making them, and resuming from one. consumer/worker/keeper.py stores them."""

import hashlib
import os
import threading
import time
from collections.abc import Callable, Iterable, Mapping, Sequence
from contextlib import suppress
from functools import partial
from pathlib import Path
from typing import Any

from pydantic_core import from_json, to_json

from ackline_core.checkpoints import Checkpoint, SavedFile, Stored, folder_for
from ackline_core.errors import AcklineError, InvalidJob, Rejected
from ackline_core.job_spec import NewJob, Params
from ackline_core.messages import MAX_DOCUMENT_BYTES, JobMessage
from ackline_core.plain_json import plain_json, too_large
from ackline_core.record import Cause, Output
from ackline_core.storage import Storage, StorageError, TransferInterrupted

from .board import Answer, Board

MAX_FILES = 100
_LONGEST_PAUSE_S = 5


class Interrupted(BaseException):
    """This ends an execution that is to be handed back. Like KeyboardInterrupt, it passes `except Exception`."""


class Checkpoints:
    def __init__(
        self,
        job: JobMessage,
        execution: str,
        storage: Storage,
        board: Board,
        resumed: Checkpoint | None,
        *,
        is_unknown: bool,
    ) -> None:
        """With `is_unknown`, MySQL is away and may hold a checkpoint, so the job ends as soon as it asks for one."""
        self.resumed = resumed
        self.number = self.resumed.number if self.resumed else 0
        # Once this is set, nothing that the job returns or raises counts.
        self.interrupted: Cause | None = None
        self._job, self._execution, self._is_unknown = job, execution, is_unknown
        self._storage, self._board = storage, board
        self._pid, self._lock = os.getpid(), threading.Lock()
        self._state = to_json(self.resumed.state) if self.resumed else b"{}"
        self._has_files = bool(self.resumed and self.resumed.files)
        self._has_row = bool(self.resumed)
        self._made: tuple[object, int] | None = None
        self._refused = 0

    @property
    def is_stopping(self) -> bool:
        return self._board.answer().is_stopping

    def state(self) -> dict[str, Any]:
        self._check_known()
        return dict(from_json(self._state))

    def restore_files(self, workdir: Path) -> None:
        for name, file in self.resumed.files.items() if self.resumed else ():
            (workdir / name).parent.mkdir(parents=True, exist_ok=True)
            try:
                self._storage.download(file.key, workdir / name)
            except Rejected:
                # Most likely another execution has just replaced it, and the next start finds that.
                raise TransferInterrupted(
                    f"the file {name} of the job's checkpoint is gone from S3. Retry the job with from_start."
                ) from None

    def make(
        self,
        state: Params,
        files: Mapping[str, Path],
        outputs: Mapping[str, Output],
        follow_ups: Sequence[NewJob],
    ) -> None:
        """`outputs` must be another object whenever it has changed."""
        if os.getpid() != self._pid:
            raise AcklineError("a checkpoint must be made in the job's own process, and not in a fork of it.")
        self._check_known()
        text = _state_as_json(state)
        with self._lock:
            answer = self._checked(self._board.answer())
            is_stopping, number = answer.is_stopping, self.number + 1
            folder = folder_for(self._job.run, number, self._execution)
            members = b'"state":' + text
            if files:
                members += b',"folder":%b,"files":%b' % (
                    to_json(folder),
                    to_json(self._upload(folder, files)),
                )
            made, self._made = self._made, (outputs, len(follow_ups))
            is_same = made and made[0] is outputs and made[1] == len(follow_ups)
            news = None if is_same else to_json({"outputs": outputs, "follow_ups": follow_ups})[1:-1]
            self._board.post_checkpoint(number, members, news)
            self.number = number
            # Files are deleted only once the checkpoint that replaces them is stored.
            if files or self._has_files:
                answer = self._board.ask_to_store()
                self._delete_replaced(answer.stored if answer.refused != number else None, folder)
                is_stopping |= self._checked(answer).is_stopping
            self._state, self._has_files = text, bool(files)
        if is_stopping:
            self._interrupt("worker_stopped")

    def _check_known(self) -> None:
        if self._is_unknown:
            self._interrupt("mysql_away")

    def _interrupt(self, cause: Cause) -> None:
        self.interrupted = cause
        raise Interrupted("the job is handed back, and will resume from its last checkpoint")

    def _checked(self, answer: Answer) -> Answer:
        if answer.refused != self._refused:
            self._refused = answer.refused
            raise AcklineError(f"a checkpoint cannot be stored: {answer.cause}")
        return answer

    def _upload(self, folder: str, files: Mapping[str, Path]) -> dict[str, SavedFile]:
        if not self._has_row:  # A recorder finds the files by that row, even if this process is killed.
            self._checked(self._board.ask_to_store())
            self._has_row = True
        saved, prefix = {}, f"{self._storage.checkpoint_prefix(self._job.id)}{folder}/"
        try:
            for index, (name, path) in enumerate(files.items()):
                with path.open("rb") as file:
                    digest = hashlib.file_digest(file, "sha256").hexdigest()
                saved[name] = SavedFile(key=f"{prefix}{index}", sha256=digest)
                self._once_s3_is_back(partial(self._storage.upload, path, saved[name].key, in_one_piece=True))
        except (StorageError, OSError) as error:
            self._delete_replaced(None, folder)
            raise AcklineError(f"a checkpoint's files cannot be stored: {error}") from error
        return saved

    def _once_s3_is_back(self, request: Callable[[], None]) -> None:
        """An outage of S3 must not cost the job the work that it is about to save."""
        pause_s = 0.1
        try:
            while True:
                try:
                    return request()
                except StorageError as error:
                    if not error.may_pass:
                        raise
                self._board.post_outage(True)
                time.sleep(pause_s := min(2 * pause_s, _LONGEST_PAUSE_S))
        finally:
            self._board.post_outage(False)

    def _delete_replaced(self, stored: Stored | None, own: str) -> None:
        """With nothing stored, only our own files go. What cannot be deleted now goes with a later checkpoint's."""
        prefix = self._storage.checkpoint_prefix(self._job.id)
        with suppress(StorageError):
            for key in self._storage.keys_under(prefix):
                folder = key.removeprefix(prefix).partition("/")[0]
                if stored.replaces(folder, self._job.run) if stored else folder == own:
                    self._storage.delete(key)


def named_files(files: Iterable[str | Path], workdir: Path) -> dict[str, Path]:
    """A file comes back at its place in the workdir, or under its bare name if it lay elsewhere."""
    named: dict[str, Path] = {}
    for path in (Path(os.path.abspath(one)) for one in files):
        name = str(path.relative_to(workdir)) if path.is_relative_to(workdir) else path.name
        if not path.is_file():
            raise InvalidJob(
                f"files names {path}, which is {'a folder' if path.is_dir() else 'missing'}.", "files"
            )
        if named.setdefault(name, path) != path:
            raise InvalidJob(f"two of the files would both come back as {name}.", "files")
        if len(named) > MAX_FILES:
            raise InvalidJob(f"a checkpoint may have at most {MAX_FILES} files. Pack them into one.", "files")
    return named


def _state_as_json(state: Params) -> bytes:
    if not isinstance(plain := plain_json(state, "state"), dict):
        raise InvalidJob(f"state must be a dict or a pydantic model, not {type(state).__name__}.", "state")
    if len(text := to_json(plain)) > MAX_DOCUMENT_BYTES:
        raise too_large("state", MAX_DOCUMENT_BYTES)
    return text
