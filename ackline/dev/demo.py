"""`make demo`: send a recording and a room through real servers and daemons, and print each command."""

import os
import shlex
import signal
import subprocess
import sys
from collections.abc import Callable
from contextlib import ExitStack
from datetime import datetime
from pathlib import Path

from rich.console import Console

from ackline.admin.init import initialize
from ackline.analysis.eeg.synthetic import HEADBAND, Faults, Person, write_recording
from ackline.dev.run import HOME, running_servers
from ackline_core.errors import AcklineError
from ackline_core.settings import Settings

err = Console(markup=False, highlight=False, emoji=False, soft_wrap=True, stderr=True)


def demo(recording: Path | None) -> int:
    if recording and not recording.is_file():
        raise AcklineError(f"{recording} is missing: no such file.")
    with running_servers() as servers, ExitStack() as cleanup:
        # A namespace of its own keeps the demo away from the user's jobs on the same servers.
        settings = servers.env() | {"ACKLINE_NAMESPACE": "demo", "ACKLINE_ENV_FILE": os.devnull}
        initialize(Settings.from_mapping(settings), modules=[])
        inherited = {
            name: value for name, value in os.environ.items() if not name.startswith(("ACKLINE_", "AWS_"))
        }

        def start(*words: str, stdout: int | None = None) -> subprocess.Popen[str]:
            err.print(f"\n$ ackline {shlex.join(words)}", style="bold")
            command = [sys.executable, "-m", "ackline", *words]
            process = cleanup.enter_context(
                subprocess.Popen(command, env=inherited | settings, stdout=stdout, text=True)
            )
            cleanup.callback(process.terminate)
            return process

        with_room = recording is None
        if recording is None:
            recording = HOME / "generated-recording.edf"
            write_recording(recording, minutes=10)
            err.print(f"{recording} is generated, not a person's EEG. Try your own: make demo FILE=your.edf")
        start("recorder")
        start("worker", "-c", "1", "--grace", "0")
        submit = start("submit", "eeg", str(recording), "--wait", "--timeout", "600", stdout=subprocess.PIPE)
        job_id, _, record = submit.communicate()[0].partition("\n")
        print(record, end="", flush=True)
        picture = HOME / "demo.png"
        if submit.returncode or start("result", job_id, "--plot", str(picture)).wait():
            return 1
        err.print(f"\nThe picture is in {picture}")
        return _show_room(start) if with_room else 0


def _show_room(start: Callable[..., subprocess.Popen[str]]) -> int:
    folder, picture = HOME / "room", HOME / "room.png"
    folder.mkdir(exist_ok=True)
    files = [folder / f"person-{number}.edf" for number in range(1, 7)]
    faults = {2: Faults(clenches_per_minute=3), 4: Faults(off_skin=HEADBAND)}
    for seed, file in enumerate(files):
        person = Person.random(seed)
        write_recording(file, minutes=3, channels=HEADBAND, seed=seed, person=person, faults=faults.get(seed))
    err.print(f"\nNow a room of {len(files)} generated people, one of whom left the headband on the table.")
    group = f"room-{datetime.now():%Y%m%d-%H%M%S}"
    submit = start("submit", "eeg", *map(str, files), "--group", group, "--room", stdout=subprocess.PIPE)
    ids = submit.communicate()[0].split()
    if (
        submit.returncode
        or start("group", group, "--wait", "--timeout", "600").wait()
        or start("result", ids[-1], "--plot", str(picture)).wait()
    ):
        return 1
    err.print(f"\nThe room's picture is in {picture}")
    return 0


if __name__ == "__main__":
    signal.signal(signal.SIGTERM, signal.default_int_handler)
    try:
        sys.exit(demo(Path(sys.argv[1]) if sys.argv[1:] else None))
    except AcklineError as error:
        sys.exit(f"error: {error}")
    except KeyboardInterrupt:
        sys.exit(130)
