"""A backend forks at a bad moment for its publisher's thread."""

from tests.examples.apps import python
from tests.support.service import until

# The lock stands for one that a library takes, and is held from the first publish until the fork begins.
_FORKS_DURING_A_PUBLISH = """
import os, signal, threading
from ackline import Publisher
from ackline_core.messages import JobMessage

lock, publishing, forking = threading.Lock(), threading.Event(), threading.Event()
encode = JobMessage.encode

def encode_under_a_lock(message):
    if threading.current_thread() is not threading.main_thread():
        with lock:
            publishing.set()
            forking.wait()
    return encode(message)

JobMessage.encode = encode_under_a_lock
with Publisher.from_env() as jobs:
    jobs.submit("act")
    publishing.wait()
    os.register_at_fork(before=forking.set)
    if os.fork() == 0:
        signal.alarm(30)
        jobs.submit("act")
        jobs.close()
        os._exit(0)
    assert os.wait()[1] == 0, "the child hung"
    jobs.submit("act")
"""


def test_a_fork_inherits_no_lock_that_the_sender_holds(service):
    python("-c", _FORKS_DURING_A_PUBLISH, env=service.env, cwd=service.folder)
    until(lambda: service.ready_messages(service.topology.params("act")) == 3)


# uWSGI calls the C library's fork, as this does, so that none of Python's fork hooks run.
_FORKS_WITHOUT_HOOKS = """
import ctypes, os
from ackline_core.settings import Settings
from ackline_core.store.database import Database

db = Database(Settings.load())
parents = db.rows("SELECT CONNECTION_ID()")
if ctypes.PyDLL(None).fork() == 0:
    is_shared = db.rows("SELECT CONNECTION_ID()") == parents
    db.close()
    os._exit(is_shared)
assert os.wait()[1] == 0, "the child used its parent's connection"
assert db.rows("SELECT CONNECTION_ID()") == parents, "the child closed its parent's connection"
"""


def test_a_fork_that_runs_no_hooks_gets_connections_of_its_own(service):
    python("-c", _FORKS_WITHOUT_HOOKS, env=service.env, cwd=service.folder)
