"""No-op jobs, from a filled queue until the last row is `success`."""

import time
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from statistics import median

from benchmarks.queues.bench import SYSTEMS, Bench
from benchmarks.queues.report import Target, heading, judge, ratio, spread, table
from benchmarks.queues.system import PATIENCE_S, System
from benchmarks.queues.usage import Usage, role_table
from tests.support.service import until

WARM_UP = 300  # jobs that end before the clock starts, so that starting the workers is not measured
_BATCH = 1000
_SAMPLE_S = 1


@dataclass(frozen=True)
class Drain:
    rate: float
    cpu_ms: dict[str, float]  # for each job, by role
    memory_mib: dict[str, float]  # this and the next are peaks
    descriptors: int
    row_bytes: float


def drain(bench: Bench, name: str, jobs: int) -> Drain:
    with bench.open(name) as system:
        ids = _fill(system, WARM_UP + jobs)
        system.start()
        until(lambda: system.status(ids[WARM_UP - 1]) == "success", 120, f"{name} did not start")
        usage = Usage(system, bench.servers)
        timed, began = len(ids) - system.successes(), time.perf_counter()
        if timed < jobs / 2:
            raise RuntimeError(f"{name} ended most of its jobs before the clock started; use more jobs")
        samples = []

        def sample() -> None:
            samples.append((usage.memory_mib(), usage.descriptors()))

        def finished() -> bool:
            if time.perf_counter() - began > (len(samples) + 1) * _SAMPLE_S:
                sample()
            return system.finished(ids)

        until(finished, PATIENCE_S, f"{name} did not drain its queue")
        seconds, cpu_ms = time.perf_counter() - began, usage.cpu_ms(timed)
        sample()
        system.check_all_succeeded()
        memory, descriptors = zip(*samples, strict=True)
        peaks = {role: max(one[role] for one in memory) for role in memory[0]}
        return Drain(timed / seconds, cpu_ms, peaks, max(descriptors), _table_bytes(system) / len(ids))


def _fill(system: System, jobs: int) -> list[str]:
    ids: list[str] = []
    while len(ids) < jobs:
        ids += system.submit_many("noop", [{}] * min(_BATCH, jobs - len(ids)))
        system.flush()
    until(lambda: system.waiting("noop") == jobs, what="the queue does not hold one message for each job")
    return ids


def _table_bytes(system: System) -> int:
    """Rows and indexes, in the pages that InnoDB has given them."""
    system.service.db.rows("ANALYZE TABLE ackline_jobs")
    query = "SELECT data_length + index_length FROM information_schema.tables WHERE table_name = %s"
    return int(system.service.db.rows(query, f"{system.service.settings.namespace}_jobs")[0][0])


def show(results: Mapping[str, Sequence[Drain]]) -> None:
    table(
        ("Drain", "Jobs/s", "File descriptors", "MySQL bytes per row"),
        [
            (
                name,
                spread(one.rate for one in rounds),
                spread(one.descriptors for one in rounds),
                f"{median(one.row_bytes for one in rounds):,.0f}",
            )
            for name, rounds in results.items()
        ],
    )
    role_table(
        "CPU per job, ms", {name: [one.cpu_ms for one in rounds] for name, rounds in results.items()}, 2
    )
    role_table(
        "Peak memory, MiB", {name: [one.memory_mib for one in rounds] for name, rounds in results.items()}, 0
    )


def run(bench: Bench) -> bool:
    jobs = 1500 if bench.quick else 3000
    heading("drain", f"{jobs:,} no-op jobs from a filled queue. Rounds: {bench.repeats}.")
    results = bench.take_turns(bench.chosen(list(SYSTEMS)), lambda name: drain(bench, name, jobs))
    rates = {name: [one.rate for one in rounds] for name, rounds in results.items()}
    cpu_ms = {name: [sum(one.cpu_ms.values()) for one in rounds] for name, rounds in results.items()}
    show(results)

    def against(ours: str, theirs: str, *goal: object) -> Target:
        return Target(f"{ours} / {theirs}", ratio(rates.get(ours), rates.get(theirs)), *goal)

    return judge(
        against("ackline", "dramatiq", "at least", 1.15),
        against("ackline", "celery-safest", "at least", 1.5),
        against("ackline", "celery-default"),
        against("ackline-prefetch", "dramatiq-prefetch", "at least", 1.8),
        against("ackline-prefetch", "celery-safest-prefetch", "at least", 2.5),
        Target(
            "CPU: ackline / dramatiq", ratio(cpu_ms.get("ackline"), cpu_ms.get("dramatiq")), "at most", 0.9
        ),
    )
