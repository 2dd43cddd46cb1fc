from hypothesis import given
from hypothesis import strategies as st

from ackline_core import moves
from ackline_core.events import Outcome
from ackline_core.messages import JobMessage
from ackline_core.record import Error, now
from ackline_core.store.rows import Row
from ackline_core.store.transitions import apply
from tests.support.events import event_of

BEGAN = now()


def event(kind, attempt, run=1, execution="e", **outcome):
    if kind in ("retrying", "failed"):
        outcome["error"] = Error(code="exception", message=f"attempt {attempt}")
    job = JobMessage(id="a", type="t", run=run, attempt=attempt)
    return event_of(
        kind, job=job, execution=execution, at=BEGAN, started_at=BEGAN, outcome=Outcome(**outcome)
    )


def after(events, **fields):
    row = Row(id="a", type="t", params={}, created_at=BEGAN, **fields)
    for one in events:
        apply(row, one)
        row.make(moves.WAKE, moves.Stage.IN_FLIGHT)  # A recorder does this once the retry is due.
    return row


@st.composite
def lives(draw):
    """A job's events in order; and the same in any order, some of them twice."""
    attempts = draw(st.integers(1, 4))
    ends = ["retrying"] * (attempts - 1) + [draw(st.sampled_from(["success", "failed"]))]
    events = [event(kind, n) for n, end in enumerate(ends, 1) for kind in ("started", end)]
    return events, draw(st.permutations(events + draw(st.lists(st.sampled_from(events), max_size=6))))


@given(lives())
def test_late_and_repeated_events_give_the_same_record(life):
    in_order, shuffled = life
    # `run_at` is that of the last retry that the job really waited for.
    record, expected = (
        after(events).to_record().model_copy(update={"run_at": None}) for events in (shuffled, in_order)
    )
    assert record == expected
    assert record.status == in_order[-1].kind
    assert [past.attempt for past in record.history] == list(range(1, len(in_order) // 2 + 1))


@given(lives())
def test_no_event_revives_a_cancelled_job(life):
    assert after(life[1], status="cancelled").status == "cancelled"


@given(lives())
def test_events_of_an_earlier_run_leave_a_replayed_job_alone(life):
    assert after(life[1], run=2) == after([], run=2)


def test_first_terminal_event_wins():
    row = after(
        [event("success", 1, summary={"by": "first"}), event("success", 1, summary={}), event("failed", 1)]
    )
    assert (row.status, row.summary, row.error, len(row.history)) == ("success", {"by": "first"}, None, 1)


def test_job_that_was_handed_back_has_no_attempt_counted():
    row = after([event("started", 1), event("handed_back", 1)])
    assert (row.status, row.attempts, row.starts, row.started_at) == ("queued", 0, 0, None)


def test_late_hand_back_does_not_undo_another_workers_start():
    row = after([event("started", 1), event("started", 1, execution="other"), event("handed_back", 1)])
    assert (row.status, row.attempts) == ("running", 1)


def test_starts_are_counted_by_execution_not_by_event():
    assert after([event("started", 1, execution=name) for name in "aabbc"]).starts == 3
