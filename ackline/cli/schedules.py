"""`ackline schedule`: jobs that are submitted at each tick of a cron line."""

from typing import Annotated, Any

import typer

from ackline.cli import job_options as flag
from ackline.cli.common import EnvFile, Json, connect, err, local_time, print_json, print_table, report
from ackline_core.errors import NotFound
from ackline_core.options import ScheduleOptions, spelled_out

app = typer.Typer(no_args_is_help=True, help="Add, remove and list cron schedules.")

Name = Annotated[str, typer.Argument(help="The schedule's name.")]


@app.command()
@spelled_out(ScheduleOptions, flag.flag_for)
def add(
    name: Name,
    type: Annotated[str, typer.Argument(help="The job type.")],
    cron: Annotated[str, typer.Option(metavar="LINE", help="When, in quotes: '0 3 * * *'.")],
    tz: Annotated[str, typer.Option(metavar="ZONE", help="The cron line's time zone.")] = "UTC",
    params: flag.Params = "{}",
    json: Json = False,
    env_file: EnvFile = None,
    **options: Any,
) -> None:
    """Submit a job at each tick of a cron line. This replaces a schedule of the same name."""
    with connect() as publisher:
        added = publisher.schedule(
            name, type, flag.parse_object(params, "--params"), cron=cron, tz=tz, **options
        )
    sentence = f"Scheduled {name}. It next runs at {local_time(added.next_run_at)} on this machine's clock."
    report(added, sentence, json)


@app.command()
def remove(name: Name, json: Json = False, env_file: EnvFile = None) -> None:
    """Remove a schedule. The jobs that it has submitted stay."""
    with connect() as publisher:
        if not publisher.unschedule(name):
            raise NotFound(f"there is no schedule {name}. `ackline schedule list` shows them.")
    report({"name": name, "removed": True}, f"Removed the schedule {name}.", json)


@app.command("list")
def list_schedules(json: Json = False, env_file: EnvFile = None) -> None:
    """List the schedules, with their next and last runs."""
    with connect() as publisher:
        found = publisher.schedules()
    if json:
        print_json(*found)
    elif found:
        lines = [
            (
                one.name,
                one.type,
                one.cron,
                one.tz,
                *map(local_time, (one.next_run_at, one.last_run_at)),
                one.last_job_id,
            )
            for one in found
        ]
        print_table([("name", "type", "cron", "zone", "next run", "last run", "last job"), *lines])
    else:
        err.print("There are no schedules.")
