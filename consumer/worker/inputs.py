"""Reads the records that a job waited for. They reach its process in a file, because there may be thousands."""

import asyncio
from pathlib import Path

from ackline_core.errors import AcklineError
from ackline_core.store import dependencies
from ackline_core.store.database import Database, Session


async def save_inputs(db: Database, job_id: str, path: Path) -> None:
    """Raises Unavailable if MySQL cannot be read now, and another AcklineError if waiting for it is no help."""

    def save(session: Session) -> None:
        _write(path, "w", "")
        for record in dependencies.inputs(session, job_id):
            _write(path, "a", record.model_dump_json() + "\n")

    await asyncio.to_thread(db.call, save)


def _write(path: Path, mode: str, text: str) -> None:
    """No OSError may come out of this, since `Database.call` takes one for trouble with its connection."""
    try:
        path.parent.mkdir(parents=True, exist_ok=True)  # A cleaner of /tmp may have removed it.
        with path.open(mode, encoding="utf-8") as file:
            file.write(text)
    except OSError as error:
        raise AcklineError(
            f"the worker cannot write to {path.parent} ({error.strerror}). "
            "Make room there, or set TMPDIR to another disk."
        ) from None
