"""The options that commands share, and their two kinds of output: text for people, and JSON."""

import importlib.util
import json
import os
import re
import shlex
import sys
from collections.abc import Iterator, Sequence
from contextlib import closing, contextmanager
from datetime import datetime
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any

import typer
from rich.cells import cell_len

from ackline_core.errors import AcklineError

if TYPE_CHECKING:
    from ackline.admin import Database
    from ackline.publisher.client import Publisher


class _Printer:
    def __init__(self, *, stderr: bool) -> None:
        self._stderr = stderr

    def print(self, text: str = "", style: str | None = None) -> None:
        from rich.console import Console  # It is slow to import, and many commands print only a table.

        # Markup is off because labels, owners and errors are users' text.
        console = Console(markup=False, highlight=False, emoji=False, soft_wrap=True, stderr=self._stderr)
        console.print(text, style=style)


out, err = _Printer(stderr=False), _Printer(stderr=True)

_EXTRAS = {
    "worker": ("numpy", "pyedflib", "duckdb", "matplotlib", "prometheus_client", "uvloop", "httpcore"),
    "web": ("fastapi", "uvicorn", "jinja2", "python_multipart", "prometheus_client"),
    "servers": ("rattler", "psutil"),
}


def _use_env_file(path: Path | None) -> None:
    if path:
        os.environ["ACKLINE_ENV_FILE"] = str(path)


Json = Annotated[bool, typer.Option("--json", help="Print one JSON document per line.")]
EnvFile = Annotated[
    Path | None,
    typer.Option(
        "--env-file",
        callback=_use_env_file,
        help="The settings file. [default: .ackline/env or /etc/ackline/env]",
    ),
]

Imports = Annotated[
    list[str] | None, typer.Option("--import", metavar="MODULE", help="A module that defines job types.")
]
DryRun = Annotated[bool, typer.Option("--dry-run", help="Say what would be done, and change nothing.")]


def connect() -> "Publisher":
    from ackline.publisher.client import Publisher

    return Publisher.from_env()


def database(timeout_s: int = 10) -> "closing[Database]":
    """Open the database that the operations of `ackline.admin` take."""
    from ackline import admin

    return closing(admin.connect(timeout_s=timeout_s))


def local_time(time: datetime | None) -> str:
    return time.astimezone().strftime("%Y-%m-%d %H:%M:%S") if time else ""


def print_table(lines: Sequence[Sequence[object]]) -> None:
    """Print plain columns. No cell is wrapped or shortened, so ids can be copied and lines can be piped."""
    cells = [["" if cell is None else one_line(cell) for cell in line] for line in lines]
    widths = [max(map(cell_len, column)) for column in zip(*cells, strict=True)]
    for line in cells:
        padded = (cell + " " * (width - cell_len(cell)) for cell, width in zip(line, widths, strict=True))
        print("  ".join(padded).rstrip())


def print_json(*documents: Any) -> None:
    """Print each on a line of its own. A document may be a pydantic model."""
    for document in documents:
        plain = document.model_dump(mode="json") if hasattr(document, "model_dump") else document
        print(json.dumps(plain, allow_nan=False), flush=True)


def report(document: Any, sentence: str, json: bool) -> None:
    """Say what a command has done, to a script or to a person."""
    if json:
        print_json(document)
    else:
        out.print(printable(sentence))


def printable(text: object) -> str:
    """Replace the control characters in users' text, which a terminal would otherwise obey."""
    return re.sub(r"[\x00-\x08\x0b-\x1f\x7f-\x9f\u202a-\u202e\u2066-\u2069]", "\ufffd", str(text))


def one_line(text: object) -> str:
    return " ".join(printable(text).split())


@contextmanager
def writing(folder: Path, what: str | None = None) -> Iterator[None]:
    """Make the folder, and turn a failure to write in it into an error for the user."""
    try:
        folder.mkdir(parents=True, exist_ok=True)
        yield
    except OSError as error:
        raise AcklineError(f"cannot {what or f'write to {folder}'}: {error.strerror or error}.") from None


@contextmanager
def without_optional_imports() -> Iterator[None]:
    """Keep the libraries that are imported in this block from loading extras that Ackline never uses.

    MySQL's driver would load OpenTelemetry, and structlog would load rich. That costs time and memory.
    It is not for a worker, whose jobs may use them.
    """
    hidden = [name for name in ("opentelemetry", "rich.console") if name not in sys.modules]
    sys.modules.update(dict.fromkeys(hidden))  # type: ignore[arg-type]
    os.environ.setdefault("PYDANTIC_DISABLE_PLUGINS", "true")
    try:
        yield
    finally:
        for name in hidden:
            del sys.modules[name]


def require_extra(extra: str) -> None:
    """Raise an error that gives the pip command, unless the extra's packages are installed."""
    if not all(map(importlib.util.find_spec, _EXTRAS[extra])):
        # This interpreter's pip sees that Ackline is installed, so it fetches only what the extra adds.
        line = shlex.join([sys.executable, "-m", "pip", "install", f"ackline[{extra}]"])
        raise AcklineError(f"this command needs the {extra} extra. Run: {line}")
