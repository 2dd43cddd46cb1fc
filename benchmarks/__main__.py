"""Run the benchmarks: `python -m benchmarks [PART ...]`. A missed target exits with 1."""

import argparse
import importlib
import signal
import subprocess
import sys
import time
import traceback

from benchmarks.queues.bench import SYSTEMS, Bench, open_bench
from benchmarks.queues.heavy import MEASURES
from benchmarks.queues.report import describe_machine

QUEUE_PARTS = (
    *("heavy", "drain", "stream", "submit", "latency", "released", "scheduling", "workflows"),
    *("recordings", "backlog", "scaling", "failures", "cluster", "migration"),
)
# Each has a process and a command line of its own. These are its words for --quick.
PROGRAMS = {
    "eeg": [],
    "scoring": ["--rows=500000", "--repeats=1"],
    "web": ["--quick"],
    "retention": ["--quick"],
    "contests": ["--quick"],
}
PARTS = (*QUEUE_PARTS, *PROGRAMS)


def parse() -> argparse.Namespace:
    parser = argparse.ArgumentParser(prog="python -m benchmarks", description=__doc__)
    parser.add_argument("parts", nargs="*", metavar="PART", help=f"{', '.join(PARTS)} (default: all)")
    parser.add_argument("--quick", action="store_true", help="small sizes and one round: not for quoting")
    group = parser.add_argument_group(f"options for all parts but {', '.join(PROGRAMS)}")
    group.add_argument("--repeats", type=int, metavar="N", help="rounds (default: 7, or 1 with --quick)")
    group.add_argument("--systems", metavar="A,B", default=",".join(SYSTEMS), help=", ".join(SYSTEMS))
    group.add_argument(
        "--measures", metavar="A,B", default=",".join(MEASURES), help=f"of heavy: {', '.join(MEASURES)}"
    )
    options = parser.parse_intermixed_args()
    options.systems, options.measures = options.systems.split(","), options.measures.split(",")
    for noun, given, known in (
        ("part", options.parts, PARTS),
        ("system", options.systems, SYSTEMS),
        ("measure", options.measures, MEASURES),
    ):
        if unknown := [name for name in given if name not in known]:
            parser.error(f"there is no {noun} {unknown[0]!r}; choose from {', '.join(known)}")
    if options.repeats is None:
        options.repeats = 1 if options.quick else 7
    if options.repeats < 1:
        parser.error("--repeats must be at least 1")
    return options


def run_part(part: str, bench: Bench) -> bool:
    """A part that breaks does not cost the run its other parts."""
    began = time.monotonic()
    try:
        bench.servers.up()
        return bool(importlib.import_module(f"benchmarks.queues.{part}").run(bench))
    except Exception:
        traceback.print_exc()
        return False
    finally:
        print(f"\nThis part took {time.monotonic() - began:.0f} s.", flush=True)


def main() -> int:
    options = parse()
    signal.signal(signal.SIGTERM, signal.default_int_handler)  # so that the servers are stopped
    parts = options.parts or PARTS
    short = []
    if queue_parts := [part for part in parts if part in QUEUE_PARTS]:
        with open_bench(options.systems, options.repeats, options.quick, options.measures) as bench:
            describe_machine(bench.servers.env(), options.quick)
            short += [part for part in queue_parts if not run_part(part, bench)]
    for part in (part for part in parts if part in PROGRAMS):
        print(f"\n## {part}\n", flush=True)
        words = PROGRAMS[part] if options.quick else []
        if subprocess.run([sys.executable, "-m", f"benchmarks.{part}", *words]).returncode:
            short.append(part)
    if short:
        print(f"\nMissed a target, or failed: {', '.join(short)}")
    return 1 if short else 0


if __name__ == "__main__":
    sys.exit(main())
