import numpy as np
import pytest
from sklearn import metrics as sk

from spikewise.study.metrics import Bootstrap, classification_metrics, estimate, roc_points


def tied_predictions(count, classes, seed):
    random = np.random.default_rng(seed)
    labels = random.permutation(np.arange(count) % classes)
    votes = random.integers(1, 5, (count, classes)) + 2 * np.eye(classes)[labels]
    return labels, votes / votes.sum(1, keepdims=True), random.integers(count // 2, size=count)


def scikit_learn_metrics(labels, probabilities, positive):
    predictions = probabilities.argmax(1)
    classes = range(probabilities.shape[1]) if positive is None else [positive]
    return {
        "auc": np.mean([sk.roc_auc_score(labels == k, probabilities[:, k]) for k in classes]),
        "accuracy": sk.accuracy_score(labels, predictions),
        "balanced_accuracy": sk.balanced_accuracy_score(labels, predictions),
        "sensitivity": sk.recall_score(labels, predictions, labels=classes, average="macro"),
        "specificity": np.mean([sk.recall_score(labels != k, predictions != k) for k in classes]),
        "f1": sk.f1_score(labels, predictions, labels=classes, average="macro"),
    }


@pytest.mark.parametrize(("classes", "positive"), [(2, 1), (2, 0), (5, None)])
def test_every_resample_equals_scikit_learn_on_the_repeated_rows(classes, positive):
    labels, probabilities, subjects = tied_predictions(120, classes, seed=classes)
    bootstrap = Bootstrap(subjects, resamples=4)
    ours = classification_metrics(bootstrap, labels, probabilities, positive)
    draws = bootstrap.weights[np.unique(subjects, return_inverse=True)[1]].astype(int)
    assert (draws[:, 0] == 1).all()
    for column in range(5):
        rows = np.repeat(np.arange(120), draws[:, column])
        expected = scikit_learn_metrics(labels[rows], probabilities[rows], positive)
        assert {name: values[column] for name, values in ours.items()} == pytest.approx(expected)
        assert bootstrap.mean(probabilities[:, 0])[column] == pytest.approx(probabilities[rows, 0].mean())


def test_repeated_scans_of_a_subject_do_not_narrow_the_interval():
    labels, probabilities, _ = tied_predictions(40, 2, seed=0)
    once = classification_metrics(Bootstrap(np.arange(40)), labels, probabilities, 1)
    rows = np.repeat(np.arange(40), 10)
    tenfold = classification_metrics(Bootstrap(rows), labels[rows], probabilities[rows], 1)
    assert vars(estimate(tenfold["auc"])) == pytest.approx(vars(estimate(once["auc"])))


def test_the_interval_of_a_proportion_is_the_binomial_one():
    correct = np.arange(400) < 300
    result = estimate(Bootstrap(np.arange(400)).mean(correct))
    margin = 1.96 * np.sqrt(0.75 * 0.25 / 400)
    assert vars(result) == pytest.approx(
        {"value": 0.75, "low": 0.75 - margin, "high": 0.75 + margin}, abs=0.006
    )


def test_calling_everyone_a_control_scores_chance_on_the_leading_metrics():
    labels = np.array([0] * 45 + [1] * 5)
    metrics = classification_metrics(Bootstrap(np.arange(50)), labels, np.tile([0.9, 0.1], (50, 1)), 1)
    assert metrics["accuracy"][0] == 0.9
    for name in ("auc", "balanced_accuracy"):
        assert vars(estimate(metrics[name])) == {"value": 0.5, "low": 0.5, "high": 0.5}


def test_absent_classes_leave_the_mean_and_one_class_leaves_auc_undefined():
    probabilities = np.eye(3)[[0, 0, 1, 2]]
    bootstrap = Bootstrap(np.arange(4))
    assert (
        classification_metrics(bootstrap, np.array([0, 0, 1, 1]), probabilities, None)["sensitivity"][0]
        == 0.75
    )
    alone = classification_metrics(bootstrap, np.zeros(4, int), probabilities, None)
    assert estimate(alone["auc"]) is None


def test_ten_thousand_samples_of_a_hundred_classes():
    random = np.random.default_rng(0)
    labels = random.integers(100, size=10_000)
    scores = np.exp(random.normal(size=(10_000, 100)) + 2 * np.eye(100)[labels])
    probabilities = scores / scores.sum(1, keepdims=True)
    auc = estimate(classification_metrics(Bootstrap(np.arange(10_000)), labels, probabilities, None)["auc"])
    assert auc.value == pytest.approx(sk.roc_auc_score(labels, probabilities, multi_class="ovr"))
    assert auc.low < auc.value < auc.high


@pytest.mark.parametrize(("classes", "positive"), [(2, 0), (4, None)])
def test_the_area_under_the_drawn_curve_is_the_auc(classes, positive):
    labels, probabilities, _ = tied_predictions(120, classes, seed=1)
    points = roc_points(labels, probabilities, positive)
    expected = scikit_learn_metrics(labels, probabilities, positive)["auc"]
    assert np.trapezoid(points, dx=1 / (len(points) - 1)) == pytest.approx(expected, abs=0.002)
