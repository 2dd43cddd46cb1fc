"""What the pages say of a job whose end nobody is there to record."""

from tests.support.service import until


def test_a_job_is_said_to_have_lost_its_worker_only_once_a_recorder_could_have_ended_it(serve, service):
    site, job = serve(), service.jobs.submit("act", {})
    # The row stays so when a worker ends the job and frees its lock while no recorder runs.
    service.db.run("UPDATE ackline_jobs SET status = 'running', attempts = 1")

    def page_with(path, *texts):
        def look():
            page = site.get(path, headers={"Accept": "text/html"}).text
            return all(text in page for text in texts) and page

        return until(look, what=f"{path} says {texts}")

    for path in ("/", "/jobs", f"/jobs/{job.id}"):
        page = page_with(path, "No recorder is connected", ">unknown<")
        assert [text for text in ("worker lost", "start again", "<progress") if text in page] == [], path
    service.recorder()
    for path in ("/", f"/jobs/{job.id}"):
        page_with(path, ">worker lost<", "start again")
