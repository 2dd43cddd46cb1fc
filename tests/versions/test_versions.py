"""A run is on the versions that it names, and the project claims those."""

import platform
import re

import django

from tests.support.finished_jobs import store_finished
from tests.support.service import ROOT
from tests.versions.sets import SETS


def test_programs_are_of_the_chosen_set(request, service):
    findings = {one["subject"]: one for one in reversed(service.cli_json("doctor"))}
    found = {
        "python": platform.python_version(),
        "django": django.get_version(),
        "mysql": findings["MySQL"]["message"].removeprefix("version "),
        "rabbitmq": findings["RabbitMQ"]["message"].removeprefix("version "),
    }
    for name, version in SETS[request.config.getoption("versions")]._asdict().items():
        assert f"{found[name]}.".startswith(f"{version}."), found
    assert "error" not in {one["level"] for one in findings.values()}


def test_old_jobs_are_pruned(service):
    """The other tests of `make versions` delete nothing by its age."""
    store_finished(service.db, "cup", "act", [("zoë", {}, {})] * 2)
    service.db.run("UPDATE ackline_jobs SET created_at = '2020-01-01', finished_at = '2020-01-01'")
    assert service.cli_json("prune", "--older-than", "1d")[0]["jobs"] == 2


def test_classifiers_name_only_the_versions_that_are_run():
    setup = (ROOT / "setup.cfg").read_text()
    assert set(re.findall(r"Python :: (3\.\d+)", setup)) == {"3.11", *(one.python for one in SETS.values())}
    assert set(re.findall(r"Django :: (\S+)", setup)) == {"5.2", *(one.django for one in SETS.values())}


def test_docs_list_each_set():
    page = (ROOT / "docs/compatibility.md").read_text()
    rows = re.findall(r"(?m)^\| `make versions`, the (\w+) \| (.*) \|$", page)
    assert {name: tuple(cells.split(" | ")) for name, cells in rows} == SETS
