"""One no-op job on an idle system, from the call to submit until a reader sees its row as `success`."""

import time
from statistics import median, quantiles

from benchmarks.queues.bench import USUAL, Bench
from benchmarks.queues.report import Target, heading, judge, ratio, spread, table
from benchmarks.queues.system import System

_IDLE_S = 0.02  # before each job, so that the last one's acks are out of the way
_POLL_S = 0.0003  # a reader that never paused would take a core from what it measures


def round_trip_ms(system: System) -> float:
    time.sleep(_IDLE_S)
    began = time.perf_counter()
    job_id = system.submit("noop", {})
    while (status := system.status(job_id)) != "success":
        if time.perf_counter() - began > 60:
            raise TimeoutError(f"a job of {type(system).__name__} is still {status} after a minute")
        time.sleep(_POLL_S)
    return 1000 * (time.perf_counter() - began)


def run(bench: Bench) -> bool:
    jobs = 40 if bench.quick else 70
    heading("latency", f"{jobs} no-op jobs, one at a time. Rounds: {bench.repeats}.")
    with bench.open_all(USUAL) as systems:
        for system in systems.values():
            system.start()
            system.warm_up("noop", {})
        trips = bench.take_turns(
            list(systems), lambda name: [round_trip_ms(systems[name]) for _ in range(jobs)]
        )
    medians = {name: [median(one) for one in rounds] for name, rounds in trips.items()}
    slow = {name: quantiles([ms for one in rounds for ms in one], n=20)[-1] for name, rounds in trips.items()}
    table(
        ("System", "Median, ms", "95th percentile, ms"),
        [(name, spread(medians[name], 1), f"{slow[name]:.1f}") for name in trips],
    )
    ours = medians.get("ackline")
    return judge(
        Target("ackline / celery-safest", ratio(ours, medians.get("celery-safest")), "at most", 1.4),
        Target("ackline / celery-default", ratio(ours, medians.get("celery-default"))),
        Target("ackline / dramatiq", ratio(ours, medians.get("dramatiq"))),
    )
