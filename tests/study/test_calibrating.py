import numpy as np
import pytest
import torch
from scipy.special import softmax
from sklearn.metrics import roc_auc_score

from spikewise.inference.calibration import Calibration
from spikewise.study.calibrating import fit_calibration


def draw(random, count, scale=1.0, separation=2.0, share=0.5):
    """Logits that are `scale` times the true log-odds of equally common classes, and their labels."""
    labels = (np.arange(count) < share * count).astype(int)
    odds = separation * random.normal(separation * (labels - 0.5))
    return torch.tensor(scale * odds[:, None] * [-0.5, 0.5]).float(), labels


def fit(logits, labels):
    return fit_calibration(logits, labels, np.arange(len(labels)))


@pytest.mark.parametrize(("scale", "share"), [(0.5, 0.5), (4, 0.5), (4, 0.1)])
def test_many_samples_give_the_true_temperature_whatever_the_balance(scale, share):
    assert fit(*draw(np.random.default_rng(0), 10_000, scale, share=share)).temperature == pytest.approx(
        scale, rel=0.1
    )


def test_many_classes_give_the_true_temperature():
    random = np.random.default_rng(0)
    logits = 2 * random.normal(size=(5000, 10))
    labels = random.multinomial(1, softmax(logits, axis=1)).argmax(1)
    assert fit(torch.tensor(3 * logits), labels).temperature == pytest.approx(3, rel=0.1)


@pytest.mark.parametrize("count", [0, 1, 2, 17])
def test_a_few_separated_or_wholly_wrong_samples_keep_the_ranking(count):
    labels, new = np.arange(count) % 2, torch.linspace(-4, 4, 200)[:, None] * torch.tensor([-1.0, 1])
    separated = torch.tensor(np.eye(2)[labels] * 3)
    right, wrong = fit(separated, labels), fit(separated, 1 - labels)
    assert 0.5 < right.temperature <= 1 <= wrong.temperature < 10
    assert all((c.probabilities(new.double())[:, 1].diff() > 0).all() for c in (right, wrong))


def test_repeated_scans_of_a_subject_are_no_further_evidence():
    logits, labels = draw(np.random.default_rng(0), 20, scale=4)
    rows = np.repeat(np.arange(20), 5)
    repeated = fit_calibration(logits[rows], labels[rows], rows)
    assert repeated.model_dump() == pytest.approx(fit(logits, labels).model_dump(), rel=1e-4)


def test_small_validation_parts_cost_the_pooled_auc_nothing_and_lower_the_brier_score():
    random, losses, gains = np.random.default_rng(0), [], []
    for _ in range(30):
        logits, labels = draw(random, 140, scale=3)
        calibrations = [fit(*draw(random, 17, scale=3)) for _ in range(5)]
        ours = torch.stack([calibrations[row % 5].probabilities(x) for row, x in enumerate(logits.double())])
        raw = Calibration().probabilities(logits.double())
        losses.append(roc_auc_score(labels, raw[:, 1]) - roc_auc_score(labels, ours[:, 1]))
        gains.append(np.mean((raw[:, 1].numpy() - labels) ** 2 - (ours[:, 1].numpy() - labels) ** 2))
    assert np.mean(losses) < 0.003 and np.mean(gains) > 0.003


@pytest.mark.parametrize("separation", [0.3, 2, 5])
@pytest.mark.parametrize("count", [8, 17, 140])
def test_few_ordinary_samples_lack_evidence(count, separation):
    random = np.random.default_rng(0)
    new = draw(random, 4000, separation=separation)[0]
    calibrations = [fit(*draw(random, count, separation=separation)) for _ in range(100)]
    shares = [calibration.lacks_evidence(new).float().mean().item() for calibration in calibrations]
    assert np.quantile(shares, 0.95) < 0.12 and max(shares) < 0.15
    assert all(calibration.lacks_evidence(torch.ones(1, 2)) for calibration in calibrations)
