"""`ackline dev --reload`: a worker that is started again whenever the jobs' code changes."""

import importlib.util
import os
import subprocess
import threading
from collections.abc import Callable, Iterable, Iterator
from contextlib import contextmanager, suppress
from pathlib import Path

from ackline_core.logs import log

_POLL_S = 0.3
_STOP_S = 15  # A worker that has not stopped by then hangs in an import, and is killed.
_NO_SOURCES = ("__pycache__", "node_modules", "site-packages")

StartWorker = Callable[[], subprocess.Popen[bytes]]


@contextmanager
def reloading(start_worker: StartWorker, modules: Iterable[str]) -> Iterator[None]:
    """Watch the Python files in this folder, and in the packages of these modules wherever they lie."""
    roots, done = {Path.cwd(), *_homes(modules)}, threading.Event()
    thread = threading.Thread(target=_keep_fresh, args=(start_worker, roots, _sources(roots), done))
    thread.start()
    try:
        yield
    finally:
        done.set()
        thread.join()


def _keep_fresh(
    start_worker: StartWorker, roots: set[Path], seen: dict[str, object], done: threading.Event
) -> None:
    worker = start_worker()
    try:
        while not done.wait(_POLL_S):
            before, seen = seen, _sources(roots)
            if changed := sorted({file for file, _ in before.items() ^ seen.items()}):
                log.info("restarting the worker", changed=os.path.relpath(changed[0]))
                _stop(worker)
                for file in changed:
                    # Python would trust its bytecode if the file kept its size and changed within one second.
                    with suppress(OSError):
                        os.unlink(importlib.util.cache_from_source(file))
                worker = start_worker()
            elif worker.returncode is None and worker.poll() is not None:
                log.warning("the worker has exited, and starts again when a file changes")
    finally:
        _stop(worker)


def _stop(worker: subprocess.Popen[bytes]) -> None:
    worker.terminate()
    try:
        worker.wait(_STOP_S)
    except subprocess.TimeoutExpired:
        worker.kill()
        worker.wait()


def _homes(modules: Iterable[str]) -> Iterator[Path]:
    """Finding a top-level name imports nothing, so it works while the module is broken."""
    for package in {module.partition(".")[0] for module in modules}:
        if package and (spec := importlib.util.find_spec(package)):
            yield from map(Path, spec.submodule_search_locations or filter(None, [spec.origin]))


def _sources(roots: Iterable[Path]) -> dict[str, object]:
    """Each Python file, with what changes when it is saved."""
    found: dict[str, object] = {}
    for file in (file for root in roots for file in _python_files(root)):
        with suppress(OSError):  # An editor is replacing it.
            status = os.stat(file)
            found[file] = (status.st_mtime_ns, status.st_size)
    return found


def _python_files(root: Path) -> Iterator[str]:
    if root.is_file():
        yield str(root)
    for folder, folders, files in os.walk(root):
        folders[:] = [name for name in folders if name[0] != "." and name not in _NO_SOURCES]
        yield from (os.path.join(folder, name) for name in files if name.endswith(".py") and name[0] != ".")
