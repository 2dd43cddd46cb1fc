"""Jobs that wait for jobs, beside Celery's chain and chord with a MySQL result backend."""

import time
from collections.abc import Callable

import celery

from ackline import Publisher, WholeGroup
from benchmarks.queues import celery_features
from benchmarks.queues.bench import Bench
from benchmarks.queues.report import Target, heading, judge, ratio, spread, table
from tests.support.service import until


def succeed(jobs: Publisher, job_id: str) -> None:
    until(lambda: jobs.get(job_id).finished_at, 600)
    assert jobs.get(job_id).status == "success"


def chain(jobs: Publisher, length: int) -> None:
    last: list[str] = []
    for _ in range(length):
        last = [jobs.submit("noop", depends_on=last).id]
    succeed(jobs, last[0])


def fan_out(jobs: Publisher, width: int) -> None:
    members = jobs.submit_many("noop", [{}] * width)
    succeed(jobs, jobs.submit("noop", depends_on=[job.id for job in members]).id)


def whole_group(jobs: Publisher, size: int, member_type: str = "noop") -> float:
    """Return how long after the last member's end the waiting job started."""
    group = str(time.time())
    waiting = jobs.submit("other", depends_on=WholeGroup(group, size))
    members = jobs.submit_many(member_type, [{"seconds": 0.2}] * size, group=group)
    succeed(jobs, waiting.id)
    last_end = max(jobs.get(job.id).finished_at for job in members[-12:])
    return (jobs.get(waiting.id).started_at - last_end).total_seconds()


def timed(work: Callable[[], object]) -> float:
    began = time.perf_counter()
    work()
    return time.perf_counter() - began


def run(bench: Bench) -> bool:
    length, width = (30, 200) if bench.quick else (100, 1000)
    heading("workflows", f"Seconds from the first submit to the last end. Rounds: {bench.repeats}.")
    with bench.open("ackline") as system, celery_features.running(system.service.env) as peer:
        system.start()
        system.warm_up("noop", {})
        jobs, step = system.service.jobs, peer.work.si

        def in_celery(build: Callable[[celery.Signature], celery.Signature]) -> None:
            """The clock stops when the last task starts, which spares Celery its result's write."""
            build(step(label := str(time.time()))).delay()
            until(lambda: peer.starts(label), 600)

        ways = {
            "chain": lambda: chain(jobs, length),
            "Celery's chain": lambda: in_celery(
                lambda last: celery.chain(*(step("link") for _ in range(length - 1)), last)
            ),
            "fan-out": lambda: fan_out(jobs, width),
            "Celery's chord": lambda: in_celery(
                lambda last: celery.chord([step("member") for _ in range(width)], last)
            ),
            "small group": lambda: whole_group(jobs, width),
            "large group": lambda: whole_group(jobs, 10 * width),
        }
        seconds = bench.take_turns(list(ways), lambda name: timed(ways[name]))
        room = [whole_group(jobs, 12, "wait") for _ in range(5)]
    sizes = [length] * 2 + [width] * 3 + [10 * width]
    table(
        ("Workflow", "Jobs", "Seconds"),
        [(name, f"{size:,}", spread(seconds[name], 2)) for name, size in zip(ways, sizes, strict=True)],
    )
    return judge(
        Target("a room's job starts after its last member's end", room, "at most", 0.3, " s"),
        Target("chain / Celery's chain", ratio(seconds["chain"], seconds["Celery's chain"]), "at most", 1.5),
        Target(
            "fan-out / Celery's chord", ratio(seconds["fan-out"], seconds["Celery's chord"]), "at most", 1
        ),
        Target(
            "large group / small group", ratio(seconds["large group"], seconds["small group"]), "at most", 12
        ),
    )
