"""The folder that holds the files of a worker's jobs."""

import fcntl
import os
import shutil
import tempfile
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager, suppress
from pathlib import Path

from ackline_core.errors import AcklineError

_PREFIX = "ackline-worker-"


@contextmanager
def scratch_folder() -> Iterator[Path]:
    """Make the folder, and remove those that killed workers left behind, since they hold users' data."""
    if preferred := os.environ.get("TMPDIR"):
        _remove_stale(preferred)  # They may have filled this disk, and `tempfile` would then choose another.
    with ExitStack() as stack:
        try:
            _remove_stale(tempfile.gettempdir())
            name = stack.enter_context(
                tempfile.TemporaryDirectory(prefix=_PREFIX, ignore_cleanup_errors=True)
            )
            lock = stack.enter_context(open(f"{name}/new", "w"))
            fcntl.flock(lock, fcntl.LOCK_EX)
            os.rename(lock.name, f"{name}/lock")  # Only now may another worker try the lock.
        except OSError as error:
            raise AcklineError(
                f"cannot make a folder for jobs' files ({error}). Make room, or set TMPDIR to another disk."
            ) from None
        yield Path(name)


def _remove_stale(parent: str) -> None:
    for stale in Path(parent).glob(f"{_PREFIX}*/lock"):
        with suppress(OSError), stale.open() as lock:
            fcntl.flock(lock, fcntl.LOCK_EX | fcntl.LOCK_NB)
            shutil.rmtree(stale.parent)
