import numpy as np
import pytest
import torch
from scipy.stats import binomtest

from spikewise.inference.exits import Confidence
from spikewise.inference.loop import replay
from spikewise.study.certifying import certify


def draw(random, count, classes=2):
    steps = random.normal(size=(count, classes)) + 1.5 * random.normal(size=(4, count, classes))
    return torch.from_numpy(steps).float()


def differs(logits, threshold):
    return (replay(logits, Confidence(threshold)).logits.argmax(1) != replay(logits).logits.argmax(1)).numpy()


def with_disagreements(count, changing):
    """The first `changing` samples are sure of one class at the first step, and end with the other."""
    logits = torch.tensor([0.0, 3]).repeat(4, count, 1)
    logits[0, :changing] *= -1
    return logits


@pytest.mark.parametrize("count", [1, 44, 45, 76, 77, 105, 400])
def test_it_is_the_exact_binomial_test(count):
    for changing in range(min(count, 20)):
        passes = binomtest(changing, count, 0.05, alternative="less").pvalue <= 0.1
        certificate = certify(with_disagreements(count, changing), np.arange(count), 0.9)
        assert certificate.status == ("certified" if passes else "too_few" if count < 45 else "not_met")
        assert (certificate.disagreements, certificate.needed) == (changing, 45)


def test_it_counts_subjects_who_disagree_if_any_of_their_scans_does():
    certificate = certify(with_disagreements(120, 4), np.arange(120) // 3, 0.9)
    assert (certificate.status, certificate.subjects, certificate.disagreements) == ("too_few", 40, 2)


def test_a_model_that_never_exits_early_has_nothing_to_certify():
    logits, groups = with_disagreements(50, 5), np.arange(50)
    assert certify(logits, groups, 1.0).status == certify(logits[:1], groups, 0.9).status == "never_early"


@pytest.mark.parametrize("classes", [2, 5])
def test_its_count_is_of_those_that_disagree_at_this_or_a_stricter_threshold(classes):
    logits = draw(np.random.default_rng(0), 60, classes)
    ever = np.any([differs(logits, threshold) for threshold in np.linspace(0.6, 1, 400)], axis=0)
    assert certify(logits, np.arange(60), 0.6).disagreements == ever.sum() > 0


@pytest.mark.parametrize("count", [45, 105, 300])
def test_the_bound_fails_in_a_tenth_of_cohorts_even_when_they_choose_the_threshold(count):
    random = np.random.default_rng(count)
    population, grid = draw(random, 40_000), np.linspace(0.8, 0.995, 40)
    risks = [differs(population, threshold).mean() for threshold in grid]
    chosen = [certify(draw(random, count), np.arange(count), 0.5, tighten=True) for _ in range(1000)]
    assert {certificate.status for certificate in chosen} == {"certified"}
    failures = np.mean(np.interp([certificate.threshold for certificate in chosen], grid, risks) > 0.05)
    assert 0.03 < failures < 0.125  # a tenth, within the simulation's own error; and not needlessly strict
