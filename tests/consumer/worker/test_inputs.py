from ackline_core.messages import JobMessage
from tests.support.service import until


def test_worker_says_why_a_job_waits_if_mysql_refuses_only_the_query_for_its_inputs(scheduling):
    worker = scheduling.worker()
    scheduling.db.run("ALTER TABLE ackline_jobs RENAME COLUMN metadata TO renamed")
    job = JobMessage(id="waits", type="flow", has_inputs=True)
    scheduling.send(scheduling.topology.params("flow"), job.encode())
    [line] = until(lambda: worker.events("inputs"), 20)
    assert "ackline init" in line["cause"]
    assert scheduling.starts() == []

    scheduling.db.run("ALTER TABLE ackline_jobs RENAME COLUMN renamed TO metadata")
    assert until(lambda: scheduling.starts())[0].attempt == 1
