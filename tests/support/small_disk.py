"""`ackline` with a TMPDIR of 1 MiB and 50 files, which is mounted for it alone."""

import os
import shutil
import subprocess
import sys
import tempfile

_MOUNT = 'mount -t tmpfs -o size=1m,nr_inodes=50 tmpfs "$TMPDIR" && exec "$@"'
ON_SMALL_DISK = ["unshare", "-rm", "sh", "-c", _MOUNT, "-"]  # A command follows these words.


def can_mount():
    env = os.environ | {"TMPDIR": tempfile.gettempdir()}
    return bool(shutil.which("unshare")) and not subprocess.call([*ON_SMALL_DISK, "true"], env=env)


if __name__ == "__main__":
    os.execvp("unshare", [*ON_SMALL_DISK, sys.executable, "-m", "ackline", *sys.argv[1:]])
