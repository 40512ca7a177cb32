"""What the validation samples decide: the epoch to keep and the exit threshold."""

from torch import Tensor
from torch.nn.functional import cross_entropy

from spikewise.inference.exits import Confidence
from spikewise.inference.loop import replay
from spikewise.training.objective import class_weights
from spikewise.training.recipe import Recipe

NEVER_EARLY = 1.0
THRESHOLDS = (0.9999, 0.999, 0.99, 0.98, 0.95, 0.9, 0.85, 0.8, 0.75, 0.7, 0.65, 0.6, 0.57, 0.55, 0.53)
UNVALIDATED_THRESHOLD = 0.9  # the strictest of the VT-SNN paper's
# With fewer samples, a score's standard error (2 points here) is larger than the gaps between late epochs.
MIN_SAMPLES_TO_PICK_EPOCH = 500
_LEAST_COST = 0.25  # of a changed answer, so that there are few even among toss-ups
_FEW_ENOUGH_STEPS = 1.15  # a looser threshold would risk answers and save next to nothing


def picks_best_epoch(recipe: Recipe, validation_count: int) -> bool:
    needed = {"best": 1, "auto": MIN_SAMPLES_TO_PICK_EPOCH}
    return recipe.keep_epoch != "last" and validation_count >= needed[recipe.keep_epoch]


def validation_scores(step_logits: Tensor, labels: Tensor) -> tuple[float, float]:
    """The cross-entropy and the accuracy after all steps, both with every class weighing the same."""
    logits = step_logits.mean(0)
    weights = class_weights(labels, logits.shape[1])
    correct = logits.argmax(1) == labels
    return cross_entropy(logits, labels, weights).item(), (correct * weights[labels]).mean().item()


def choose_threshold(recipe: Recipe, step_logits: Tensor | None) -> float:
    """The loosest threshold at which early answers cost no more accuracy than the recipe allows.

    It reads no labels: a changed answer costs what the full run's probabilities say it does. Going from
    strict to loose and stopping at the first failure keeps a loose threshold from passing by luck.
    """
    if recipe.exit_threshold != "auto":
        return recipe.exit_threshold
    if step_logits is None:
        return UNVALIDATED_THRESHOLD
    probabilities = step_logits.mean(0).softmax(1)
    best, full = probabilities.max(1)
    chosen = NEVER_EARLY
    for threshold in THRESHOLDS:
        result = replay(step_logits, Confidence(threshold))
        early = result.logits.argmax(1)
        costs = (best - probabilities.gather(1, early[:, None])[:, 0]).clamp(min=_LEAST_COST)
        if costs[early != full].sum() > recipe.exit_cost * len(full):
            break
        chosen = threshold
        if result.steps.float().mean() <= _FEW_ENOUGH_STEPS:
            break
    return chosen
