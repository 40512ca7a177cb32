import pytest

from spikewise.data import labels
from spikewise.data.labels import match_classes
from spikewise.errors import SpikewiseError


@pytest.mark.parametrize(
    ("classes", "counts", "wanted", "positive"),
    [
        (["AD", "CN"], [45, 5], None, "AD"),
        (["0", "1"], [5, 45], None, "1"),
        (["0.0", "1.0"], [5, 45], None, "1.0"),
        (["Healthy Control", "MS"], [5, 45], None, "MS"),
        (["no stroke", "stroke"], [5, 45], None, "stroke"),
        (["F", "M"], [5, 45], None, "F"),
        (["F", "M"], [45, 5], None, "M"),
        (["AD", "CN"], [5, 45], "cn", "CN"),
    ],
)
def test_positive_class(classes, counts, wanted, positive):
    assert classes[labels.choose_positive(classes, counts, wanted)] == positive


def test_many_classes_have_no_positive_one():
    assert labels.choose_positive(["a", "b", "c"], [1, 2, 3], None) is None
    with pytest.raises(SpikewiseError, match="needs two classes"):
        labels.choose_positive(["a", "b", "c"], [1, 2, 3], "a")
    with pytest.raises(SpikewiseError, match="Choose a or b"):
        labels.choose_positive(["a", "b"], [1, 2], "c")


def test_spellings_of_one_label_become_the_commonest():
    values = ["ad", "AD", "AD", "A+", "A-", "1", "1.0", "1", "10", "10.0", "10"]
    assert set(labels.unify(values, labels.label_key)) == {"AD", "A+", "A-", "1", "10"}


@pytest.mark.parametrize(
    ("values", "is_class"),
    [
        ([0, 0.5, 1, 2, 3] * 4, True),
        ([*range(100)] * 3, True),
        ([*range(40, 90)] * 14, False),
        ([index / 7 for index in range(30)] * 3, False),
        ([38.7, 46.1, 24.2, 71.0, 55.5, 60.2], False),
        ([f"person{index}" for index in range(30)], False),
    ],
)
def test_measurements_and_identifiers_are_no_classes(values, is_class):
    try:
        labels.require_categories([str(value) for value in values], "age")
    except SpikewiseError as error:
        assert not is_class and "continuous" in str(error)
    else:
        assert is_class


def test_labels_are_matched_to_a_model_s_classes_as_to_each_other():
    assert match_classes(["1.0", "", "Early  ad", "0"], ("0", "1", "early AD"), "t") == [
        "1",
        "",
        "early AD",
        "0",
    ]
    with pytest.raises(SpikewiseError, match="t holds 2, 10, but the model knows only 0, 1"):
        match_classes(["10", "1", "2"], ("0", "1"), "t")


def test_too_many_classes_are_refused():
    with pytest.raises(SpikewiseError, match="limit"):
        labels.require_class_count([str(index) for index in range(labels.MAX_CLASSES + 1)], "data")
