"""The linear baseline: logistic regression on voxel means in coarse cells."""

import math
import warnings
from collections.abc import Iterator
from itertools import islice

import numpy as np
import torch
from scipy.linalg import solve_triangular
from scipy.special import log_softmax
from sklearn.exceptions import ConvergenceWarning
from sklearn.linear_model import LogisticRegression
from sklearn.utils.class_weight import compute_sample_weight
from torch.nn.functional import avg_pool2d, avg_pool3d

from spikewise.data.samples import Samples
from spikewise.study.splits import assign_folds

CELL_MM = 8
MOST_CELLS = 4096  # with all channels, for input whose voxels have no size
# scikit-learn's C, from strong shrinkage to weak, for features whose total variance is 1.
_STRENGTHS = np.logspace(-1, 4, 11)
_INNER_FOLDS = 5
_AMPLE_SUBJECTS = 2000  # from which on one inner fold judges well enough
_PATIENCE = 2  # strengths that are tried beyond the best
_BATCH, _COLUMNS = 16, 1024
_JITTER = 1e-9  # Centred samples depend on each other, and their mean square is 1.


def cell_width(shape: tuple[int, ...], voxel_size: float | None) -> int:
    """The side of a cell in voxels, for samples of `shape` (channels first)."""
    if voxel_size:
        return max(1, round(CELL_MM / voxel_size))
    widths = range(1, max(shape[1:]) + 1)
    fitting = (w for w in widths if shape[0] * math.prod(-(-size // w) for size in shape[1:]) <= MOST_CELLS)
    return next(fitting, widths[-1])


def cell_means(samples: Samples, indices: np.ndarray, width: int) -> np.ndarray:
    pool = avg_pool3d if len(samples.shape) == 4 else avg_pool2d
    kernel = [min(width, size) for size in samples.shape[1:]]
    batches = (samples.batch(indices[start : start + _BATCH]) for start in range(0, len(indices), _BATCH))
    cells = [pool(torch.from_numpy(batch), kernel, ceil_mode=True).flatten(1) for batch in batches]
    return torch.cat(cells).numpy()


def linear_logits(
    train: np.ndarray, labels: np.ndarray, groups: np.ndarray, test: np.ndarray, seed: int
) -> np.ndarray:
    """Logits of the features `test`. Grouped cross-validation within `train` tunes scaling and penalty."""
    folds = assign_folds(labels, groups, _INNER_FOLDS, seed)
    masks = [folds == fold for fold in np.unique(folds)]
    masks = [held for held in masks if len(np.unique(labels[~held])) == labels.max() + 1]
    masks = masks[: 1 if len(np.unique(groups)) >= _AMPLE_SUBJECTS else None]
    # Standardising suits intensities, but magnifies the rarely hit cells of a lesion mask.
    spread = np.concatenate([train[:, block].std(0, np.float64) for block in _blocks(train)])
    trials = []
    for scale in (np.ones_like(spread), spread + (0.1 * spread.mean() or 1.0)):
        known, scored = _condense(train, test, scale * (np.linalg.norm(spread / scale) or 1.0))
        losses = _losses(known, labels, masks)
        trials.append((min(losses), int(np.argmin(losses)), known, scored))
    _, best, known, scored = min(trials, key=lambda trial: trial[0])
    return next(islice(_path(known, labels, scored), best, None))


def _losses(features: np.ndarray, labels: np.ndarray, masks: list[np.ndarray]) -> list[float]:
    """The held-out log loss at each strength, until it has stopped falling."""
    weights, losses = compute_sample_weight("balanced", labels), []
    for scores in zip(
        *(_path(features[~held], labels[~held], features[held]) for held in masks), strict=True
    ):
        pairs = zip(scores, masks, strict=True)
        losses.append(-sum(part[np.arange(len(part)), labels[held]] @ weights[held] for part, held in pairs))
        if len(losses) > np.argmin(losses) + _PATIENCE:
            break
    return losses or [0.0]


def _condense(train: np.ndarray, test: np.ndarray, scale: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Centre and scale by `train`, and rotate into its span, which an L2-penalised fit never leaves."""
    centre = train.mean(0, np.float64)
    if len(train) >= train.shape[1]:
        return (train - centre) / scale, (test - centre) / scale
    own, cross = np.zeros((len(train), len(train))), np.zeros((len(test), len(train)))
    for block in _blocks(train):
        known, scored = ((part[:, block] - centre[block]) / scale[block] for part in (train, test))
        own += known @ known.T
        cross += scored @ known.T
    coordinates = np.linalg.cholesky(own + _JITTER * np.eye(len(train)))
    return coordinates, solve_triangular(coordinates, cross.T, lower=True).T


def _blocks(features: np.ndarray) -> list[slice]:
    """A few columns at a time, so that a large cohort's features are never copied whole."""
    return [slice(start, start + _COLUMNS) for start in range(0, features.shape[1], _COLUMNS)]


def _path(train: np.ndarray, labels: np.ndarray, test: np.ndarray) -> Iterator[np.ndarray]:
    """Log-probabilities [sample, class] at each strength, each fit starting from the one before."""
    model = LogisticRegression(class_weight="balanced", warm_start=True, max_iter=300)
    for strength in _STRENGTHS:
        with warnings.catch_warnings():
            warnings.simplefilter("ignore", ConvergenceWarning)  # its validation loss judges a cut-off fit
            score = model.set_params(C=strength).fit(train, labels).decision_function(test)
        yield log_softmax(np.stack([np.zeros_like(score), score], 1) if score.ndim == 1 else score, axis=1)
