"""EEG jobs, from submitting until the last row is `success`: one long recording, and a room of short ones."""

from collections.abc import Sequence
from contextlib import ExitStack
from dataclasses import dataclass
from statistics import median

from ackline.analysis.eeg.synthetic import write_recording
from ackline_core.storage import Storage
from benchmarks.queues.bench import Bench
from benchmarks.queues.report import Target, heading, judge, ratio, spread, table
from benchmarks.queues.system import System
from benchmarks.queues.usage import Usage, role_table
from benchmarks.queues.work import Params

USUAL, SAME = "celery-safest, usual analysis", "celery-safest, Ackline's analysis"
CONTENDERS = {
    "ackline": ("ackline", "eeg"),
    USUAL: ("celery-safest", "eeg_usual"),
    SAME: ("celery-safest", "eeg"),
}
_TEXT_BYTES = "AVG(LENGTH(CONCAT_WS('', params, history, progress, summary, error, outputs, timings_ms)))"


@dataclass(frozen=True)
class Batch:
    seconds: float
    cpu_ms: dict[str, float]  # for each job, by role
    child_mib: float
    s3_bytes: float  # this and the next are for each job
    text_bytes: float


def process(bench: Bench, system: System, job_type: str, params: Sequence[Params]) -> Batch:
    _take_outputs(system)
    usage = Usage(system, bench.servers)
    seconds = system.time_jobs(job_type, params)
    cpu_ms = usage.cpu_ms(len(params))
    sizes = _take_outputs(system)
    if len(sizes) != 2 * len(params):
        raise RuntimeError(f"{len(params)} {job_type} jobs left {len(sizes)} outputs, and not two each")
    latest = f"SELECT * FROM ackline_jobs ORDER BY created_at DESC LIMIT {len(params)}"
    [(text_bytes,)] = system.service.db.rows(f"SELECT {_TEXT_BYTES} FROM ({latest}) AS latest")
    return Batch(seconds, cpu_ms, usage.child_peak_mib(), sum(sizes) / len(params), float(text_bytes))


def _take_outputs(system: System) -> list[int]:
    """Delete the outputs, which would come to gigabytes, and return their sizes."""
    storage, prefix = Storage(system.service.settings), f"{system.service.settings.namespace}/outputs/"
    found = storage.client.list_objects_v2(Bucket=storage.bucket, Prefix=prefix).get("Contents", [])
    storage.delete_under(prefix)
    return [one["Size"] for one in found]


def _upload(bench: Bench, system: System, minutes: int, seed: int) -> Params:
    path = bench.folder / "recording.edf"
    write_recording(path, minutes=minutes, seed=seed)
    return {"key": system.service.jobs.upload(path)}


def _compare(
    bench: Bench, systems: dict[str, System], title: str, params: list[Params]
) -> dict[str, list[float]]:
    results = bench.take_turns(
        list(systems), lambda name: process(bench, systems[name], CONTENDERS[name][1], params)
    )
    seconds = {name: [one.seconds for one in rounds] for name, rounds in results.items()}
    table(
        (title, "Seconds", "Largest child, MiB", "S3 MB per job", "Text per row, bytes"),
        [
            (
                name,
                spread(seconds[name], 2),
                f"{max(one.child_mib for one in rounds):,.0f}",
                f"{median(one.s3_bytes for one in rounds) / 1e6:.1f}",
                f"{median(one.text_bytes for one in rounds):,.0f}",
            )
            for name, rounds in results.items()
        ],
    )
    role_table(
        "CPU per job, ms", {name: [one.cpu_ms for one in rounds] for name, rounds in results.items()}, 0
    )
    return seconds


def run(bench: Bench) -> bool:
    long, people, short = (10, 8, 2) if bench.quick else (60, 50, 10)
    heading("recordings", f"Generated recordings of 6 channels at 250 Hz. Rounds: {bench.repeats}.")
    with ExitStack() as stack:
        systems = {
            name: stack.enter_context(bench.open(system))
            for name, (system, _) in CONTENDERS.items()
            if system in bench.systems
        }
        if not systems:
            return bench.skip("ackline or celery-safest")
        uploader = next(iter(systems.values()))  # all read the same objects
        recordings = [_upload(bench, uploader, short, seed) for seed in range(people)]
        for name, system in systems.items():
            system.start()
            system.warm_up(CONTENDERS[name][1], recordings[0])
        # The room goes first, because a child's peak memory never falls.
        room = _compare(bench, systems, f"A room of {people} × {short} minutes", recordings)
        one = _compare(bench, systems, f"One of {long} minutes", [_upload(bench, uploader, long, people)])
    return judge(
        Target("one: usual analysis / ackline", ratio(one.get(USUAL), one.get("ackline")), "at least", 10),
        Target("room: usual analysis / ackline", ratio(room.get(USUAL), room.get("ackline")), "at least", 12),
        Target("room: ackline / the same analysis", ratio(room.get("ackline"), room.get(SAME)), "at most", 1),
        Target("one: ackline / the same analysis", ratio(one.get("ackline"), one.get(SAME))),
    )
