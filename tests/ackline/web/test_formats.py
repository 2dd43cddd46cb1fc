import pytest
from hypothesis import given
from hypothesis import strategies as st

from ackline.web.console.fields import Field
from ackline.web.formats import duration, number, percent
from ackline_core.storage import safe_name


@pytest.mark.parametrize(
    ("value", "text"),
    [
        (1234.56, "1,234.56"),
        (1235.44, "1,235.44"),
        (1200, "1,200"),
        (0, "0"),
        (-0.375, "-0.375"),
        (1e-9, "1e-09"),
    ],
)
def test_close_numbers_stay_apart(value, text):
    assert number(value) == number(value, 3) == text


@pytest.mark.parametrize(
    ("seconds", "text"),
    [
        (8940, "2 h 29 min"),
        (7200, "2 h"),
        (3599.9, "1 h"),
        (59.99, "1 min"),
        (90, "1 min 30 s"),
        (0.9999, "1 s"),
        (200_000, "2 d 8 h"),
    ],
)
def test_a_duration_has_two_units(seconds, text):
    assert duration(seconds) == text


def test_only_all_and_none_are_100_and_0_percent():
    assert list(map(percent, [0, 0.001, 0.5, 0.999, 1])) == ["0%", "<1%", "50%", ">99%", "100%"]


@pytest.mark.parametrize("middle", ["x" * 100, "x" * 1000, "脑" * 300])
def test_a_long_file_name_keeps_both_ends_and_fits_a_file_system(middle):
    name = safe_name(f"patient-17-{middle}-night.edf")
    assert (name[:11], name[-10:], len(name.encode()) <= 200) == ("patient-17-", "-night.edf", True)


@given(st.lists(st.text('ab," é', min_size=1).map(str.strip).filter(bool), min_size=1))
def test_a_list_comes_back_from_its_field_as_it_went_in(items):
    field = Field("tags", "list", "Tags")
    assert field.read(field.texts(items)) == items


@pytest.mark.parametrize(("kind", "sent"), [("choices", []), ("list", [""])])
def test_emptying_a_list_does_not_bring_its_default_back(kind, sent):
    assert Field("tags", kind, "Tags", default=["a"]).read(sent) == []
    assert Field("tags", kind, "Tags").read(sent) is None
