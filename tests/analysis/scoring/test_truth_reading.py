"""How a truth is read depends on the truth and the host's parameters, and never on the entry."""

import math
from random import Random

import pytest

from ackline import checked_join
from ackline.analysis import BadInput
from ackline.analysis.scoring.score import score_files
from tests.analysis.scoring.tables import table


@pytest.mark.parametrize(
    ("actual", "named", "positive"),
    [
        ("1 0", "TRUE", "1"),
        ("1.0 0.0", "1", "1"),
        ("0 0", "1.00", "1"),
        ("Yes No", "yes", "Yes"),
    ],
)
def test_defaults_and_the_parameters_that_mean_the_same_give_one_reading(files, actual, named, positive):
    paths = files(table("0.9 0.2"), table(actual, "Id,Is  Sick"))
    by_default = score_files(*paths, ["roc_auc"])
    by_name = score_files(*paths, ["roc_auc"], id="ID", target="is sick", positive=named)
    assert by_default.reading == by_name.reading == {"id": "id", "target": "is sick", "positive": positive}
    assert not {"reading", "positive"} & set(by_name.public)


@pytest.mark.parametrize(
    ("metric", "named", "positive"),
    [("f1", "-0.0", "0"), ("f1", "1e1", "10"), ("accuracy", "10", None), ("mae", "10", None)],
)
def test_the_reading_has_a_positive_class_only_where_a_metric_uses_one(files, metric, named, positive):
    scores = score_files(*files(table("0 10"), table("0 10")), [metric], positive=named)
    assert scores.reading["positive"] == positive


@pytest.mark.parametrize("header", ["id,year,forecast", "id,year,sales", "id,guess,sales"])
def test_a_truth_with_two_possible_targets_is_refused_whatever_the_entry_calls_its_columns(files, header):
    paths = files(table("2022,137 2023,142", header), table("2022,124 2023,131", "id,year,sales"))
    cause = "host's to mend: the target could be any of year, sales; name it with --target"
    with pytest.raises(BadInput, match=cause):
        score_files(*paths, ["rmse"])
    with pytest.raises(BadInput, match=cause), checked_join(*paths, numbers=True):
        pytest.fail("the join was entered")


@pytest.mark.parametrize("entry", ["Image,Id\na,w1\nb,w2\n", "Id,Image\nw1,a\nw2,b\n"])
def test_a_truth_with_two_possible_id_columns_is_refused_whichever_the_entry_leads_with(score, entry):
    truth = "Image,Id\na,w1\nb,w2\n"
    with pytest.raises(BadInput, match="the ids could be in Image or Id; name their column with --id"):
        score(entry, truth, "accuracy")
    assert score(entry, truth, "accuracy", id="Image") == score(entry, truth, "accuracy", target="Id") == 1


@pytest.mark.parametrize("truth", ["Image,Id\na,w1\nb,w2\nc,w2\n", "size,Id\nw1,a\nw2,b\nw2,c\n"])
def test_of_two_possible_id_columns_one_whose_values_repeat_is_the_target(score, truth):
    assert score("key,guess\na,w1\nb,w1\nc,w1\n", truth, "accuracy") == pytest.approx(1 / 3)


@pytest.mark.parametrize(
    "entry", ["sample,animal\nr0,cat\nr1,cow\n", "Made by,Ann\nTeam,North\nsample,animal\nr0,cat\nr1,cow\n"]
)
def test_the_entry_does_not_choose_the_truths_header(score, entry):
    truth = "Made by,Ann\nTeam,North\n\n" + table("cat dog", "sample,animal")
    with pytest.raises(BadInput, match="line 1 or line 4"):
        score(entry, truth, "accuracy")
    assert score(entry, truth, "accuracy", id="sample") == 0.5
    assert score(entry, truth, "accuracy", target="animal") == 0.5


def test_empty_lines_between_rows_of_text_are_not_taken_for_a_second_table(score):
    truth = "name,animal\nann,cat\n\nbob,dog\n\ncy,dog\n"
    assert score(truth.replace("cat", "dog"), truth, "accuracy") == pytest.approx(2 / 3)


@pytest.mark.parametrize("first", ["id_001", "david"])
def test_a_first_row_whose_id_resembles_the_word_id_is_not_taken_for_a_header(score, first):
    with pytest.raises(BadInput, match="line 1 looks like data"):
        score("id,y\nid_002,0\nid_003,1\n", f"{first},1\nid_002,0\nid_003,1\n", "accuracy")


@pytest.mark.parametrize(
    ("truth", "options", "target"),
    [
        ("id,Animal\nann,cat\nbob,dog\n", {}, "Animal"),
        ("PetId,animal\nann,cat\nbob,dog\n", {}, "animal"),
        ("name,legs\nann,4\nbob,2\n", {}, "legs"),
        ("name,animal\nann,cat\nbob,dog\n", {"target": "ANIMAL"}, "animal"),
        ("name,animal\nann,cat\nbob,dog\n", {"id": "name"}, "animal"),
        ("cy,secret\nann,cat\nbob,dog\n", {}, "column 2"),
    ],
)
def test_the_summary_names_the_target_unless_the_header_could_be_a_row(files, truth, options, target):
    entry = truth.split("\n", 1)[1]
    assert (
        score_files(*files(f"key,guess\n{entry}", truth), ["accuracy"], **options).public["target"] == target
    )


@pytest.mark.parametrize(
    "truth", ["ann,secret,hidden\nbob,cat,dog\n", "key,text,language\nann,secret,id\nbob,hello,en\n"]
)
def test_a_refusal_numbers_the_columns_where_the_header_could_be_a_row(score, truth):
    with pytest.raises(BadInput, match=r"any of column \d, column \d;") as refusal:
        score(table("a b"), truth, "accuracy")
    assert "secret" not in str(refusal.value)


def test_a_label_that_is_spelt_id_does_not_start_the_table(score):
    truth = "text,language\nhello,en\nhalo,id\nhi,en\nhey,en\n"
    with pytest.raises(BadInput, match="name their column with --id"):
        score(truth.replace("hello,en", "hello,de"), truth, "accuracy")
    assert score(truth.replace("hello,en", "hello,de"), truth, "accuracy", id="text") == 0.75


@pytest.mark.parametrize("entry", ["cat dog", "cat cow"])
def test_a_positive_class_that_the_truth_lacks_is_refused_even_if_the_entry_has_it(score, entry):
    with pytest.raises(BadInput, match="--positive cow is not a label in the truth"):
        score(table(entry), table("cat dog"), "f1", positive="cow")


def test_a_third_class_in_the_entry_is_the_entrys_fault(score):
    with pytest.raises(BadInput, match="prediction file is refused: 1 row, at line 4, has a third class"):
        score(table("0 1 2"), table("0 1 1"), "f1")


def test_the_number_of_class_columns_does_not_decide_whether_roc_auc_is_a_mean(score):
    truth = table("cat dog cat dog")
    two = table("0.9,0.1 0.5,0.5 0.5,0.5 0.1,0.9", "id,cat,dog")
    three = table("0.9,0.1,0 0.5,0.5,0 0.5,0.5,0 0.1,0.9,0", "id,cat,dog,fox")
    assert score(two, truth, "roc_auc") == score(three, truth, "roc_auc") == 0.875


def test_an_entry_cannot_trade_the_log_loss_of_three_classes_for_that_of_two(score):
    truth = table("cat dog fox")
    each = table("0.5,0.25,0.25 0.5,0.25,0.25 0.5,0.25,0.25", "id,cat,dog,fox")
    assert score(each, truth, "log_loss", positive="cat") == pytest.approx(-math.log(0.5 * 0.25**2) / 3)
    with pytest.raises(BadInput, match="log_loss needs one column per class"):
        score(table("0.5 0.5 0.5"), truth, "log_loss", positive="cat")


@pytest.mark.parametrize(("actual", "named", "positive"), [("0 1", None, "1"), ("a b", "b", "b")])
def test_one_probability_and_a_column_per_class_have_the_same_reading(files, actual, named, positive):
    for entry in table("0.2 0.7"), table("0.8,0.2 0.3,0.7", f"id,{actual.replace(' ', ',')}"):
        scores = score_files(*files(entry, table(actual)), ["log_loss"], positive=named)
        assert scores.reading["positive"] == positive


def random_entry(random, names, labels):
    """An entry for the ids r0 to r5, with some of the truth's column names and classes, and some others."""
    if random.random() < 0.3:
        classes = [*labels, "7"][: len(labels) + random.randrange(2)]
        columns = {label: [1 / len(classes)] * 6 for label in classes}
    else:
        values = random.choice([labels, labels, [*labels, "7"], [0.2, 0.7]])
        chosen = random.sample([*names[1:], "guess"], random.choice([1, 1, 2]))
        columns = {name: random.choices(values, k=6) for name in chosen}
    columns[names[0]] = [f"r{row}" for row in range(6)]
    order = random.sample(list(columns), len(columns))
    rows = zip(*([name, *columns[name]] for name in order), strict=True)
    return "".join(",".join(map(str, row)) + "\n" for row in rows)


@pytest.mark.parametrize("header", ["id,y", "id,target,year", "id,year,sales", "image,id", "name,id,y"])
def test_every_entry_that_is_scored_against_one_truth_has_the_same_reading(files, header):
    random, names, compared = Random(header), header.split(","), 0
    for labels, positive, metric in [
        (["0", "1"], None, "log_loss"),
        (["0", "1"], None, "mae"),
        (["1", "2"], "2", "f1"),
        (["1", "2", "3"], None, "roc_auc"),
    ]:
        truth = table([",".join([label] * (len(names) - 1)) for label in (labels * 3)[:6]], header)
        readings, faults = [], []
        for _ in range(12):
            paths = files(random_entry(random, names, labels), truth)
            try:
                readings.append(score_files(*paths, [metric], positive=positive).reading)
            except BadInput as refusal:
                faults += [str(refusal)] * ("host's" in str(refusal))
        assert all(reading == readings[0] for reading in readings)
        # A fault of the truth is found for every entry or for none.
        assert len(faults) in (0, 12)
        compared += len(readings) + len(faults)
    assert compared > 10
