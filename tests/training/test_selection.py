import pytest
import torch
from hypothesis import given, settings
from hypothesis import strategies as st
from sklearn.metrics import balanced_accuracy_score

from spikewise.training.recipe import Recipe
from spikewise.training.selection import choose_threshold, picks_best_epoch, validation_scores


def changes_its_mind(confidence):
    """One sample's two steps: class 0 with `confidence`, then class 1."""
    return torch.tensor([[[confidence, 1 - confidence]], [[1e-9, 1.0]]]).log()


@pytest.mark.parametrize(("confidence", "threshold"), [(0.51, 0.53), (0.78, 0.8), (0.97, 0.98), (0.99999, 1)])
def test_the_threshold_is_just_above_the_surest_wrong_early_answer(confidence, threshold):
    assert choose_threshold(Recipe(), changes_its_mind(confidence)) == threshold


def test_a_changed_answer_costs_the_less_the_closer_the_full_run_is_to_a_tie():
    def thresholds(changed, counts):
        logits = torch.cat([changed, torch.tensor([0.01, 0.0]).expand(2, 299, 2)], dim=1)
        return [choose_threshold(Recipe(), logits[:, :count]) for count in counts]

    toss_up = torch.tensor([[[0.78, 0.22]], [[0.21, 0.79]]]).log()
    assert thresholds(changes_its_mind(0.78), (201, 199)) == [0.53, 0.8]
    assert thresholds(toss_up, (51, 49)) == [0.53, 0.8]


def test_the_threshold_is_loosened_no_further_than_saves_steps():
    sure, unsure = (torch.tensor([p, 1 - p]).log().expand(4, 1, 2) for p in (0.96, 0.72))
    counts = [(99, 1), (9, 1)]
    cohorts = [torch.cat([sure] * many + [unsure] * few, dim=1) for many, few in counts]
    assert [choose_threshold(Recipe(), logits) for logits in cohorts] == [0.95, 0.7]


def test_a_given_threshold_is_kept():
    assert choose_threshold(Recipe(exit_threshold=0.7), changes_its_mind(0.97)) == 0.7


@settings(derandomize=True, deadline=None, max_examples=25)
@given(st.integers(0, 10**6), st.integers(1, 30), st.integers(2, 4))
def test_early_answers_at_the_chosen_threshold_are_the_full_ones(seed, count, classes):
    logits = 2 * torch.randn(4, count, classes, generator=torch.Generator().manual_seed(seed))
    threshold = choose_threshold(Recipe(), logits)
    for sample in logits.unbind(1):
        means = [sample[:end].mean(0) for end in range(1, 5)]
        early = next((mean for mean in means if mean.softmax(0).max() > threshold), means[-1])
        assert early.argmax() == means[-1].argmax()


def test_only_a_large_validation_part_picks_the_epoch_by_default():
    assert [picks_best_epoch(Recipe(), count) for count in (0, 20, 499, 500)] == [False, False, False, True]
    assert not picks_best_epoch(Recipe(keep_epoch="last"), 5000)


def test_validation_accuracy_is_balanced():
    logits = torch.randn(4, 50, 2, generator=torch.Generator().manual_seed(0))
    labels = (torch.arange(50) < 5).long()
    expected = balanced_accuracy_score(labels, logits.mean(0).argmax(1))
    assert validation_scores(logits, labels)[1] == pytest.approx(expected)
