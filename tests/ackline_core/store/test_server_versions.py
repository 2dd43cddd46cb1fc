"""The other tests run on MySQL 8.4. This one takes a contest through the oldest and the newest server."""

from contextlib import closing

import pytest

from ackline import WholeGroup
from ackline.servers import LocalServers, programs
from tests.support.service import Service

pytestmark = pytest.mark.slow


@pytest.fixture(params=["8.0.19.*", "9.6.*"])
def other_mysql(request, servers, tmp_path, monkeypatch):
    monkeypatch.setattr(programs, "_PACKAGES", (f"mysql-server {request.param}",))
    own = LocalServers(tmp_path / "servers")
    try:
        own.up("mysql")
        url = own.env()["ACKLINE_MYSQL_URL"]
        with closing(Service(servers.env(), tmp_path, ACKLINE_MYSQL_URL=url)) as service:
            assert service.db.rows("SELECT VERSION()")[0][0].startswith(request.param.rstrip(".*"))
            yield service
    finally:
        own.down("mysql")


def test_jobs_are_recorded_ranked_retried_and_pruned(other_mysql):
    service, jobs = other_mysql, other_mysql.jobs
    service.run()
    files = {"key": jobs.upload(b"id,y\n1,2\n2,4\n"), "truth": jobs.upload(b"id,y\n1,1\n2,2\n")}
    entry = jobs.submit("score", files | {"metrics": ["mae"]}, owner="zoë", group="cup")
    after = jobs.submit("act", depends_on=WholeGroup("cup", 1))
    assert service.finish(after).status == "success"
    assert service.finish(jobs.retry(entry.id)).summary["scores"] == {"mae": 1.5}
    board = service.cli_json("leaderboard", "--group", "cup", "--metric", "mae")
    assert [(one["owner"], one["score"]) for one in board] == [("zoë", 1.5)]
    assert "error" not in {finding["level"] for finding in service.cli_json("doctor")}
    service.db.run("UPDATE ackline_jobs SET created_at = '2020-01-01', finished_at = '2020-01-01'")
    assert service.cli_json("prune", "--older-than", "1d")[0]["jobs"] == 2
