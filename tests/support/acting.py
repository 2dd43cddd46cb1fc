"""A job that does what its parameters say. Each start leaves a line in a file, to be counted from outside."""

import ctypes
import os
import signal
import subprocess
import sys
import time
from pathlib import Path

from ackline import Rejected


def act(job):
    """Do what the parameters say, in this order."""
    params, folder = job.params, Path(os.environ["TEST_FOLDER"])
    with (folder / "starts").open("a") as starts:
        starts.write(f"{job.id} {job.attempt} {os.getpid()} {os.getppid()}\n")
    if "progress" in params:
        job.progress(0.0, "starting")
        job.progress(*params["progress"])
    held = b"x" * (params.get("hold_mib", 0) * 2**20)
    if "leak_mib" in params:
        _leaked.append(b"x" * (params["leak_mib"] * 2**20))
    if "grandchild" in params:  # Python code, run in a session of its own if `detach` is set
        process = subprocess.Popen(
            [sys.executable, "-c", params["grandchild"]], start_new_session="detach" in params
        )
        (folder / f"{job.id}.grandchild").write_text(str(process.pid))
        if "leave" not in params:
            process.wait()
    while "gate" in params and not (folder / params["gate"]).exists():
        if "count" in params:
            job.progress(0, str(time.time()))
        time.sleep(0.01)
    time.sleep(params.get("sleep", 0))
    if "download" in params:
        job.download(params["download"])
    if "save" in params:
        (job.workdir / "out.txt").write_text(params["save"])
        job.save(job.workdir / "out.txt")
    for name, options in params.get("save_as", {}).items():
        (job.workdir / name).write_text('{"scores": {"hidden": 0.5}}')
        job.save(job.workdir / name, **options)
    if "reject_after" in params and (folder / params["reject_after"]).exists():
        raise Rejected("this run fails")
    if job.attempt <= params.get("fail_attempts", 0) or (
        "fail_until" in params and not (folder / params["fail_until"]).exists()
    ):
        raise RuntimeError(f"attempt {job.attempt} failed" + "!" * params.get("error_chars", 0))
    is_cut = "cut_until" in params and not (folder / params["cut_until"]).exists()
    match "cut" if is_cut else params.get("end"):
        case "reject":
            raise Rejected("this input is wrong")
        case "cut":
            from ackline_core.storage import TransferInterrupted

            raise TransferInterrupted("the download was cut")
        case "segfault":
            ctypes.string_at(0)
        case "kill_self":
            os.kill(os.getpid(), signal.SIGKILL)
        case "exit":
            os._exit(3)
        case "kill_worker":
            os.kill(os.getppid(), signal.SIGKILL)
            signal.pause()
        case "eat":
            while True:
                _leaked.append(b"x" * 2**22)
        case "nan":
            return {"value": float("nan"), "kept": 1}
        case "huge":
            return {"text": "x" * 10**6, "value": float("inf")}
        case "numpy":
            import numpy as np

            return {
                "counts": dict(zip(*np.unique([3, 3, 5], return_counts=True), strict=True)),
                "a": np.ones(2),
            }
        case "stages":
            for number in range(3000):
                with job.stage(f"{number} " + "long name " * 20):
                    pass
        case "syntax":
            compile("1 +", "formula", "eval")
    return {"echo": params.get("echo"), "pid": os.getpid(), "held": len(held)}


_leaked = []
