"""Installations of Ackline that share one namespace, each driven only through its public surface.

Nothing here imports Ackline. Every call goes to a process of the installation that it names.
"""

import json
import os
import socket
import subprocess
import sys
import threading
import time
from contextlib import ExitStack, contextmanager
from functools import partial
from pathlib import Path
from urllib.parse import urlsplit

import httpx
import mysql.connector
import pika

PROGRAMS = Path(__file__).parent / "programs"
TODAY = Path(sys.prefix)


def until(condition, what, timeout=90):
    """Wait until the condition gives something true, and return that."""
    deadline = time.monotonic() + timeout
    while not (value := condition()):
        assert time.monotonic() < deadline, f"after {timeout} s, still waiting for {what}"
        time.sleep(0.05)
    return value


def free_port():
    with socket.create_server(("127.0.0.1", 0)) as listener:
        return listener.getsockname()[1]


class Deployment(ExitStack):
    """A namespace on the servers, and a folder. Leaving it ends every process that was started in it."""

    def __init__(self, servers, folder, **settings):
        super().__init__()
        self.folder = folder
        self.namespace = f"c{os.urandom(5).hex()}"
        self.settings = servers.env() | {
            "ACKLINE_NAMESPACE": self.namespace,
            "ACKLINE_RETRY_DELAYS": "0.1",
            "ACKLINE_IMPORTS": "user_jobs",
            "ACKLINE_CONCURRENCY": "2",
            "ACKLINE_MEMORY_MIB": "2048",
            **settings,
        }
        (folder / "env").write_text("".join(f"{name}={value}\n" for name, value in self.settings.items()))
        inherited = {k: v for k, v in os.environ.items() if not k.startswith(("ACKLINE_", "AWS_", "PYTHON"))}
        self.env = inherited | {
            "ACKLINE_ENV_FILE": str(folder / "env"),
            "AWS_EC2_METADATA_DISABLED": "true",
            "PYTHONPATH": str(PROGRAMS),
            "TEST_FOLDER": str(folder),
            "TMPDIR": str(folder),
        }
        self.daemons, self.backends = [], []
        self.callback(self._delete_queues)

    def using(self, venv):
        return Installation(self, Path(venv).absolute())

    def spawn(self, command, settings=None, **streams):
        env = self.env | (settings or {})
        process = self.enter_context(subprocess.Popen(command, env=env, cwd=self.folder, **streams))
        self.callback(process.kill)
        return process

    def stop(self):
        """Stop every backend and daemon."""
        for backend in self.backends:
            backend.exit()
        for daemon in self.daemons:
            if daemon.process.poll() is None:
                daemon.stop()
        # The broker takes a moment to notice that a killed worker has gone.
        until(
            lambda: not any(self._queue(name).consumer_count for name in ("params.act", "results")), "quiet"
        )

    def upgrade(self):
        """Stop everything, run today's `init`, and return today's installation."""
        self.stop()
        today = self.using(TODAY)
        today.ackline("init")
        return today

    def open_gate(self, name):
        (self.folder / name).touch()

    def starts(self, id):
        """The installation that ran each execution of this job, as the job itself wrote it down."""
        file = self.folder / f"{id}.starts"
        return [Path(line) for line in file.read_text().splitlines()] if file.exists() else []

    def check_logs(self):
        for daemon in self.daemons:
            log = daemon.log.read_text()
            print(f"--- {daemon.log.name}\n{log[-3000:]}")  # pytest shows it on a failure
            assert "Traceback" not in log
            assert not [line for line in daemon.events() if line["level"] == "error"]

    @contextmanager
    def channel(self):
        with pika.Connection(pika.URLParameters(self.settings["ACKLINE_AMQP_URL"])) as connection:
            yield connection.channel()

    def waiting_in(self, queue):
        """How many messages are ready in a queue, which is named as in docs/messages.md."""
        return self._queue(queue).message_count

    def _queue(self, name):
        with self.channel() as channel:
            return channel.queue_declare(f"{self.namespace}.{name}", passive=True).method

    def send(self, queue, body):
        """Publish as a program in another language would."""
        confirmed = threading.Event()
        with self.channel() as channel:
            channel.confirm_delivery(lambda *_: confirmed.set())
            properties = pika.BasicProperties(delivery_mode=2)
            channel.basic_publish("", f"{self.namespace}.{queue}", body, properties)
            assert confirmed.wait(30)

    def sql(self, statement, *values):
        """Run one statement and return its rows. The tables are private, so no test of a promise uses this."""
        url = urlsplit(self.settings["ACKLINE_MYSQL_URL"])
        account = {"user": url.username, "password": url.password, "database": url.path[1:]}
        with mysql.connector.connect(host=url.hostname, port=url.port, use_pure=True, **account) as db:
            cursor = db.cursor()
            cursor.execute(statement, values)
            rows = cursor.fetchall()
            db.commit()
        return rows

    def _delete_queues(self):
        """Idle quorum queues cost the broker time, and slow every later restart."""
        try:
            queues = self.sql(f"SELECT name FROM {self.namespace}_queues")
        except mysql.connector.ProgrammingError:  # No `init` has run, so there are none.
            return
        with self.channel() as channel:
            for (queue,) in queues:
                channel.queue_delete(queue)


class Installation:
    """One virtual environment's Ackline, at work in a deployment. Keyword arguments are more settings."""

    def __init__(self, deployment, venv):
        self.deployment, self.venv = deployment, venv

    def run(self, program, *words, status=0, **settings):
        """Run a program of this installation to its end, and return what it printed."""
        command = [self.venv / "bin" / program, *map(str, words)]
        env, folder = self.deployment.env | settings, self.deployment.folder
        done = subprocess.run(command, env=env, cwd=folder, capture_output=True, text=True)
        assert done.returncode == status, done.stdout + done.stderr
        assert "Traceback" not in done.stderr, done.stderr
        return done.stdout

    def ackline(self, *words, **options):
        return self.run("ackline", *words, **options)

    def json(self, *words, **options):
        return [json.loads(line) for line in self.ackline(*words, "--json", **options).splitlines()]

    def start(self, *words, **settings):
        """Start a daemon without waiting for it."""
        daemons = self.deployment.daemons
        log = self.deployment.folder / f"{words[0]}-{len(daemons)}-{self.venv.name}.log"
        with log.open("wb") as file:
            command = [self.venv / "bin/ackline", *map(str, words)]
            daemons.append(Daemon(self.deployment.spawn(command, settings, stdout=file, stderr=file), log))
        return daemons[-1]

    def backend(self):
        command = [self.venv / "bin/python", PROGRAMS / "user_backend.py"]
        pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE, "text": True}
        self.deployment.backends.append(Backend(self.deployment.spawn(command, **pipes)))
        return self.deployment.backends[-1]

    def web(self):
        """Start `ackline serve`, and return a client that holds the token."""
        [ready] = self.start("serve", "--port", 0).ready().events("web ready")
        bearer = {"Authorization": f"Bearer {self.deployment.settings['ACKLINE_API_TOKEN']}"}
        client = httpx.Client(base_url=ready["url"], headers=bearer, timeout=90, trust_env=False)
        return self.deployment.enter_context(client)


class Daemon:
    def __init__(self, process, log):
        self.process, self.log = process, log

    def events(self, text=""):
        """Its log lines whose event holds the text."""
        lines = [json.loads(line) for line in self.log.read_text().split("\n")[:-1] if line.startswith("{")]
        return [line for line in lines if text in line["event"]]

    def ready(self):
        until(lambda: self.events(" ready") or self.process.poll() is not None, self.log.name)
        assert self.process.poll() is None, self.log.read_text()
        return self

    def stop(self):
        """As systemd does."""
        self.process.terminate()
        assert self.process.wait(90) == 0, self.log.read_text()

    def crash(self):
        self.process.kill()
        self.process.wait()


class Backend:
    """Calls a method of `ackline.Publisher`, or of programs/user_backend.py, in the backend's process.

    Records come back as their JSON, and bytes as hexadecimal text.
    """

    def __init__(self, process):
        self._process = process

    def __getattr__(self, method):
        return partial(self._call, method)

    def _call(self, method, *args, **options):
        print(json.dumps([method, args, options], default=str), file=self._process.stdin, flush=True)
        answer = json.loads(self._process.stdout.readline())
        assert "raised" not in answer, answer["raised"]
        return answer["returned"]

    def exit(self):
        self._process.stdin.close()
        assert self._process.wait(90) == 0

    def reaches(self, id, status):
        return until(lambda: (job := self.get(id))["status"] == status and job, f"job {id} to be {status}")

    def ended(self, id, status="success"):
        job = self.wait(id, timeout=90)
        assert job["status"] == status, job
        return job
