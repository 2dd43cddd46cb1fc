"""The console's form for a job type whose parameters have several names."""

from contextlib import closing

from tests.ackline.web.site import Site
from tests.support.service import Service


def test_form_that_repeats_a_job_shows_its_values_and_not_the_defaults(servers, tmp_path):
    with (
        closing(Service(servers.env(), tmp_path, imports="tests.support.aliased_jobs")) as service,
        closing(Site(service)) as site,
    ):
        job = site.submit("purge", {"dryRun": True, "olderThanDays": 90})
        page = site.get("/new", params={"like": job["id"]}).text
    assert ('value="true" checked' in page, 'value="90"' in page) == (True, True)
