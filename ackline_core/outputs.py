"""The outputs that readers know by name, and which outputs are private."""

from collections.abc import Mapping

from ackline_core.record import Output

EEG_OVERVIEW = "overview.msgpack.zst"
PRIVATE_SCORES = "private.json"
ROOM_PEOPLE = "people.json"  # A room has it if its people are too many for its summary.
PRIVATE_FOLDER = "private"  # An output is private if its key ends in this folder and its name.


def public(outputs: Mapping[str, Output]) -> dict[str, Output]:
    return {
        name: output
        for name, output in outputs.items()
        if name != PRIVATE_SCORES and not output.key.endswith(f"/{PRIVATE_FOLDER}/{name}")
    }
