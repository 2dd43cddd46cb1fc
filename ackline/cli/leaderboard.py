"""`ackline leaderboard`."""

from typing import Annotated

import typer

from ackline.cli.common import EnvFile, Json, database, err, print_json, print_table
from ackline.cli.score import metric_names


def leaderboard(
    group: Annotated[str, typer.Option(help="The group that holds the contest's score jobs.")],
    metric: Annotated[str, typer.Option("--metric", "-m", help="The metric to rank by.")],
    private: Annotated[
        bool, typer.Option("--private", help="Rank each owner's best public submission by its private score.")
    ] = False,
    truth: Annotated[
        list[str] | None,
        typer.Option(
            metavar="KEY", help="Only jobs scored against this truth. Give its key, or the id of such a job."
        ),
    ] = None,
    json: Json = False,
    env_file: EnvFile = None,
) -> None:
    """Rank the owners of a group's score jobs, each by their best score."""
    from ackline.admin.contests import read_leaderboard
    from ackline_core.settings import Settings
    from ackline_core.storage import Storage

    metric, *others = metric_names([metric])
    if others:
        raise typer.BadParameter("name one metric", param_hint="--metric")
    with database() as db:
        board = read_leaderboard(
            db, Storage(Settings.load()), group, metric, private=private, truths=truth or ()
        )
    if json:
        print_json(*board.entries)
    elif board.entries:
        lines = [[entry.rank, entry.owner or "-", f"{entry.score:.6g}", entry.id] for entry in board.entries]
        print_table([["rank", "owner", "score", "id"], *lines])
    else:
        err.print("No job in this group has a score yet.")
