"""A script ends without closing its publisher, before that has connected to RabbitMQ."""

import subprocess
import sys

import pytest

SCRIPT = """
import threading
from ackline import Publisher
from ackline_core.amqp.connection import Connection

connect = Connection.connect

async def connect_once_python_exits(*args):
    threading.main_thread().join()
    if {refuses_threads}:
        threading.Thread.start = refuse
    return await connect(*args)

def refuse(thread):
    raise RuntimeError("can't create new thread at interpreter shutdown")

Connection.connect = connect_once_python_exits
Publisher.from_env().submit_many("act", [{{}}] * 50)
"""


@pytest.mark.parametrize("refuses_threads", [False, True])  # Python 3.12 refuses them while it exits.
def test_jobs_reach_the_broker_and_the_script_says_nothing(service, refuses_threads):
    command = [sys.executable, "-c", SCRIPT.format(refuses_threads=refuses_threads)]
    done = subprocess.run(command, env=service.env, cwd=service.folder, capture_output=True, text=True)
    assert (done.returncode, done.stderr) == (0, "")
    assert service.ready_messages(service.topology.params("act")) == 50
