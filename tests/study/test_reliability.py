import numpy as np
import pytest
import torch
from sklearn.metrics import brier_score_loss, roc_auc_score
from sklearn.utils.class_weight import compute_sample_weight

from spikewise.inference.calibration import Answers
from spikewise.study.metrics import Bootstrap, auc, brier
from spikewise.study.reliability import judge_abstention, reliability_bins


def two_columns(probabilities):
    return np.stack([1 - probabilities, probabilities], axis=1)


def test_true_probabilities_lie_on_the_diagonal_even_if_a_class_is_rare():
    random = np.random.default_rng(0)
    labels = (np.arange(20_000) < 4000).astype(int)
    true = 1 / (1 + np.exp(-random.normal(labels - 0.5)))
    for positive in (1, None):
        bins = reliability_bins(labels, two_columns(true), positive)
        assert [b.count for b in bins] == [2000] * 10
        assert [b.observed for b in bins] == pytest.approx([b.predicted for b in bins], abs=0.04)
    expected = brier_score_loss(labels, true, sample_weight=compute_sample_weight("balanced", labels))
    assert brier(Bootstrap(np.arange(20_000), 1), labels, two_columns(true))[0] == pytest.approx(
        expected, rel=1e-4
    )


def test_the_auc_within_strata_weighs_each_by_its_pairs():
    random = np.random.default_rng(0)
    labels, strata, scores = (
        random.integers(2, size=90),
        random.integers(3, size=90),
        random.random(90).round(1),
    )
    parts = [(labels[strata == k], scores[strata == k]) for k in range(3)]
    expected = np.average(
        [roc_auc_score(*part) for part in parts], weights=[np.bincount(y).prod() for y, _ in parts]
    )
    assert auc(Bootstrap(np.arange(90), 1), labels, two_columns(scores), 1, strata)[0] == pytest.approx(
        expected
    )


def test_it_says_which_doubt_finds_the_errors():
    random, rows = np.random.default_rng(0), np.arange(200)
    sureness, wrong = random.uniform(0.5, 1, 200), rows < 40
    uncertainty, unfamiliar = random.random(200) + wrong, (rows >= 195)[:, None]
    answers = Answers(*map(torch.tensor, (two_columns(sureness), uncertainty, rows, rows < 10, unfamiliar)))
    result = judge_abstention(Bootstrap(rows), 1 - wrong, answers, poor_fit=rows == 199)
    assert result.softmax.auroc.value == pytest.approx(roc_auc_score(wrong, -sureness))
    assert result.evidential.auroc.value == 1 and result.evidential_lead.low > 0
    assert result.evidential.risk[-5:] == pytest.approx([0, 10 / 170, 20 / 180, 30 / 190, 40 / 200])
    assert (result.ok, result.ok_errors, result.uncertain, result.uncertain_errors) == (185, 30, 15, 10)
    assert result.reasons == {"low_evidence": 10, "unfamiliar": 5, "poor_fit": 1}
