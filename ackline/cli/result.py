"""`ackline result`: show, save or draw what a job has made."""

import json as jsonlib
from collections import Counter
from contextlib import suppress
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import TYPE_CHECKING, Annotated, Any

import typer

from ackline.cli.common import (
    EnvFile,
    Json,
    connect,
    err,
    one_line,
    out,
    print_json,
    print_table,
    printable,
    require_extra,
    writing,
)
from ackline.cli.eeg import save_plot, show_overview
from ackline.cli.jobs import Id
from ackline.cli.score import show_scores
from ackline_core.errors import AcklineError, NotFound

if TYPE_CHECKING:
    from ackline.publisher.client import Publisher
    from ackline_core.record import Record

_MOST_LOOKED_UP = 200  # In a larger room, people are not named by their files, since each costs a query.


def result(
    id: Id,
    save: Annotated[Path | None, typer.Option(metavar="DIR", help="Download the job's outputs.")] = None,
    plot: Annotated[Path | None, typer.Option(metavar="PNG", help="Draw an EEG job or a room.")] = None,
    private: Annotated[
        bool, typer.Option("--private", help="Show the private scores, and save private outputs too.")
    ] = False,
    run: Annotated[int | None, typer.Option(min=1, help="This run, and not the job's newest.")] = None,
    json: Json = False,
    env_file: EnvFile = None,
) -> None:
    """Show a job's EEG overview, room, scores or summary."""
    from ackline.admin.contests import read_private_scores
    from ackline_core.outputs import PRIVATE_SCORES

    if plot:
        require_extra("worker")
    with connect() as publisher:
        record = publisher.get(id, run=run)
        outputs = publisher.outputs(id, run=record.run, private=private)
        if private and (PRIVATE_SCORES in outputs or not save or outputs == record.outputs):
            value = read_private_scores(publisher, id, record.run)
        else:
            value = publisher.result(id, run=record.run)
        room = _Room(publisher, record) if record.type == "eeg_room" else None
        if plot and not room and record.type != "eeg":
            raise AcklineError(f"--plot draws EEG jobs, and this one's type is {record.type}.")
        if save or plot:
            with TemporaryDirectory() as temporary:
                folder = save or Path(temporary)
                with writing(folder):
                    for name in outputs:
                        (folder / Path(name).name).write_bytes(publisher.result(id, name, run=record.run))
                if save:
                    saved = (
                        f"Saved {', '.join(outputs)} in {save}." if outputs else "It has no outputs to save."
                    )
                    err.print(printable(saved))
                if plot and room:
                    room.save_plot(plot)
                elif plot:
                    save_plot(folder, plot)
    if json:
        print_json(value)
    elif room:
        room.show()
    elif record.type == "eeg":
        show_overview(value)
    elif record.type == "score" and "scores" in value:  # The check of a contest's truth has none.
        show_scores(value)
    else:
        out.print(printable(jsonlib.dumps(value, indent=2, ensure_ascii=False)))


class _Room:
    """A room's summary, with a name for each person and the reason why they do not count."""

    def __init__(self, publisher: "Publisher", record: "Record") -> None:
        from ackline_core.outputs import ROOM_PEOPLE

        self._summary = dict(record.summary or {})
        if ROOM_PEOPLE in record.outputs:
            self._summary["people"] = jsonlib.loads(publisher.result(record.id, ROOM_PEOPLE, run=record.run))
        people = self._summary["people"]
        owners = Counter(person["owner"] for person in people)
        self._names, self._notes = [], []
        for person in people:
            name = person["owner"]
            if not name or owners[name] > 1:
                file = _file_name(publisher, person["id"]) if len(people) <= _MOST_LOOKED_UP else None
                name = f"{name or ''} {file or person['id']}"
            self._names.append(one_line(name))
            self._notes.append(_note(person))

    def show(self) -> None:
        room = self._summary
        missing = f", and {room['missing']:,} never came" if room["missing"] else ""
        out.print(f"Room: {room['counted']:,} of {room['expected']:,} people count{missing}.", style="bold")
        bands = list(room["relative"])
        spreads = [pair and f"{100 * pair[0]:.0f}–{pair[1]:.0%}" for pair in room["quartiles"].values()]
        lines = [
            ["", *bands, ""],
            ["median", *map(_percent, room["relative"].values()), ""],
            ["middle half", *spreads, ""],
            [""] * (len(bands) + 2),
        ]
        for person, name, note in zip(room["people"], self._names, self._notes, strict=True):
            lines.append([name, *(_percent((person["relative"] or {}).get(band)) for band in bands), note])
        print_table(lines)

    def save_plot(self, png: Path) -> None:
        from ackline.analysis.eeg.room_plot import draw

        with writing(png.parent, f"draw {png}"):
            draw(self._summary, self._names, self._notes, png)


def _file_name(publisher: "Publisher", job_id: str) -> str | None:
    with suppress(NotFound):  # The job may have been pruned.
        return str(publisher.get(job_id).params.get("key", "")).rpartition("/")[2]
    return None


def _note(person: dict[str, Any]) -> str:
    if reason := person.get("reason"):
        return str(reason)
    match person["status"], person["quality"]:
        case "success", "unusable":
            return "unusable: no clean EEG"
        case "success", None:
            return "analysed by an older release"
        case "success", quality:
            return str(quality)
        case "queued" | "running" | "retrying", _:
            return f"late: still {person['status']}"
    return str(person["status"])


def _percent(share: float | None) -> str:
    return "-" if share is None else f"{share:.0%}"
