"""Programs that follow the released docs run on today's code. Most are those docs' own examples, as printed."""

import json
import re
import shutil

import pytest

from tests.compat.deployment import TODAY, until
from tests.compat.workload import assert_holds, check_each_kind, codes, submit_each_kind


@pytest.fixture(scope="module")
def examples(latest_release):
    """Gives the blocks of Python on a page of the released docs."""

    def examples(page):
        text = (latest_release / "source/docs" / page).read_text()
        return re.findall(r"(?ms)^```python\n(.*?)^```", text)

    return examples


@pytest.fixture(scope="module")
def today(deploy, examples):
    """Today's daemons, with the job types of programs/user_jobs.py and of the released docs."""
    with deploy(TODAY) as today:
        modules = {
            "scheduled": examples("scheduling.md")[0],
            "my_jobs": "\n".join(examples("job-types.md")),
            "flows": "\n".join(code for code in examples("workflows.md") if "@job_type" in code),
        }
        for name, code in modules.items():
            (today.deployment.folder / f"{name}.py").write_text(code)
        imports = {"ACKLINE_IMPORTS": ",".join(["user_jobs", *modules])}
        today.ackline("init", **imports)
        for daemon in [today.start("recorder"), today.start("worker", **imports)]:
            daemon.ready()
        yield today


@pytest.fixture(scope="module")
def backend(today):
    return today.backend()


def test_every_kind_of_job_ends_rightly(backend):
    check_each_kind(backend, submit_each_kind(backend))


def test_a_job_from_a_callers_transaction_runs(today, backend):
    job = backend.submit_in_transaction(today.deployment.settings["ACKLINE_MYSQL_URL"], "act", {"echo": 7})
    assert backend.ended(job["id"])["summary"] == {"echo": 7}


def test_a_job_is_known_by_its_key_shows_its_progress_and_is_cancelled(backend):
    [id] = {backend.submit("act", {"gate": "shut"}, idempotency_key="key")["id"] for _ in range(2)}
    progress = until(lambda: backend.get(id)["progress"], "progress")
    assert_holds(progress, {"fraction": 0.5, "message": "at the gate"})
    backend.cancel(id)
    backend.ended(id, "cancelled")


@pytest.mark.parametrize(
    ("holding", "printed"), [("with Publisher.from", "alpha"), ("asyncio.run", "success")]
)
def test_the_publishers_page(today, examples, holding, printed):
    shutil.copy(today.deployment.folder / "rest.edf", today.deployment.folder / "session.edf")
    [code] = [code for code in examples("publisher.md") if holding in code]
    assert printed in today.run("python", "-c", code)


def test_the_page_on_job_types(today, backend):
    (today.deployment.folder / "a.txt").write_text("one two three")
    params = json.dumps({"key": backend.upload("a.txt")})
    [job] = today.json("submit", "word_count", "--params", params, "--owner", "ann", "--wait")
    assert job["summary"] == {"words": 3}
    assert "starting for ann" in backend.logs(job["id"])


def test_the_scheduling_page(today, backend, examples):
    code = "\n".join(
        [*examples("scheduling.md")[1:], "print(urgent.id, spare.id, soon.id, again.id, later.id)"]
    )
    *ids, later = today.run("python", "-c", code).splitlines()[-1].split()
    jobs = [backend.ended(id) for id in ids]
    assert codes(jobs[-1]) == ["retry", None] * 2
    assert backend.get(later)["waiting_for"] == "time"


def test_the_workflows_page(today, backend, examples):
    [code] = [code for code in examples("workflows.md") if code.startswith("parts =")]
    program = (
        f"import ackline\nwith ackline.Publisher.from_env() as jobs:\n    exec({code!r})\nprint(total.id)"
    )
    assert backend.ended(today.run("python", "-c", program).strip())["summary"] == {"words": 3}
    split = backend.ended(backend.submit("split", {"text": "one two\nthree four"})["id"])
    assert backend.ended(split["summary"]["total"])["summary"] == {"words": 4}


def test_the_testing_page(today, examples):
    (today.deployment.folder / "test_page.py").write_text(examples("testing.md")[0])
    assert "3 passed" in today.run("python", "-m", "pytest", "test_page.py")


def test_the_example_apps_own_tests_pass(today, latest_release):
    shutil.copytree(latest_release / "source/examples/fastapi_app", today.deployment.folder / "app")
    assert " passed" in today.run("python", "-m", "pytest", "app", ACKLINE_IMPORTS="")
