"""`make surface`: write down the public surface of the release in the given virtual environment."""

import json
import sys
from pathlib import Path
from tempfile import TemporaryDirectory

from ackline.servers import LocalServers
from tests.compat.deployment import Deployment
from tests.surface.describe import SNAPSHOT, released_surface


def written(tree, indent=""):
    """JSON with each small branch on one line, so that people can read it and its differences."""
    line = json.dumps(tree, sort_keys=True)
    if len(line) <= 120 or not isinstance(tree, dict):
        return line
    lines = [f"{indent} {json.dumps(key)}: {written(tree[key], indent + ' ')}" for key in sorted(tree)]
    return "{\n" + ",\n".join(lines) + f"\n{indent}}}"


with TemporaryDirectory() as folder:
    servers = LocalServers(Path(folder, "servers"))
    try:
        servers.up()
        with Deployment(servers, Path(folder)) as deployment:
            SNAPSHOT.write_text(written(released_surface(deployment.using(sys.argv[1]))) + "\n")
    finally:
        servers.down()
