"""A worker whose scratch disk is full goes on, and a job that needs the disk fails with that cause."""

import subprocess
import sys
from pathlib import Path

import pytest

from tests.support.service import base_env
from tests.support.small_disk import ON_SMALL_DISK, can_mount

pytestmark = pytest.mark.skipif(not can_mount(), reason="this account cannot mount a disk of its own")


@pytest.fixture
def disk(scheduling):
    """The scratch disk of a running worker."""
    folder = scheduling.folder / "disk"
    folder.mkdir()
    scheduling.start("recorder")
    scheduling.program = "tests.support.small_disk"
    worker = scheduling.worker(TMPDIR=str(folder))
    return Path(f"/proc/{worker.pid}/root{folder}")


def use_up_bytes(disk):
    with pytest.raises(OSError, match="No space left"):
        (disk / "filler").write_bytes(bytes(2**21))


def use_up_files(disk):
    with pytest.raises(OSError, match="No space left"):
        list(map(Path.touch, (disk / f"filler-{number}" for number in range(100))))


@pytest.mark.parametrize("fill", [use_up_bytes, use_up_files])
def test_job_whose_inputs_do_not_fit_fails_with_that_cause_and_can_be_replayed(scheduling, disk, fill):
    first = scheduling.finish(scheduling.jobs.submit("flow"))
    fill(disk)
    job = scheduling.finish(scheduling.jobs.submit("flow", depends_on=[first.id]), 20)
    assert (job.status, job.attempts, scheduling.starts(job)) == ("failed", 3, [])
    assert "No space left on device" in job.error.message
    assert "No space left on device" in scheduling.daemons[-1].log.read_text()

    for filler in disk.glob("filler*"):
        filler.unlink()
    assert scheduling.cli("dlq", "replay", job.id).returncode == 0
    assert scheduling.finish(job).summary["inputs"] == [[first.id, "success", None]]


def test_new_process_needs_no_room_on_the_disk(scheduling, disk):
    [folder] = disk.glob("ackline-worker-*")
    for own in filter(Path.is_dir, folder.iterdir()):
        own.rmdir()  # Otherwise a process that ends would make room for the next.
    use_up_files(disk)
    crashed = scheduling.finish(scheduling.jobs.submit("timed", {"end": "exit"}), 20)
    assert (crashed.error.code, crashed.attempts) == ("crashed", 2)
    assert scheduling.finish(scheduling.jobs.submit("timed")).status == "success"
    assert "No space left" in scheduling.finish(scheduling.jobs.submit("timed", {"save": "x"})).error.message


AFTER_A_KILL = """
import contextlib, os, pathlib
from ackline.consumer.worker.pool import scratch_folder

disk = pathlib.Path(os.environ["TMPDIR"])
(left := disk / "ackline-worker-killed").mkdir()
(left / "lock").touch()
with contextlib.suppress(OSError):
    (left / "recording").write_bytes(bytes(2**21))
with scratch_folder() as folder:
    print(left.exists(), folder.parent == disk)
"""


def test_files_of_a_killed_worker_are_removed_even_if_they_fill_the_disk(tmp_path):
    command, env = (
        [*ON_SMALL_DISK, sys.executable, "-c", AFTER_A_KILL],
        base_env() | {"TMPDIR": str(tmp_path)},
    )
    assert subprocess.check_output(command, env=env, text=True) == "False True\n"
