"""Nothing that the released docs show goes or narrows, unless the changelog names it. See docs/compatibility.md."""

import json
from functools import reduce
from operator import getitem
from pathlib import Path
from typing import TypedDict, Unpack

import pytest

from tests.compat.deployment import TODAY, Deployment
from tests.surface.breaks import BREAKS, unexplained
from tests.surface.describe import SNAPSHOT, describe
from tests.surface.documented import Docs
from tests.surface.shapes import losses, signature

CHANGELOG = Path(__file__).parents[2] / "CHANGELOG.md"
GONE = object()
SUBMIT = ("names", "Publisher", "members", "submit")
NEW_JOB = ("routes", "POST /v1/jobs", "body")
PREFETCH = ("settings", "fields", "ACKLINE_PREFETCH")


def released():
    return json.loads(SNAPSHOT.read_text())


def changed(path, value):
    surface = released()
    parent = reduce(getitem, path[:-1], surface)
    if value is GONE:
        del parent[path[-1]]
    else:
        parent[path[-1]] = value
    return surface


def test_all_of_the_released_surface_is_still_there(servers, tmp_path):
    with Deployment(servers, tmp_path) as deployment:
        lost = list(losses(released(), describe(deployment.using(TODAY))))
    missing = unexplained(lost, BREAKS, CHANGELOG.read_text())
    assert not missing, "\n".join(["Mend these, or name them in the changelog and in breaks.py:", *missing])
    assert BREAKS.keys() <= set(lost)


@pytest.mark.parametrize(
    ("path", "value", "words"),
    [
        (("names", "job_type"), GONE, "job_type has gone"),
        ((*SUBMIT, "parameters", "params", "position"), 2, "position was 1, and is 2"),
        ((*SUBMIT, "parameters", "owner", "default"), GONE, "owner/default has gone"),
        ((*SUBMIT, "(limits)", "required"), ["type", "priority"], "submit has narrowed"),
        (
            ("names", "NotFound", "caught as"),
            ["NotFound", "LookupError", "Exception", "BaseException"],
            "lost 'AcklineError'",
        ),
        (("commands", "worker", "-c"), GONE, "worker/-c has gone"),
        (("commands", "worker", "-c", "(limits)", "maximum"), 64, "maximum was None, and is 64"),
        (("commands", "list", "--status", "(limits)", "choices"), ["queued"], "--status has narrowed"),
        (("commands", "init", "(limits)"), {"required": ["--import"]}, "init has narrowed"),
        ((*PREFETCH, "(limits)", "minimum"), 2, "minimum was 1, and is 2"),
        ((*PREFETCH, "(limits)", "maximum"), 100, "maximum was 65535, and is 100"),
        ((*NEW_JOB, "fields", "owner", "(limits)", "types"), ["null", "string"], "owner has narrowed"),
        ((*NEW_JOB, "fields", "type", "(limits)", "pattern"), "^eeg$", "type has narrowed"),
        (("recorder metrics", "ackline_backlog", "labels"), ["type"], "lost 'status'"),
    ],
)
def test_a_loss_is_named(path, value, words):
    [loss] = losses(released(), changed(path, value))
    assert words in loss


@pytest.mark.parametrize(
    ("path", "value"),
    [
        (("names", "NewPublisher"), {"(limits)": {"required": ["settings"]}}),
        ((*SUBMIT, "parameters", "colour"), {"by name": True, "default": "'red'"}),
        (("commands", "status", "(limits)"), GONE),
        ((*PREFETCH, "(limits)", "minimum"), 0),
        ((*PREFETCH, "(limits)", "maximum"), GONE),
        ((*PREFETCH, "(limits)", "types"), ["integer", "null"]),
        (("recorder metrics", "ackline_backlog", "labels"), ["priority", "status", "type"]),
    ],
)
def test_an_addition_or_a_wider_limit_passes(path, value):
    assert list(losses(released(), changed(path, value))) == []


def test_typed_options_keep_the_keywords_that_they_name_and_no_others():
    class Options(TypedDict, total=False):
        owner: str
        even_if_failed: bool

    def before(type, *, owner=None, even_if_failed=False, group=None): ...
    def typed(type, **options: Unpack[Options]): ...
    def untyped(type, **options): ...

    assert list(losses(signature(before), signature(typed))) == ["/parameters/group has gone"]
    assert len(list(losses(signature(before), signature(untyped)))) == 3


def test_only_what_the_docs_show_is_promised():
    def wait(id, timeout=None, poll_s=1): ...

    docs = Docs("jobs.wait(job.id, timeout=60)\nackline worker --import my_jobs")
    members = docs.members({"wait": signature(wait), "flush": {}})
    assert (list(members), list(members["wait"]["parameters"])) == (["wait"], ["id", "timeout"])
    commands = {"worker": {"--import": {}, "--port": {}}, "debug": {}}
    assert docs.command(commands) == {"worker": {"--import": {}}}


@pytest.mark.parametrize(
    ("words", "allowed"),
    [("`wait` has gone", True), ("`get` has gone", False), ("`list` has gone", False), ("`logs`", False)],
)
def test_a_break_is_allowed_only_by_a_new_row_of_the_changelog_with_an_upgrade_step(words, allowed):
    table = "| What | Upgrade step |\n| --- | --- |\n"
    changelog = (
        f"# Changelog\n\n## Unreleased\n\n- `logs` is faster.\n\n{table}"
        "| `wait` has gone | Use `get` |\n| `get` has gone | |\n"
        f"\n## 0.2.0\n\n{table}| `list` has gone | None |\n"
    )
    missing = unexplained(["the break", "another loss"], {"the break": words}, changelog)
    assert missing == (["another loss"] if allowed else ["the break", "another loss"])
