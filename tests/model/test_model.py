"""The real workers and recorders keep their promises in every history that is tried, and planted bugs do not."""

import pytest

from tests.model.planted import BUGS
from tests.model.search import Job, Step, play, search

SEEDS = range(8)  # The real code gets every history in which a planted bug may be found.


def test_no_history_settles_twice_loses_a_job_records_twice_or_runs_a_held_job_early(tmp_path):
    search(tmp_path, SEEDS)


@pytest.mark.parametrize("bug", BUGS)
def test_search_finds_a_planted_bug(bug, monkeypatch, tmp_path):
    plant, promise = BUGS[bug]
    plant(monkeypatch)
    with pytest.raises(AssertionError, match=promise):
        search(tmp_path, SEEDS)


def test_history_repeats_exactly_and_another_order_changes_it(tmp_path):
    jobs = Job(seconds=0.3, endings=("exception",)), Job("limited"), Job(priority="low")
    steps = [Step("start", 0.5, action, 0.3, jobs) for action in ("nothing", "kill", "disconnect")]
    first, again, other = (play(steps, order, tmp_path) for order in (1, 1, 2))
    assert first == again != other
    assert len({key for _, key in first}) == 12
