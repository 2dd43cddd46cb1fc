import json

from tests.support.commands import closed_port, with_port
from tests.support.service import until


def examine(service, **settings):
    """The exit status, and whatever is not well as subject → message."""
    done = service.cli("doctor", "--json", **settings)
    assert done.stderr == ""
    findings = map(json.loads, done.stdout.splitlines())
    return done.returncode, {one["subject"]: one["message"] for one in findings if one["level"] != "ok"}


def test_missing_daemons_and_dead_letters_are_warnings(service):
    job = service.jobs.submit("act", {"fail_until": "never"})
    service.jobs.close()  # so that the job has left the outbox
    status, problems = examine(service)
    assert (status, problems.keys()) == (0, {"act jobs", "recorders"})
    assert "ackline worker" in problems["act jobs"]

    service.run()
    service.finish(job)
    assert examine(service) == (0, {"dead letters": "1 on file. See `ackline dlq list`."})
    service.cli_json("dlq", "discard", "--all")  # its probes have left no letter either
    well = service.cli("doctor")
    assert (well.returncode, {line.split()[0] for line in well.stdout.splitlines()}) == (0, {"ok"})


def test_it_says_why_jobs_wait(scheduling):
    service = scheduling
    service.jobs.submit("timed", delay=3600, priority="high")
    service.jobs.submit("rated")
    service.jobs.pause("patient")
    status, problems = examine(service)
    assert status == 0
    assert problems.pop("held jobs").startswith("2 wait in MySQL")
    assert "`ackline resume patient`" in problems.pop("patient jobs")
    assert problems.keys() == {"recorders", "timed jobs", "rated jobs"}

    service.jobs.resume("patient")
    service.run()
    until(lambda: service.unfinished() == 1)
    assert examine(service) == (0, {})
    assert "1 queued, 0 running, 0 retrying (waiting for time: 1); workers: 1" in service.cli("doctor").stdout


def test_its_advice_mends_a_lost_queue_and_a_lost_binding(service):
    job, queue = service.jobs.submit("act"), service.topology.params("act")
    until(lambda: service.ready_messages(queue))
    with service.channel() as channel:
        channel.queue_delete(queue)
    status, problems = examine(service)
    assert status == 1
    assert f"missing: {queue}. Run `ackline init`" in problems["queues"]
    service.cli_json("init")

    with service.channel() as channel:
        channel.queue_unbind(service.topology.results, service.topology.results, service.topology.results)
    status, problems = examine(service)
    assert status == 1
    assert problems["bindings"] == f"no queue is bound to {service.topology.results}. Run `ackline init`."
    service.cli_json("init")
    assert examine(service)[0] == 0
    service.run()
    assert service.finish(job).status == "success"


def test_resend_brings_back_the_jobs_of_a_purged_queue(service):
    job, queue = service.jobs.submit("act"), service.topology.params("act")
    service.jobs.close()
    until(lambda: service.take_all(queue))
    assert service.cli_json("init", "--resend")[0]["resent"] == 1
    service.run()
    assert service.finish(job).status == "success"


def test_every_unreachable_server_is_named_in_one_go(service):
    with closed_port() as port:
        variables = ("ACKLINE_MYSQL_URL", "ACKLINE_AMQP_URL", "ACKLINE_S3_ENDPOINT")
        status, problems = examine(
            service, **{name: with_port(service.env[name], port) for name in variables}
        )
    assert (status, list(problems)) == (1, ["MySQL", "RabbitMQ", "S3"])
    assert all(f"127.0.0.1:{port}" in message for message in problems.values())


def test_a_wrong_setting_old_tables_and_a_missing_bucket_are_errors(service):
    status, problems = examine(service, ACKLINE_PREFETCH="many")
    assert (status, list(problems)) == (1, ["settings"])
    service.db.run("DELETE FROM ackline_migrations")
    status, problems = examine(service, ACKLINE_S3_BUCKET="absent")
    assert status == 1
    assert all("`ackline init`" in problems[subject] for subject in ("MySQL", "S3"))
