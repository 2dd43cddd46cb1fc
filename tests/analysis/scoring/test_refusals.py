"""A bad file is refused with its cause, and no refusal gives the truth away."""

import gzip
import traceback

import pytest

from ackline.analysis import BadInput
from ackline.analysis.scoring import limits
from ackline.analysis.scoring.database import open_database
from ackline.analysis.scoring.score import score_files
from tests.analysis.scoring.tables import GUESSES, NUMBERS, table

HOST = "the truth file has a fault, which is the host's"


@pytest.mark.parametrize(
    ("predictions", "cause"),
    [
        (GUESSES + "c,1\nc,2\n", r"1 id appears twice or more \(duplicate\): c\.$"),
        ("id,target\nd,8\n", r"3 ids are missing: 007, 7, c\.$"),
        (GUESSES.replace("007", "7.0"), r"not in the truth \(unknown\): 7\.0; 1 id is missing: 007"),
        (GUESSES + table(range(9))[10:], r"9 ids are not in the truth .*r0, r1, r2, r3, r4 and 4 more"),
        (GUESSES + "\x1b[2J,1\n", r"'\\x1b\[2J'"),
        ("Title\n\n" + GUESSES.replace("\n7,2.5", "\n\n\n\n7, "), "1 row, at line 9, has no value"),
        (GUESSES.replace("\nc,", "\n,"), "line 5, has no id"),
        (table(["x"] * 7), "7 rows, at lines 2, 3, 4, 5, 6 and 2 more, have a value that is not a finite"),
        *[
            (GUESSES.replace("2.5", text), "line 4, has a value that is not a finite number")
            for text in ("nan", "-inf", "1e999", "#DIV/0!", "2_5", "+-2", "25%", '"2,5"', "2.5.1")
        ],
        ('id,target\nd,8\n007,"1,250"\n7,2\nc,5\n', "line 3, has a comma that could mark decimals or"),
        (GUESSES.replace("2.5", "2,5"), "line 4, has more cells than the header"),
        (GUESSES.replace("2.5", "2,5,6,7"), "line 4 has more cells than the header"),
        (GUESSES.replace("2.5", '"2.5'), "line 4 has a quote"),
        (GUESSES.replace("target", "target,prediction"), "any of the columns target, prediction"),
        (GUESSES.replace("target", "target,ID"), "columns 1 and 3 have the same name"),
        (GUESSES.removeprefix("id,target\n"), "line 1 looks like data, not a header"),
        ("id\n007\n7\n", "no header with an id column and a value column"),
        ("id,target\n", "no rows"),
        ("", "empty"),
        (GUESSES.encode("utf-16"), "not UTF-8"),
        (gzip.compress(GUESSES.encode())[:-9], "damaged or cut short"),
        (GUESSES + "x" * 251 + ",1\n", "id over 250 bytes"),
        (GUESSES + "x," + "1" * 40_000 + "\n", "longer than 32 KiB"),
        (GUESSES + "x" * 200_000, "longer than 32 KiB"),
        (GUESSES + "x" + "\u0301\u0316" * 128 + ",1\n", "128 or more combining marks"),
        (GUESSES + "x" + "\u0f73" * 256 + ",1\n", "128 or more combining marks"),
        ("id" + ",x" * limits.COLUMNS, "more than 1,100 columns"),
    ],
    ids=lambda value: ascii(value[-30:]),
)
def test_a_bad_prediction_file_is_refused_with_its_cause(score, predictions, cause):
    with pytest.raises(BadInput, match=cause) as refusal:
        score(predictions, NUMBERS, "mae")
    assert str(refusal.value).startswith("the prediction file is refused")


@pytest.mark.parametrize(
    ("predictions", "actual", "metric", "options", "cause"),
    [
        (table("0.9 0"), "1 0", "accuracy", {}, "line 2, has a probability or a measurement"),
        (table("1 NA"), "1 0", "accuracy", {}, "line 3, has a label that is not a number"),
        (table("cat #N/A"), "cat dog", "accuracy", {}, "line 3, has a mark for a missing value"),
        (table("0 1"), "cat dog", "accuracy", {}, "no label in the file matches"),
        (table("cat dog"), "cat dog", "f1", {}, "name the positive class with --positive"),
        (table("0.1 0.2"), "1 2", "roc_auc", {}, "name the positive class with --positive"),
        (table("0 1 2"), "0 1 2", "f1", {}, "more than two classes"),
        (table("cat dog"), "cat dog", "f1", {"positive": "cow"}, "cow is not a label"),
        (table("0.1 0.9", "id,dog"), "cat dog", "roc_auc", {"positive": "cat"}, "other than the positive"),
        (table("0.5 1.5"), "1 0", "log_loss", {}, "line 3, has a probability outside 0 to 1"),
        (table("0.9,0.9 0,1", "id,a,b"), "a b", "log_loss", {}, "line 2, has probabilities that do not add"),
        (table("1,0 0.1,0.2", "id,a,b"), "a b", "log_loss", {}, "line 3, has probabilities that do not add"),
        (table("1,0 1,", "id,a,b"), "a b", "log_loss", {}, "line 3, has a cell that is empty or not"),
        (table("1,0 0,1", "id,a,b"), "a c", "log_loss", {}, "none for 1 of the truth's classes"),
        (table("1,0 0,1", "id,is_a,is_b"), "a b", "log_loss", {}, "named after the classes"),
        (table("1,0,0 0,0,1", "id,0,1,1.0"), "0 1", "log_loss", {}, "name the same class"),
    ],
)
def test_predictions_that_do_not_suit_the_metric_are_refused(
    score, predictions, actual, metric, options, cause
):
    with pytest.raises(BadInput, match=cause):
        score(predictions, table(actual), metric, **options)


@pytest.mark.parametrize(
    ("truth", "metric", "cause"),
    [
        (table("1 31337x"), "mae", "line 3, has a value that is not a finite number"),
        (table("1 31337") + "r1,31337\n", "mae", "line 4, has a duplicate"),
        (table("1 31337") + "r2,\n", "mae", "line 4, has no value"),
        (table("1 31337") + "Total,31338\n", "mae", "line 4, has a total"),
        (table("1 31337,31337,31337"), "mae", "line 3 has more cells"),
        (table('1 "31337"x'), "mae", "line 3 has a quote"),
        (table('1,a 2,"b 31337,c', "id,target,note"), "mae", "line 3 has a quote"),
        (table("1,Public 31337,31337", "id,y,Usage"), "mae", "line 3, has a Usage other than"),
        (table("31337,1 2,31337", "id,a,b"), "mae", "--target"),
        ("r0,31337\nr1,2\n", "mae", "not a header"),
        ("a,x31337\nb,x31337\n", "accuracy", "not a header"),
        (table("x31337 x31337 X31337 y"), "accuracy", "line 4, has a label that differs from another only"),
        (table("31337 nan"), "accuracy", "line 3, has a mark for a missing value"),
        (table("31337 " + "y" * 201), "accuracy", "label over 200 bytes"),
        (table("1 31337").encode() + b"\xff", "mae", "not UTF-8"),
    ],
    ids=lambda value: ascii(value[-30:]),
)
def test_a_fault_in_the_truth_is_the_hosts_and_shows_no_value(score, truth, metric, cause):
    with pytest.raises(BadInput, match=cause) as refusal:
        score(table("1 2" if metric == "mae" else "y y y y"), truth, metric)
    assert str(refusal.value).startswith(HOST)
    assert "31337" not in "".join(traceback.format_exception(refusal.value))


@pytest.mark.parametrize(
    ("predictions", "truth", "options"),
    [
        ("target,id\n1,r0\n", table("1 31337"), {"id": "target", "target": "id"}),
        ("price,name\n1,r0\n", table("1 31337", "name,price"), {"id": "price"}),
        ("price,name\n1,r0\n5,r1\n", "price,name\n1,r0\n31337,r1\n", {}),
        ("price,name\n1,r0\n", "price,name\n1,r0\n31337,r1\n", {}),
        ("price,name\n1,r0\n", "price,name\n31337,r0\n31337,r1\n", {}),
    ],
)
def test_a_target_taken_for_the_id_is_not_listed_as_ids(score, predictions, truth, options):
    with pytest.raises(BadInput, match=r"missing|duplicate") as refusal:
        score(predictions, truth, "accuracy", **options)
    assert "31337" not in str(refusal.value)


def test_export_details_above_both_tables_are_not_scored_as_rows(score):
    text = "Made by,Ann\nTeam,North\n\n" + table("cat dog", "sample,animal")
    with pytest.raises(BadInput, match="line 1 or line 4"):
        score(text, text, "accuracy")
    assert score(text, text.replace("dog", "cow"), "accuracy", id="sample") == 0.5


def test_line_numbers_hold_across_a_long_file_with_empty_lines(score):
    lines = table(range(20_000)).replace("\n", "\n\n").splitlines()
    lines[39_000] = "r19499,oops"
    with pytest.raises(BadInput, match="line 39001, has"):
        score("\n".join(lines), table(range(20_000)), "mae")


def test_a_file_past_the_size_limit_is_refused_unread(files):
    predictions, truth = files(b"\xff", NUMBERS)
    with predictions.open("ab") as file:
        file.truncate(limits.FILE_BYTES + 1)
    with pytest.raises(BadInput, match="larger than 2 GiB"):
        score_files(predictions, truth, ["mae"])


@pytest.mark.parametrize("members", [1, 10])
def test_gzip_is_limited_by_its_unpacked_size(score, monkeypatch, members):
    monkeypatch.setattr(limits, "FILE_BYTES", 100_000)
    with pytest.raises(BadInput, match="GiB unpacked"):
        score(gzip.compress(b"a,1\n" * (50_000 // members)) * members, NUMBERS, "mae")


def test_too_many_different_labels_are_refused(score, monkeypatch):
    monkeypatch.setattr(limits, "LABELS", 3)
    with pytest.raises(BadInput, match="more than 3 different labels"):
        score(table("1 2 3 4"), table("1 1 2 2"), "accuracy")


def test_an_unforeseen_duckdb_error_loses_the_text_that_it_quotes(tmp_path):
    value = "x31337"
    with pytest.raises(RuntimeError) as failure, open_database(tmp_path, wide=False) as db:
        db.row("SELECT ?::INTEGER", value)
    assert value not in "".join(traceback.format_exception(failure.value))


def test_duckdb_reads_nothing_outside_its_folder(files, tmp_path):
    outside, _ = files(GUESSES, NUMBERS)
    with pytest.raises(RuntimeError, match="Permission"), open_database(tmp_path / "own", wide=False) as db:
        db.row("FROM read_csv(?)", str(outside))
