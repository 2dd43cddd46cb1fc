"""Zip and Parquet files give the CSV file's score, and other formats are refused by name."""

import gzip
import io
import math
import os
import subprocess
import sys
import zipfile

import duckdb
import pytest

from ackline.analysis import BadInput
from ackline.analysis.scoring import limits
from tests.analysis.scoring.tables import GUESSES, NUMBERS, table


def zipped(members, method=zipfile.ZIP_DEFLATED):
    with zipfile.ZipFile(data := io.BytesIO(), "w", method) as archive:
        for name, content in members.items():
            archive.writestr(name, content)
    return data.getvalue()


@pytest.fixture
def parquet(tmp_path):
    def write(query):
        with duckdb.connect() as db:
            db.sql(query).write_parquet(str(tmp_path / "made.parquet"))
        return (tmp_path / "made.parquet").read_bytes()

    return write


def test_a_zip_of_one_file_is_read_whatever_a_mac_added(score):
    clutter = dict.fromkeys(["run/", "run/.DS_Store", "__MACOSX/run/._a.csv"], "")
    assert score(zipped({**clutter, "run/a.csv": GUESSES}), zipped({"t": NUMBERS}), "mae") == 0.5
    assert score(zipped({"a.csv.gz": gzip.compress(GUESSES.encode())}), NUMBERS, "mae") == 0.5


@pytest.mark.parametrize(
    "columns",
    [
        "i AS id, i / 2 AS target",
        "i::DOUBLE AS id, (i / 2)::FLOAT AS target, NULL AS note",
        "i::VARCHAR AS ID, (i / 2)::DECIMAL(5, 2) AS target, 'a,\"b\"' || chr(10) AS note, 7 AS __index_level_0__",
        "i / 2 AS target, i AS __index_level_0__",
    ],
)
def test_parquet_is_read_as_either_file_and_inside_a_zip(score, parquet, columns):
    data, text = parquet(f"SELECT {columns} FROM range(3) AS t(i)"), "id,target\n0,0\n1,0.5\n2,4\n"
    assert score(data, text, "mae") == score(text, zipped({"t.parquet": data}), "mae") == 1


@pytest.mark.parametrize(
    ("query", "cause"),
    [
        ("SELECT 'r0' AS id, NULL::DOUBLE AS target", "line 2, has no value"),
        ("SELECT 'r0' AS id, 'nan'::DOUBLE AS target", "not a finite number"),
        ("SELECT 'r0' AS id, [0.1, 0.9] AS target", "column 2 holds lists"),
        ("SELECT 'r0' AS id, 1 AS target WHERE false", "no rows"),
        ("SELECT repeat('x', 40000) AS id, 1 AS target", "longer than 32 KiB"),
        ("SELECT 1 AS id, 1 AS target FROM range(10000)", "GiB unpacked"),
        ("SELECT repeat('x', 200) AS id, 1 AS target FROM range(1000)", "GiB unpacked"),
        ("SELECT 1 / 3 AS id, 1 / 3 AS target FROM range(5000)", "GiB unpacked"),
    ],
)
def test_a_bad_or_oversized_parquet_file_is_refused(score, parquet, monkeypatch, query, cause):
    monkeypatch.setattr(limits, "FILE_BYTES", 100_000)
    with pytest.raises(BadInput, match=cause):
        score(parquet(query), table("1"), "mae")


def test_damaged_parquet_is_refused(score, parquet):
    data = parquet("SELECT 'r0' AS id, 1 AS target")
    for damaged in (data[:-20], data[:-60] + b"\xff" * 52 + data[-8:]):
        with pytest.raises(BadInput, match="Parquet data is damaged"):
            score(damaged, table("1"), "mae")


REFUSED = {
    "holds 2 files": zipped({"a.csv": GUESSES, "b.csv": GUESSES}),
    "holds 0 files": zipped({}),
    "thousands of files": zipped({f"{i:0999}": "" for i in range(2100)}),
    "zip inside a zip": zipped({"a.zip": zipped({"a.csv": GUESSES})}),
    "damaged or cut short": zipped({"a.csv": GUESSES})[:-30],
    "with Deflate": zipped({"a.csv": GUESSES}, zipfile.ZIP_BZIP2),
    "Excel.*Save As": zipped({"xl/workbook.xml": ""}),
    "Excel workbook": b"\xd0\xcf\x11\xe0\xa1\xb1\x1a\xe1",
    "an Excel": zipped({"a.xlsx": zipped({"xl/workbook.xml": ""})}),
    "JSON.*as CSV": '[\n  {"id": "a", "target": 1}\n]',
    "is JSON": gzip.compress(b'{"id":"a","target":1}' * 9000),
}


@pytest.mark.parametrize("cause", REFUSED)
def test_a_file_that_is_not_one_table_is_refused_by_name(score, cause):
    with pytest.raises(BadInput, match=cause):
        score(REFUSED[cause], NUMBERS, "mae")


def test_a_zip_is_limited_by_its_unpacked_size(score, monkeypatch):
    monkeypatch.setattr(limits, "FILE_BYTES", 100_000)
    with pytest.raises(BadInput, match="GiB unpacked"):
        score(zipped({"a.csv": "a,1\n" * 50_000}), NUMBERS, "mae")


@pytest.mark.parametrize("title", ["[Run 3]", "{draft}", "PAR1 results"])
def test_a_title_that_starts_like_another_format_is_still_csv(score, title):
    assert score(f"{title}\n{GUESSES}", NUMBERS, "mae") == 0.5


@pytest.mark.parametrize("zone", ["UTC", "Asia/Tokyo"])
def test_zoned_times_in_parquet_are_read_in_utc_on_every_machine(files, parquet, zone):
    data = parquet("SELECT TIMESTAMPTZ '2024-01-01 13:00:00+01' AS id, 3 AS target")
    predictions, truth = files(data, "id,target\n2024-01-01 12:00:00+00,1\n")
    # A process reads its zone once, so each zone needs a process of its own.
    code = "import sys, ackline\nwith ackline.checked_join(*sys.argv[1:]) as pairs: print(*(p.id for p in pairs))"
    done = subprocess.run(
        [sys.executable, "-c", code, predictions, truth],
        env=os.environ | {"TZ": zone},
        capture_output=True,
        text=True,
        check=False,
    )
    assert done.stdout == "2024-01-01 12:00:00+00\n", done.stderr


def test_parquet_columns_that_differ_only_in_case_keep_their_names(score, parquet):
    # DuckDB does not write such names, so one is changed in the file's bytes.
    data = parquet("FROM (VALUES ('r0', 0.5, 0.5), ('r1', 0.25, 0.75)) AS t(id, cat, zzz)")
    loss = score(data.replace(b"zzz", b"CAT"), table("cat CAT"), "log_loss")
    assert loss == pytest.approx(-math.log(0.5 * 0.75) / 2)


def test_a_parquet_column_that_is_there_twice_is_refused_as_in_csv(score, parquet):
    data = parquet("SELECT 'r0' AS id, 1 AS target, 2 AS zzzzzz").replace(b"zzzzzz", b"TARGET")
    with pytest.raises(BadInput, match="columns 2 and 3 have the same name"):
        score(table("1"), data, "mae", target="TARGET")
