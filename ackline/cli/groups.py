"""`ackline group`: how far a group's jobs are."""

from typing import Annotated

import typer

from ackline.cli.common import EnvFile, Json, connect, report
from ackline.cli.times import Timeout
from ackline_core.errors import AcklineError, no_such_group
from ackline_core.plurals import counted


def group(
    name: Annotated[str, typer.Argument(help="The group's name.")],
    wait: Annotated[bool, typer.Option("--wait", help="Wait until it has jobs and all have ended.")] = False,
    timeout: Timeout = None,
    json: Json = False,
    env_file: EnvFile = None,
) -> None:
    """Count a group's jobs by status."""
    wait = wait or timeout is not None
    with connect() as publisher:
        found = publisher.group(name)
        if wait:
            try:
                found = publisher.wait_group(name, timeout)
            except TimeoutError:
                found = publisher.group(name)
    if not found.total:
        raise no_such_group(name)
    counts = ", ".join(f"{count:,} {status}" for status, count in found.counts.items() if count)
    sentence = f"{name}: {found.finished:,} of {counted(found.total, 'job')} ended ({counts})."
    report(found, sentence, json)
    if wait and (unfinished := found.total - found.finished):
        raise AcklineError(
            f"stopped waiting after {timeout:g} s, with {counted(unfinished, 'job')} still to end."
        )
    if wait and found.counts["success"] < found.total:
        raise typer.Exit(1)
