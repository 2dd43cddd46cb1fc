"""`python -m tests.versions SET FOLDER` downloads a set's Python and servers, and makes an empty venv of it."""

import subprocess
import sys
from pathlib import Path

from ackline.servers.programs import install_packages
from tests.support.service import ROOT
from tests.versions.sets import SETS

TOOLS = (
    "httpx",
    "hypothesis",
    "pymysql",
    "pytest",
    "pytest-timeout",
    "pytest-xdist",
    "pyyaml",
    "standardwebhooks",
)

versions, venv = SETS[sys.argv[1]], Path(sys.argv[2])
# A download must not count towards the first test's time limit.
install_packages("servers", versions.servers)
python = install_packages("python", (f"python {versions.python}.*",)) / "bin/python"
subprocess.run([python, "-m", "venv", "--clear", "--without-pip", venv], check=True)
pins = [
    line for line in (ROOT / "requirements-dev.txt").read_text().split() if line.partition("==")[0] in TOOLS
]
(venv / "requirements.txt").write_text("\n".join([*pins, f"django=={versions.django}.*", ""]))
