"""Whom a dispatcher releases, with no server."""

import heapq
import math
from collections import Counter, deque

import pytest
from hypothesis import given
from hypothesis import strategies as st

from ackline.consumer.recorder.fairness import Share, Situation, Usage, choose
from ackline_core.messages import TypeOptions
from ackline_core.store.dispatch import Lane

OWNERS = [None, "a", "b", "c", "d"]
PRIORITIES = ["high", "normal", "low"]
limits = st.none() | st.integers(1, 6)
options = st.builds(
    TypeOptions,
    max_running=limits,
    max_running_per_owner=limits,
    rate=st.sampled_from([None, "10/s"]),
    fair=st.booleans(),
)
held = st.dictionaries(st.tuples(st.sampled_from(PRIORITIES), st.sampled_from(OWNERS)), st.integers(1, 12))
shares = st.fixed_dictionaries(
    {
        owner: st.builds(Share, st.floats(0.01, 1), st.floats(0.01, 3), st.floats(0, 9), st.floats(0, 9))
        for owner in OWNERS
    }
)
in_flight = st.dictionaries(st.sampled_from(OWNERS), st.integers(1, 6))


def lanes_of(counts):
    return [
        Lane(
            *lane,
            [f"{n:04} {lane[0]} {lane[1]}" for n in range(count)],
            False,
            [f"{n:04}" for n in range(count)],
        )
        for lane, count in counts.items()
        if count
    ]


def lane_of(id):
    _, priority, owner = id.split()
    return priority, None if owner == "None" else owner


@given(options, st.integers(0, 8), st.integers(1, 5), in_flight, shares, held)
def test_no_limit_is_passed_and_each_lane_goes_in_order(options, slots, allowance, in_flight, shares, held):
    lanes = lanes_of(held)
    chosen = choose(
        Situation(options, slots, allowance if options.rate else math.inf, in_flight, shares), lanes
    )
    new = Counter(lane_of(id)[1] for id in chosen)
    total = sum(in_flight.values()) + len(chosen)
    assert not chosen or total <= (options.max_running or math.inf)
    assert not (chosen and options.rate) or (len(chosen) <= allowance and total <= slots)
    for owner in new.keys() - {None}:
        assert new[owner] + in_flight.get(owner, 0) <= (options.max_running_per_owner or math.inf)
    for lane in lanes:
        own = [id for id in chosen if id in lane.ids]
        assert own == lane.ids[: len(own)]
    ranks = [PRIORITIES.index(lane_of(id)[0]) for id in chosen]
    assert ranks == sorted(ranks)


@given(options, st.integers(1, 8), shares, held)
def test_something_is_released_whenever_nothing_is_in_flight(options, slots, shares, held):
    assert bool(choose(Situation(options, slots, 1, {}, shares), lanes_of(held))) == bool(held)


@given(st.integers(0, 8), in_flight, shares, held)
def test_an_owner_with_nothing_in_flight_gets_a_job_however_busy_the_workers_are(
    slots, in_flight, shares, held
):
    chosen = choose(Situation(TypeOptions(), slots, math.inf, in_flight, shares), lanes_of(held))
    idle = {owner for priority, owner in held if priority == "normal" and owner not in in_flight}
    assert idle <= {lane_of(id)[1] for id in chosen}


def test_without_fairness_the_oldest_job_goes_first_whatever_its_id():
    lanes = [
        Lane("normal", "a", ["0", "1"], False, ["12:01", "12:03"]),
        Lane("normal", "b", ["f"], False, ["12:02"]),
    ]
    situation = Situation(
        TypeOptions(fair=False, max_running=2), 1, math.inf, {}, {"a": Share(), "b": Share()}
    )
    assert choose(situation, lanes) == ["0", "f"]


def simulate(durations, slots, seconds, options=None):
    """Run owners with endless backlogs on first-in, first-out workers, and return each one's slot-seconds."""
    usage, queue, running, flying, used, now = Usage(), deque(), [], Counter(), Counter(), 0.0
    lanes = lanes_of({("normal", owner): 200 for owner in durations})
    while now < seconds:
        shares = {owner: usage.share(owner, now) for owner in durations}
        chosen = choose(Situation(options or TypeOptions(), slots, math.inf, +flying, shares), lanes)
        owners = [lane_of(id)[1] for id in chosen]
        usage.served(owners, now)
        flying.update(owners)
        queue += owners
        while queue and len(running) < slots:
            heapq.heappush(running, (now + durations[queue[0]], queue.popleft()))
        now, owner = heapq.heappop(running)
        flying[owner] -= 1
        used[owner] += durations[owner]
        usage.add_seconds(owner, durations[owner], now)
    return used


@pytest.mark.parametrize(
    ("short", "long", "slots"), [(0.1, 1, 2), (0.05, 2, 4), (1, 60, 8), (5, 600, 20), (1, 1, 1)]
)
def test_two_owners_share_the_time_whatever_the_length_of_their_jobs(short, long, slots):
    used = simulate({"a": short, "b": long}, slots, seconds=30 * long)
    assert 0.4 <= used["a"] / used.total() <= 0.6


def test_one_owner_alone_fills_every_slot():
    assert simulate({"a": 1}, slots=16, seconds=50)["a"] >= 16 * 49


@given(
    st.lists(st.sampled_from([0.1, 0.5, 2]), min_size=2, max_size=6),
    st.integers(1, 3),
    st.none() | st.integers(1, 3),
)
def test_nobody_starves_even_under_a_limit(durations, slots, max_running):
    owners = {f"o{n}": seconds for n, seconds in enumerate(durations)}
    used = simulate(owners, slots, seconds=40, options=TypeOptions(max_running=max_running))
    assert all(used[owner] >= 2 * seconds for owner, seconds in owners.items())
