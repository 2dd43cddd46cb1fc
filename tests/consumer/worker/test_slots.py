"""Who gets room on a worker, with no server."""

import asyncio
from unittest.mock import patch

import pytest
from hypothesis import given
from hypothesis import strategies as st

from ackline.consumer.registry import JobType
from ackline.consumer.worker.allowance import Allowance, Verdict
from ackline.consumer.worker.sizing import Sizing
from ackline.consumer.worker.slots import HIGH, LOW, Claim, Kind, Slots
from ackline_core.limits import Limits
from ackline_core.messages import JobMessage
from ackline_core.sizes import Size

SIZED = JobType("sized", None, Limits(), 60)
sizes = st.builds(Size, st.integers(1, 4), st.integers(1, 1000), st.integers(0, 2))
claims = st.builds(Claim, sizes, st.integers(0, 50), st.sampled_from("abc"), st.integers(HIGH, LOW))


class Clock:
    now = 0.0

    def __enter__(self):
        self._patch = patch("time.monotonic", lambda: self.now)
        self._patch.start()
        return self

    def __exit__(self, *_):
        self._patch.stop()


def claim(memory_mib, since=0, type="", *more):
    return Claim(Size(1, memory_mib), since, type, *more)


def granted(reservations):
    return [one for one in reservations if one.is_granted]


def allowance(slots, limits=None, sizing=None):
    job = JobMessage(id="a", type=SIZED.name, limits=limits)
    return Allowance(slots, sizing or Sizing(slots.whole, [SIZED]), job, SIZED, None)


@given(st.lists(claims, max_size=12), st.integers(1000, 3000), st.integers(4, 6), st.randoms())
def test_every_job_gets_its_turn_and_no_budget_is_passed(wanted, memory_mib, count, random):
    slots = Slots(count, memory_mib, ["0", "1"])
    left = [slots.reserve(one) for one in wanted]
    while left:
        running = granted(left)
        assert running
        assert Size().fits_in(slots.whole.without(one.claim.size for one in running))
        devices = [gpu for one in running for gpu in one.gpus]
        assert len(devices) == len(set(devices)) == sum(one.claim.size.gpus for one in running)
        slots.release(ended := random.choice(running))
        left.remove(ended)


@given(sizes, st.sampled_from(["small", "big"]), st.lists(st.integers(1, 400), min_size=1), st.randoms())
def test_an_endless_stream_of_small_jobs_does_not_starve_a_big_one(size, its_type, smalls, random):
    with Clock() as clock:
        slots = Slots(4, 1000, ["0", "1"])
        stream = [slots.reserve(claim(random.choice(smalls), n, "small")) for n in range(8)]
        big = slots.reserve(Claim(size, 8, its_type))
        for n in range(9, 60):
            if big.is_granted:
                break
            clock.now += 1
            slots.release(oldest := min(granted(stream), key=lambda one: one.granted_at))
            stream.remove(oldest)
            stream.append(slots.reserve(claim(random.choice(smalls), n, "small")))
        assert big.is_granted


def test_small_job_passes_a_large_one_only_into_room_that_it_will_not_need():
    slots = Slots(4, 1000)
    slots.reserve(claim(500))
    waiting = [slots.reserve(claim(mib, since)) for since, mib in enumerate([800, 300, 150, 100])]
    assert [one.claim.size.memory_mib for one in granted(waiting)] == [150]


@pytest.mark.parametrize(("priority", "kind"), [(LOW, Kind.PLACE), (HIGH, Kind.WISH)])
def test_a_low_job_or_a_wish_holds_up_nobody(priority, kind):
    slots = Slots(4, 1000)
    slots.reserve(claim(500))
    slots.reserve(claim(800, 0, "big", priority), kind)
    assert slots.reserve(claim(500, 1, "small")).is_granted


def test_high_jobs_go_first_and_low_ones_last_whatever_their_type():
    slots = Slots(1, 1000)
    running = slots.reserve(claim(1, 0, "a"))
    waiting = [slots.reserve(claim(1, n, *how)) for n, how in enumerate([("b", LOW), ("a",), ("c", HIGH)])]
    for expected in reversed(waiting):
        slots.release(running)
        running = expected
        assert running.is_granted


@pytest.mark.parametrize(("count", "short_s", "long_s"), [(1, 0.5, 20), (4, 0.5, 20), (8, 5, 600)])
def test_types_share_time_and_not_starts(count, short_s, long_s):
    lengths, used = {"short": short_s, "long": long_s}, {"short": 0, "long": 0}
    with Clock() as clock:
        slots = Slots(count, 1000)
        jobs = [slots.reserve(claim(1, 0, name)) for name in ("long", "short") for _ in range(count + 1)]
        while clock.now < 12 * long_s:
            ended = min(granted(jobs), key=lambda one: one.granted_at + lengths[one.claim.type])
            name = ended.claim.type
            clock.now = ended.granted_at + lengths[name]
            used[name] += lengths[name]
            slots.shares.note_run(name, lengths[name])
            jobs.remove(ended)
            jobs.append(slots.reserve(claim(1, clock.now, name)))
            slots.release(ended)
    assert 0.4 <= used["short"] / sum(used.values()) <= 0.6


def test_a_brief_jobs_slot_is_kept_for_the_next_of_its_type_and_not_for_ever():
    async def main():
        slots = Slots(1, 1000)
        brief = allowance(slots)
        long = slots.reserve(claim(1, 0, "long", LOW))
        for _ in range(2):
            brief.note_run(None, 0.02)
            brief.release()
            assert not long.is_granted
            brief = allowance(slots)
            assert brief.is_granted
        brief.note_run(None, 0.02)
        brief.release()
        assert await long.is_granted_within(60)

    asyncio.run(main())


@given(st.lists(st.tuples(st.integers(0, 3), st.integers(0, 80)), max_size=200))
def test_growing_jobs_pass_the_budget_by_one_overshoot_at_most_and_spare_those_that_do_not_grow(steps):
    with Clock() as clock:
        slots = Slots(5, 1000)
        steady = allowance(slots, Limits(memory_mib=200))
        used = {allowance(slots): 100 for _ in range(4)}
        paused = set()
        for number, more in steps:
            clock.now += 0.05
            jobs = list(used)
            if not jobs:
                break
            job = jobs[number % len(jobs)]
            used[job] += 0 if job in paused else more
            # Each poll of a growing job is followed by one of each paused job.
            for one in [job, *(paused - {job})]:
                verdict = one.judge(used[one], at_stake_s=jobs.index(one))
                (paused.add if verdict is Verdict.PAUSE else paused.discard)(one)
                if verdict is Verdict.MOVE:
                    one.release()
                    del used[one]
            assert len(paused) <= 1
            assert steady.judge(200, at_stake_s=0) is Verdict.GO_ON
            assert sum(used.values()) + 200 <= 1000 + 80 * len(paused)


def test_a_job_that_cannot_grow_waits_for_as_long_as_it_has_worked_and_nothing_starts_meanwhile():
    with Clock() as clock:
        slots = Slots(3, 1000)
        neighbour, job = allowance(slots, Limits(memory_mib=600)), allowance(slots)
        assert job.judge(450, at_stake_s=100) is Verdict.PAUSE
        clock.now += 99
        assert job.judge(450, at_stake_s=100) is Verdict.PAUSE
        neighbour.release()
        assert not (newcomer := allowance(slots)).is_granted
        assert job.judge(450, at_stake_s=100) is Verdict.GO_ON
        assert newcomer.is_granted
        assert job.judge(900, at_stake_s=100) is Verdict.PAUSE
        clock.now += 101
        assert job.judge(900, at_stake_s=100) is Verdict.MOVE


@pytest.mark.parametrize(
    ("limits", "wanted_mib", "reserved_mib"),
    [
        (Limits(), None, 220),
        (Limits(), 900, 900),
        (Limits(memory_mib=512), 900, 512),
        (Limits(memory_mib=(256, 8192)), None, 256),
        (Limits(memory_mib=(64, 150)), None, 150),
    ],
)
def test_a_job_reserves_what_most_used_within_its_limits_and_a_rare_giant_changes_nothing(
    limits, wanted_mib, reserved_mib
):
    sizing = Sizing(Size(4, 4000), [SIZED])
    sizing.note(SIZED.name, 2000, *[199.9] * 9)
    room = sizing.room(SIZED, limits, wanted_mib)
    assert max(room.memory_mib, room.wanted_mib) == reserved_mib


def test_jobs_that_were_stopped_early_do_not_make_their_type_seem_small():
    sizing = Sizing(Size(4, 4000), [SIZED])
    sizing.note(SIZED.name, *[160] * 9, was_stopped=True)
    assert 240 < sizing.usual(SIZED).memory_mib < 300
    sizing.note(SIZED.name, 400)
    assert sizing.room(SIZED, Limits(), wanted_mib=240).wanted_mib > 400
