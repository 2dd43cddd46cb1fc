"""Rules about where SQL may stand. import-linter cannot hold these, because it does not read strings."""

import ast
import re

import pytest

from tests.support.service import ROOT

FOLDERS = ("ackline", "ackline_core", "analysis", "consumer", "publisher")
STORE = "ackline_core/store/"
# Neither touches Ackline's tables: scoring queries DuckDB, and the local MySQL creates its own accounts.
OTHER_DATABASES = ("analysis/scoring/", "ackline/servers/programs.py")

SQL = re.compile(
    r"\b(SELECT|WHERE|ORDER BY|GROUP BY|FOR (UPDATE|SHARE)|(INSERT|REPLACE)( IGNORE)? INTO|DELETE FROM"
    r"|UPDATE .* SET|SET (SESSION|GLOBAL)|SHOW [A-Z]+|(CREATE|ALTER|DROP) (TABLE|INDEX|USER))\b"
)
# A table's name may come from an f-string's field, so a write to an unnamed table counts too.
WRITES_A_JOB = re.compile(
    r"\b((INSERT|REPLACE)( IGNORE)? INTO|(?<!FOR )(?<!KEY )UPDATE) (ackline_jobs\b|\{\})"
)


def strings(source):
    """Every string but the docstrings. An f-string comes whole, with {} for each of its fields."""
    nodes = list(ast.walk(ast.parse(source)))
    skipped = {node.value for node in nodes if isinstance(node, ast.Expr)}
    for node in nodes:
        if isinstance(node, ast.JoinedStr):
            skipped.update(node.values)
            yield " ".join(
                "".join(p.value if isinstance(p, ast.Constant) else "{}" for p in node.values).split()
            )
        elif isinstance(node, ast.Constant) and isinstance(node.value, str) and node not in skipped:
            yield " ".join(node.value.split())


def found_by_file(pattern):
    # rglob does not follow the links in ackline/, so each file is read once.
    paths = [path for folder in FOLDERS for path in (ROOT / folder).rglob("*.py")]
    found = {str(p.relative_to(ROOT)): list(filter(pattern.search, strings(p.read_text()))) for p in paths}
    return {name: texts for name, texts in found.items() if texts}


def test_no_sql_stands_outside_the_store():
    found = found_by_file(SQL)
    assert f"{STORE}lifecycle.py" in found
    assert {name: sql for name, sql in found.items() if not name.startswith((STORE, *OTHER_DATABASES))} == {}


def test_only_lifecycle_writes_a_jobs_row():
    found = found_by_file(WRITES_A_JOB)
    assert found.pop(f"{STORE}lifecycle.py")
    assert {name: sql for name, sql in found.items() if not name.startswith(OTHER_DATABASES)} == {}


@pytest.mark.parametrize(
    ("source", "writes"),
    [
        ("""run(f"UPDATE {BY_ID} SET run = 2," " status = 'queued' WHERE id = %s")""", True),
        ("""run("INSERT INTO ackline_jobs (id) VALUES (%s)")""", True),
        ("""run(f"UPDATE {BY_ID} SET due_at = NULL WHERE status = 'queued'")""", True),
        ("""run("UPDATE ackline_jobs SET send_after = NULL")""", True),
        ("""run("UPDATE ackline_schedules SET next_run_at = NULL")""", False),
        ("""run(f"SELECT stage FROM {BY_ID} FOR UPDATE {skip}")""", False),
    ],
)
def test_the_rule_tells_writing_a_job_from_reading_one(source, writes):
    assert any(map(WRITES_A_JOB.search, strings(source))) == writes
