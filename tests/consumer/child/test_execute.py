"""Async jobs, typed parameters, setups and hooks, on a real worker."""

import asyncio
import functools
import json
import sys
from contextlib import closing
from datetime import date
from decimal import Decimal
from types import SimpleNamespace
from uuid import uuid4

import pytest
from pydantic import BaseModel

from ackline import InvalidJob, Rejected, Retry, around_job, job_type
from ackline.consumer import registry
from ackline.consumer.child.execute import set_up
from ackline.testing import FakePublisher, run_job
from ackline_core.storage import StorageError, TransferInterrupted
from tests.ackline.test_doc_examples import block
from tests.support.service import Service


@pytest.fixture(scope="module")
def running(servers, tmp_path_factory):
    folder = tmp_path_factory.mktemp("backend")
    with closing(Service(servers.env(), folder, imports="tests.support.backend_jobs")) as service:
        service.run()
        yield service


def finish(service, job_type, **params):
    return service.finish(service.jobs.submit(job_type, params))


def run(service, job_type, **params):
    job = finish(service, job_type, **params)
    assert (job.status, job.attempts) == ("success", 1), job.history
    return job.summary


def test_typed_job_gets_its_values_back_and_may_return_a_model(running):
    lines = [{"price": Decimal("0.10")}, {"price": Decimal("0.20")}]
    summary = run(running, "typed", id=uuid4(), day=date(2026, 2, 28), colour="red", lines=lines)
    assert summary == {"total": "0.30", "kinds": ["UUID", "date", "Colour", "Line"]}


def test_annotation_is_the_schema_that_a_submit_is_checked_against(running):
    with pytest.raises(InvalidJob, match="colour"):
        running.jobs.submit("typed", {"id": str(uuid4()), "day": "2026-02-28", "colour": "x", "lines": []})


def test_hooks_run_in_order_and_share_their_context_with_an_async_job(running):
    job = finish(running, "hooked")
    assert (job.summary["seen"], job.summary["current"]) == (["outer hooked", "inner"], job.id)


def test_stages_that_overlap_get_no_negative_time(running):
    timings = finish(running, "overlap").timings_ms
    assert timings["long"] >= 190
    assert min(timings.values()) >= 0


def test_connection_that_an_async_setup_opened_serves_job_after_job(running):
    jobs = [finish(running, "echo") for _ in range(3)]
    assert [job.summary["answer"] for job in jobs] == [job.id for job in jobs]
    assert ["setup" in job.timings_ms for job in jobs] == [True, False, False]


@pytest.mark.parametrize("stubborn", [False, True])
def test_task_that_a_job_leaves_does_not_run_into_the_next_job(running, stubborn):
    first, second = (run(running, "leave_task", stubborn=value) for value in (stubborn, False))
    assert second["foreign_ticks"] == 0
    assert (first["pid"] != second["pid"]) == stubborn


def test_slow_large_setup_runs_once_and_costs_a_smaller_type_nothing(running):
    first = run(running, "model")
    assert first["variable"] == "loaded"
    small = run(running, "small")
    assert small["pid"] != first["pid"]
    assert small["resource"] is None
    assert run(running, "model") == first


def test_program_that_another_types_setup_started_is_not_held_against_a_job(running):
    assert run(running, "helped")["pid"] != run(running, "small")["pid"]


def test_hook_sees_the_exception_of_a_job(running):
    assert finish(running, "hooked", fail=True).error.message == "RuntimeError: the hook saw trouble"


def test_setup_that_raises_costs_an_attempt_and_is_tried_again(running):
    job = finish(running, "flaky_setup")
    assert (job.summary, job.attempts) == ({"resource": "ready"}, 2)
    assert "in its setup: OSError: no model yet" in str(job.history)


def test_setup_is_held_to_the_memory_limit(running):
    job = finish(running, "huge_setup")
    assert job.error.code == "memory_limit"
    assert job.error.message.startswith("in its setup")


def test_examples_in_the_docs_run(service):
    code = block("docs/job-types.md", "send_invoice") + block("docs/job-types.md", "@around_job")
    (service.folder / "my_jobs.py").write_text(code)
    assert service.cli("init", "--import", "my_jobs").returncode == 0
    service.run("--import", "my_jobs", no_proxy="127.0.0.1")
    # The tests' S3 server stands in for the receiver, and refuses an unsigned request.
    params = {"url": service.settings.s3_endpoint, "due": date(2026, 3, 1), "amount": Decimal("9.90")}
    job = service.finish(service.jobs.submit("send_invoice", params, owner="7"))
    assert job.summary["status"] // 100 == 4
    assert service.jobs.logs(job.id).startswith("starting for 7\n")


class Params(BaseModel):
    count: int


@pytest.fixture
def types(monkeypatch):
    registry.load(())  # The built-in types register once, and must not do so in a table that is thrown away.
    monkeypatch.setattr(registry, "_types", {})
    return registry._types


def test_second_argument_that_a_decorator_or_a_default_fills_is_left_alone(types):
    def injected(job, settings: Params): ...

    job_type("injected")(functools.wraps(injected)(lambda job: injected(job, Params(count=1))))
    job_type("default")(lambda job, scale=2: None)
    assert [(one.takes_params, one.params) for one in types.values()] == [(False, None)] * 2


def test_params_go_through_a_decorator_only_if_it_takes_them(types):
    def count(job, params: Params):
        return {"count": params.count}

    job_type("own")(functools.wraps(count)(lambda job: count(job, Params(count=len(job.params)))))
    job_type("passed")(functools.wraps(count)(lambda *args: count(*args)))
    assert [run_job(name, {"count": 7}).summary for name in ("own", "passed")] == [{"count": 1}, {"count": 7}]


def test_summary_that_is_saved_does_not_replace_an_output_of_the_job(types):
    @job_type("large")
    def large(job):
        (job.workdir / "summary.json").write_text("the job's own")
        job.save(job.workdir / "summary.json")
        return {"text": "x" * 300_000}

    fake = FakePublisher()
    done = fake.wait(fake.submit(large).id)
    assert fake.result(done.id, "summary.json")[:20] == b"the job's own"
    assert json.loads(fake.result(done.id, done.summary["saved_as"])) == {"text": "x" * 300_000}


LAZY_ANNOTATIONS = """
import functools
from typing import TYPE_CHECKING
from pydantic import BaseModel
from ackline import around_job, job_type

if TYPE_CHECKING:
    from collections.abc import Iterator, Mapping
    from typing import Any
    from ackline import Job
    from elsewhere import Hidden

class Params(BaseModel):
    count: int = 0

@around_job
def hook(job: Job) -> Iterator[None]:
    yield

@job_type("plain")
def plain(job: Job) -> Mapping[str, int]:
    return job.params

@job_type("typed")
def typed(job: Job, params: Params) -> dict[str, Any]:
    return {"count": params.count}

@job_type("declared", params=Params)
def declared(job: Job, params: Hidden):
    return {"count": params.count}

job_type("wrapped")(functools.wraps(typed)(lambda *args: typed(*args)))
"""


@pytest.mark.parametrize("first_line", ["from __future__ import annotations", ""])
def test_annotations_may_name_what_only_type_checkers_import(types, monkeypatch, first_line):
    if not first_line and sys.version_info < (3, 14):
        pytest.skip("annotations are lazy by default only from Python 3.14")
    monkeypatch.setattr(registry, "hooks", [])
    module = {"__name__": __name__}
    exec(first_line + LAZY_ANNOTATIONS, module)
    names = ["plain", "typed", "declared", "wrapped"]
    assert [run_job(name, {"count": 7}).summary for name in names] == [{"count": 7}] * 4
    with pytest.raises(ValueError, match=r"Hidden.*pass it as params="):
        job_type("undeclared")(module["declared"])


def in_task_group(*errors):
    async def fail(error):
        raise error

    async def work(job):
        async with asyncio.TaskGroup() as tasks:
            for error in errors if job.attempt == 1 else ():
                tasks.create_task(fail(error))

    return work


@pytest.mark.parametrize(
    ("errors", "code"),
    [
        ([Rejected("a"), Rejected("b")], "rejected"),
        ([ExceptionGroup("inner", [Retry(delay=1)])], "retry"),
        ([Rejected("a"), KeyError("b")], "exception"),
    ],
)
def test_task_group_passes_on_what_its_tasks_agree_on(types, errors, code):
    assert run_job(job_type("grouped")(in_task_group(*errors))).history[0].error.code == code


@pytest.mark.parametrize(
    ("error", "trouble"),
    [(StorageError("down", ""), "request"), (TransferInterrupted("cut", ""), "transfer"), (KeyError(), None)],
)
def test_trouble_with_s3_is_seen_inside_a_task_group(error, trouble):
    assert set_up(lambda: in_task_group(error)(SimpleNamespace(attempt=1))).s3_trouble == trouble


def test_wrong_declarations_are_refused_at_import(types):
    def untyped(job, params: list[int]): ...
    def unknown(job, params: "Missing"): ...  # noqa: F821
    async def async_hook(job):
        yield

    with pytest.raises(ValueError, match="annotated with a pydantic model"):
        job_type("a")(untyped)
    with pytest.raises(ValueError, match="annotated with Params"):
        job_type("a", params=Params)(untyped)
    with pytest.raises(ValueError, match="Missing"):
        job_type("a")(unknown)
    with pytest.raises(ValueError, match="setup must be a function"):
        job_type("a", setup="model.bin")
    with pytest.raises(ValueError, match="yields once"):
        around_job(async_hook)
