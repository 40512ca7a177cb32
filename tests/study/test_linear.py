from types import SimpleNamespace

import numpy as np
import pytest
from scipy.special import log_softmax
from sklearn.linear_model import LogisticRegression
from sklearn.metrics import log_loss

from spikewise.study.linear import cell_means, cell_width, linear_logits


def test_cells_are_8_mm_and_a_cut_off_cell_is_the_mean_of_what_it_holds():
    assert [cell_width((1, 48, 56, 48), size) for size in (2, 4, 12)] == [4, 2, 1]
    assert [cell_width((3, side, side), None) for side in (28, 224)] == [1, 7]
    voxels = np.random.default_rng(0).random((20, 1, 4, 4, 3), np.float32)
    samples = SimpleNamespace(shape=voxels.shape[1:], batch=voxels.__getitem__)
    cells = cell_means(samples, np.arange(20), 2)
    assert cells[:, 0] == pytest.approx(voxels[:, 0, :2, :2, :2].mean((1, 2, 3)))
    assert cells[:, -1] == pytest.approx(voxels[:, 0, 2:, 2:, 2:].mean((1, 2, 3)))


@pytest.mark.parametrize("classes", [2, 3])
def test_it_is_scikit_learn_s_fit_on_all_features_for_one_of_the_strengths(classes):
    labels = np.arange(60) % classes
    features = np.random.default_rng(0).normal(size=(60, 200)) + 0.15 * labels[:, None]
    ours = linear_logits(features[:42], labels[:42], np.arange(42), features[42:], seed=0)
    errors = []
    spread = features[:42].std(0)
    for scaled in (features, features / (spread + 0.1 * spread.mean())):
        for strength in np.logspace(-1, 4, 11) / scaled[:42].var(0).sum():
            model = LogisticRegression(C=strength, tol=1e-8, max_iter=1000).fit(scaled[:42], labels[:42])
            errors.append(np.abs(model.predict_proba(scaled[42:]) - np.exp(ours)).max())
    assert min(errors) < 0.01


def test_tuning_by_subject_does_not_trust_repeated_scans_of_noise():
    random = np.random.default_rng(0)
    subjects = np.repeat(np.arange(40), 3)
    features, fresh = random.normal(size=(40, 300))[subjects], random.normal(size=(200, 300))
    grouped, ungrouped = (
        log_loss(
            np.arange(200) % 2,
            np.exp(log_softmax(linear_logits(features, subjects % 2, groups, fresh, 0), 1)),
        )
        for groups in (subjects, np.arange(120))
    )
    assert grouped < np.log(2) + 0.03 < ungrouped


@pytest.mark.parametrize("quiet", [True, False])
def test_it_finds_a_sign_among_louder_features_and_among_quieter_ones(quiet):
    labels, features = np.arange(400) % 2, np.random.default_rng(0).normal(size=(400, 500))
    features[:, :10] += labels[:, None] * (2 if quiet else 0.8)
    features[:, :10] *= 0.15 if quiet else 100
    logits = linear_logits(features[:80], labels[:80], np.arange(80), features[80:], seed=0)
    assert np.mean(logits.argmax(1) == labels[80:]) > 0.82
