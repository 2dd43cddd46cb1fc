"""`ackline serve` and `ackline dev`."""

from pathlib import Path
from typing import Annotated

import typer

from ackline.cli.common import EnvFile, Imports, out, require_extra

Host = Annotated[str | None, typer.Option(help="The address to listen on. [default: 127.0.0.1]")]
Port = Annotated[int | None, typer.Option(min=0, max=65535, help="0 takes a free one. [default: 8000]")]


def serve(host: Host = None, port: Port = None, env_file: EnvFile = None) -> None:
    """Serve the HTTP API and the console."""
    require_extra("web")
    from ackline.web import server
    from ackline_core import logs
    from ackline_core.settings import Settings

    logs.configure()
    settings = Settings.load(host=host, port=port)
    settings.require("api_token")
    with server.listen(settings) as listener:
        server.run(settings, listener)


def dev(
    host: Host = None,
    port: Port = None,
    imports: Imports = None,
    reload: Annotated[
        bool, typer.Option("--reload", help="Restart the worker when a job's code changes.")
    ] = False,
) -> None:
    """Run local servers, a worker, a recorder and the console, until Ctrl-C."""
    for extra in ("servers", "worker", "web"):
        require_extra(extra)
    from ackline.dev.run import run
    from ackline_core import logs

    def show_link(link: str, env_file: Path) -> None:
        out.print(f"\nThe console: {link}\nThe API's token is in {env_file}. Ctrl-C stops everything.\n")

    logs.configure()
    run(host, port, imports or [], on_ready=show_link, reload=reload)
