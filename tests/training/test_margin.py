import numpy as np
import pytest
from sklearn.svm import LinearSVC

from spikewise.training import margin
from spikewise.training.margin import fit_margin


def cloud(count, features, effect, seed=0):
    labels = (np.arange(count) % 3 == 0).astype(int)
    points = np.random.default_rng(seed).normal(size=(count, features))
    points[:, :4] += effect * labels[:, None]
    return points - points.mean(0), labels


def test_the_solution_is_that_of_a_squared_hinge_machine(monkeypatch):
    monkeypatch.setattr(margin, "_PENALTIES", np.array([30.0]))
    points, labels = cloud(90, 20, effect=1)
    gram = points @ points.T
    coefficients, _ = fit_margin(gram, labels, np.arange(90), 2)
    strength = 1 / (2 * 30 * np.trace(gram) / 90)
    oracle = LinearSVC(C=strength, class_weight="balanced", intercept_scaling=100, tol=1e-8)
    ours, theirs = points.T @ coefficients[:, 1], oracle.fit(points, labels).coef_[0]
    assert ours / np.linalg.norm(ours) == pytest.approx(theirs / np.linalg.norm(theirs), abs=2e-3)


def test_copies_of_a_subject_do_not_make_noise_look_like_signal():
    points, labels = cloud(60, 300, effect=0)
    fresh = cloud(200, 300, effect=0, seed=1)[0]
    points, labels = points.repeat(2, 0), labels.repeat(2)

    def spread(groups):
        coefficients, _ = fit_margin(points @ points.T, labels, groups, 2)
        return np.diff(fresh @ points.T @ coefficients).std()

    assert spread(np.arange(120) // 2) < 0.5 < 2 < spread(np.arange(120))


def test_classes_that_separate_do_not_get_boundless_logits():
    points, labels = cloud(30, 20, effect=10)
    coefficients, bias = fit_margin(points @ points.T, labels, np.arange(30), 2)
    leads = np.diff(points @ points.T @ coefficients + bias)[:, 0]
    assert np.array_equal(leads > 0, labels) and np.abs(leads).max() < 25


@pytest.mark.parametrize("count", [2, 3, 12])
def test_tiny_or_constant_data_give_finite_logits(count):
    labels = np.arange(count) % 2
    for points in (cloud(count, 5, effect=1)[0], np.zeros((count, 5))):
        coefficients, bias = fit_margin(points @ points.T, labels, np.arange(count), 3)
        assert np.isfinite(coefficients).all() and np.isfinite(bias).all()
