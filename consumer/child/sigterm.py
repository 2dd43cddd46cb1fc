"""SIGTERM is the worker's to answer, even when a deploy sends it to every process of the service.

The worker ends its own processes, and does so with SIGKILL. The programs and forks that a job starts get the
usual SIGTERM, because `terminate` in `subprocess` and `multiprocessing` depends on it.
"""

import os
import signal
import threading

_forking = threading.local()


def leave_to_worker() -> None:
    """Let this process and its forks live on. SIG_IGN would do that too, but programs would inherit it."""
    signal.signal(signal.SIGTERM, _live_on)
    signal.siginterrupt(signal.SIGTERM, False)  # C code may not expect a system call to be interrupted.


def restore_in_forks() -> None:
    """Let SIGTERM end the forks that this process makes from now on."""
    os.register_at_fork(before=_block, after_in_parent=_unblock, after_in_child=_restore)


def _live_on(*_: object) -> None:
    pass


def _block() -> None:
    """A signal that reaches a new fork before `_restore` has run must wait, or it would be lost."""
    _forking.mask = signal.pthread_sigmask(signal.SIG_BLOCK, [signal.SIGTERM])


def _unblock() -> None:
    signal.pthread_sigmask(signal.SIG_SETMASK, _forking.mask)


def _restore() -> None:
    if signal.getsignal(signal.SIGTERM) is _live_on:
        signal.signal(signal.SIGTERM, signal.SIG_DFL)
    _unblock()
