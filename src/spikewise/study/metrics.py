"""Classification metrics, with intervals from resampling subjects."""

import numpy as np
from scipy import sparse
from sklearn.metrics import roc_curve

from spikewise.study.summary import Estimate

RESAMPLES = 1000
_ROC_POINTS = 501


class Bootstrap:
    """The cohort and its resamples, as the number of times that each subject is drawn.

    Every statistic is a vector: entry 0 is the cohort's own value, and the rest are the resamples'.
    Statistics from one Bootstrap share their resamples, so their difference is paired.
    """

    def __init__(self, groups: np.ndarray, resamples: int = RESAMPLES, seed: int = 0) -> None:
        names, self._subjects = np.unique(groups, return_inverse=True)
        count, random = len(names), np.random.default_rng(seed)
        self.weights = np.ones((count, 1 + resamples), np.float32)
        for column in range(1, 1 + resamples):
            self.weights[:, column] = np.bincount(random.integers(count, size=count), minlength=count)

    def counts(
        self,
        keys: np.ndarray,
        size: int,
        where: np.ndarray | slice = slice(None),
        values: np.ndarray | None = None,
    ) -> np.ndarray:
        """[size, 1 + resamples]: how often each key in range(size) is drawn, among the samples `where`.

        With `values`, a sample counts as its value instead of one.
        """
        rows, columns = keys[where], self._subjects[where]
        amounts = np.ones(len(rows), np.float32) if values is None else values[where].astype(np.float32)
        members = sparse.csr_array((amounts, (rows, columns)), (size, len(self.weights)))
        return (members @ self.weights).astype(np.float64)

    def mean(self, values: np.ndarray) -> np.ndarray:
        sums = np.stack([np.bincount(self._subjects, values), np.bincount(self._subjects)])
        total, count = np.einsum("ks,sr->kr", sums, self.weights)
        return total / count


def classification_metrics(
    bootstrap: Bootstrap, labels: np.ndarray, probabilities: np.ndarray, positive: int | None
) -> dict[str, np.ndarray]:
    """Metrics of the positive class; without one, their mean over the classes that are present."""
    classes, predictions = probabilities.shape[1], probabilities.argmax(1)
    actual = bootstrap.counts(labels, classes)
    called = bootstrap.counts(predictions, classes)
    hits = bootstrap.counts(labels, classes, labels == predictions)
    others = actual.sum(0) - actual
    scored = np.arange(classes) if positive is None else np.array([positive])
    present = (actual[scored] > 0) | (positive is not None)  # controls alone still have a specificity

    def macro(per_class: np.ndarray) -> np.ndarray:
        return np.where(present, per_class, 0).sum(0) / present.sum(0)

    with np.errstate(invalid="ignore"):
        sensitivity = macro((hits / actual)[scored])
        specificity = macro((1 - (called - hits) / others)[scored])
        return {
            "auc": auc(bootstrap, labels, probabilities, positive),
            "accuracy": hits.sum(0) / actual.sum(0),
            "balanced_accuracy": sensitivity if positive is None else (sensitivity + specificity) / 2,
            "sensitivity": sensitivity,
            "specificity": specificity,
            "f1": macro(np.where(actual > 0, 2 * hits / (actual + called), np.nan)[scored]),
        }


def auc(
    bootstrap: Bootstrap,
    labels: np.ndarray,
    scores: np.ndarray,
    positive: int | None,
    strata: np.ndarray | None = None,
) -> np.ndarray:
    """The share of pairs that `scores` [N, classes] order rightly, of those within one of the `strata`."""
    strata = np.zeros(len(labels), int) if strata is None else strata
    areas = []
    for k in np.unique(labels) if positive is None else [positive]:
        is_positive, counts = labels == k, np.zeros((2, bootstrap.weights.shape[1]))
        for stratum in np.intersect1d(strata[is_positive], strata[~is_positive]):
            counts += _count_pairs(bootstrap, is_positive, scores[:, k], strata == stratum)
        with np.errstate(invalid="ignore"):
            areas.append(1 - counts[0] / counts[1])
    return _defined_mean(np.stack(areas))


def brier(bootstrap: Bootstrap, labels: np.ndarray, probabilities: np.ndarray) -> np.ndarray:
    """Half the squared distance from the true class, with every class that is present weighing the same."""
    errors = (np.square(probabilities).sum(1) + 1) / 2 - probabilities[np.arange(len(labels)), labels]
    classes = probabilities.shape[1]
    with np.errstate(invalid="ignore"):
        return _defined_mean(
            bootstrap.counts(labels, classes, values=errors) / bootstrap.counts(labels, classes)
        )


def estimate(statistic: np.ndarray) -> Estimate | None:
    """The percentile interval, over the resamples in which the statistic is defined."""
    resampled = statistic[1:][np.isfinite(statistic[1:])]
    if not np.isfinite(statistic[0]) or not len(resampled):
        return None
    low, high = np.percentile(resampled, [2.5, 97.5])
    return Estimate(value=statistic[0], low=low, high=high)


def roc_points(labels: np.ndarray, probabilities: np.ndarray, positive: int | None) -> np.ndarray:
    """Sensitivity at evenly spaced false positive rates; without a positive class, the classes' mean."""
    present = np.unique(labels)
    if len(present) < 2:
        return np.empty(0)
    curves = [
        roc_curve(labels == k, probabilities[:, k]) for k in (present if positive is None else [positive])
    ]
    grid = np.linspace(0, 1, _ROC_POINTS)
    return np.mean([np.interp(grid, false, true) for false, true, _ in curves], axis=0)


def _defined_mean(per_class: np.ndarray) -> np.ndarray:
    return np.ma.masked_invalid(per_class).mean(0).filled(np.nan)


def _count_pairs(
    bootstrap: Bootstrap, is_positive: np.ndarray, scores: np.ndarray, among: np.ndarray
) -> np.ndarray:
    """The pairs in which a negative outscores a positive, a tie counting half, and all pairs of the two.

    Samples are binned once by where they fall among the positives' scores, so no resample is sorted:
    bin 2i + 1 holds those equal to the i-th lowest, and bin 2i those just below it.
    """
    levels = np.unique(scores[is_positive & among])
    bins = np.searchsorted(levels, scores, "left") + np.searchsorted(levels, scores, "right")
    size = 2 * len(levels) + 1
    positives = bootstrap.counts(bins, size, is_positive & among)
    negatives = bootstrap.counts(bins, size, ~is_positive & among)
    above = negatives.sum(0) - negatives.cumsum(0)
    return np.stack([(positives * (above + negatives / 2)).sum(0), positives.sum(0) * negatives.sum(0)])
