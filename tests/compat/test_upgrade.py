"""Each release stops with work in every state, and today's version takes over."""

import base64
from types import SimpleNamespace

import pytest

from tests.compat.deployment import until
from tests.compat.leftovers import DELAY_S, GARBAGE, as_read_today, leave_everything, read_everything
from tests.compat.workload import PRIVATE_MAE, TEXT, assert_holds, check_each_kind, codes


@pytest.fixture(scope="module")
def upgrade(deploy, release):
    """Both versions have read the same stored state, and today's daemons have then been started on it."""
    with deploy(release) as old:
        deployment = old.deployment
        left = leave_everything(old)
        before, pickled = read_everything(old), old.backend().pickled()
        new = deployment.upgrade()
        after = read_everything(new)
        deployment.open_gate("upgraded")
        for daemon in [new.start("recorder"), new.start("worker")]:
            daemon.ready()
        yield SimpleNamespace(
            deployment=deployment,
            versions={"old": old, "new": new},
            new=new,
            backend=new.backend(),
            left=left,
            before=before,
            after=after,
            pickled=pickled,
        )


def test_the_release_left_every_status_and_both_kinds_of_dead_letter(upgrade):
    statuses = {job["status"] for job in upgrade.before["records"].values()}
    assert statuses == {"queued", "running", "retrying", "success", "failed", "cancelled"}
    letters = {letter["code"]: letter for letter in upgrade.before["letters"].values()}
    assert "RuntimeError: not yet" in letters["exception"]["traceback"]
    assert base64.b64decode(letters["unparseable"]["body_base64"]) == GARBAGE


@pytest.mark.parametrize(
    "part", ["records", "results", "outputs", "private outputs", "waves", "list", "causes", "letters", "http"]
)
def test_what_was_stored_is_read_whole(upgrade, part):
    assert upgrade.before[part]
    assert_holds(upgrade.after[part], as_read_today(upgrade.before[part], upgrade.left.others["delayed"]))


def test_pickled_records_and_errors_still_load(upgrade):
    records, message, field = upgrade.backend.unpickled(upgrade.pickled)
    assert_holds(records, list(upgrade.before["records"].values()))
    assert (message, field) == ("wrong", "owner")


def test_stored_results_can_be_drawn_and_private_scores_shown(upgrade):
    ids = upgrade.left.ended
    upgrade.new.ackline("result", ids["eeg"], "--plot", "eeg.png")
    assert (upgrade.deployment.folder / "eeg.png").read_bytes().startswith(b"\x89PNG")
    assert upgrade.new.json("result", ids["score"], "--private")[0]["scores"] == {"mae": PRIVATE_MAE}


def test_queued_jobs_of_every_kind_are_finished(upgrade):
    check_each_kind(upgrade.backend, upgrade.left.queued)


@pytest.mark.parametrize(
    ("state", "ran_on", "attempts"),
    [
        ("running", ["old", "new"], [None]),
        ("delayed", ["old", "new"], ["exception", None]),
        ("unrecorded", ["old"], [None]),
        ("unrecorded retry", ["old", "new"], ["exception", None]),
        ("unsent", ["new"], [None]),
    ],
)
def test_an_unfinished_job_goes_on_from_where_it_was_left(upgrade, state, ran_on, attempts):
    job = upgrade.backend.ended(upgrade.left.others[state])
    assert codes(job) == attempts
    assert job["summary"] == {"echo": TEXT if state == "unsent" else None}
    starts = upgrade.deployment.starts(job["id"])
    if state.startswith("unrecorded"):  # The old worker may have been killed between its report and its ack.
        starts = starts[: len(ran_on)]
    assert starts == [upgrade.versions[name].venv for name in ran_on]


def test_an_unrecorded_failure_is_recorded_with_its_cause(upgrade):
    job = upgrade.backend.ended(upgrade.left.others["unrecorded rejection"], "failed")
    assert (codes(job), job["error"]["message"]) == (["rejected"], "too late")


def test_a_message_that_has_no_row_gets_one_and_a_cancelled_job_never_starts(upgrade):
    rowless, cancelled = upgrade.left.others["rowless"], upgrade.left.others["cancelled"]
    until(lambda: rowless in [job["id"] for job in upgrade.backend.list(status="success")], "its row")
    upgrade.backend.ended(cancelled, "cancelled")  # its message was ahead of the other in the queue
    assert upgrade.deployment.starts(cancelled) == []


def test_an_idempotency_key_still_names_its_job(upgrade):
    repeat = upgrade.backend.submit("act", {"echo": "once"}, idempotency_key="key")
    assert repeat["id"] == upgrade.left.others["keyed"]


def test_a_dead_letter_can_be_replayed(upgrade):
    id = upgrade.left.ended["dead"]
    upgrade.deployment.open_gate("mended")
    upgrade.new.ackline("dlq", "replay", id)
    job = upgrade.backend.ended(id)
    assert (job["run"], codes(job)) == (2, ["exception", "exception", None])


def test_a_retry_runs_once_even_after_its_message_has_left_the_delay_queue(upgrade):
    id = upgrade.backend.ended(upgrade.left.others["delayed"])["id"]
    until(lambda: not upgrade.deployment.waiting_in(f"delay.{DELAY_S}000"), "the delay to pass")
    upgrade.backend.ended(upgrade.backend.submit("act", {})["id"])  # This one is behind it in the queue.
    assert len(upgrade.deployment.starts(id)) == 2
    assert codes(upgrade.backend.get(id)) == ["exception", None]


def test_doctor_finds_no_error(upgrade):
    assert "error" not in {finding["level"] for finding in upgrade.new.json("doctor")}
