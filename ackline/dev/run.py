"""`ackline dev`: local servers, a worker, a recorder and the web server, all from one command."""

import os
import signal
import subprocess
import sys
from collections.abc import Callable, Iterator, Sequence
from contextlib import ExitStack, contextmanager, suppress
from pathlib import Path

from ackline.admin.init import initialize
from ackline.dev.reload import reloading
from ackline.servers import LocalServers
from ackline.web import server
from ackline.web.access import Access
from ackline_core.env_file import read_env_file
from ackline_core.errors import AcklineError
from ackline_core.settings import Settings

HOME = Path(".ackline")


def run(
    host: str | None,
    port: int | None,
    imports: Sequence[str],
    on_ready: Callable[[str, Path], None],
    *,
    reload: bool = False,
) -> None:
    """Run until Ctrl-C. `on_ready` is given the console's sign-in link and the settings file."""
    for number in (signal.SIGTERM, signal.SIGHUP):
        signal.signal(number, signal.default_int_handler)  # These signals now clean up, as Ctrl-C does.
    env_file = HOME.absolute() / "env"
    variables = {**(read_env_file(env_file) if env_file.exists() else {}), **os.environ}
    if imports:
        variables["ACKLINE_IMPORTS"] = ",".join(imports)
    with suppress(KeyboardInterrupt), ExitStack() as cleanup:
        listener = cleanup.enter_context(
            server.listen(Settings.from_mapping(variables, host=host, port=port))
        )
        servers = cleanup.enter_context(running_servers())
        # The local servers' settings win, so that production servers named in the shell are never used.
        variables |= servers.env() | {"ACKLINE_ENV_FILE": str(servers.write_env())}
        if token := os.environ.get("ACKLINE_API_TOKEN"):
            variables["ACKLINE_API_TOKEN"] = token
        settings = Settings.from_mapping(variables)
        try:
            initialize(settings, modules=[])
        except AcklineError:
            if not reload:
                raise
            # A job's module may be broken for now. The worker says so, and announces its types once it is mended.
            initialize(settings.model_copy(update={"imports": ()}), modules=[])

        def start(name: str) -> subprocess.Popen[bytes]:
            # Ctrl-C does not reach another process group, so we can stop the worker before the recorder.
            command = [sys.executable, "-m", "ackline", name]
            return subprocess.Popen(command, env=variables | {"ACKLINE_GRACE": "0"}, process_group=0)

        daemons = {}
        for name in ["recorder"] if reload else ["recorder", "worker"]:
            daemons[name] = cleanup.enter_context(start(name))
            cleanup.callback(daemons[name].terminate)
        if reload:
            cleanup.enter_context(reloading(lambda: start("worker"), settings.imports))

        def exited() -> list[str]:
            return [name for name, daemon in daemons.items() if daemon.poll() is not None]

        on_ready(f"{server.address(listener)}/sign-in#{Access(settings.api_token).new_ticket()}", env_file)
        server.run(settings, listener, stop_if=lambda: bool(exited()))
        if failed := exited():
            raise AcklineError(f"the {failed[0]} has exited; its last lines are above.")


@contextmanager
def running_servers() -> Iterator[LocalServers]:
    """Start the local servers, and afterwards stop those that were not running before."""
    servers = LocalServers(HOME)
    stopped = [name for name, state in servers.status().items() if not state["pid"]]
    try:
        print("Starting RabbitMQ, MySQL and S3", file=sys.stderr)
        servers.up()
        yield servers
    finally:
        if stopped:
            servers.down(*stopped)
