"""The code in docs/scheduling.md, run as it is printed."""

from unittest.mock import patch

from tests.ackline.web.site import examples


def test_the_examples_do_what_the_page_says(service):
    module, *blocks = examples("scheduling.md", "python")
    (service.folder / "scheduled.py").write_text(module)
    service.cli_json("init", "--import", "scheduled")
    service.run("--import", "scheduled")
    names = {}
    with patch.dict("os.environ", service.env, clear=True):
        exec("\n".join(blocks), names)
    names["jobs"].close()

    imported = service.jobs.list(group="import", limit=200)
    last_of_import = max(job.finished_at for job in map(service.finish, imported))
    room = [service.finish(job) for job in names["room"]]
    assert [job.summary["reminded"] for job in room] == ["ann", "bo", "cy"]
    assert max(job.finished_at for job in room) < last_of_import
    urgent, spare, soon, again = (
        service.finish(names[name]) for name in ("urgent", "spare", "soon", "again")
    )
    assert {job.status for job in (urgent, spare, soon, again)} == {"success"}
    assert soon.started_at >= soon.run_at
    assert service.jobs.get(names["later"].id).waiting_for == "time"
    assert (names["nightly"].next_run_at.hour in (1, 2), service.jobs.schedules()) == (True, [])
    assert [attempt.error and attempt.error.code for attempt in again.history] == ["retry", None] * 2
