"""This version beside the latest release, each in its own installation. `make bench` builds the release."""

import json
import os
import subprocess
import sys
from collections import defaultdict
from collections.abc import Iterator
from contextlib import ExitStack, closing, contextmanager
from dataclasses import replace
from pathlib import Path
from tempfile import mkdtemp

import pika

from ackline.analysis.eeg.synthetic import write_recording
from ackline_core.settings import Settings
from ackline_core.store import catalog
from ackline_core.store.database import Database
from benchmarks.queues.bench import Bench
from benchmarks.queues.report import Target, heading, judge, ratio, spread, table
from tests.support.service import ROOT, base_env

_PROBE = ROOT / "benchmarks/probe/ackline_probe.py"
_FIGURES = {
    "drain": ("No-op drain, jobs/s", 0),
    "submit": ("Single submits, jobs/s", 0),
    "latency": ("Idle round trip, ms", 1),
    "memory": ("Worker, children and recorder, MiB", 0),
    "eeg memory": ("The same, after EEG jobs in both children, MiB", 0),
    "fresh": ("`fresh_process` jobs/s", 1),
    "first": ("A ready worker's first EEG job, s", 2),
    "first beside own": ("The same, on a worker with job types of its own, s", 2),
    "warm": ("A warm EEG job, s", 2),
    "status": ("`ackline status`, s", 2),
}


@contextmanager
def probe(bench: Bench, version: str) -> Iterator[subprocess.Popen[str]]:
    """Start the probe and its daemons in a new namespace, with the installation that is "released" or "this"."""
    python = sys.executable if version == "this" else Path(os.environ["RELEASED"], "bin/python").absolute()
    env = base_env() | bench.servers.env()
    env |= {"ACKLINE_ENV_FILE": os.devnull, "ACKLINE_NAMESPACE": f"p{os.urandom(5).hex()}"}
    env["PYTHONPATH"] = str(_PROBE.parent)
    pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE, "text": True}
    with subprocess.Popen([python, _PROBE], env=env, cwd=mkdtemp(dir=bench.folder), **pipes) as process:
        process.stdout.readline()
        yield process
        process.communicate()
    with (
        closing(Database(Settings.from_mapping(env))) as db,
        pika.Connection(pika.URLParameters(env["ACKLINE_AMQP_URL"])) as broker,
    ):
        channel = broker.channel()
        for queue in db.call(catalog.queues):
            channel.queue_delete(queue)


def run(bench: Bench) -> bool:
    jobs = 600 if bench.quick else 1200
    heading(
        "released",
        f"{jobs:,} no-op jobs on two slots. Rounds: {2 * bench.repeats}, and {bench.repeats} for the rest.",
    )
    write_recording(recording := bench.folder / "ten-minutes.edf", minutes=10)
    figures = {version: defaultdict(list) for version in ("released", "this")}
    with ExitStack() as stack:
        probes = {version: stack.enter_context(probe(bench, version)) for version in figures}

        def ask(*question: object, version: str) -> None:
            print(json.dumps(question), file=probes[version].stdin, flush=True)
            for name, value in json.loads(probes[version].stdout.readline()).items():
                figures[version][name].append(value)

        # The rounds are short and many, because the differences are smaller than a machine's drift.
        replace(bench, repeats=2 * bench.repeats).take_turns(
            list(probes), lambda one: ask("queue_figures", jobs, version=one)
        )
        bench.take_turns(list(probes), lambda one: ask("start_up_figures", str(recording), version=one))
    old, new = figures.values()
    table(
        ("Measure", "Released", "This version"),
        [
            (title, spread(old[name], places), spread(new[name], places))
            for name, (title, places) in _FIGURES.items()
        ],
    )

    def against(name: str, *goal: object) -> Target:
        return Target(f"{name}, this / released", ratio(new[name], old[name]), *goal)

    return judge(
        against("drain", "at least", 0.95),
        against("submit", "at least", 0.95),
        against("latency", "at most", 1.05),
        against("memory", "at most", 1.05),
        against("eeg memory"),
        against("fresh", "at least", 0.95),
        against("status", "at most", 1.05),
        Target("first EEG job / a warm one", ratio(new["first"], new["warm"]), "at most", 1.3),
    )
