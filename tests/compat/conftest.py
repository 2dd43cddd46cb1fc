from contextlib import contextmanager
from pathlib import Path

import pytest

pytest.register_assert_rewrite("tests.compat.deployment", "tests.compat.leftovers", "tests.compat.workload")

from tests.compat.deployment import Deployment  # noqa: E402
from tests.compat.workload import write_inputs  # noqa: E402


def pytest_addoption(parser):
    parser.addoption(
        "--release",
        action="append",
        required=True,
        type=lambda folder: Path(folder).absolute(),
        help="A release's venv, which `make compat` builds. Give each one, oldest first.",
    )


def pytest_generate_tests(metafunc):
    """A test runs for each `release`, or for each `scheduling_release`, which leaves the first one out."""
    releases = metafunc.config.getoption("release")
    for name, venvs in (("release", releases), ("scheduling_release", releases[1:])):
        if name in metafunc.fixturenames:
            ids = [venv.name.removeprefix("release-")[:7] for venv in venvs]
            metafunc.parametrize(name, venvs, ids=ids, scope="module")


@pytest.fixture(scope="session")
def latest_release(request):
    return request.config.getoption("release")[-1]


@pytest.fixture(scope="session")
def deploy(servers, tmp_path_factory):
    """Opens a namespace, sets it up with the Ackline of a venv, and gives that installation."""

    @contextmanager
    def deploy(venv, **settings):
        with Deployment(servers, tmp_path_factory.mktemp("deployment"), **settings) as deployment:
            write_inputs(deployment.folder)
            installation = deployment.using(venv)
            installation.ackline("init")
            yield installation
            deployment.check_logs()

    return deploy
