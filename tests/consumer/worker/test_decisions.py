from unittest.mock import patch

import pytest
from hypothesis import given
from hypothesis import strategies as st

from ackline.consumer.worker.decisions import Action, decide, retry_delay
from ackline.consumer.worker.pool import has_grown
from ackline.consumer.worker.slots import Reservation, Resources, Slots, next_to_start
from ackline.consumer.worker.status import until_next_watch_s
from ackline_core.messages import CRASH_CODES, JobMessage
from ackline_core.record import FINISHED, UNFINISHED
from ackline_core.settings import Settings
from ackline_core.store.job_states import JobState

DELAYS = Settings().retry_delays
needs = st.builds(Resources, since=st.integers(0, 50), memory_mib=st.integers(1, 1000))


def waits(codes):
    """The delays that a job gets if its attempts fail with these codes, until one is final."""
    param, found = JobMessage(id="a", type="t"), []
    for code in codes:
        if (delay := retry_delay(code, param, DELAYS)) is None:
            break
        found.append(delay)
        param = param.model_copy(
            update={"attempt": param.attempt + 1, "crashes": param.crashes + (code in CRASH_CODES)}
        )
    return found


def test_exception_gets_nine_retries_on_the_default_schedule():
    assert waits(["exception"] * 20) == [1, 2, 8, 16, 32, 64, 128, 256, 512]


def test_rejected_job_gets_no_retry():
    assert waits(["rejected", "exception"]) == []


@pytest.mark.parametrize("code", CRASH_CODES)
def test_crash_gets_one_more_try(code):
    assert len(waits([code] * 5)) == 1


@given(st.integers(0, 9), st.sampled_from(CRASH_CODES))
def test_one_crash_takes_nothing_from_the_retry_schedule(position, crash):
    found = waits(["exception"] * position + [crash] + ["exception"] * 20)
    assert found[:position] + found[position + 1 :] == list(DELAYS)


@pytest.mark.parametrize(
    ("run", "attempt", "row", "verdict"),
    [
        (1, 1, None, Action.RUN),
        (1, 1, JobState("queued", 1, 0, 0, False), Action.RUN),
        (1, 1, JobState("running", 1, 1, 1, False), Action.RUN),
        (1, 1, JobState("running", 1, 1, 1, True), Action.WAIT),
        (1, 1, JobState("running", 1, 1, 3, False), Action.RUN_ALONE),
        (1, 1, JobState("running", 1, 1, 10, False), Action.GIVE_UP),
        (1, 2, JobState("running", 1, 1, 10, False), Action.RUN),
        (1, 1, JobState("retrying", 1, 1, 0, False), Action.DROP),
        (1, 2, JobState("retrying", 1, 1, 0, False), Action.RUN),
        (1, 1, JobState("queued", 1, 0, 0, False, held=True), Action.DROP),
        (1, 2, JobState("queued", 1, 0, 0, False, held=True), Action.RUN),
        (1, 1, JobState("cancelled", 1, 0, 0, False), Action.DROP),
        (1, 9, JobState("queued", 2, 0, 0, False), Action.DROP),
        (2, 1, JobState("failed", 1, 3, 0, False), Action.RUN),
    ],
)
def test_delivery_is_judged_by_its_row(run, attempt, row, verdict):
    assert decide(JobMessage(id="a", type="t", run=run, attempt=attempt), row) is verdict


@given(st.sampled_from(UNFINISHED + FINISHED), st.integers(0, 5), st.integers(0, 12), st.booleans())
def test_message_for_a_later_attempt_is_dropped_only_if_the_job_has_ended(status, attempts, starts, locked):
    verdict = decide(
        JobMessage(id="a", type="t", attempt=attempts + 1), JobState(status, 1, attempts, starts, locked)
    )
    assert (verdict is Action.DROP) == (status in FINISHED)


@given(st.lists(needs, max_size=12), st.integers(1000, 3000), st.integers(1, 6), st.randoms())
def test_every_job_gets_its_turn_and_the_budget_always_holds(wanted, memory_mib, slots, random):
    waiting, running = [Reservation(need) for need in wanted], []
    while waiting:
        while waiting and (waiter := next_to_start(waiting, running, memory_mib, slots)):
            waiting.remove(waiter)
            running.append(waiter)
        assert 1 <= len(running) <= slots
        assert sum(one.resources.memory_mib for one in running) <= memory_mib
        running.pop(random.randrange(len(running)))


def test_small_job_passes_a_large_one_only_into_room_that_it_will_not_need():
    running, large = [Reservation(Resources(0, 500))], Reservation(Resources(1, 800))
    assert next_to_start([large, Reservation(Resources(2, 300))], running, 1000, 4) is None
    assert next_to_start([large, small := Reservation(Resources(2, 200))], running, 1000, 4) is small


def test_a_free_slot_goes_to_a_high_job_first_and_then_types_take_turns():
    slots = Slots(count=1, memory_mib=1000)
    names = ["a1", "a2", "a3", "b1", "b2", "a-high"]
    waiting = {
        name: slots.reserve(Resources(n, 100, 1, name[0], "high" in name)) for n, name in enumerate(names)
    }
    order = []
    while waiting:
        [name] = [name for name, one in waiting.items() if one.granted.is_set()]
        order.append(name)
        slots.release(waiting.pop(name))
    assert order == ["a1", "a-high", "b1", "a2", "b2", "a3"]


def test_a_large_job_whose_turn_has_come_is_not_passed_for_ever_by_another_types_small_ones():
    slots = Slots(count=2, memory_mib=1000)
    small = [slots.reserve(Resources(n, 400, 1, "small")) for n in range(6)]
    large = slots.reserve(Resources(9, 900, 1, "large"))
    for one in small[:2]:
        slots.release(one)
    assert large.granted.is_set()
    assert not any(one.granted.is_set() for one in small[2:])


def test_child_has_grown_once_it_keeps_half_of_a_jobs_room():
    assert not has_grown(resident_mib=150, fresh_mib=56, limit_mib=256)
    assert has_grown(resident_mib=160, fresh_mib=56, limit_mib=256)


@given(st.floats(0, 1e6))
def test_jobs_that_are_watched_are_checked_at_the_same_moments(began):
    with patch("time.monotonic", return_value=began):
        wait_s = until_next_watch_s()
    assert 0.25 <= wait_s <= 0.75
    assert 2 * (began + wait_s) == pytest.approx(round(2 * (began + wait_s)), abs=1e-6)
