"""What `ackline result` shows of a room."""

import json
from collections import Counter
from contextlib import suppress
from pathlib import Path
from typing import TYPE_CHECKING, Any

from ackline.cli.common import out, print_table, printable
from ackline_core.errors import AcklineError, NotFound

if TYPE_CHECKING:
    from ackline.publisher.client import Publisher
    from ackline_core.record import Record

_MOST_LOOKED_UP = 200  # In a larger room, people are not named by their files, since each costs a query.


class Room:
    """A room's summary, with a name for each person and the reason why they do not count."""

    def __init__(self, publisher: "Publisher", record: "Record") -> None:
        from ackline_core.outputs import ROOM_PEOPLE

        self._summary = dict(record.summary or {})
        if ROOM_PEOPLE in record.outputs:
            self._summary["people"] = json.loads(publisher.result(record.id, ROOM_PEOPLE, run=record.run))
        people = self._summary["people"]
        owners = Counter(person["owner"] for person in people)
        self._names, self._notes = [], []
        for person in people:
            name = person["owner"]
            if not name or owners[name] > 1:
                file = _file_name(publisher, person["id"]) if len(people) <= _MOST_LOOKED_UP else None
                name = f"{name or ''} {file or person['id']}"
            self._names.append(" ".join(printable(name).split()))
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

        try:
            png.parent.mkdir(parents=True, exist_ok=True)
            draw(self._summary, self._names, self._notes, png)
        except OSError as error:
            raise AcklineError(f"cannot draw {png}: {error}") from error


def _file_name(publisher: "Publisher", job_id: str) -> str | None:
    with suppress(NotFound):  # The job may have been pruned.
        return str(publisher.get(job_id).params.get("key", "")).rpartition("/")[2]
    return None


def _note(person: dict[str, Any]) -> str:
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
