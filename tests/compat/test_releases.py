"""The other tests compare with the releases themselves, and not with something that only looks like them."""

import json
from pathlib import Path

from tests.compat.deployment import PROGRAMS, TODAY, Deployment
from tests.surface.describe import SNAPSHOT, released_surface

ROOT = Path(__file__).parents[2]
LIST_MODULES = """
import json, sys
import ackline, ackline.cli, ackline.servers
for name in ackline.__all__:
    getattr(ackline, name)
files = [getattr(module, "__file__", None) for module in list(sys.modules.values())]
print(json.dumps([ackline.__file__, *sys.path[1:], *filter(None, files)]))
"""


def loaded_paths(venv, servers, folder):
    """Where an installation looks for modules, and what it loads. The first path is Ackline's own."""
    with Deployment(servers, folder) as deployment:
        return [Path(path) for path in json.loads(deployment.using(venv).run("python", "-c", LIST_MODULES))]


def test_a_release_sees_nothing_of_the_checkout(release, servers, tmp_path):
    paths = loaded_paths(release, servers, tmp_path)
    assert paths[0].is_relative_to(release)
    assert {path for path in paths if path.is_relative_to(ROOT) and not path.is_relative_to(release)} == {
        PROGRAMS
    }


def test_todays_installation_is_the_checkout(servers, tmp_path):
    assert loaded_paths(TODAY, servers, tmp_path)[0] == ROOT / "ackline/__init__.py"


def test_the_snapshot_is_the_latest_releases_own_surface(deploy, latest_release):
    """So the snapshot that `make test` compares with cannot be edited to let a loss through."""
    with deploy(latest_release) as version:
        assert released_surface(version) == json.loads(SNAPSHOT.read_text())
