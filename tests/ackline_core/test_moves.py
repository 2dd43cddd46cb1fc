"""The table of moves is what the docs draw."""

import re

import pytest

from ackline_core import moves
from ackline_core.moves import Stage
from tests.support.service import ROOT

PAGE = (ROOT / "docs/architecture.md").read_text()


def test_the_docs_diagram_has_exactly_the_tables_moves():
    drawn = {
        (name.strip(), Stage(origin), Stage(target))
        for origin, target, names in re.findall(r"(?m)^ +(\w+) --> (\w+): (.+)$", PAGE)
        for name in names.split(",")
    }
    assert drawn == {
        (name.lower(), origin, target)
        for name, move in moves.ALL.items()
        for origin in move.origins
        for target in move.targets
    }


def test_the_docs_say_who_makes_each_move():
    listed = dict(
        re.findall(r"(?m)^\| `([a-z_]+)` \| ([a-z ]+) \|", PAGE.partition("| Move |")[2].partition("\n\n")[0])
    )
    assert listed == {name.lower(): move.by for name, move in moves.ALL.items()}


def test_a_move_to_another_stage_than_its_own_is_refused():
    with pytest.raises(ValueError, match="leads to flight, and not to time"):
        moves.RELEASE.check(Stage.TIME)
