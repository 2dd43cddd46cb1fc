"""What each type's attempts use, from their results to MySQL."""

import asyncio
from concurrent.futures import ThreadPoolExecutor
from datetime import date, timedelta

from ackline.consumer.recorder.activity import ActivityCounter
from ackline.consumer.recorder.results import Commit
from ackline_core.events import Failed, Outcome, Succeeded
from ackline_core.job_spec import new_id
from ackline_core.messages import JobMessage
from ackline_core.record import Error, Usage
from ackline_core.store import usage
from ackline_core.store.usage import Sample, Samples
from tests.support.service import until

DAY = date(2026, 12, 1)


def ended(job_type, peak, kind=Succeeded, **fields):
    outcome = Outcome(
        usage=peak and Usage(peak_memory_mib=peak, cpu_s=peak / 100),
        timings_ms={"queued": 60_000, "download": 500, "compute": 1500},
        **fields,
    )
    return kind(job=JobMessage(id=new_id(), type=job_type, params={}), outcome=outcome)


def samples_of(*peaks):
    samples = Samples()
    for peak in peaks:
        samples.note([Sample(peak, 1, 2)], DAY)
    return samples


def test_a_giant_among_a_thousand_shows_as_the_highest_and_fades_after_seven_days_with_jobs():
    samples = samples_of(2000, *[60] * 999)
    for month in range(1, 8):
        assert samples.summary().peak_memory_mib.model_dump() == {"usual": 60, "highest": 2000}
        samples.note([Sample(70, 1, 2)], DAY + timedelta(days=30 * month))
    assert samples.summary().peak_memory_mib.model_dump() == {"usual": 60, "highest": 70}
    assert len(samples.recent) == 100


def test_the_highest_is_never_below_the_usual():
    samples = samples_of(*[2000] * 50)
    for day in range(1, 8):
        samples.note([Sample(70, 1, 2)], DAY + timedelta(days=day))
    assert samples.summary().peak_memory_mib.model_dump() == {"usual": 2000, "highest": 2000}


def test_a_recorder_stores_each_attempt_once_and_removing_the_type_forgets_them(service):
    failed = ended("act", 900, Failed, error=Error(code="memory_limit", message="Too much."))
    for event in (ended("act", 50), failed, failed, ended("act", None), ended("act", 60), ended("act", 55)):
        service.send(service.topology.results, event.encode())
    service.recorder()
    until(lambda: service.db.call(usage.recent_peaks) == {"act": [50, 900, 60, 55]})
    assert service.db.call(usage.summaries)["act"].model_dump() == {
        "peak_memory_mib": {"usual": 60, "highest": 900},
        "cpu_s": {"usual": 0.6, "highest": 9},
        "time_s": {"usual": 2, "highest": 2},
    }
    service.cli_json("types", "remove", "act")
    assert service.db.call(usage.recent_peaks) == {}


def test_recorders_that_write_at_once_lose_nothing(service):
    def write(peak):
        by_type = dict.fromkeys("ab" if peak % 2 else "ba", samples_of(peak))
        service.db.transaction(lambda session: usage.add(session, by_type))

    with ThreadPoolExecutor(4) as threads:
        list(threads.map(write, range(40)))
    assert [sorted(peaks) for peaks in service.db.call(usage.recent_peaks).values()] == [list(range(40))] * 2


def test_busy_types_take_turns_and_what_mysql_refused_is_written_later(service):
    counter, names = ActivityCounter(service.db), [f"type{number}" for number in range(50)]

    def record(peak):
        counter.on_commit(Commit(ended=[ended(name, peak) for name in names]))
        asyncio.run(counter.write())

    service.db.run("RENAME TABLE ackline_usage TO ackline_away")
    record(10)
    service.db.run("RENAME TABLE ackline_away TO ackline_usage")
    record(20)
    assert list(service.db.call(usage.recent_peaks).values()) == [[10, 20]] * 25
    record(30)
    asyncio.run(counter.write())
    assert service.db.call(usage.recent_peaks) == {name: [10, 20, 30] for name in names}
