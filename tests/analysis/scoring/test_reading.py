"""Files as people and spreadsheets save them give the clean file's score."""

import gzip
import math
import re

import pytest

from ackline.analysis.scoring import join, limits
from ackline.analysis.scoring.score import score_files
from tests.analysis.scoring.tables import GUESSES, NUMBERS, table


def each_line(change):
    return lambda text: "".join(change(n, line) + "\n" for n, line in enumerate(text.splitlines()))


def decimal_commas(text):
    return text.replace(",", ";").replace(".", ",")


FORMS = {
    "gzip": lambda text: gzip.compress(text.encode()),
    "gzipped tabs": lambda text: gzip.compress(text.replace(",", "\t").encode()),
    "byte-order mark and CRLF": lambda text: "\ufeff" + text.replace("\n", "\r\n"),
    "mixed line ends": lambda text: text.replace("\n", "\r", 1).replace("\n", "\r\n", 1).rstrip(),
    "decimal commas": decimal_commas,
    "quoted decimal commas": lambda text: re.sub(r"(-?\d)\.(\d)", r'"\1,\2"', text),
    "commas in the title": lambda text: "Run 3, final, v2\nby Ann, Bo\n" + decimal_commas(text),
    "sep line": lambda text: "sep=;\n" + text.replace(",", ";"),
    "export details": lambda text: "Exported by,Ann\nDate,2024-01-02\n\n" + text,
    "empty rows": lambda text: "\n" + text.replace("\n", "\n\n,\n  \n,,,,\n"),
    "header case": lambda text: text.replace("id,target", " ID ,TARGET "),
    "spaces": lambda text: text.replace(",", " ,\xa0").replace("\n", " \n"),
    "quotes after spaces": each_line(lambda n, line: '"' + line.replace(",", '", "') + '"'),
    "trailing separators": each_line(lambda n, line: line + ",,"),
    "pandas index": each_line(lambda n, line: f"{n or ''},{line}"),
    "pandas index twice": each_line(lambda n, line: f"{n or ''},{n or 'Unnamed: 0'},{line}"),
    "ids as an unnamed index": lambda text: text.removeprefix("id"),
    "reversed columns": each_line(lambda n, line: ",".join(reversed(line.split(",")))),
    "a column of notes": each_line(lambda n, line: line + (',"two\n\nlines, ""so"""' if n else ",note")),
    "other names": lambda text: "Run 3\n\n" + text.replace("id,target", "sample,price"),
    "typographic minus": lambda text: text.replace("-", "−"),
}


@pytest.mark.parametrize("form", FORMS)
def test_either_file_may_be_saved_in_another_form(score, form):
    save = FORMS[form]
    assert score(save(GUESSES), NUMBERS, "mae") == 0.5
    assert score(GUESSES, save(NUMBERS), "mae") == 0.5
    assert score(save(GUESSES), save(NUMBERS), "mae") == 0.5


@pytest.mark.parametrize(
    "written",
    [['"1,234.5"', '"2,000"'], ['"1.234,5"', "2.000"], ['"1\u202f234,5"', "2000"], ["1'234.5", "2E3"]],
)
def test_thousands_are_read_where_the_column_settles_the_decimal_mark(score, written):
    assert score(table(written), table("1234.5 2000"), "mae") == 0


@pytest.mark.parametrize(
    ("predicted", "actual"),
    [
        ("1.0 0.0 0e0 -0", "1 0 1 0"),
        ('"1,0" "0,0" 0 0', "1 0 1.0 0"),
        ("TRUE FALSE false False", "1 0 1 0"),
        ("NA NA NA EU", "NA EU NA EU"),
        ("None None None mild", "None mild None mild"),
        ("Cat DOG dog. ｄｏｇ", "cat dog cat dog"),
        ("e\u0301 x x x", "é x é x"),
        ("1 2 2 2", "01 02 01 02"),
        ("a A A A", "a A a A"),
        ("A+ A A- A", "A+ A A+ A"),
        ("9007199254740993 1 9007199254740992 1", "9007199254740993 1 9007199254740993 1"),
    ],
)
def test_labels_match_by_meaning_and_no_further(score, predicted, actual):
    assert score(table(predicted), table(actual), "accuracy") == 0.75


@pytest.mark.parametrize(
    ("actual", "positive"),
    [("1 0 1 0", None), ("1 -1 1 -1", None), ("Yes No Yes No", None), ("Spam ham Spam eggs", "spam")],
)
def test_the_positive_class_is_the_named_one_or_the_obvious_one(score, actual, positive):
    assert score(table("0.9 0.5 0.5 0.1"), table(actual), "roc_auc", positive=positive) == 0.875


def test_class_columns_may_sit_beside_a_label_and_other_columns(files):
    predictions = "id;fold;Target;DOG;cat\nr0;7;cat;0,2;0,8\nr1;7;cat;0,4;0,6\n"
    metrics = ["log_loss", "roc_auc", "accuracy"]
    scores = score_files(*files(predictions, table("cat dog")), metrics, positive="dog").public["scores"]
    assert scores == pytest.approx({"log_loss": -math.log(0.8 * 0.4) / 2, "roc_auc": 1, "accuracy": 0.5})


def test_options_choose_the_columns(score):
    truth = "age,price,key\n30,1,a\n40,2,b\n"
    assert score("price,age,key\n4,0,b\n1,0,a\n", truth, "mae", id="KEY", target="price") == 1


def test_names_and_labels_that_look_like_sql_stay_text(tmp_path):
    folder = tmp_path / "it's [a]*=1"
    folder.mkdir()
    name, label = "k'); DROP TABLE truth; --", "x') OR true --"
    predictions, truth = folder / "p?.csv", folder / "t'.csv"
    predictions.write_text(table("0.9 0.5 0.5 0.1", f"{name},y"))
    truth.write_text(table([label, "b", label, "b"], f"{name},y"))
    scores = score_files(predictions, truth, ["roc_auc"], id=name, positive=label, workdir=folder)
    assert scores.public["scores"] == {"roc_auc": 0.875}
    assert set(folder.iterdir()) == {predictions, truth}


def test_ids_that_share_a_hash_still_join(score, monkeypatch):
    monkeypatch.setattr(join, "_ORDER", "hash(id) % 2")
    top, *rows = table(range(30)).splitlines()
    assert score("\n".join([top, *reversed(rows)]), table(range(30)), "mae") == 0


def test_gzip_that_had_to_be_measured_is_then_read_from_its_start(score, monkeypatch):
    monkeypatch.setattr(limits, "FILE_BYTES", len(GUESSES) + 30)
    assert score(gzip.compress(GUESSES.encode()), NUMBERS, "mae") == 0.5
